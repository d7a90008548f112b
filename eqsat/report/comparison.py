"""A comparison of cost models, as text, HTML and JSON."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from html import escape
from typing import Any, NamedTuple

from eqsat import ir
from eqsat.cost import Cost, CostModel, Transfer
from eqsat.cost.price import trips
from eqsat.report.summary import duration, size
from eqsat.results.comparison import ComparedPrograms
from eqsat.results.coverage import coverage, notes

SWEEP_UNITS = {"bandwidth": "GB/s", "latency": "us"}
_SPELLINGS: dict[str, Callable[[float], str]] = {"us": duration, "bytes": size}
_MAX_DIFFERENCES = 16


class Table(NamedTuple):
    title: str
    rows: list[list[str]]  # the first is the header
    remarks: tuple[str, ...] = ()


def figure(model: CostModel, cost: Cost) -> str:
    number = model.figure(cost)
    return _SPELLINGS.get(model.unit, lambda n: f"{n:,.0f} {model.unit}")(number)


def regret(fraction: float) -> str:
    if fraction < 9:
        return f"+{fraction:.1%}" if fraction else "best"
    return f"{fraction + 1:,.0f}x" if fraction < math.inf else "inf"


def tables(c: ComparedPrograms) -> Iterator[Table]:
    priced = [
        [label, *(figure(model, costs[name]) for name, model in c.models.items())]
        for label, costs in c.costs.items()
    ]
    remarks = [f"note: {note}" for note in notes(c.input)]
    if c.stop_reason.endswith("limit"):
        remarks.append(f"stopped: {c.stop_reason}, so these are the best so far")
    yield Table(
        "Each winner under each model (times are modelled)",
        [["", *c.models], *priced],
        tuple(remarks),
    )
    regrets = [
        [f"{name} -> {label}", *(regret(c.regret(label, truth)) for truth in c.models)]
        for name, label in c.winners.items()
    ]
    yield Table(
        "Regret of trusting the row's model when the column's is right", [["", *c.models], *regrets]
    )
    name, leading = next(iter(c.models.items()))
    if c.front:
        rows = [[c.label(x), duration(cost.time_us), size(cost.peak_bytes)] for x, cost in c.front]
        yield Table(f"Time against peak memory, under {name}", [["", "time", "peak"], *rows])
    if s := c.sweep:
        labels, unit = [c.label(x) for x in s.programs], SWEEP_UNITS[s.parameter]
        rows = [
            [f"{value:.4g} {unit}", labels[winner], *(figure(leading, row[i]) for row in s.costs)]
            for i, (value, winner) in enumerate(zip(s.values, s.winners, strict=True))
        ]
        changes = tuple(
            f"at {value:.3g} {unit} the best changes from {labels[a]} to {labels[b]}"
            for value, a, b in s.crossings
        )
        yield Table(
            f"The best program at each {s.parameter}, under {name}",
            [["", "best", *labels], *rows],
            changes or (f"{labels[s.winners[0]]} is the best throughout",),
        )
    found = differences(c)
    rows = [[what, *map(str, counts.values())] for what, counts in found.items()]
    if not rows:
        yield Table("The programs all run the same collectives", [])
        return
    more = len(rows) - _MAX_DIFFERENCES
    yield Table(
        "Where the programs differ: how often each runs a collective",
        [["", *c.programs], *rows[:_MAX_DIFFERENCES]],
        (f"and {more} smaller ones, which the JSON lists",) if more > 0 else (),
    )


def differences(c: ComparedPrograms) -> dict[str, dict[str, int]]:
    """For each collective that the programs do not all run equally often, the largest first."""
    counts, sizes = {label: Counter[str]() for label in c.programs}, dict[str, int]()
    for label, program in c.programs.items():
        for function in program.functions:
            _count(function.body, function.mesh, 1, counts[label], sizes)
    kinds = sorted(sizes, key=lambda kind: -sizes[kind])
    table = {kind: {label: found[kind] for label, found in counts.items()} for kind in kinds}
    return {what: row for what, row in table.items() if len(set(row.values())) > 1}


def _count(
    block: ir.Block, mesh: ir.Mesh, times: int, counts: Counter[str], sizes: dict[str, int]
) -> None:
    for value in block.values:
        if transfer := Transfer.of(value.head):
            operands = f"batch of {len(value.args)}" if value.args[1:] else value.args[0].type
            axes = ",".join(mesh.names(transfer.axes))
            what = f"{transfer.op.name} over {axes}: {operands}, {size(transfer.bytes)}"
            counts[what] += times
            sizes[what] = transfer.bytes
        elif isinstance(value.op, ir.Nested):
            inner = times * (trips(value) if isinstance(value.op, ir.While) else 1)
            for region in value.op.regions:
                _count(region, mesh, inner, counts, sizes)


def text(c: ComparedPrograms) -> str:
    parts = []
    for title, rows, remarks in tables(c):
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = (
            "  ".join(["", row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])
            for row in rows
        )
        parts.append("\n".join([title, *lines, *(f"  {remark}" for remark in remarks)]))
    return "\n\n".join(parts)


def html(c: ComparedPrograms) -> str:
    parts = []
    for title, rows, remarks in tables(c):
        parts.append(f"<h4>{escape(title)}</h4><table>")
        for i, (first, *rest) in enumerate(rows):
            tag = "td" if i else "th"
            cells = "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in rest)
            parts.append(f'<tr><th style="text-align:left">{escape(first)}</th>{cells}</tr>')
        parts += ["</table>", *(f"<p>{escape(remark)}</p>" for remark in remarks)]
    return "\n".join(parts)


def as_dict(c: ComparedPrograms) -> dict[str, Any]:
    def finite(number: float) -> float | None:
        return round(number, 6) if number < math.inf else None

    def figures(model: CostModel, cost: Cost) -> dict[str, float]:
        return cost.as_dict() | {"objective": round(model.figure(cost), 3)}

    found: dict[str, Any] = {
        "models": list(c.models),
        "winners": c.winners,
        "stop_reason": c.stop_reason,
        "read": coverage(c.input),
        "notes": list(notes(c.input)),
        "costs": {
            label: {name: figures(c.models[name], cost) for name, cost in costs.items()}
            for label, costs in c.costs.items()
        },
        "regret": {
            name: {truth: finite(c.regret(label, truth)) for truth in c.models}
            for name, label in c.winners.items()
        },
        "differences": differences(c),
    }
    if c.front:
        found["pareto"] = [{"program": c.label(x), **cost.as_dict()} for x, cost in c.front]
    if s := c.sweep:
        labels = [c.label(x) for x in s.programs]
        found["sweep"] = {
            "parameter": s.parameter,
            "unit": SWEEP_UNITS[s.parameter],
            "points": [
                {"value": round(value, 6), "winner": labels[p], **s.costs[p][i].as_dict()}
                for i, (value, p) in enumerate(zip(s.values, s.winners, strict=True))
            ],
            "crossings": [
                {"value": round(value, 6), "below": labels[a], "above": labels[b]}
                for value, a, b in s.crossings
            ],
        }
    return found
