"""What nccl-tests reports, as text or as JSON, in any of its versions."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

from eqsat.ir.mesh import MAX_RANKS

# A row has the size, count and type, perhaps the reducer and the root, and then a group of columns
# for each of out-of-place and in-place. A group starts with time, algbw, busbw and the check.
_GROUP = r"\d[\d.e+]*\s+\d+\.\d+\s+\d+\.\d+\s+\S+"
_ROW = re.compile(rf"(?<![^\s:])(\d+)\s+\d+\s+[a-z]\w*\s+(?:[a-z]+\s+)?(?:-?\d+\s+)?({_GROUP}.*)")
_HEADER = re.compile(r"\b(?:size|bytes)\s+(?:count|N)\s+type\b.*?\b((?:cpu)?time\s.*)")
_RANK = re.compile(r"#\s+Rank\s+(\d+)\s+(?:Group\s+(\d+)\s+)?(?:Pid\s+\d+\s+)?on\s+(\S+)")
_TEST = re.compile(r"\b(\w+)_perf")
_FOOTER = re.compile(r"Out of bounds values\s*:\s*(\d+)")
_USUAL_COLUMNS = ("time", "algbw", "busbw", "#wrong") * 2
_CHECKS = ("#wrong", "error", "res")  # a count of elements or, in old versions, the largest error

CPU_TIMES = "times of the CPU, which only launches a collective (run without -C 1)"
WRONG_RESULTS = "rows with wrong results"
FAILED_RUN = "a run that failed its check of the results"


class Row(NamedTuple):
    place: str
    test: str | None  # such as all_reduce
    hosts: Sequence[str]  # of each rank, where the output lists them
    bytes: float
    time_us: float
    flaw: str | None  # why it is no timing of a collective that works


def read(text: str) -> list[Row]:
    """No rows if the text is something else. Raises ``ValueError`` if it is damaged."""
    if re.match(r'\s*\{\s*"', text):
        try:
            return list(_json_rows(json.loads(text)))
        except (LookupError, TypeError, AttributeError, OverflowError, RecursionError):
            raise ValueError("it is JSON, but not as nccl-tests writes it with -J") from None
    return _text_rows(text.split("\n"))


def _text_rows(lines: Sequence[str]) -> list[Row]:
    rows: list[Row] = []
    columns: Sequence[str] = _USUAL_COLUMNS
    test, hosts = None, dict[str, str]()  # of the current run
    ranks: Sequence[str] = ()
    measuring, first = False, 0  # `rows[first:]` are those of the current table
    for number, line in enumerate(lines, 1):
        if row := _ROW.search(line):
            if not measuring:
                measuring, first, ranks = True, len(rows), list(hosts.values())
            if measured := _measured(columns, row[2].split(), number):
                rows.append(Row(f"line {number}", test, ranks, float(row[1]), *measured))
        elif header := _HEADER.search(line):
            columns, first = header[1].split(), len(rows)
        elif footer := _FOOTER.search(line):
            # Only a count of wrong elements says which rows are to blame.
            blamed = "#wrong" in columns and any(x.flaw for x in rows[first:])
            if int(footer[1]) > 0 and not blamed:
                rows[first:] = [x._replace(flaw=x.flaw or FAILED_RUN) for x in rows[first:]]
            first = len(rows)
        elif named := _TEST.search(line):
            if "concluded" not in line:
                test, hosts, measuring = named[1], {} if measuring else hosts, False
        elif (rank := _RANK.search(line)) or "nThread" in line:
            if measuring:
                test, hosts, measuring, columns = None, {}, False, _USUAL_COLUMNS
            if rank and rank[2] in (None, "0"):
                hosts[rank[1]] = rank[3]
    return rows


def _measured(
    columns: Sequence[str], cells: Sequence[str], line: int
) -> tuple[float, str | None] | None:
    """A row's first time, and its flaw. None if a message or a crash cut the row short."""
    checks = [i for i, column in enumerate(columns) if column in _CHECKS]
    try:
        wrong = any(_is_wrong(cells[i]) for i in checks)
    except (IndexError, ValueError):
        return None
    try:
        time = float(cells[0])
    except ValueError:
        raise ValueError(f"line {line}: {cells[0]!r:.40} is not a number") from None
    if "res" in columns:  # the first versions printed milliseconds, and no units
        time *= 1000
    return time, _flaw(columns[0] == "cputime", wrong)


def _is_wrong(check: str) -> bool:
    """An error below one may be rounding. rccl-tests marks one that is not with an asterisk."""
    return check != "N/A" and (check.endswith("*") or not float(check) < 1)


def _flaw(cpu: bool, wrong: bool) -> str | None:
    if cpu:
        return CPU_TIMES
    return WRONG_RESULTS if wrong else None


def _json_rows(report: Any) -> Iterator[Row]:
    named = _TEST.search(PurePath(report["args"][0]).name)
    test = named[1] if named else None
    devices = report["config"].get("devices", ())
    hosts = [str(x["hostname"]) for x in devices if x.get("group", 0) == 0]
    if len(hosts) == 1:  # without MPI, some versions list only the first device
        hosts *= min(report["config"]["nthreads"] * report["config"]["ngpus"], MAX_RANKS + 1)
    for number, result in enumerate(report["results"], 1):
        groups = [x for key in ("out_of_place", "in_place") if (x := result.get(key))]
        cpu = "cpu_time" in groups[0]
        time = float(groups[0]["cpu_time" if cpu else "time"])
        flaw = _flaw(cpu, any(x.get("nwrong") for x in groups))
        yield Row(f"result {number}", test, hosts, float(result["size"]), time, flaw)
