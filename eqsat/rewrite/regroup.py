"""The same op with its dimensions grouped or ordered another way."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

from eqsat.errors import IllTyped
from eqsat.ir import (
    Broadcast,
    Dot,
    Elementwise,
    Fold,
    Head,
    Op,
    Pad,
    Reduce,
    Reshape,
    Shape,
    Size,
    Transpose,
    Type,
    product,
    require,
)
from eqsat.rewrite.domains import Context, Family

Label: TypeAlias = tuple[object, Size]  # dimensions that one loop runs over have one label


def matching_groups(a: Shape, b: Shape) -> list[tuple[range, range]]:
    """The shortest runs of dimensions of two shapes that hold the same elements."""
    cuts = [(0, 0)]
    for i in range(1, len(a)):
        later = (j for j in range(cuts[-1][1] + 1, len(b)) if product(a[:i]) == product(b[:j]))
        cuts += [(i, j) for j in later][:1]
    ends = [*cuts[1:], (len(a), len(b))]
    return [(range(i, k), range(j, m)) for (i, j), (k, m) in zip(cuts, ends, strict=True)]


def regrouped(head: Head, place: int, shape: Shape) -> Head:
    """The op for when an operand, or at ``place`` -1 its result, is reshaped.

    Raises ``IllTyped`` unless the dimensions that merge or split do so together in every tensor.
    """
    types = [*head.operands, head.type]
    if isinstance(head.op, Elementwise):
        return Head.of(head.op, *(Type(shape, x.dtype) for x in head.operands))
    old: list[list[Label]] = [
        [((t, d), n) for d, n in enumerate(x.shape)] for t, x in enumerate(types)
    ]
    for k, factor in enumerate(head.factors):
        for t, d in enumerate((*factor.operands, factor.result)):
            if d is not None and not isinstance(old[t][d][0], int):
                old[t][d] = k, types[t].shape[d]
    new = [list(labels) for labels in old]
    for before, after in matching_groups(types[place].shape, shape):
        run = [old[place][d] for d in before]
        if len(before) == len(after) == 1:
            continue
        require(run and all(isinstance(name, int) for name, _ in run), "a dimension must stay")
        for labels in new:
            if found := [d for d, label in enumerate(labels) if label in run]:
                span = slice(found[0], found[0] + len(run))
                require(labels[span] == run, "the dimensions are not together everywhere")
                labels[span] = [(("new", d), shape[d]) for d in after]
    shapes = [tuple(n for _, n in labels) for labels in new]
    operands = (Type(s, x.dtype) for s, x in zip(shapes, head.operands, strict=False))
    made = Head.of(_relabelled(head.op, old, new), *operands)
    require(made.type.shape == shapes[-1], "the result has another order")
    return made


def _relabelled(op: Op, old: list[list[Label]], new: list[list[Label]]) -> Op:
    first, result = new[0], new[-1]
    gone = [label for label in first if label not in result]
    if isinstance(op, Transpose):
        return Transpose(tuple(map(first.index, result)))
    if isinstance(op, Broadcast):
        require(not gone, "it repeats a dimension of size one")
        return Broadcast(tuple(n for _, n in result), tuple(map(result.index, first)))
    if isinstance(op, Reduce | Fold):
        return replace(op, dims=tuple(map(first.index, gone)))
    if isinstance(op, Dot):
        batch = [label for label in result if label in first and label in new[1]]
        a, b, c, d = (tuple(map(x.index, labels)) for labels in (gone, batch) for x in new[:2])
        return Dot(a, b, c, d, op.dtype, op.precision)
    assert isinstance(op, Pad)

    def kept(amounts: Sequence[Any]) -> tuple[Any, ...]:
        by_label = dict(zip(old[0], amounts, strict=True))
        return tuple(by_label.get(label, 0) for label in first)

    return Pad(kept(op.low), kept(op.high), kept(op.interior))


@dataclass(frozen=True)
class Regrouped(Family):
    """An ``old`` op, the ``new`` one on reshaped tensors, and the ``reshape`` between results.

    A match shows that reshape, or the one that makes operand ``place`` of the new op.
    """

    old: Head
    new: Head
    reshape: Head
    place: int = -1

    @classmethod
    def part_ops(cls, part: str) -> type[Op] | tuple[type[Op], ...]:
        if part in ("reshape", "operand"):
            return Reshape
        return Elementwise, Transpose, Broadcast, Reduce, Fold, Dot, Pad

    @classmethod
    def candidates(cls, seen: Mapping[str, Any], context: Context) -> Iterator[Self]:
        if "old" in seen:
            with suppress(IllTyped):
                old, reshape = seen["old"], seen["reshape"]
                yield cls(old, regrouped(old, -1, reshape.type.shape), reshape)
            return
        new, inner = seen["new"], seen["operand"]
        if inner.operands[0] is inner.type:
            return  # the equation would not show this reshape, so no checker could find it again
        for place in (i for i, x in enumerate(new.operands) if x is inner.type):
            with suppress(IllTyped):
                old = regrouped(new, place, inner.operands[0].shape)
                yield cls(old, new, Head.of(Reshape(new.type.shape), old.type), place)


@dataclass(frozen=True)
class Reordered(Family):
    """An elementwise op before and after a ``transpose``."""

    old: Head
    new: Head
    transpose: Head

    @classmethod
    def part_ops(cls, part: str) -> type[Op]:
        return Transpose if part in ("transpose", "operand") else Elementwise

    @classmethod
    def candidates(cls, seen: Mapping[str, Any], context: Context) -> Iterator[Self]:
        known, moved = seen.get("old") or seen["new"], seen.get("transpose") or seen["operand"]
        old, new = (regrouped(known, -1, x.shape) for x in (moved.operands[0], moved.type))
        yield cls(old, new, Head.of(moved.op, old.type))
