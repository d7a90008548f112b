"""The whole tensors of which a program's sharded values are slices, along one group of axes.

These are only guesses at useful terms. The rules decide what they equal.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from eqsat import ir
from eqsat.errors import IllTyped
from eqsat.ir import Axes, Factor, Value
from eqsat.rewrite import Given
from eqsat.rewrite.families import grown, ignores
from eqsat.rewrite.floats import scatter_in_f32, scatters_narrowly

_TILING_DEPTH = 6


class Lift:
    """``whole[v]`` is the gather of ``v`` along ``dim[v]``, computed from gathered operands.

    ``totals[v]`` is the same for a ``v`` that is a partial result: its reduction over the axes.
    """

    def __init__(self, given: Given, axes: Axes, hints: Mapping[Value, int]) -> None:
        self.axes, self.mask = axes, axes.mask
        self.whole: dict[Value, Value] = {}
        self.dim: dict[Value, int] = {}
        self.totals: dict[Value, Value] = {}
        wanted = self._wanted(given.terms)
        useful = _before_anchors(given)
        for value in given.terms:
            if value.varies & self.mask and value in useful and value.type.is_tensor:
                with suppress(IllTyped):
                    self._lift(value, hints.get(value, wanted.get(value)))
            first = given.restates.get(value)
            if first is not None and value in self.whole and first not in self.whole:
                self.whole[first], self.dim[first] = self.whole[value], self.dim[value]

    def _lift(self, value: Value, wanted: int | None) -> None:
        op, axes, dim = value.op, self.axes, wanted
        own = isinstance(op, ir.OnAxes) and op.axes == axes
        if own and isinstance(op, ir.AllSlice) and not value.args[0].varies & self.mask:
            whole, dim = value.args[0], op.dim
        elif own and isinstance(op, ir.ReduceScatter):
            whole, dim = ir.all_reduce(value.args[0], axes, op.reducer), op.dim
        elif own and isinstance(op, ir.AllToAll) and op.split_dim != op.concat_dim:
            whole, dim = self._gathered(value.args[0], op.concat_dim), op.split_dim
        elif factor := self._sharded_factor(value, wanted):
            whole, dim = self._grown(value, factor, _TILING_DEPTH), factor.result
            if dim is None:
                narrow = scatters_narrowly(whole.head)
                self.totals[value] = scatter_in_f32(whole.head, whole.args) if narrow else whole
                return
        elif dim is not None:
            whole = ir.all_gather(value, axes, dim)
        else:
            return
        self.whole[value], self.dim[value] = whole, dim

    def _sharded_factor(self, value: Value, wanted: int | None) -> Factor | None:
        """The factor along which most of the operands' bytes are sharded."""
        best, score = None, (0, False, False)
        for factor in value.head.factors if ignores(value.op, self.axes) else ():
            matched, same = 0, True
            for x, d in zip(value.args, factor.operands, strict=True):
                if d is None and x.varies & self.mask:
                    break
                if d is not None and self.dim.get(x) == d:
                    matched += x.type.bytes + 1
                    same = factor.result is None or x.shape[d] == value.shape[factor.result]
            else:
                usable = matched and (factor.result is not None or factor.reducer)
                if usable and (found := (matched, factor.result == wanted, same)) > score:
                    best, score = factor, found
        return best

    def _grown(self, value: Value, factor: Factor, depth: int) -> Value:
        pairs = zip(value.args, factor.operands, strict=True)
        operands = [x if d is None else self._gathered(x, d, depth) for x, d in pairs]
        return grown(value.head, factor, self.axes.size)(*operands)

    def _gathered(self, value: Value, dim: int, depth: int = _TILING_DEPTH) -> Value:
        if self.dim.get(value) == dim:
            return self.whole[value]
        if (
            depth
            and not value.varies & self.mask
            and value.op.fusible
            and ignores(value.op, self.axes)
        ):
            # Such a value is mostly a constant or a broadcast, which need no gather to grow.
            factors = [f for f in value.head.factors if f.result == dim]
            if factors:
                return self._grown(value, factors[-1], depth - 1)
        return ir.all_gather(value, self.axes, dim)

    def _wanted(self, values: Sequence[Value]) -> dict[Value, int]:
        """The dimension on which later collectives treat each value as sharded."""
        wanted: dict[Value, int] = {}
        partial: set[Value] = set()
        for value in reversed(values):
            op = value.op
            if isinstance(op, ir.Collective) and op.axes.mask == self.mask:
                if isinstance(op, ir.Reducing):
                    partial.add(value.args[0])
                elif isinstance(op, ir.AllGather | ir.AllToAll):
                    wanted[value.args[0]] = op.dims[-1]
            elif value in wanted or value in partial:
                result = wanted.get(value)
                factor = next((f for f in value.head.factors if f.result == result), None)
                for i, x in enumerate(value.args):
                    if factor is None and result is None:
                        partial.add(x)
                    elif factor and (d := factor.operands[i]) is not None and x.varies & self.mask:
                        wanted.setdefault(x, d)
        return wanted


def _before_anchors(given: Given) -> set[Value]:
    """Values upstream of an op to which the sharding matters. After the last, it can stay."""
    useful: set[Value] = set()
    origin: dict[Value, Value] = {}  # the collective that a chain of fusible ops starts from
    for value in given.terms:
        if isinstance(value.op, ir.ReduceScatter | ir.AllToAll):
            origin[value] = value
        elif value.op.fusible and (found := [origin[x] for x in value.args if x in origin]):
            origin[value] = found[0]
            if len(set(found)) > 1:
                useful.add(value)  # two collectives meet, and might be one
    for value in reversed(given.terms):
        op, size = value.op, value.type.bytes
        shrinks = bool(value.args) and size < max([x.type.bytes for x in value.args])
        if value in useful or value in given.restates or shrinks or (value.args and not op.fusible):
            useful.add(value)
            useful.update(value.args)
    return useful
