"""The HTML report: one file with no scripts, and nothing to fetch."""

from collections import Counter
from collections.abc import Iterable, Iterator
from html import escape

from eqsat import ir
from eqsat.ir import Program
from eqsat.report import explanation as words
from eqsat.report.derivation import Derivation, Step
from eqsat.report.picture import Flow
from eqsat.report.summary import ROWS, duration, remarks
from eqsat.search.explain.changes import everywhere

_MOST_PICTURES = 6  # of one program
_UPHILL = '<p class="note">Red steps go uphill, so a greedy compiler would not take them.</p>'
# Every selector is under .eqsat, so that a notebook keeps its own look.
_STYLE = """
& { font: 14px/1.45 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 1120px;
    margin: auto; padding: 8px 16px }
& h1 { font-size: 22px } & h2 { font-size: 17px; margin: 28px 0 8px } & h3 { font-size: 14px }
& table { border-collapse: collapse } & .wide { width: 100% }
& .wide td:nth-child(3) { min-width: 200px } & .wide td:nth-child(4) { min-width: 180px }
& td, & th { padding: 5px 10px; text-align: left; vertical-align: top;
    border-bottom: 1px solid #e2e6ec; overflow-wrap: anywhere }
& th { color: #5a6575; font-weight: 500; white-space: nowrap }
& td:first-child, & .figure { white-space: nowrap; overflow-wrap: normal }
& .figure { text-align: right; font-variant-numeric: tabular-nums }
& code { font: 12px/1.5 ui-monospace, monospace; display: block; background: none }
& .note, & small { color: #5a6575 } & small { display: block } & .up { color: #b3261e }
& .pair { display: grid; grid-template-columns: 1fr 1fr; gap: 24px }
& svg { width: 100%; font: 11px system-ui, sans-serif }
& text { text-anchor: middle; fill: #1c2430 }
& .d { font-size: 9.5px; fill: #4a5565 } & .n { font-size: 14px; font-weight: 600 }
& .collective rect { fill: #fde3c8; stroke: #e0a368 }
& .kernel rect { fill: #e3ecfa; stroke: #9db7e0 } & .region rect { fill: #e4f3e4; stroke: #8fbf8f }
& .new rect { stroke: #1c2430; stroke-width: 2 } & .band { fill: #f4f5f8; stroke: #c9cfda }
& .edge { fill: none; stroke: #8c96a6 } & .grid { stroke: #e2e6ec } & .end { text-anchor: end }
& .line { fill: none; stroke: #2f5fa8; stroke-width: 2 } & circle { fill: #2f5fa8 }
& circle.up { fill: #b3261e } & summary { cursor: pointer; margin: 6px 0 }
""".replace("&", ".eqsat")


def page(derivation: Derivation, title: str) -> str:
    body = _section(f"<h1>{escape(title)}</h1>", *_overview(derivation), *_details(derivation))
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title></head><body>{body}</body></html>\n"
    )


def fragment(derivation: Derivation) -> str:
    """What a notebook shows."""
    return _section(*_overview(derivation))


def _section(*parts: str) -> str:
    return f'<style>{_STYLE}</style><div class="eqsat">{"".join(parts)}</div>'


def _overview(derivation: Derivation) -> Iterator[str]:
    result, rows = derivation.result, []
    for key, (label, show) in ROWS.items():
        before, after = getattr(result.before, key), getattr(result.after, key)
        change = f"{after / before - 1:+.1%}" if before and after != before else ""
        rows.append(_cell(label) + "".join(map(_figure, (show(before), show(after), change))))
    if result.read != "none":
        yield _table(["", ">before", ">after", ">change"], rows, "")
    yield "".join(f'<p class="note">{escape(said)}</p>' for said in remarks(result))
    rows = []
    for number, x in enumerate(derivation.findings, 1):
        what = escape(words.title(x)) + f"<small>{escape(words.where(x.locations))}</small>"
        sides = f"<td>{_kinds(x.before)}</td><td>{_kinds(x.after)}{_code(*x.jax)}</td>"
        rows.append(f"{_cell(str(number))}{_figure(words.saving(x, result))}<td>{what}</td>{sides}")
    if rows:
        yield "<h2>Findings</h2>" + _table(
            ["", ">modelled", "what was wasteful", "was", "now"], rows
        )


