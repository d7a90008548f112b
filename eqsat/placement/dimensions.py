"""Which dimensions are worth sharding."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from networkx.utils import UnionFind

from eqsat import ir
from eqsat.ir import Axes, Value
from eqsat.rewrite.families import ignores

Dimension: TypeAlias = tuple[Value, int]


def sharded_alike(
    dimensions: Iterable[Dimension],
    values: Sequence[Value],
    equal: Mapping[Value, Value],
    axes: Axes,
) -> dict[Value, list[int]]:
    """For each of ``values``, its dimensions that are sharded if these ``dimensions`` are.

    Those that an op has as one factor are sharded alike, and so are those of ``equal`` values.
    """
    alike: UnionFind[Dimension] = UnionFind()
    for value in values:
        if ignores(value.op, axes):
            for factor in value.head.factors:
                pairs = zip((value, *value.args), (factor.result, *factor.operands), strict=True)
                alike.union(
                    *[(x, dim) for x, dim in pairs if dim is not None and x.shape[dim] != 1]
                )
    for a, b in equal.items():
        for dim in range(a.type.rank):
            alike.union((a, dim), (b, dim))
    sharded = {alike[dimension] for dimension in dimensions}
    return {v: [dim for dim in range(v.type.rank) if alike[v, dim] in sharded] for v in values}


def invited_by(value: Value, axes: Axes) -> list[Dimension]:
    """The dimensions that the value's op shards over ``axes``, or would gain by sharding."""
    op = value.op
    if isinstance(op, ir.OnAxes) and op.axes.mask == axes.mask:
        if isinstance(op, ir.AllSlice):
            return [(value.args[0], op.dim)]
        if isinstance(op, ir.AllGather):
            return [(value, op.dim)]
        if isinstance(op, ir.AllReduce):
            return _dimensions(value)
    elif isinstance(op, ir.Bilinear) and not value.varies & axes.mask:  # every rank repeats it
        return _dimensions(value, *value.args)
    return []


def _dimensions(*values: Value) -> list[Dimension]:
    return [(value, dim) for value in values for dim in range(value.type.rank)]
