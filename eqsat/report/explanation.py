"""Findings, steps and obstacles as text and as JSON."""

import dataclasses
import os
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from eqsat.cost import Cost, Transfer
from eqsat.ir import Location, Program
from eqsat.report.derivation import Derivation, Finding, Step
from eqsat.report.findings import listed
from eqsat.report.obstacles import Obstacle
from eqsat.report.summary import duration, size, summary
from eqsat.results.optimization import Optimization
from eqsat.search.explain.changes import everywhere

_WIDTH = 100
_MOST_LINES = 6


def as_dict(derivation: Derivation) -> dict[str, Any]:
    numbers = {step: i for i, step in enumerate(derivation.steps)}
    findings = [
        {name: getattr(x, name) for name in ("waste", "before", "after", "count", "jax")}
        | {"saving_us": round(x.saving_us, 3), "locations": list(map(_place, x.locations))}
        | {"steps": [numbers[step] for step in x.steps]}
        for x in derivation.findings
    ]
    obstacles = [
        dataclasses.asdict(x) | {"location": x.location and _place(x.location)}
        for x in derivation.obstacles
    ]
    steps = [step.as_dict() for step in numbers]
    figures = derivation.result.as_dict()
    return figures | {"findings": findings, "steps": steps, "obstacles": obstacles}


def text(derivation: Derivation) -> str:
    result, findings = derivation.result, derivation.findings
    numbers = {step: i for i, step in enumerate(derivation.steps, 1)}
    lines = [
        "Findings, by modelled saving" if findings else "No findings: the program is unchanged"
    ]
    for number, x in enumerate(findings, 1):
        lines += ["", *_wrapped(f"{number}. {saving(x, result)}: {title(x)}", "")]
        rows = [("at", where(x.locations)), ("was", x.before), ("now", x.after)]
        for label, said in [*rows, *(("JAX", spelled) for spelled in x.jax)]:
            lines += _wrapped(said, f"   {label:4}")
    if findings:
        start = f"from {duration(result.before.time_us)}"
        lines += ["", f"Steps, with the whole program's time {start}; ^ marks a step uphill"]
    for x in sorted(findings, key=lambda x: numbers[x.steps[0]]):
        lines += ["", f"for finding {findings.index(x) + 1}:"]
        for step in x.steps:
            time = f"{duration(step.time_us)} ^" if step.uphill else duration(step.time_us)
            lines.append(f"{numbers[step]:4}. {time:13}{action(step)}")
            lines += _wrapped(step.before, " " * 9) + _wrapped(step.after, "      -> ")
    if derivation.obstacles:
        lines += ["", "What keeps the dearest remaining collectives"]
    for obstacle in derivation.obstacles:
        lines += ["", *_wrapped(stuck(obstacle), "")]
        lines += [line for reason in obstacle.reasons for line in _wrapped(reason, "   - ")]
    return "\n".join([*lines, "", summary(result)])


def ranking(alternatives: Sequence[tuple[Program, Cost]]) -> str:
    lines = ["The best programs that differ"]
    for number, (program, cost) in enumerate(alternatives, 1):
        said = f"{sent(program)}; {cost.kernels} kernels, peak {size(cost.peak_bytes)}"
        lines += _wrapped(said, f"{number:4}. {duration(cost.time_us):>10}  ")
    return "\n".join(lines)


def earnings(result: Optimization, costs: Mapping[str, Cost | None]) -> str:
    lines = [f"{'Without the family':20}{'time':>12}{'it earns':>12}"]
    for family, cost in costs.items():
        figures = (cost.time_us, cost.time_us - result.after.time_us) if cost else ()
        said = "".join(f"{duration(x):>12}" for x in figures)
        lines.append(f"{family:20}{said or '  nothing fits the memory limit'}")
    return "\n".join(lines)


def sent(program: Program) -> str:
    said = Counter[str]()
    for f in program.functions:
        said[listed([x for x, _ in everywhere(f.body) if Transfer.of(x.head)], f.mesh, False)] += 1
    return "; ".join(said)


def title(finding: Finding) -> str:
    return f"{finding.waste} ({finding.count} places)" if finding.count > 1 else finding.waste


def saving(finding: Finding, result: Optimization) -> str:
    saved, whole = finding.saving_us, result.before.time_us
    share = f" ({abs(saved) / whole:.1%})" if whole else ""
    return f"{'saves' if round(saved, 1) >= 0 else 'costs'} {duration(abs(saved))}{share}"


def action(step: Step) -> str:
    others = f", with {', '.join(step.others)}" if step.others else ""
    count = f" (x{step.count})" if step.count > 1 else ""
    return f"{step.rule} {step.direction}{others}{count}"


def stuck(x: Obstacle) -> str:
    place = f", at {where([x.location])}" if x.location else ""
    count = f"{x.count} x " if x.count > 1 else ""
    return f"{duration(x.time_us)}: {count}{x.collective}{place}"


def where(locations: Sequence[Location]) -> str:
    """Paths below the working directory are shortened."""
    here = os.getcwd() + os.sep  # noqa: PTH109 - a prefix of text
    places = [f"{at.file.removeprefix(here)}:{at.line}" for at in locations]
    shown, more = ", ".join(places[:_MOST_LINES]), len(places) - _MOST_LINES
    return f"{shown} and {more} more" if more > 0 else shown


def _place(location: Location) -> dict[str, Any]:
    return {"file": location.file, "line": location.line}


def _wrapped(said: str, first: str) -> list[str]:
    said = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in said)  # names are the user's
    rest = " " * (len(first) or 3)
    return textwrap.wrap(
        said, _WIDTH, initial_indent=first, subsequent_indent=rest, break_long_words=False
    )
