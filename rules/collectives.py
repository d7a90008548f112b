"""How collectives over the same axes compose."""

from eqsat.ir import (
    F32,
    SUM,
    Add,
    AllToAll,
    Axes,
    CollectivePermute,
    Combining,
    Constant,
    Convert,
    OnAxes,
    Reducer,
    Reducing,
    Shape,
    Subtract,
    Value,
    Widen,
    all_gather,
    all_reduce,
    all_slice,
    all_to_all,
    broadcast,
    convert,
    divide,
    reduce,
    reduce_scatter,
    reshape,
    transpose,
)
from eqsat.placement.seeds import placements
from eqsat.rewrite import (
    ALWAYS,
    GROUPED,
    NEVER,
    RESTATED,
    WRITTEN,
    Dim,
    Equal,
    Tensor,
    computed,
    few_terms,
    keeps_nan,
    replicated,
    rule,
)
from eqsat.rewrite.floats import is_narrow
from eqsat.rules import backward

SHARD = "MLIR Shard Simplify"


@rule(forward=ALWAYS, backward=WRITTEN, origin=SHARD)
def fuse_reduce_scatter(x: Tensor, axes: Axes, kind: Reducer, d: Dim) -> Equal:
    """Keeping only your own slice of a reduction is a reduce_scatter."""
    total = all_reduce(x, axes.sorted(), kind)
    return Equal(
        all_slice(total, axes, d),
        reduce_scatter(x, axes, d, kind),
        exact=_in_order(axes) or not x.dtype.is_float,
    )


@rule(forward=NEVER, backward=NEVER)
def add_before_scatter(plus: Add | Subtract, x: Tensor, y: Tensor, axes: Axes, d: Dim) -> Equal:
    """Two tensors can be added before one reduce_scatter instead of after two."""
    return Equal(
        plus(reduce_scatter(x, axes, d), reduce_scatter(y, axes, d)),
        reduce_scatter(plus(x, y), axes, d),
        when=few_terms([x, y]),
        exact=SUM.exact(x.dtype),
    )


@rule(forward=NEVER, backward=NEVER)
def combine_before_all_to_all(f: AllToAll, g: Combining | Subtract, x: Tensor, y: Tensor) -> Equal:
    """Two tensors can be combined before one all_to_all instead of after two."""
    return Equal(g(f(x), f(y)), f(g(x, y)))


@rule(forward=WRITTEN, backward=WRITTEN)
def split_all_reduce(x: Tensor, axes: Axes, kind: Reducer, d: Dim) -> Equal:
    """An all_reduce is a reduce_scatter and then an all_gather."""
    shard = reduce_scatter(x, axes, d, kind)
    return Equal(
        all_reduce(x, axes, kind),
        all_gather(shard, axes, d),
        exact=_in_order(axes) or not x.dtype.is_float,
    )


@rule(forward=ALWAYS, origin=SHARD, seeds=backward.slice_of_own_gather)
def slice_of_gather(x: Tensor, axes: Axes, d: Dim) -> Equal:
    """Your own slice of a gather is what you put in."""
    return Equal(all_slice(all_gather(x, axes, d), axes, d), x)


@rule(forward=ALWAYS, origin=SHARD, seeds=placements)
def gather_of_slice(x: Tensor, axes: Axes, d: Dim) -> Equal:
    """The slices of a tensor that every rank holds make up that tensor."""
    return Equal(all_gather(all_slice(x, axes, d), axes, d), x, when=replicated(x, axes))


@rule(forward=ALWAYS, backward=WRITTEN)
def fuse_all_to_all(x: Tensor, axes: Axes, split: Dim, concat: Dim) -> Equal:
    """Gathering one dimension and slicing another is an all_to_all."""
    resliced = all_slice(all_gather(x, axes, concat), axes, split)
    return Equal(resliced, all_to_all(x, axes, split, concat), when=split != concat)


@rule(forward=WRITTEN, backward=WRITTEN)
def compose_all_to_all(x: Tensor, axes: Axes, a: Dim, b: Dim, c: Dim) -> Equal:
    """Moving a sharding from one dimension to a second and then a third moves it to the third."""
    twice = all_to_all(all_to_all(x, axes, b, a), axes, c, b)
    return Equal(twice, all_to_all(x, axes, c, a), when=a != b and b != c and a != c)


@rule(forward=RESTATED)
def undo_all_to_all(x: Tensor, axes: Axes, split: Dim, concat: Dim) -> Equal:
    """An all_to_all with its dimensions swapped is its inverse."""
    return Equal(all_to_all(all_to_all(x, axes, split, concat), axes, concat, split), x)


@rule(forward=RESTATED, backward=NEVER)
def exchange_blocks(x: Tensor, axes: Axes, split: Dim, concat: Dim) -> Equal:
    """Exchanging blocks along a dimension of their own, as XLA does, is an all_to_all."""
    moved = all_to_all(x, axes, split, concat)
    blocks = reshape(x, _in_blocks(x, axes, split))
    placed = transpose(all_to_all(blocks, axes, split, split), _moving(x, split, concat))
    return Equal(reshape(placed, moved.shape), moved)


@rule(forward=RESTATED, origin=SHARD, seeds=backward.idle_collective)
def group_of_one(f: OnAxes, x: Tensor) -> Equal:
    """A collective among one rank does nothing."""
    return Equal(
        f(x),
        x,
        when=[f.axes.size == 1, _receives(f), _passes_nan(f, x)],
        exact=_keeps_bits(f, x),
    )


