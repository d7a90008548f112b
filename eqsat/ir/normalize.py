"""The one spelling in which readers hand over constants and rank-dependent indices.

Programs compute their own offsets in many ways. Evaluating the arithmetic for each rank recognises
them all.
"""

import ml_dtypes
import numpy as np

from eqsat.ir.build import all_slice, full
from eqsat.ir.mesh import Axes, Mesh
from eqsat.ir.ops.collectives import CollectivePermute, RankTable
from eqsat.ir.ops.control import OpaqueElementwise
from eqsat.ir.ops.elementwise import Convert, Elementwise
from eqsat.ir.ops.indexing import DynamicSlice
from eqsat.ir.ops.layout import Broadcast, Reshape, Reverse, Slice, Transpose
from eqsat.ir.ops.leaves import Constant, Iota, splat
from eqsat.ir.types import BOOL, Array, DType, Type
from eqsat.ir.value import Value

_MAX_TABLE = 1 << 17


class Normalizer:
    """Call it on each value that a reader makes from values that it has returned."""

    def __init__(self, mesh: Mesh) -> None:
        self.mesh = mesh
        self._held: dict[Value, Array] = {}  # what each rank holds of a single integer

    def __call__(self, value: Value) -> Value:
        op, args = value.op, value.args
        if isinstance(op, Convert | Reshape | Broadcast | Slice | Transpose | Reverse):
            (x,) = args
            if (element := splat(x)) is not None and value.type.is_static:
                with np.errstate(all="ignore"):
                    if not isinstance(op, Convert):
                        return full(value.type, element)
                    if not _has_payload(element, x.dtype):
                        return full(value.type, op.evaluate(value.type, element))
            if x.type is value.type and (
                isinstance(op, Convert | Reshape | Slice) or _in_order(op)
            ):
                return x
        if value.type.elements == 1 and (value.dtype.is_integer or value.dtype is BOOL):
            held = self._evaluate(value) if value.type.is_static else None
            if held is not None and value.shape:
                self._held[value] = held
                return value
            if held is not None:
                return self.table(held, value.dtype)
        return self._own_block(value) if isinstance(op, DynamicSlice) else value

    def table(self, held: Array, dtype: DType) -> Value:
        """The scalar of which each rank holds its entry of ``held``."""
        axes = self.mesh.support(held)
        if not axes:
            return full(Type((), dtype), held[0])
        entries = held[axes.groups(self.mesh.size)[0]]
        return RankTable(axes, tuple(map(int, entries)), dtype)()

    def permute(self, x: Value, pairs: Array) -> Value:
        """A collective_permute between these ranks, over the fewest digits that describe it."""
        ranks = self.mesh.size
        sender = np.full(ranks, -1)
        sender[pairs[:, 1]] = pairs[:, 0]
        moved = self.mesh.support(np.where(sender < 0, ranks, sender - np.arange(ranks))).mask
        axes = Axes(
            tuple(
                d
                for d in self.mesh.all.digits
                if d.mask & moved or np.diff(pairs // d.stride % d.size).any()
            )
        )
        local = np.unique(axes.positions(ranks)[pairs], axis=0).tolist()
        return CollectivePermute(axes, tuple(map(tuple, local)))(x)

    def _lookup(self, value: Value) -> Array | None:
        op = value.op
        if isinstance(op, RankTable):
            table = np.array(op.table, op.dtype.numpy)
            return table[op.axes.positions(self.mesh.size)]
        if (element := splat(value)) is not None:
            return np.full(self.mesh.size, element)
        return self._held.get(value)

    def _evaluate(self, value: Value) -> Array | None:
        op, args = value.op, value.args
        if isinstance(op, DynamicSlice) and isinstance(args[0].op, Constant | Iota):
            starts = self._starts(value)
            if starts is None or args[0].type.elements > _MAX_TABLE:
                return None
            table = args[0].op.evaluate(args[0].type).astype(value.dtype.numpy)
            return np.broadcast_to(table[tuple(starts)], self.mesh.size)
        if not isinstance(op, Elementwise | Reshape | Broadcast) or isinstance(
            op, OpaqueElementwise
        ):
            return None
        operands = [held for x in args if (held := self._lookup(x)) is not None]
        if len(operands) < len(args):
            return None
        if not isinstance(op, Elementwise):
            return operands[0]
        with np.errstate(all="ignore"):
            return op.evaluate(value.type, *operands).astype(value.dtype.numpy)

    def _starts(self, window: Value) -> list[Array] | None:
        """Where a dynamic_slice starts on each rank, once clamped."""
        x, *indices = window.args
        starts = []
        for index, n, size in zip(indices, x.type.concrete, window.type.concrete, strict=True):
            held = np.zeros(self.mesh.size) if n == size else self._lookup(index)
            if held is None or not x.type.is_static:
                return None
            starts.append(np.clip(held.astype(np.float64), 0, n - size).astype(np.int64))
        return starts

    def _own_block(self, window: Value) -> Value:
        """A dynamic_slice as all_slices and a static slice, if it is that."""
        starts = self._starts(window)
        if starts is None or not window.type.elements:
            return window
        x, fixed, sizes = window.args[0], [], window.type.concrete
        for dim, (start, size) in enumerate(zip(starts, sizes, strict=True)):
            fixed.append(int(start[0]))
            if (start == start[0]).all():
                continue
            axes = self.mesh.numbering(start // size)
            if axes is None or (start % size).any() or axes.size * size != x.shape[dim]:
                return window
            x = all_slice(x, axes, dim)
        limits = tuple(at + size for at, size in zip(fixed, sizes, strict=True))
        return self(Slice(tuple(fixed), limits, (1,) * len(fixed))(x))


def _has_payload(element: Array, dtype: DType) -> bool:
    """Whether it is an unusual NaN, whose bits XLA converts and numpy may drop."""
    if not dtype.is_float or not np.isnan(element):
        return False
    bits = ml_dtypes.finfo(dtype.numpy).nmant
    fraction = int(element.view(f"u{element.itemsize}")) % (1 << bits)
    return bool(fraction != 1 << bits - 1)


def _in_order(op: object) -> bool:
    dims = op.dims if isinstance(op, Broadcast) else getattr(op, "permutation", None)
    return dims is not None and list(dims) == sorted(dims)
