"""Closed pieces of a program: the body of a function, or a region of an op."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from eqsat.ir.types import Array, Type
from eqsat.ir.value import EVERYWHERE, Op, Value, pickled_after, require, substitute, walk


class Param(Op):
    """An argument of a block, with the digits along which its caller may vary it."""

    index: int
    type: Type
    varying: int = EVERYWHERE

    def infer(self, *xs: Type) -> Type:
        require(not xs, "takes no operands")
        return self.type

    def varies(self, masks: Sequence[int]) -> int:
        return self.varying


@dataclass(frozen=True)
class Block:
    """``results`` computed from ``params``, with ``effects`` happening in their order."""

    params: tuple[Value, ...]
    results: tuple[Value, ...]
    effects: tuple[Value, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return pickled_after(self.values, Block, self.params, self.results, self.effects)

    @property
    def roots(self) -> tuple[Value, ...]:
        return self.effects + self.results

    @functools.cached_property
    def values(self) -> list[Value]:
        """The parameters and all that the roots need, operands first."""
        return walk(self.params + self.roots)

    @functools.cached_property
    def users(self) -> dict[Value, list[Value]]:
        """For each value, an entry for each time that it is an operand."""
        users: dict[Value, list[Value]] = {value: [] for value in self.values}
        for value in self.values:
            for operand in value.args:
                users[operand].append(value)
        return users

    def with_roots(self, roots: Sequence[Value]) -> "Block":
        split = len(self.effects)
        return Block(self.params, tuple(roots[split:]), tuple(roots[:split]))

    def rewritten(self, changes: dict[Value, Value]) -> "Block":
        """The block with each key of ``changes`` replaced, a parameter only by a parameter."""
        new = substitute(self.values, changes)
        return Block(
            *(tuple(new[x] for x in xs) for xs in (self.params, self.results, self.effects))
        )

    def inline(self, args: Sequence[Value]) -> list[Value]:
        """The results in terms of ``args``."""
        new = substitute(self.values, dict(zip(self.params, args, strict=True)))
        return [new[x] for x in self.results]

    def assuming(self, masks: Sequence[int]) -> "Block":
        """The block for a caller whose arguments vary only so."""
        pairs = enumerate(zip(self.params, masks, strict=True))
        return self.rewritten({p: Param(i, p.type, mask)() for i, (p, mask) in pairs})

    def varies(self, masks: Sequence[int]) -> list[int]:
        """How the results vary if the arguments vary so."""
        known = dict(zip(self.params, masks, strict=True))
        for value in self.values:
            if value not in known:
                known[value] = value.op.varies([known[x] for x in value.args])
        return [known[x] for x in self.results]

    def map(self, *args: Array) -> list[Array]:
        """Apply a block of elementwise ops on scalars to each index of arrays of one shape."""
        known = dict(zip(self.params, args, strict=True))
        for value in self.values:
            if value not in known:
                result = value.op.evaluate(value.type, *[known[x] for x in value.args])
                known[value] = np.asarray(result).astype(value.dtype.numpy, copy=False)
        return [np.broadcast_to(known[x], args[0].shape) for x in self.results]

    def require_signature(self, params: Sequence[Type], results: Sequence[Type]) -> None:
        require([x.type for x in self.params] == list(params), "a region has the wrong parameters")
        require([x.type for x in self.results] == list(results), "a region has the wrong results")


def parameters(types: Sequence[Type]) -> tuple[Value, ...]:
    """Parameters about whose replication nothing is known."""
    return tuple(Param(i, type)() for i, type in enumerate(types))
