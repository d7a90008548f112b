"""Parameters that range over every op with some trait, so that one rule covers them all."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from eqsat.errors import IllTyped
from eqsat.ir import (
    SUM,
    Add,
    Axes,
    Bilinear,
    Divide,
    Factor,
    Head,
    Multiply,
    OnAxes,
    Op,
    Reduce,
    Reducer,
    ScatterAdd,
    Subtract,
    Value,
    divide,
)
from eqsat.rewrite.domains import Context, Family
from eqsat.rewrite.facts import MOST_NARROW_TERMS, Fact, shows
from eqsat.rewrite.floats import computes, is_narrow, keeps_nan, regroups


def _having(trait: str) -> tuple[type[Op], ...]:
    return tuple(c for c in Op.classes.values() if getattr(c, trait) is not getattr(Op, trait))


def ignores(op: Op, axes: Axes) -> bool:
    """Whether an op neither communicates along ``axes`` nor asks where on them it is."""
    return not isinstance(op, OnAxes) or op.axes.disjoint(axes)


@dataclass(frozen=True)
class Cut(Family):
    """An op on ``whole`` tensors, and on the ``part`` of them that is one rank's along a factor."""

    whole: Head
    part: Head
    factor: Factor
    axes: Axes
    ops: ClassVar[tuple[type[Op], ...]] = _having("factors")

    @property
    def dims(self) -> tuple[int | None, ...]:
        """The factor's dimension in each operand."""
        return self.factor.operands

    @property
    def apart(self) -> bool:
        """Whether the op does not itself work along the axes."""
        return ignores(self.whole.op, self.axes)

    def uncut(self, xs: Sequence[Value]) -> list[Value]:
        """The operands that are not cut."""
        return [x for x, dim in zip(xs, self.dims, strict=True) if dim is None]

    @classmethod
    def admits(cls, factor: Factor, seen: Mapping[str, Any]) -> bool:
        raise NotImplementedError

    @classmethod
    def candidates(cls, seen: Mapping[str, Any], context: Context) -> Iterator[Self]:
        head = seen.get("whole") or seen["part"]
        for factor in head.factors:
            if not cls.admits(factor, seen):
                continue
            for axes in [seen["axes"]] if "axes" in seen else context.groups:
                with suppress(IllTyped):
                    if "whole" in seen:
                        yield cls(head, shrunk(head, factor, axes.size), factor, axes)
                    else:
                        yield cls(grown(head, factor, axes.size), head, factor, axes)


def shrunk(head: Head, factor: Factor, times: int) -> Head:
    return head.resized(factor, lambda size: divide(size, times))


def grown(head: Head, factor: Factor, times: int) -> Head:
    return head.resized(factor, lambda size: size * times)


class Parallel(Cut):
    """Cut along a factor that is dimension ``dim`` of the result."""

    @property
    def dim(self) -> int:
        assert self.factor.result is not None
        return self.factor.result

    @classmethod
    def admits(cls, factor: Factor, seen: Mapping[str, Any]) -> bool:
        return factor.result is not None and seen.get("dim", factor.result) == factor.result


class Contracted(Cut):
    """Cut along a factor that ``reducer`` removes."""

    ops = tuple(Op.classes[name] for name in ("dot", "convolution", "reduce", "scatter_add"))

    @property
    def reducer(self) -> Reducer:
        assert self.factor.reducer is not None
        return self.factor.reducer

    @classmethod
    def admits(cls, factor: Factor, seen: Mapping[str, Any]) -> bool:
        return factor.reducer is not None and seen.get("reducer", factor.reducer) is factor.reducer


@dataclass(frozen=True)
class Linear(Family):
    """An op that distributes over ``reducer`` in the operands for which ``reducers`` has it."""

    op: Head
    reducers: tuple[Reducer | None, ...]
    reducer: Reducer
    axes: Axes
    ops = _having("linear")

    @property
    def apart(self) -> bool:
        """Whether the op does not itself work along the axes."""
        return ignores(self.op.op, self.axes)

    @property
    def exact(self) -> bool:
        """An op that computes nothing leaves the order of the terms as it is."""
        return self.reducer.exact(self.op.type.dtype) or not computes(self.op.op)

    @property
    def safe(self) -> bool:
        """Whether the op only moves elements, or the type lets it regroup the reduction."""
        op, dtype = self.op.op, self.op.type.dtype
        if not computes(op):
            return True
        if is_narrow(dtype) and self._accumulates():
            return False  # one rank's sum may grow far past the total, and round its terms away
        return regroups(self.reducer, dtype) and keeps_nan(self.reducer, dtype)

    def _accumulates(self) -> bool:
        """Whether the op may add many terms in its own type. A dot adds them in f32."""
        if isinstance(self.op.op, Reduce):
            (x,) = self.op.operands
            return not x.is_static or x.elements > MOST_NARROW_TERMS * self.op.type.elements
        return isinstance(self.op.op, ScatterAdd)

    def fixed(self, xs: Sequence[Value]) -> list[Value]:
        """The operands that are not reduced."""
        return [x for x, reducer in zip(xs, self.reducers, strict=True) if reducer is None]

    def divisors(self, xs: Sequence[Value]) -> list[Value]:
        """Any divisor. Over zero, a sum gives an infinity where terms of both signs give NaN."""
        return self.fixed(xs) if isinstance(self.op.op, Divide) else []

    def scales(self, xs: Sequence[Value]) -> list[Value]:
        """Any factor of a sum. An infinite one is as bad as a divisor of zero."""
        multiplies = isinstance(self.op.op, Multiply | Bilinear) and self.reducer is SUM
        return self.fixed(xs) if multiplies else []

    def terms(self, xs: Sequence[Value]) -> list[Value]:
        """Any 16-bit operands that each rank adds. A long chain of those accumulates too."""
        adds = isinstance(self.op.op, Add | Subtract) and is_narrow(self.op.type.dtype)
        return list(xs) if adds else []

    def allows(self, xs: Sequence[Value]) -> bool:
        """Whether the op can cross the reduction, given these very ``fixed`` operands."""
        nonzero = all(shows(x, Fact.NONZERO) for x in self.divisors(xs))
        return self.safe and nonzero and all(shows(x, Fact.FINITE) for x in self.scales(xs))

    @classmethod
    def of(cls, head: Head, reducer: Reducer, axes: Axes) -> Iterator[Self]:
        for group in head.op.linear(reducer, *head.operands):
            reducers = tuple(reducer if i in group else None for i in range(len(head.operands)))
            yield cls(head, reducers, reducer, axes)

    @classmethod
    def candidates(cls, seen: Mapping[str, Any], context: Context) -> Iterator[Self]:
        for reducer in [seen["reducer"]] if "reducer" in seen else Reducer:
            yield from cls.of(seen["op"], reducer, seen["axes"])


@dataclass(frozen=True)
class Local(Family):
    """An op that is a function of its operands on this rank, with all or one of them ``chosen``."""

    op: Head
    chosen: tuple[bool, ...]
    ops = tuple(cls for cls in Cut.ops if not issubclass(cls, OnAxes))

    def others(self, xs: Sequence[Value]) -> list[Value]:
        """The operands that stay where they are."""
        return [x for x, chosen in zip(xs, self.chosen, strict=True) if not chosen]

    @classmethod
    def candidates(cls, seen: Mapping[str, Any], context: Context) -> Iterable[Self]:
        places = range(len((head := seen["op"]).operands))
        choices = [(True,) * len(places), *(tuple(i == j for j in places) for i in places)]
        return [cls(head, chosen) for chosen in dict.fromkeys(choices) if any(chosen)]
