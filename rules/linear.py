"""Ops through all_reduce."""

from eqsat.ir import SUM, Axes, DType, Select, Widen, all_reduce, convert, full, is_first_rank
from eqsat.rewrite import (
    NEARBY,
    NEVER,
    WRITTEN,
    Equal,
    Linear,
    Tensor,
    computed,
    each,
    replicated,
    rule,
    variables,
)


@rule(forward=WRITTEN, backward=WRITTEN | NEARBY, origin="MLIR Shard Simplify")
def all_reduce_through(f: Linear) -> Equal:
    """An op that distributes over the reducer, and that every rank agrees on, can run before it."""
    xs = variables(f.op)
    return Equal(
        f.op(*each(all_reduce, xs, f.axes, f.reducers)),
        all_reduce(f.op(*xs), f.axes, f.reducer),
        when=[replicated(f.fixed(xs), f.axes), f.apart],
        exact=f.exact,
    )


@rule(forward=NEVER, backward=NEARBY)
def sum_of_one(x: Tensor, axes: Axes) -> Equal:
    """What every rank holds can join a sum over them, if one rank alone contributes it."""
    term = Select()(computed(is_first_rank)(x.shape, axes), x, full(x.type, 0))
    return Equal(x, all_reduce(term, axes), when=replicated(x, axes), exact=SUM.exact(x.dtype))


@rule(forward=WRITTEN, backward=WRITTEN | NEARBY)
def widen_sum(x: Tensor, axes: Axes, wide: DType) -> Equal:
    """A sum that is widened afterwards can be carried in the wider type."""
    return Equal(
        convert(all_reduce(x, axes), wide),
        all_reduce(Widen(wide)(x), axes),
        when=x.dtype.is_float and wide.holds(x.dtype),
        exact=False,
    )
