"""Parameters for an op of whose result only some positions are kept."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from eqsat.ir import DynamicSlice, Factor, Head, Op, Size, Slice, Take, Value, replaced
from eqsat.rewrite.domains import Context, Family
from eqsat.rewrite.families import Cut


@dataclass(frozen=True)
class Picked(Family):
    """An op on ``whole`` tensors, and on the ``part`` of them that a static ``slice`` keeps."""

    whole: Head
    part: Head
    slice: Head
    slices: tuple[Slice | None, ...]  # the same elements of each operand

    def each(self, xs: Sequence[Value]) -> list[Value]:
        return [x if op is None else op(x) for x, op in zip(xs, self.slices, strict=True)]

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


@dataclass(frozen=True)
class Chosen(Family):
    """Like ``Picked``, for positions along one dimension that the program computes.

    ``choice`` is a dynamic_slice, or a take that keeps each dimension in its place.
    """

    whole: Head
    part: Head
    choice: Head
    dim: int
    choices: tuple[Op | None, ...]  # the same positions of each operand

    def each(self, xs: Sequence[Value], indices: Sequence[Value]) -> list[Value]:
        def choose(op: Op, x: Value) -> Value:
            if isinstance(op, Take):
                return op(x, *indices)
            return op(x, *[indices[self.dim]] * x.type.rank)  # a whole dimension ignores its start

        return [x if op is None else choose(op, x) for x, op in zip(xs, self.choices, strict=True)]

    @classmethod
    def candidates(cls, seen: Mapping[str, Any], context: Context) -> Iterable[Self]:
        return [
            found for found in ["whole" in seen and cls.of(seen["whole"], seen["choice"])] if found
        ]

    @classmethod
    def of(cls, whole: Head, choice: Head) -> Self | None:
        def along(dim: int) -> Factor | None:
            size = whole.type.shape[dim]
            return next(
                (f for f in whole.factors if f.result == dim and _spans(whole, f, size)), None
            )

        op, dim = choice.op, chosen_dim(choice)
        if dim is None or (factor := along(dim)) is None:
            return None
        size, choices = choice.type.shape[dim], list[Op | None]()
        batches = [along(d) for d in op.table_batch_dims] if isinstance(op, Take) else []
        for i, (x, d) in enumerate(zip(whole.operands, factor.operands, strict=True)):
            batch = tuple(b for f in batches if f and (b := f.operands[i]) is not None)
            if d is None:
                choices.append(None)
            elif not isinstance(op, Take):
                choices.append(DynamicSlice(replaced(x.shape, d, size)))
            elif len(batch) == len(batches) and _order((*batch, d)) == _order(
                (*op.table_batch_dims, dim)
            ):
                window = tuple(w for w in range(x.rank) if w not in (*batch, d))
                sizes = tuple(n if w in window else 1 for w, n in enumerate(x.shape))
                indexing = op.index_batch_dims, (d,), op.index_vector_dim
                choices.append(Take(window, (d,), batch, *indexing, sizes))
            else:
                return None
        return cls(whole, whole.resized(factor, lambda _: size), choice, dim, tuple(choices))

    @classmethod
    def part_ops(cls, part: str) -> type[Op] | tuple[type[Op], ...]:
        return (DynamicSlice, Take) if part == "choice" else Cut.ops


def chosen_dim(head: Head) -> int | None:
    """The one dimension along which an op keeps computed positions, if it leaves the rest alone."""
    op = head.op
    if not isinstance(op, DynamicSlice | Take) or head.type.rank != head.operands[0].rank:
        return None
    table = head.operands[0]
    dims = [d for d in range(table.rank) if head.type.shape[d] != table.shape[d]]
    if len(dims) != 1 or isinstance(op, DynamicSlice):
        return dims[0] if len(dims) == 1 else None
    batched = op.batched(head.operands[1].rank)
    places = [*op.spanned(table.rank).items(), *((op.table_dim(i), w) for i, w in batched.items())]
    in_place = all(d in (w, None) for d, w in places)
    return dims[0] if in_place and op.index_map == op.collapsed_dims == tuple(dims) else None


def _order(dims: Sequence[int]) -> list[int]:
    return sorted(range(len(dims)), key=dims.__getitem__)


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