def _details(derivation: Derivation) -> Iterator[str]:
    numbers = {step: i for i, step in enumerate(derivation.steps, 1)}
    if numbers:
        yield f"<h2>Modelled time along the sequence</h2>{_chart(derivation)}"
    for number, x in enumerate(derivation.findings, 1):
        rows = [
            _cell(str(numbers[step]))
            + f"{_cell(words.action(step))}<td>{_code(step.before, '→ ' + step.after)}</td>"
            + _time_after(step)
            for step in x.steps
        ]
        summary = f"<summary>Steps of finding {number}: {escape(x.waste)}</summary>"
        table = _table(["step", "rule", "terms", ">time"], rows)
        tag = "<details open>" if number == 1 else "<details>"
        yield f"{tag}{summary}{table}</details>"
    if derivation.obstacles:
        yield "<h2>What keeps the dearest remaining collectives</h2>"
    for obstacle in derivation.obstacles:
        reasons = "".join(f"<li>{escape(reason)}</li>" for reason in obstacle.reasons)
        yield f"<h3>{escape(words.stuck(obstacle))}</h3><ul>{reasons}</ul>"
    sides = [_flows(derivation.result.input), _flows(derivation.result.program)]
    yield (
        '<h2>Dataflow</h2><p class="note">Collectives are orange and kernels blue. A dark outline'
        " marks launches whose number changed. A grey band repeats as often as it says.</p>"
        '<div class="pair">'
    )
    old, new = (Counter(x for _, flow in flows for x in flow.labels.values()) for flows in sides)
    changed = (old - new) + (new - old)
    for name, flows in zip(("Before", "After"), sides, strict=True):
        drawn = (
            f"<h3>{name}: {escape(title)}{'' if flow.all_kernels else ', matmuls only'}</h3>"
            + flow.svg(changed)
            for title, flow in flows
        )
        yield f"<div>{''.join(drawn)}</div>"
    yield "</div>"


def _flows(program: Program) -> list[tuple[str, Flow]]:
    blocks = []
    for f in program.functions:
        blocks.append((f.name, f.body, f.mesh))
        for x, _ in everywhere(f.body):
            if isinstance(x.op, ir.While | ir.Case):
                regions = x.op.regions[1:] if isinstance(x.op, ir.While) else x.op.regions
                blocks += [(f"inside a {x.op.name}", region, f.mesh) for region in regions]
    return [(title, Flow(block, mesh)) for title, block, mesh in blocks[:_MOST_PICTURES]]


def _chart(derivation: Derivation) -> str:
    steps, (left, width, height) = derivation.steps, (76, 1000, 180)
    times = [derivation.result.before.time_us, *(step.time_us for step in steps)]
    low, span = min(times), max(times) - min(times) or 1
    points = [
        (left + width * i / len(steps), 12 + height * (1 - (time - low) / span))
        for i, time in enumerate(times)
    ]
    parts = []
    for share in (0, 0.5, 1):
        y, said = 12 + height * (1 - share), duration(low + span * share)
        parts.append(f'<path class="grid" d="M{left},{y}h{width}"/>')
        parts.append(f'<text class="end" x="{left - 10}" y="{y + 4}">{said}</text>')
    parts.append(f'<path class="line" d="M{"L".join(f"{x:.1f},{y:.1f}" for x, y in points)}"/>')
    for i, (x, y) in enumerate(points):
        said, up = (words.action(steps[i - 1]), steps[i - 1].uphill) if i else ("input", False)
        tip = f"<title>{escape(said)}: {duration(times[i])}</title>"
        style = "up" if up else ""
        parts.append(f'<circle class="{style}" cx="{x:.1f}" cy="{y:.1f}" r="4">{tip}</circle>')
        if i % (1 + len(steps) // 30) == 0:
            parts.append(f'<text x="{x:.1f}" y="{height + 34}">{i or "input"}</text>')
    svg = f'<svg viewBox="0 0 {left + width + 12} {height + 42}" role="img">{"".join(parts)}</svg>'
    return svg + _UPHILL if any(step.uphill for step in steps) else svg


def _time_after(step: Step) -> str:
    time = duration(step.time_us)
    return _figure(f"▲ {time}", " up") if step.uphill else _figure(time)


def _table(heads: Iterable[str], rows: Iterable[str], style: str = "wide") -> str:
    """A head that starts with > is set to the right."""
    head = "".join(
        f'<th class="figure">{x[1:]}</th>' if x.startswith(">") else f"<th>{x}</th>" for x in heads
    )
    return f'<table class="{style}">{"".join(f"<tr>{row}</tr>" for row in (head, *rows))}</table>'


def _kinds(listed: str) -> str:
    return escape(listed).replace("), ", ")<br>")


def _cell(said: str) -> str:
    return f"<td>{escape(said)}</td>"


def _figure(said: str, style: str = "") -> str:
    return f'<td class="figure{style}">{escape(said)}</td>'


def _code(*lines: str) -> str:
    return "".join(f"<code>{escape(line)}</code>" for line in lines)
