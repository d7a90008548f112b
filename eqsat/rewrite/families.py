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
    Size,
    Slice,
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


@dataclass(frozen=True)
class Picked(Family):
    """An op on ``whole`` tensors, and on the ``part`` of them that a static ``slice`` keeps."""

    whole: Head
    part: Head
    slice: Head
    slices: tuple[Slice | None, ...]  # the same elements of each operand

    @classmethod
    def candidates(cls, seen: Mapping[str, Any], context: Context) -> Iterable[Self]:
        if "whole" in seen:
            return [found for found in [cls.of(seen["whole"], seen["slice"])] if found]
        # The slice of one operand says how long the dimensions were.
        part, inner = seen["part"], seen["operand"]
        places = [i for i, x in enumerate(part.operands) if x is inner.type]
        return [found for i in places if (found := cls._around(part, i, inner))]

    @classmethod
    def _around(cls, part: Head, place: int, inner: Head) -> Self | None:
        assert isinstance(inner.op, Slice)
        whole, spans = part, [(0, n, 1) for n in part.type.shape]
        for dim, size, span in _narrowed(inner):
            kept = inner.type.shape[dim]
            fits = (f for f in whole.factors if f.operands[place] == dim and _spans(whole, f, kept))
            if (factor := next(fits, None)) is None or factor.result is None:
                return None
            whole = whole.resized(factor, lambda _, size=size: size)  # type: ignore[misc]
            spans[factor.result] = span
        return cls.of(whole, Head.of(_slice(spans), whole.type))

    @classmethod
    def of(cls, whole: Head, slice: Head) -> Self | None:
        part, spans = whole, [[(0, n, 1) for n in x.shape] for x in whole.operands]
        for dim, size, span in _narrowed(slice):
            fits = (f for f in part.factors if f.result == dim and _spans(part, f, size))
            if (factor := next(fits, None)) is None:
                return None
            part = part.resized(factor, lambda _, d=dim: slice.type.shape[d])  # type: ignore[misc]
            for operand, d in zip(spans, factor.operands, strict=True):
                if d is not None:
                    operand[d] = span
        triples = zip(whole.operands, part.operands, spans, strict=True)
        return cls(whole, part, slice, tuple(None if x is y else _slice(s) for x, y, s in triples))

    @classmethod
    def part_ops(cls, part: str) -> type[Op] | tuple[type[Op], ...]:
        return Slice if part in ("slice", "operand") else Cut.ops


Span = tuple[int, Size, int]


def _narrowed(slice: Head) -> list[tuple[int, Size, Span]]:
    """Each dimension that a slice does not keep whole, its size, and what is kept."""
    op, sizes = slice.op, slice.operands[0].shape
    assert isinstance(op, Slice)
    spans = enumerate(zip(op.starts, op.limits, op.strides, strict=True))
    return [(d, sizes[d], span) for d, span in spans if span != (0, sizes[d], 1)]


def _slice(spans: Sequence[Span]) -> Slice:
    return Slice(tuple(s[0] for s in spans), tuple(s[1] for s in spans), tuple(s[2] for s in spans))


def _spans(head: Head, factor: Factor, size: Size) -> bool:
    """Whether a factor pairs single elements, not only blocks."""
    pairs = zip((*head.operands, head.type), (*factor.operands, factor.result), strict=True)
    return all(d is None or x.shape[d] == size for x, d in pairs)
