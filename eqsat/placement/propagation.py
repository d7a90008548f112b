"""Propagation of shardings: each value's placement on a group of axes, and its global tensor.

A per-device program does not say what its values are shards of. That is inferred forwards from the
parameters and the collectives, and backwards from the collectives that follow.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from eqsat import ir, tuning
from eqsat.errors import IllTyped
from eqsat.ir import Axes, Factor, Value
from eqsat.placement.placements import Partial, Placed, Shard, to_global
from eqsat.rewrite.families import grown, ignores
from eqsat.rewrite.floats import scatter_in_f32, scatters_narrowly


def parameter_placements(function: ir.Function, axes: Axes) -> dict[Value, Shard]:
    """The parameters that the function's signature shards over ``axes``."""
    placements = {}
    for parameter, sharding in zip(function.body.params, function.in_shardings or (), strict=False):
        for dim, sharded_over in enumerate(sharding):
            if not axes - sharded_over:
                placements[parameter] = Shard(dim)
    return placements


def propagate(
    function: ir.Function, values: Sequence[Value], equal: Mapping[Value, Value], axes: Axes
) -> dict[Value, Placed]:
    """The values that are ``Shard`` or ``Partial`` on ``axes``, and might as well be otherwise.

    ``values`` come operands first. ``equal`` maps some of them to an earlier one that they equal.
    """
    if not any(isinstance(v.op, ir.Collective) and v.op.axes.mask == axes.mask for v in values):
        return {}  # there is no communication to save
    expected = _backwards(values, axes) | parameter_placements(function, axes)
    worth_resharding, forwards = _worth_resharding(values, equal), _Forwards(axes)
    sharded = forwards.sharded_dim
    for value in values:
        if value.varies & axes.mask and value in worth_resharding and value.type.is_tensor:
            with suppress(IllTyped):
                if found := forwards.place(value, expected.get(value)):
                    forwards.record(value, found)
        if value in equal and value in sharded and equal[value] not in sharded:
            forwards.record(equal[value], forwards.placed[value])
    return forwards.placed


class _Forwards:
    """Computes each global tensor as the program computes its shards, but from global operands."""

    def __init__(self, axes: Axes) -> None:
        self.axes = axes
        self.placed: dict[Value, Placed] = {}
        self.sharded_dim: dict[Value, int] = {}

    def record(self, value: Value, placed: Placed) -> None:
        self.placed[value] = placed
        if isinstance(placed.placement, Shard):
            self.sharded_dim[value] = placed.placement.dim

    def place(self, value: Value, expected: Shard | None) -> Placed | None:
        op, axes = value.op, self.axes
        if isinstance(op, ir.OnAxes) and op.axes == axes:
            if isinstance(op, ir.AllSlice) and not value.args[0].varies & axes.mask:
                return Placed(value.args[0], Shard(op.dim))
            if isinstance(op, ir.ReduceScatter):
                return Placed(to_global(value.args[0], axes, Partial(op.reducer)), Shard(op.dim))
            if isinstance(op, ir.AllToAll) and op.split_dim != op.concat_dim:
                return Placed(self._global(value.args[0], op.concat_dim), Shard(op.split_dim))
        if factor := self._sharded_factor(value, expected):
            whole = self._on_global_operands(value, factor, tuning.REGENERATED_DEPTH)
            if factor.result is not None:
                return Placed(whole, Shard(factor.result))
            if scatters_narrowly(whole.head):
                whole = scatter_in_f32(whole.head, whole.args)
            assert factor.reducer
            return Placed(whole, Partial(factor.reducer))
        return Placed(to_global(value, axes, expected), expected) if expected else None

    def _sharded_factor(self, value: Value, expected: Shard | None) -> Factor | None:
        """The factor of the value's op along which most of the operands' bytes are sharded."""
        if not ignores(value.op, self.axes):
            return None
        ranking = {}
        for factor in value.head.factors:
            pairs = list(zip(value.args, factor.operands, strict=True))
            sharded = [(x, d) for x, d in pairs if d is not None and self.sharded_dim.get(x) == d]
            if not sharded or (factor.result is None and factor.reducer is None):
                continue  # nothing is cut along it, or no collective would combine the parts
            if any(dim is None and x.varies & self.axes.mask for x, dim in pairs):
                continue  # an operand that lacks the factor must be replicated
            x, dim = sharded[-1]
            ranking[factor] = (
                sum(x.type.bytes + 1 for x, _ in sharded),
                factor.result == (expected.dim if expected else None),
                factor.result is None or x.shape[dim] == value.shape[factor.result],
            )
        return max(ranking, key=ranking.__getitem__, default=None)

    def _on_global_operands(self, value: Value, factor: Factor, depth: int) -> Value:
        pairs = zip(value.args, factor.operands, strict=True)
        operands = [x if dim is None else self._global(x, dim, depth) for x, dim in pairs]
        return grown(value.head, factor, self.axes.size)(*operands)

    def _global(self, value: Value, dim: int, depth: int = tuning.REGENERATED_DEPTH) -> Value:
        """The global tensor of which ``value`` is taken to be ``Shard(dim)``."""
        if self.sharded_dim.get(value) == dim:
            return self.placed[value].global_tensor
        replicated = not value.varies & self.axes.mask
        factors = [f for f in value.head.factors if f.result == dim]
        if depth and factors and replicated and value.op.fusible and ignores(value.op, self.axes):
            # Such a value is mostly a constant or a broadcast, which needs no gather to grow.
            return self._on_global_operands(value, factors[-1], depth - 1)
        return to_global(value, self.axes, Shard(dim))


def _backwards(values: Sequence[Value], axes: Axes) -> dict[Value, Shard]:
    """The values that later collectives treat as shards."""
    shards: dict[Value, Shard] = {}
    partials: set[Value] = set()
    for value in reversed(values):
        op = value.op
        if isinstance(op, ir.Collective) and op.axes.mask == axes.mask:
            if isinstance(op, ir.Reducing):
                partials.add(value.args[0])
            elif isinstance(op, ir.AllGather | ir.AllToAll):
                shards[value.args[0]] = Shard(op.dims[-1])
        elif value in shards or value in partials:
            result = shards[value].dim if value in shards else None
            if factor := next((f for f in value.head.factors if f.result == result), None):
                for x, dim in zip(value.args, factor.operands, strict=True):
                    if dim is not None and x.varies & axes.mask:
                        shards.setdefault(x, Shard(dim))
            elif result is None:
                partials.update(value.args)  # the op contracts nothing, so its operands did
    return shards


def _worth_resharding(values: Sequence[Value], equal: Mapping[Value, Value]) -> set[Value]:
    """All but the fusible ops at the program's end, which are best left sharded as they are."""
    found: set[Value] = set()
    source: dict[Value, Value] = {}  # the collective that a chain of fusible ops starts from
    for value in values:
        if isinstance(value.op, ir.ReduceScatter | ir.AllToAll):
            source[value] = value
        elif value.op.fusible and (sources := [source[x] for x in value.args if x in source]):
            source[value] = sources[0]
            if len(set(sources)) > 1:
                found.add(value)  # two collectives meet, and might be one
    for value in reversed(values):
        shrinks = any(value.type.bytes < x.type.bytes for x in value.args)
        if value in found or value in equal or shrinks or (value.args and not value.op.fusible):
            found.update([value, *value.args])
    return found
