"""Ops through all_reduce."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from eqsat.ir import (
    SUM,
    Add,
    Axes,
    DType,
    Head,
    Op,
    Select,
    Subtract,
    Value,
    Widen,
    all_reduce,
    convert,
    full,
    is_first_rank,
)
from eqsat.placement.seeds import placements
from eqsat.rewrite import (
    NEARBY,
    NEVER,
    WRITTEN,
    Context,
    Equal,
    Family,
    Linear,
    Tensor,
    computed,
    each,
    few_terms,
    finite,
    nonzero,
    replicated,
    rule,
    variables,
)
from eqsat.rewrite.trace import among


@rule(forward=WRITTEN, backward=WRITTEN | NEARBY, origin="MLIR Shard Simplify", seeds=placements)
def all_reduce_through(f: Linear) -> Equal:
    """An op that distributes over the reducer, and that every rank agrees on, can run before it."""
    xs = variables(f.op)
    return Equal(
        f.op(*each(all_reduce, xs, f.axes, f.reducers)),
        all_reduce(f.op(*xs), f.axes, f.reducer),
        when=[
            replicated(f.fixed(xs), f.axes),
            f.apart,
            f.safe,
            nonzero(f.divisors(xs)),
            finite(f.scales(xs)),
            few_terms(f.terms(xs)),
        ],
        exact=f.exact,
    )


@rule(forward=NEVER, backward=NEARBY)
def sum_of_one(x: Tensor, axes: Axes) -> Equal:
    """What every rank holds can join a sum over them, if one rank alone contributes it."""
    return Equal(
        x,
        all_reduce(_on_first_rank(x, axes), axes),
        when=[replicated(x, axes), nonzero(x)],  # a float sum flushes subnormals, and loses -0
        exact=SUM.exact(x.dtype),
    )


@dataclass(frozen=True)
class Joined(Family):
    """An addition or subtraction of floats, of which operand ``place`` joins the other's sum."""

    op: Head
    place: int
    axes: Axes

    def joining(self, xs: Sequence[Value]) -> list[Value]:
        """The operand that joins the sum."""
        return [xs[self.place]]

    @classmethod
    def part_ops(cls, part: str) -> type[Op] | tuple[type[Op], ...]:
        return Select if part == "operand" else (Add, Subtract)

    @classmethod
    def candidates(cls, seen: Mapping[str, Any], context: Context) -> Iterable[Self]:
        head = seen["op"]
        return [cls(head, place, seen["axes"]) for place in (0, 1) if head.type.dtype.is_float]


@rule(forward=NEVER, backward=NEARBY)
def join_sum(f: Joined) -> Equal:
    """A float that every rank holds can join a sum over them to which it is added anyway."""
    xs = variables(f.op)
    return Equal(
        _added_after(f, xs),
        all_reduce(f.op(*(among(xs, f, "operand") or _terms(f, xs))), f.axes),
        when=replicated(f.joining(xs), f.axes),
        exact=False,
    )


@rule(forward=WRITTEN | NEARBY, backward=NEVER)
def widen_sum(x: Tensor, axes: Axes, wide: DType) -> Equal:
    """A sum that is widened afterwards can be carried in the wider type."""
    return Equal(
        convert(all_reduce(x, axes), wide),
        all_reduce(Widen(wide)(x), axes),
        when=x.dtype.is_float and wide.holds(x.dtype),
        exact=False,
    )


def _on_first_rank(x: Value, axes: Axes) -> Value:
    return Select()(computed(is_first_rank)(x.shape, axes), x, full(x.type, 0))


@computed
def _added_after(f: Joined, xs: Sequence[Value]) -> Value:
    return f.op(*(x if i == f.place else all_reduce(x, f.axes) for i, x in enumerate(xs)))


def _terms(f: Joined, xs: Sequence[Value]) -> list[Value]:
    return [_on_first_rank(x, f.axes) if i == f.place else x for i, x in enumerate(xs)]
