"""A block's dataflow as SVG: launches in rows by depth, with runs of like rows drawn once."""

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from html import escape
from typing import NamedTuple

from eqsat import ir
from eqsat.checking.certificate.replay import separate
from eqsat.cost import Transfer
from eqsat.cost.kernels import fuse
from eqsat.ir import Block, Mesh, Value
from eqsat.report.summary import size

_MOST_KERNELS = 30  # beyond so many, only matrix products and collectives are drawn
_LONGEST_PERIOD = 200  # rows
_MOST_LINES = 160
_COLUMNS, _BOX, _GAP, _HEIGHT, _PITCH, _MARGIN = 4, 116, 6, 30, 44, 44
_WIDTH = _COLUMNS * (_BOX + _GAP) + _MARGIN + 8


class Label(NamedTuple):
    kind: str  # "collective", "kernel" or "region"
    name: str
    detail: str


class Flow:
    """``rows[d]`` counts the launches at depth ``d``; ``edges`` omits those that others imply."""

    def __init__(self, block: Block, mesh: Mesh) -> None:
        block = separate(block)  # a batch may span layers, which would then not look alike
        fusions = fuse(block)[1]
        self.all_kernels = len(fusions) <= _MOST_KERNELS
        self.labels = labels = {
            x: Label("kernel", "matmul" if f.matrix_flops else _name(x), str(x.type))
            for f in fusions
            for x in f.results[:1]
            if self.all_kernels or f.matrix_flops
        }
        for x in block.values:
            if transfer := Transfer.of(x.head):
                detail = f"{'*'.join(mesh.names(transfer.axes))} {size(transfer.bytes)}"
                labels[x] = Label("collective", transfer.op.name, detail)
            elif isinstance(x.op, ir.While | ir.Case):
                labels[x] = Label("region", x.op.name, "drawn below")
        bit = {x: 1 << i for i, x in enumerate(labels)}
        above: dict[Value, int] = {}  # all the launches that each value depends on
        nearest: dict[Value, list[Value]] = {}
        self.depth: dict[Value, int] = {}
        self.edges: list[tuple[Value, Value]] = []
        for value in block.values:
            sources, implied = dict.fromkeys(y for x in value.args for y in nearest[x]), 0
            for x in sources:
                implied |= above[x]
            nearest[value] = direct = [x for x in sources if not implied & bit[x]]
            if value in labels:
                above[value], nearest[value] = implied | sum(bit[x] for x in direct), [value]
                self.depth[value] = 1 + max([self.depth[x] for x in direct], default=-1)
                self.edges += [(x, value) for x in direct]
        latest: dict[Value, int] = {}
        for x, user in reversed(self.edges):  # each goes just above its first user
            latest[x] = self.depth[x] = min(latest.get(x, 1 << 30), self.depth[user] - 1)
        self.rows = [Counter[Label]() for _ in range(1 + max(self.depth.values(), default=-1))]
        for x, depth in self.depth.items():
            self.rows[depth][labels[x]] += 1

    def svg(self, changed: Container[Label]) -> str:
        """Launches whose labels are ``changed`` stand out."""
        boxes, bands, y = [], [], 8
        shown: dict[int, int] = {}  # the row that stands for each
        places: dict[tuple[int, Label], tuple[float, int]] = {}
        for start, period, times in _runs(self.rows):
            if y > _MOST_LINES * _PITCH:
                boxes.append(_text(_WIDTH / 2, y + 10, f"and {len(self.rows) - start} rows more"))
                y += _PITCH
                break
            if times > 1:
                y += 6
            top = y
            shown |= {start + i: start + i % period for i in range(period * times)}
            for depth in range(start, start + period):
                row = sorted(self.rows[depth].items())
                for line in (row[i : i + _COLUMNS] for i in range(0, len(row), _COLUMNS)):
                    left = (_WIDTH - _MARGIN - len(line) * (_BOX + _GAP) + _GAP) / 2
                    for i, (label, count) in enumerate(line):
                        x, new = left + i * (_BOX + _GAP), label in changed
                        places[depth, label] = x + _BOX / 2, y
                        boxes.append(_box(x, y, label, count, new))
                    y += _PITCH
            if times > 1:
                box = f'x="1" y="{top - 7}" width="{_WIDTH - 2}" height="{y - top}" rx="6"'
                bands += [
                    f'<rect class="band" {box}/>',
                    _text(_WIDTH - 24, top + 14, f"x{times}", "n"),
                ]
                y += 6
        curves: dict[str, None] = {}
        for edge in self.edges:
            a, b = (places.get((shown.get(self.depth[x], -1), self.labels[x])) for x in edge)
            if a and b and a[1] < b[1]:
                bend = f"{a[0]},{a[1] + _PITCH} {b[0]},{b[1] - _PITCH + _HEIGHT}"
                curves[f"M{a[0]},{a[1] + _HEIGHT}C{bend} {b[0]},{b[1]}"] = None
        parts = [*bands, f'<path class="edge" d="{"".join(curves)}"/>', *boxes]
        return f'<svg viewBox="0 0 {_WIDTH} {y}" role="img">{"".join(parts)}</svg>'


def _runs(rows: Sequence[object]) -> Iterator[tuple[int, int, int]]:
    """The start, the period and the repeats of each stretch, taking the longest fold first."""
    start = 0
    while start < len(rows):
        best = (1, 1)
        for period in range(1, min(_LONGEST_PERIOD, (len(rows) - start) // 2) + 1):
            end = start + period
            while end < len(rows) and rows[end] == rows[end - period]:
                end += 1
            times = (end - start) // period
            if period * (times - 1) > best[0] * (best[1] - 1):
                best = period, times
        yield start, *best
        start += best[0] * best[1]


def _name(result: Value) -> str:
    while isinstance(result.op, ir.Store | ir.Stores):
        result = result.args[0]
    return getattr(result.op, "spelling", result.op.name).rpartition(".")[2]


def _box(x: float, y: int, label: Label, count: int, new: bool) -> str:
    name = f"{count} {label.name}" if count > 1 else label.name
    style = f"{label.kind} new" if new else label.kind
    middle = x + _BOX / 2
    return (
        f'<g class="{style}"><title>{escape(f"{name} {label.detail}")}</title>'
        f'<rect x="{x}" y="{y}" width="{_BOX}" height="{_HEIGHT}" rx="4"/>'
        f"{_text(middle, y + 13, name)}{_text(middle, y + 25, label.detail, 'd')}</g>"
    )


def _text(x: float, y: float, said: str, style: str = "") -> str:
    room = 22 if style else 18
    said = said if len(said) <= room else said[: room - 1] + "…"
    return f'<text class="{style}" x="{x}" y="{y}">{escape(said)}</text>'
