"""Parameters that range over every op with some trait, so that one rule covers them all."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from eqsat.errors import IllTyped
from eqsat.ir import (
    Axes,
    Bilinear,
    Elementwise,
    Factor,
    Head,
    OnAxes,
    Op,
    Reducer,
    Reducing,
    Reduction,
    ScatterAdd,
    Select,
    Value,
    divide,
)
from eqsat.rewrite.domains import Context, Family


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
        return ignores(self.whole.op, self.axes)

    def uncut(self, xs: Sequence[Value]) -> list[Value]:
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
        return ignores(self.op.op, self.axes)

    @property
    def exact(self) -> bool:
        """An op that computes nothing leaves the order of the terms as it is."""
        op, out = self.op.op, self.op.type
        computes = isinstance(op, Elementwise | Reducing | Reduction | Bilinear | ScatterAdd)
        return self.reducer.exact(out.dtype) or not computes or isinstance(op, Select)

    def fixed(self, xs: Sequence[Value]) -> list[Value]:
        return [x for x, reducer in zip(xs, self.reducers, strict=True) if reducer is None]

    @classmethod
    def candidates(cls, seen: Mapping[str, Any], context: Context) -> Iterator[Self]:
        head = seen["op"]
        for reducer in [seen["reducer"]] if "reducer" in seen else Reducer:
            for group in head.op.linear(reducer, *head.operands):
                reducers = tuple(reducer if i in group else None for i in range(len(head.operands)))
                yield cls(head, reducers, reducer, seen["axes"])


@dataclass(frozen=True)
class Local(Family):
    """An op that is a function of its operands on this rank, with all or one of them ``chosen``."""

    op: Head
    chosen: tuple[bool, ...]
    ops = tuple(cls for cls in Cut.ops if not issubclass(cls, OnAxes))

    def others(self, xs: Sequence[Value]) -> list[Value]:
        return [x for x, chosen in zip(xs, self.chosen, strict=True) if not chosen]

    @classmethod
    def candidates(cls, seen: Mapping[str, Any], context: Context) -> Iterable[Self]:
        places = range(len((head := seen["op"]).operands))
        choices = [(True,) * len(places), *(tuple(i == j for j in places) for i in places)]
        return [cls(head, chosen) for chosen in dict.fromkeys(choices) if any(chosen)]
