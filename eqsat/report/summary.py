"""The before and after table."""

import textwrap
from collections.abc import Callable
from typing import TYPE_CHECKING

from eqsat.cost import Cost
from eqsat.report.kernels import kernel_lines

if TYPE_CHECKING:  # `eqsat cost` prints figures too, and need not wait for the search's libraries
    from eqsat.results.optimization import Optimization


def duration(microseconds: float) -> str:
    for unit, scale in (("s", 1e6), ("ms", 1e3)):
        if microseconds >= scale:
            return f"{microseconds / scale:.2f} {unit}"
    return f"{microseconds:.1f} us"


def size(bytes: float) -> str:
    for unit, scale in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if bytes >= scale:
            return f"{bytes / scale:.1f} {unit}"
    return f"{bytes:.0f} B"


ROWS: dict[str, tuple[str, Callable[[float], str]]] = {
    "time_us": ("modelled time", duration),
    "comm_us": ("  communication", duration),
    "wire_bytes": ("wire bytes", size),
    "collectives": ("collectives", str),
    "kernels": ("kernels", str),
    "peak_bytes": ("peak memory", size),
}


def table(first: Cost, second: Cost) -> list[str]:
    lines = [f"{'':16}{'before':>12}{'after':>12}{'change':>9}"]
    for key, (label, show) in ROWS.items():
        before, after = getattr(first, key), getattr(second, key)
        change = f"{after / before - 1:+.1%}" if before and after != before else ""
        lines.append(f"{label:16}{show(before):>12}{show(after):>12}{change:>9}".rstrip())
    return lines


def summary(result: "Optimization") -> str:
    lines = [] if result.read == "none" else [*table(result.before, result.after), ""]
    lines += [
        line for text in remarks(result) for line in textwrap.wrap(text, 96, subsequent_indent="  ")
    ]
    return "\n".join(lines + kernel_lines(result.program))


def remarks(result: "Optimization") -> list[str]:
    """What there is to say besides the figures."""
    said = [f"note: {note}" for note in result.notes]
    if result.read == "none":
        return [*said, "the program was not read, so it is unchanged and has no price"]
    if result.partitioned:
        chosen = result.before.time_us - result.partitioned.time_us
        rewritten = result.partitioned.time_us - result.after.time_us
        said.append(
            f"partitioner: {result.partitioner}. Against XLA's partition, that choice saves"
            f" {duration(chosen)} and rewriting {duration(rewritten)}."
        )
    if result.rules:
        used = (f"{name}({n})" if n > 1 else name for name, n in result.rules.items())
        said.append(f"rules: {', '.join(used)}")
    if not result.changed:
        said.append("nothing clearly better was found, so the program is unchanged")
    if result.stop_reason != "saturated" and not result.stop_reason.endswith("limit"):
        return [*said, f"stopped: {result.stop_reason}"]  # there is nothing to call optimal
    proof = "proven" if result.proven_optimal else "not proven"
    limit = "" if result.stop_reason == "saturated" else ", so this is the best so far"
    said.append(f"stopped: {result.stop_reason}{limit}; {proof} optimal within the e-graph")
    return said
