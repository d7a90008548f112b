"""How collectives over different axes fold into one, and split into two.

Reordering a float reduction over ranks is never exact: a maximum keeps whichever zero comes first.
"""

from eqsat.ir import (
    Axes,
    Reducer,
    Shape,
    Value,
    all_gather,
    all_reduce,
    all_slice,
    all_to_all,
    divide,
    reduce_scatter,
    reshape,
    transpose,
)
from eqsat.rewrite import RESTATED, Dim, Equal, Tensor, computed, rule
from eqsat.rules.collectives import stackable


@rule(forward=RESTATED, backward=RESTATED)
def fold_all_reduce(x: Tensor, a: Axes, b: Axes, kind: Reducer) -> Equal:
    """Reducing over one set of axes and then another reduces over both."""
    twice = all_reduce(all_reduce(x, a, kind), b, kind)
    return Equal(twice, all_reduce(x, a + b, kind), exact=not x.dtype.is_float)


@rule(forward=RESTATED, backward=RESTATED)
def fold_all_gather(x: Tensor, a: Axes, b: Axes, d: Dim) -> Equal:
    """Gathering minor axes and then major ones gathers both."""
    return Equal(all_gather(all_gather(x, b, d), a, d), all_gather(x, a + b, d))


@rule(forward=RESTATED, backward=RESTATED)
def fold_all_slice(x: Tensor, a: Axes, b: Axes, d: Dim) -> Equal:
    """Slicing by major axes and then minor ones slices by both."""
    return Equal(all_slice(all_slice(x, a, d), b, d), all_slice(x, a + b, d))


@rule(forward=RESTATED, backward=RESTATED)
def fold_reduce_scatter(x: Tensor, a: Axes, b: Axes, kind: Reducer, d: Dim) -> Equal:
    """Scattering over major axes and then minor ones scatters over both."""
    twice = reduce_scatter(reduce_scatter(x, a, d, kind), b, d, kind)
    return Equal(twice, reduce_scatter(x, a + b, d, kind), exact=not x.dtype.is_float)


@rule(forward=RESTATED)
def gather_two_dims(x: Tensor, a: Axes, b: Axes, d: Dim, e: Dim) -> Equal:
    """Gathers on two dimensions are one gather of blocks, which each rank then puts in place."""
    twice = all_gather(all_gather(x, a, d), b, e)
    blocks = all_gather(stackable(x), (a + b).sorted(), 0)
    return Equal(twice, _placed(blocks, (a + b).sorted(), a, d, b, e), worth=d != e)


@rule(forward=RESTATED)
def fold_all_to_all(x: Tensor, a: Axes, b: Axes, split: Dim, d: Dim, e: Dim) -> Equal:
    """Two all_to_alls that split one dimension are one, whose blocks are then put in place."""
    twice = all_to_all(all_to_all(x, a, split, d), b, split, e)
    blocks = all_to_all(stackable(x), a + b, split + 1, 0)
    return Equal(twice, _placed(blocks, a + b, a, d, b, e), when=split not in (d, e))


@rule(forward=RESTATED)
def scatter_two_dims(x: Tensor, a: Axes, b: Axes, kind: Reducer, d: Dim, e: Dim) -> Equal:
    """Scatters on two dimensions are one scatter of blocks."""
    twice = reduce_scatter(reduce_scatter(x, a, d, kind), b, e, kind)
    once = reduce_scatter(_blocks(x, a, d, b, e), a + b, 0, kind)
    return Equal(
        twice,
        reshape(once, twice.shape),
        exact=not x.dtype.is_float,
        worth=d != e,
    )


@computed
def _placed(blocks: Value, axes: Axes, a: Axes, d: int, b: Axes, e: int) -> Value:
    """Join a block from each rank of ``axes``: along ``d`` by ``a``, then along ``e`` by ``b``."""
    block, count = blocks.shape[1:], len(axes.digits)
    order: list[int] = []
    shape: Shape = ()
    for dim, size in enumerate(block):
        joined = (b if dim == e else Axes()) + (a if dim == d else Axes())
        order += [*map(axes.digits.index, joined.digits), count + dim]
        shape += (size * joined.size,)
    apart = reshape(blocks, (*(digit.size for digit in axes.digits), *block))
    return reshape(transpose(apart, tuple(order)), shape)


@computed
def _blocks(x: Value, a: Axes, d: int, b: Axes, e: int) -> Value:
    """The blocks of ``x`` along ``d`` and ``e``, stacked in the order of ``a + b``."""
    counts = [{d: a.size, e: b.size}.get(dim, 1) for dim in range(x.type.rank)]
    block = tuple(map(divide, x.shape, counts))
    apart = reshape(x, tuple(n for pair in zip(counts, block, strict=True) for n in pair))
    first = list(dict.fromkeys([2 * d, 2 * e]))
    order = (*first, *(i for i in range(apart.type.rank) if i not in first))
    return reshape(transpose(apart, order), (a.size * b.size, *block))
