"""The functions of a module of upstream MLIR, and the text around them."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from eqsat.errors import Unsupported
from eqsat.formats import worker
from eqsat.formats.mlir.reader import find
from eqsat.formats.mlir.writer import array, quoted, spell_type
from eqsat.formats.upstream.emit import Ref
from eqsat.formats.upstream.reader import UpstreamReader
from eqsat.formats.upstream.shard import Grid
from eqsat.formats.upstream.text import CALL, Listing, Syntax, find_mlir_opt
from eqsat.formats.upstream.writer import UpstreamWriter, has_spelling
from eqsat.ir import Axes, Function, Mesh, OnAxes, Program, Target

FORMAT = "mlir"


class _Hole(NamedTuple):
    """Where a function's ops go."""

    lines: slice
    arguments: list[Ref]
    results: list[str]
    grid: Grid


@dataclass(frozen=True)
class UpstreamFrame:
    text: str | None  # as it was read
    read: tuple[Function, ...]
    lines: list[str]
    holes: list[_Hole]
    syntax: Syntax
    format = FORMAT
    target = Target(
        runs_on_xla=False, expresses_batches=False, expresses_barriers=False, expresses=has_spelling
    )

    def write(self, functions: tuple[Function, ...]) -> str:
        """A function that has not changed keeps its ops."""
        if self.text is not None and functions == self.read:
            return self.text
        lines, views = list(self.lines), any('"tensor.bitcast"' in line for line in self.lines)
        for i, (function, hole) in reversed(
            list(enumerate(zip(functions, self.holes, strict=True)))
        ):
            if self.text is None or function != self.read[i]:
                writer = UpstreamWriter(function, hole.grid, self.text is None, views)
                lines[hole.lines] = [writer.body(hole.arguments, hole.results)]
        return self.syntax.printed("\n".join(lines) + "\n")


def read(text: str, source: str, dims: Mapping[str, int], mlir_opt: str | None = None) -> Program:
    """``mlir_opt`` is the program that reads custom syntax; by default, the one on PATH."""
    return _read(text, source, dict(dims), find_mlir_opt(mlir_opt))


@worker.isolated
def _read(text: str, source: str, dims: Mapping[str, int], mlir_opt: str | None) -> Program:
    listing = Listing(text, source, mlir_opt)
    scatter = "scatter_dim" if "scatter_dim" in text else "scatter_axis"
    functions, holes, notes = [], [], []
    guarded = _guarded(listing.module) if "shard.grid" in text else ()
    for op in find(listing.module, lambda op: op.name == "func.func"):
        name, blocks = op.attributes["sym_name"].value, op.regions[0].blocks
        if not len(blocks):
            continue
        try:
            if len(blocks) > 1:
                raise Unsupported("it has several blocks")
            if find(op, _writes_into_tensor):
                # Sharing that tensor, or reading it later, would make bufferization fail.
                raise Unsupported("it says in which tensor's buffer a result must be")
            grid = _grid(op, scatter)
            if name in guarded and grid.mesh.size > 1:  # a new collective could hang
                raise Unsupported("it may be called on only some ranks")
            functions.append(
                UpstreamReader(listing, op.parent, grid, dims).function(name, blocks[0])
            )
        except Unsupported as why:
            notes.append(f"@{name} is left as it is: {why}")
            continue
        lines = listing.body(op)
        names = re.findall(r"%arg\d+", listing.lines[lines.start - 1])
        arguments = [Ref(n, str(x.type)) for n, x in zip(names, blocks[0].arguments, strict=True)]
        results = [str(x.type) for x in blocks[0].operations[-1].operands]
        holes.append(_Hole(lines, arguments, results, grid))
    for op in find(listing.module, _is_function):
        if op.name != "func.func" and any(len(region.blocks) for region in op.regions):
            notes.append(f"@{op.attributes['sym_name'].value} is left as it is: it is a {op.name}")
    frame = UpstreamFrame(text, tuple(functions), listing.lines, holes, listing.syntax)
    return Program(tuple(functions), frame, not notes, tuple(notes))


def frame_for(functions: Sequence[Function], mlir_opt: str | None = None) -> UpstreamFrame:
    """A new module for functions that came from elsewhere. Each is what one device runs."""
    lines, holes, grids = ["module {"], [], dict[Grid, None]()
    for function in functions:
        grid = _grid_for(function, f"grid{len(grids) or ''}")
        if grid.mesh.size > 1:
            grids[grid] = None
            shape = array(axes.size for axes in grid.axes if axes is not None)
            lines.append(f'"shard.grid"() {{shape = {shape}, sym_name = "{grid.name}"}} : () -> ()')
        arguments = [
            Ref(f"%arg{i}", spell_type(x.type)) for i, x in enumerate(function.body.params)
        ]
        results = [spell_type(x.type) for x in function.body.results]
        listed = ", ".join(f"{name}: {type}" for name, type in arguments)
        lines += [
            f"func.func @{quoted(function.name)}({listed}) -> ({', '.join(results)}) {{",
            "",
            "}",
        ]
        holes.append(_Hole(slice(len(lines) - 2, len(lines) - 1), arguments, results, grid))
    return UpstreamFrame(None, (), [*lines, "}"], holes, Syntax(True, find_mlir_opt(mlir_opt)))


def _is_function(op: Any) -> bool:
    """In any dialect but that of the compiler's own scripts."""
    named = "function_type" in op.attributes and "sym_name" in op.attributes
    return named and not op.name.startswith("transform.")


def _writes_into_tensor(op: Any) -> bool:
    return bool(op.name == "bufferization.materialize_in_destination" and len(op.results))


def _guarded(module: Any) -> set[str]:
    """The functions that a call inside a loop or a branch can reach."""
    callees: defaultdict[str, list[str]] = defaultdict(list)
    stack = []
    for function in find(module, lambda op: op.name == "func.func"):
        for call in find(function, lambda op: op.name in (CALL, "func.call")):
            callee = call.attributes["callee"].value
            callees[function.attributes["sym_name"].value].append(callee)
            if call.parent != function or len(function.regions[0].blocks) > 1:
                stack.append(callee)
    reached = set()
    while stack:
        reached.add(name := stack.pop())
        stack += callees.pop(name, ())
    return reached


def _grid(function: Any, scatter: str) -> Grid:
    """The grid that the function uses most. Its collectives on any other are opaque."""
    ops = find(function, lambda op: op.name.startswith("shard.") and "grid" in op.attributes)
    uses = Counter(str(op.attributes["grid"])[1:].strip('"') for op in ops)
    for name, _ in uses.most_common(1):
        for op in find(function.parent, lambda op: op.name in ("shard.grid", "func.func")):
            if op.attributes["sym_name"].value == name and "shape" in op.attributes:
                return Grid.of(name, list(op.attributes["shape"]), scatter)
    return Grid("", Mesh(), ())


def _grid_for(function: Function, name: str) -> Grid:
    """The mesh's own axes or, if a collective is on part of one, an axis for each digit."""
    mesh = function.mesh
    ops = (getattr(x.op, "each", x.op) for x in function.body.values)
    if all(n in mesh.axes for op in ops if isinstance(op, OnAxes) for n in mesh.names(op.axes)):
        return Grid(name, mesh, tuple(mesh.axes.values()))
    return Grid(name, mesh, tuple(Axes((digit,)) for digit in mesh.all.digits))
