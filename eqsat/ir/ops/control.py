"""Ops with regions or several results, and ops that eqsat carries without knowing them.

A region is closed: whatever it uses from outside is an operand of its op.
"""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Self

from eqsat.ir.block import Block
from eqsat.ir.ops.elementwise import Elementwise
from eqsat.ir.types import BOOL, I32, DType, Type, tuple_of
from eqsat.ir.value import EVERYWHERE, LANE, Op, Value, require


def _lanes(masks: Iterable[int]) -> int:
    return sum(mask << LANE * i for i, mask in enumerate(masks))


class Get(Op):
    """One part of a tuple."""

    index: int

    def infer(self, *xs: Type) -> Type:
        (x,) = xs
        require(0 <= self.index < len(x.parts), f"has no part {self.index}")
        return x.parts[self.index]

    def varies(self, masks: Sequence[int]) -> int:
        return masks[0] >> LANE * self.index & EVERYWHERE


def parts(value: Value) -> list[Value]:
    return [Get(i)(value) for i in range(len(value.type.parts))]


class Barrier(Op):
    """Its operands as a tuple, which no rule sees through. Rematerialization depends on that."""

    def infer(self, *xs: Type) -> Type:
        return tuple_of(*xs)

    def varies(self, masks: Sequence[int]) -> int:
        return _lanes(masks)


class Nested(Op, abstract=True):
    regions: tuple[Block, ...]

    @property
    def effectful(self) -> bool:
        return any(region.effects for region in self.regions)

    def with_regions(self, *regions: Block) -> Self:
        return replace(self, regions=regions)


def nested_values(block: Block) -> Iterator[Value]:
    """A block's values, each followed by those of its op's regions."""
    for value in block.values:
        yield value
        for region in value.op.regions if isinstance(value.op, Nested) else ():
            yield from nested_values(region)


class While(Nested):
    """The regions are the condition and the body. The operands are the first state."""

    def infer(self, *xs: Type) -> Type:
        condition, body = self.regions
        condition.require_signature(xs, [Type((), BOOL)])
        body.require_signature(xs, xs)
        return tuple_of(*xs)

    def inside(self, masks: Sequence[int]) -> tuple[list[int], int]:
        """How the state may vary in any iteration, and how the decision to go on may."""
        condition, body = self.regions
        state = list(masks)
        while True:
            (decision,) = condition.varies(state)
            after = [a | b | decision for a, b in zip(state, body.varies(state), strict=True)]
            if after == state:
                return state, decision
            state = after

    def varies(self, masks: Sequence[int]) -> int:
        return _lanes(self.inside(masks)[0])


class Case(Nested):
    """``case(index, *arguments)`` runs that region, or the last if there is no such region."""

    def infer(self, *xs: Type) -> Type:
        require(xs[0] is Type((), I32), "the index is not an i32 scalar")
        results = [x.type for x in self.regions[0].results]
        for region in self.regions:
            region.require_signature(xs[1:], results)
        return tuple_of(*results)

    def varies(self, masks: Sequence[int]) -> int:
        arguments = [mask | masks[0] for mask in masks[1:]]
        outcomes = zip(*(region.varies(arguments) for region in self.regions), strict=True)
        return _lanes(functools.reduce(int.__or__, outcome, masks[0]) for outcome in outcomes)


class Opaque(Nested):
    """An MLIR op as it was written. Gives a tuple.

    The last ``captures`` operands are what the regions use from outside; they are also the last
    parameters of each region.
    """

    spelling: str
    attributes: str  # an MLIR dictionary, or nothing
    results: tuple[Type, ...]
    terminators: tuple[str, ...] = ()
    captures: int = 0
    local: bool = False  # known to give equal results on ranks that hold equal operands
    effect: int = 0  # nonzero, and different for each op, unless it is known to have no effect

    @property
    def effectful(self) -> bool:
        return bool(self.effect) or super().effectful

    def infer(self, *xs: Type) -> Type:
        require(len(self.terminators) == len(self.regions), "each region needs a terminator")
        return tuple_of(*self.results)

    def varies(self, masks: Sequence[int]) -> int:
        inner = [m for r in self.regions for m in r.varies([0] * len(r.params))]
        mask = super().varies([*masks, *inner]) if self.local else EVERYWHERE
        return _lanes([mask] * len(self.results))


class OpaqueElementwise(Elementwise):
    """An MLIR op of which eqsat knows only that it is elementwise, pure and deterministic."""

    spelling: str
    attributes: str
    dtype: DType

    def infer(self, *xs: Type) -> Type:
        require(len({x.shape for x in xs}) == 1, "shapes differ")
        return Type(xs[0].shape, self.dtype)
