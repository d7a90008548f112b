"""Timings of collectives, from a CSV table or from what nccl-tests prints."""

import csv
import os
import re
import typing
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from eqsat.cost.hardware import Group, Kind
from eqsat.costmodels import nccl_tests
from eqsat.costmodels.fitting import Timing
from eqsat.costmodels.profiles import read_text
from eqsat.errors import EqsatError
from eqsat.ir.mesh import MAX_RANKS

COLUMNS = ("collective", "ranks", "nodes", "bytes", "time_us")
_KINDS: dict[str, Kind] = {kind.replace("_", ""): kind for kind in typing.get_args(Kind)}
_UNPRICED = ("broadcast", "reduce", "sendrecv", "scatter", "gather", "hypercube", "alltoallv")
_SMALLEST_US, _LARGEST = 1e-3, 1e15


class Given(NamedTuple):
    """What the user says of runs whose output does not."""

    collective: str | None = None
    ranks: int | None = None
    nodes: int | None = None


def read(path: str | os.PathLike[str], given: Given, notes: list[str]) -> list[Timing]:
    """The timings in a file. ``notes`` is told what was left out."""
    text, timings = read_text(path), []
    try:
        if reported := nccl_tests.read(text):
            for flaw, count in Counter(row.flaw for row in reported if row.flaw).items():
                notes.append(f"{path}: left out {flaw}: {count} of {len(reported)} rows")
            rows = _runs([row for row in reported if not row.flaw], Path(path).stem, given)
        else:
            rows = _table(text.split("\n"), given)
        for place, (name, ranks, nodes, size, time) in rows:
            if (word := _squeezed(name).removesuffix("perf")) in _UNPRICED or ranks == 1:
                note = f"{path}: left out {'runs on one rank' if ranks == 1 else word}"
                notes += [note] * (note not in notes)
            elif word not in _KINDS:
                known = ", ".join(_KINDS.values())
                raise ValueError(f"{place}: the collective {name!r:.40} is none of {known}")
            elif not 1 <= nodes <= ranks <= MAX_RANKS or ranks % 1 or nodes % 1:
                raise ValueError(f"{place}: {ranks:g} ranks cannot lie on {nodes:g} nodes")
            elif not (0 <= size < _LARGEST and size % 1 == 0):
                raise ValueError(f"{place}: {size:g} is not a number of bytes")
            elif size and not _SMALLEST_US <= time < _LARGEST:
                raise ValueError(f"{place}: a collective cannot take {time:g} us")
            elif size:  # nccl-tests rounds a buffer too small to share down to nothing
                timings.append(Timing(Group(_KINDS[word], int(ranks), int(nodes)), int(size), time))
    except (ValueError, csv.Error) as problem:
        raise EqsatError(f"{path}: {problem}") from None
    return timings


_Rows: typing.TypeAlias = Iterator[tuple[str, tuple[str, float, float, float, float]]]


def _runs(rows: list[nccl_tests.Row], stem: str, given: Given) -> _Rows:
    named = [kind for word, kind in _KINDS.items() if word in _squeezed(stem)]
    default = given.collective or (named[0] if len(named) == 1 else None)
    for row in rows:
        name, ranks = row.test or default, len(row.hosts) or given.ranks
        if not name or not ranks:
            what = "how many ranks ran; give --ranks" if name else "what ran; give --collective"
            raise ValueError(f"{row.place}: nothing above this row says {what}")
        nodes = len(set(row.hosts)) or given.nodes or 1
        yield row.place, (name, ranks, nodes, row.bytes, row.time_us)


def _table(lines: list[str], given: Given) -> _Rows:
    start, delimiter, columns = _header(lines)
    known = {"collective": given.collective, "ranks": given.ranks, "nodes": given.nodes}
    if missing := [name for name in COLUMNS if name not in columns and not known.get(name)]:
        raise ValueError(f"line {start + 1}: no column is called {missing[0]}")
    reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True, strict=True)
    rows = []
    for cells in reader:
        line, filled = start + 1 + reader.line_num, [cell for cell in cells if cell.strip()]
        # Blank rows, comments, footnotes, and the header of a second table that was appended.
        remark = len(filled) == 1 and _squeezed(filled[0]) not in _KINDS
        if not filled or remark or filled[0].startswith("#") or _columns(cells) == columns:
            continue
        if len(cells) <= max(columns.values()) or len(filled) > len(lines[start].split(delimiter)):
            raise ValueError(f"line {line}: {len(cells)} cells do not match the header")
        rows.append((line, known | {name: cells[i].strip() for name, i in columns.items()}))
    # A comma is the decimal mark only if some time can be read in no other way.
    times = [str(row["time_us"]) for _, row in rows]
    mark = "," if any(re.search(r",(\d{1,2}|\d{4,})$|\..*,", time) for time in times) else "."
    doubtful = mark == "." and not any("." in time for time in times)
    for (line, row), text in zip(rows, times, strict=True):
        if doubtful and "," in text:
            raise ValueError(f"line {line}: the comma in {text!r:.40} is ambiguous; use a point")
        ranks, nodes, size, time = (_number(str(row[name]), line, mark) for name in COLUMNS[1:])
        yield f"line {line}", (str(row["collective"]), ranks, nodes, size, time)


def _header(lines: list[str]) -> tuple[int, str, dict[str, int]]:
    for i, line in enumerate(lines):
        for delimiter in ",;\t|" if "time" in line.lower() else "":
            if len(columns := _columns(line.split(delimiter))) >= 2:
                return i, delimiter, columns
    raise ValueError(f"found neither nccl-tests results nor a header like {','.join(COLUMNS)}")


def _columns(cells: list[str]) -> dict[str, int]:
    words = [_squeezed(cell) for cell in cells]
    return {name: words.index(_squeezed(name)) for name in COLUMNS if _squeezed(name) in words}


def _squeezed(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _number(text: str, line: int, mark: str) -> float:
    grouping = "." if mark == "," else ","
    plain = re.sub(rf"(?<=\d)[{grouping}'’\s](?=\d{{3}}(?!\d))", "", text)  # noqa: RUF001
    try:
        return float(plain.replace(mark, "."))
    except ValueError:
        raise ValueError(f"line {line}: {text!r:.40} is not a number") from None