@rule(forward=RESTATED, backward=NEVER)
def sum_of_replicas(x: Tensor, axes: Axes) -> Equal:
    """Summing what every rank holds multiplies it by their number."""
    return Equal(
        all_reduce(x, axes),
        x * axes.size,
        when=[replicated(x, axes), _counts(x, axes)],
        exact=SUM.exact(x.dtype),
    )


@rule(forward=RESTATED)
def extreme_of_replicas(x: Tensor, axes: Axes, kind: Reducer) -> Equal:
    """The maximum, minimum, and or or of what every rank holds is that."""
    return Equal(
        all_reduce(x, axes, kind),
        x,
        when=[replicated(x, axes), kind.idempotent, keeps_nan(kind, x.dtype)],
    )


@rule(forward=ALWAYS, backward=NEVER)
def all_reduce_of_zeros(c: Constant, axes: Axes, kind: Reducer) -> Equal:
    """Zeros reduce to zeros."""
    return Equal(all_reduce(c(), axes, kind), c(), when=_is_zero(c))


@rule(forward=RESTATED, backward=NEVER)
def gather_of_replicas(x: Tensor, axes: Axes, d: Dim) -> Equal:
    """Gathering what every rank holds repeats it."""
    gathered = all_gather(x, axes, d)
    copies = broadcast(x, _with_copies(x, axes, d), _skipping(x, d))
    return Equal(gathered, reshape(copies, gathered.shape), when=replicated(x, axes))


@rule(forward=GROUPED, backward=WRITTEN)
def reduce_after_gather(x: Tensor, axes: Axes, kind: Reducer) -> Equal:
    """Every rank can fetch all the terms and reduce them itself, in half the rounds."""
    local = reduce(all_gather(stackable(x), axes, 0), (0,), kind)
    return Equal(
        all_reduce(x, axes, kind),
        local,
        when=keeps_nan(kind, x.dtype),
        exact=kind.exact(x.dtype),
        worth=not is_narrow(x.dtype),
    )


@rule(forward=GROUPED, backward=NEVER)
def sum_wide_after_gather(x: Tensor, axes: Axes) -> Equal:
    """A rank that fetches all the bf16 terms adds them in f32, so that many lose no precision."""
    local = convert(reduce(Widen(F32)(all_gather(stackable(x), axes, 0)), (0,)), x.dtype)
    return Equal(all_reduce(x, axes), local, when=is_narrow(x.dtype), exact=False)


@rule(forward=ALWAYS, backward=WRITTEN)
def all_reduce_narrow(f: Convert, x: Tensor, axes: Axes, kind: Reducer) -> Equal:
    """Terms can travel in their narrow type, to be widened and reduced on arrival."""
    wide = f(x)
    local = reduce(f(all_gather(stackable(x), axes, 0)), (0,), kind)
    pays = axes.size * x.type.bytes < 2 * wide.type.bytes
    return Equal(
        all_reduce(wide, axes, kind),
        local,
        when=keeps_nan(kind, wide.dtype),
        exact=kind.exact(wide.dtype),
        worth=pays,
    )


@rule(forward=ALWAYS, backward=WRITTEN)
def reduce_scatter_narrow(f: Convert, x: Tensor, axes: Axes, kind: Reducer, d: Dim) -> Equal:
    """Likewise for a reduce_scatter, whose terms an all_to_all delivers."""
    wide = f(x)
    local = reduce(f(all_to_all(stackable(x), axes, d + 1, 0)), (0,), kind)
    pays = x.type.bytes < wide.type.bytes
    return Equal(
        reduce_scatter(wide, axes, d, kind),
        local,
        when=keeps_nan(kind, wide.dtype),
        exact=kind.exact(wide.dtype),
        worth=pays,
    )


def stackable(x: Value) -> Value:
    """``x`` under a new first dimension of size one."""
    return reshape(x, (1, *x.shape))


@computed
def _receives(f: OnAxes) -> bool:
    """Whether f is no permute without pairs."""
    return not isinstance(f, CollectivePermute) or bool(f.pairs)


@computed
def _passes_nan(f: OnAxes, x: Value) -> bool:
    """Whether f is no float maximum or minimum. XLA starts even one term's from the identity."""
    return not isinstance(f, Reducing) or keeps_nan(f.reducer, x.dtype)


@computed
def _is_zero(c: Constant) -> bool:
    """Whether every bit of c is zero."""
    return not any(c.data)


@computed
def _keeps_bits(f: OnAxes, x: Value) -> bool:
    return not (isinstance(f, Reducing) and x.dtype.is_float)


@computed
def _in_order(axes: Axes) -> bool:
    """Whether a reduce_scatter takes its terms in the order that an all_reduce does."""
    return axes == axes.sorted()


@computed
def _counts(x: Value, axes: Axes) -> bool:
    """Whether the type of x holds the number of ranks exactly. Integers wrap alike either way."""
    return not x.dtype.is_float or float(x.dtype.numpy.type(axes.size)) == axes.size


@computed
def _with_copies(x: Value, axes: Axes, dim: int) -> Shape:
    return (*x.shape[:dim], axes.size, *x.shape[dim:])


@computed
def _in_blocks(x: Value, axes: Axes, dim: int) -> Shape:
    return (*x.shape[:dim], axes.size, divide(x.shape[dim], axes.size), *x.shape[dim + 1 :])


@computed
def _moving(x: Value, dim: int, to: int) -> tuple[int, ...]:
    """The permutation that takes a new dimension from before ``dim`` to before ``to``."""
    rest = _skipping(x, dim)
    return (*rest[:to], dim, *rest[to:])


@computed
def _skipping(x: Value, dim: int) -> tuple[int, ...]:
    return tuple(d + (d >= dim) for d in range(x.type.rank))
