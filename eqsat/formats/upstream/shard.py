"""The shard dialect's collectives and queries, on one grid of a module."""

import re
from dataclasses import dataclass
from typing import Any

from eqsat import ir as I
from eqsat.errors import Unsupported
from eqsat.formats.mlir.reader import Reader, Scope
from eqsat.formats.mlir.writer import quoted
from eqsat.formats.upstream.arith import INDEX
from eqsat.ir import Axes, Mesh, Reducer, Value, require

_KINDS = {"sum": I.SUM, "product": I.PRODUCT, "max": I.MAX, "min": I.MIN} | {
    f"bitwise_{r}": r for r in (Reducer.AND, Reducer.OR, Reducer.XOR)
}
_DIMS = {  # the attribute for each field
    "all_gather": {"dim": "gather_axis"},
    "all_slice": {"dim": "slice_axis"},
    "all_to_all": {"split_dim": "split_axis", "concat_dim": "concat_axis"},
    "reduce_scatter": {"dim": "scatter_axis"},
    "all_reduce": {},
}
_ROOTED = ("broadcast", "gather", "recv", "reduce", "scatter", "send")


@dataclass(frozen=True)
class Grid:
    """``axes`` has None for one whose size is dynamic. The mesh lacks those: rules need sizes."""

    name: str
    mesh: Mesh
    axes: tuple[Axes | None, ...]
    scatter: str = "scatter_axis"

    @classmethod
    def of(cls, name: str, shape: list[int], scatter: str) -> "Grid":
        mesh = Mesh(tuple((f"axis{i}", n) for i, n in enumerate(shape) if n > 0))
        return cls(name, mesh, tuple(mesh.axes.get(f"axis{i}") for i in range(len(shape))), scatter)

    def __getitem__(self, numbers: list[int]) -> Axes:
        picked = [axes for i in numbers if (axes := self.axes[i]) is not None]
        require(len(picked) == len(numbers), "an axis is dynamic")
        return sum(picked, Axes())

    def numbers(self, axes: Axes) -> list[int]:
        found = (i for d in axes.digits for i, a in enumerate(self.axes) if a and d in a.digits)
        numbers = list(dict.fromkeys(found))
        if self[numbers] != axes:
            raise Unsupported("a collective on part of an axis has no spelling in this format")
        return numbers

    def spell(self, key: str, numbers: list[int]) -> str:
        listed = ", ".join(map(str, numbers))
        return f"grid = @{quoted(self.name)}, {key} = array<i16{listed and ': '}{listed}>"

    def attributes(self, op: I.OnAxes) -> str | None:
        """Those of the op of the same name."""
        if op.name not in _DIMS:
            return None
        written = [self.spell("grid_axes", self.numbers(op.axes))]
        written += [
            f"{key} = {getattr(op, field)} : index" for field, key in _DIMS[op.name].items()
        ]
        if isinstance(op, I.Reducing):
            kind = next(kind for kind, reducer in _KINDS.items() if reducer is op.reducer)
            written.append(f"reduction = #shard<partial {kind}>")
        return ", ".join(written).replace("scatter_axis =", f"{self.scatter} =")


def read(reader: Reader, grid: Grid, op: Any, xs: list[Value], scope: Scope) -> list[Value] | None:
    a, name = op.attributes, op.name.removeprefix("shard.")
    numbers = [n for key in ("grid_axes", "axes") if key in a for n in a[key]]
    if name in (*_DIMS, *_ROOTED) and not numbers and op.operands[0].type == op.results[0].type:
        return [I.all_gather(xs[0], Axes(), 0) if xs[0].shape else I.all_reduce(xs[0], Axes())]
    if "grid" not in a or a["grid"].value != grid.name:
        return None
    if name in _DIMS:
        return [_collective(reader, op, xs[0], grid[numbers], scope)]
    numbers = numbers or list(range(len(grid.axes)))
    if name == "process_linear_index":
        return [I.axis_index(grid[numbers], INDEX)]
    if name == "process_multi_index":
        return [I.axis_index(grid[[i]], INDEX) for i in numbers]
    return [_size(grid, i) for i in numbers] if name == "grid_shape" else None


def _size(grid: Grid, number: int) -> Value:
    if (axes := grid.axes[number]) is not None:
        return I.RankTable(axes, (axes.size,) * axes.size, INDEX)()
    attributes, result = f"{{{grid.spell('axes', [number])}}}", I.foreign("index")
    (size,) = I.parts(I.Opaque((), "shard.grid_shape", attributes, (result,), local=True)())
    return I.Retype(I.Type((), INDEX))(size)


def _collective(reader: Reader, op: Any, x: Value, axes: Axes, scope: Scope) -> Value:
    a, name = op.attributes, op.name.removeprefix("shard.")
    keys = {field: key if key in a else "scatter_dim" for field, key in _DIMS[name].items()}
    fields: dict[str, Any] = {field: a[key].value for field, key in keys.items()}
    cut = None if name == "all_gather" else next(iter(fields.values()), None)
    if cut is not None and not isinstance(x.shape[cut], int):
        whole = reader.new_symbol(op.results[0], -1) * axes.size
        x = reader.agree(x, I.replaced(x.shape, cut, whole), scope)
    if name in ("all_reduce", "reduce_scatter"):
        kind = re.findall(r"\w+", str(a["reduction"]))[-1] if "reduction" in a else "sum"
        fields["reducer"] = _KINDS[kind]
        require(x.dtype is not I.BOOL or kind.startswith("bitwise"), "i1 has no agreed sign")
        # The dialect converts each term to the result's element type before it reduces.
        wide = I.dtype(str(op.results[0].type.element_type))
        if wide is not x.dtype:
            require(x.dtype.is_float and wide.is_float, "the conversion has no agreed sign")
            x = I.store(I.convert(I.load(x), wide))
    cls: Any = I.Op.classes[name]
    result: Value = cls(axes, **fields)(x)
    return result
