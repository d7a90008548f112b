"""Ops whose result depends on other ranks, or on which rank this is."""

import functools
from collections.abc import Iterable, Sequence

import numpy as np

from eqsat.ir.mesh import Axes
from eqsat.ir.sizes import divide
from eqsat.ir.types import Array, DType, Type, tuple_of
from eqsat.ir.value import LANE, Factor, Op, Reducer, distinct_dims, require


class OnAxes(Op, abstract=True):
    """Acts within each group of ranks that ``axes`` form."""

    axes: Axes

    @property
    def dims(self) -> tuple[int, ...]:
        """The dimensions that the op cuts or joins."""
        return ()

    def infer(self, *xs: Type) -> Type:
        (x,) = xs
        require(x.is_tensor, "takes a tensor")
        require(self.axes.mask.bit_count() == len(self.axes.digits), "an axis repeats")
        for dim in self.dims:
            distinct_dims([dim], x.rank)
        return x

    def factors(self, *xs: Type) -> Iterable[Factor]:
        return [Factor((d,), d) for x in xs for d in range(x.rank) if d not in self.dims]

    def varies(self, masks: Sequence[int]) -> int:
        return super().varies(masks) | self.axes.mask

    def cut(self, x: Type, dim: int) -> Type:
        return x.with_size(dim, divide(x.shape[dim], self.axes.size))

    def joined(self, x: Type, dim: int) -> Type:
        return x.with_size(dim, x.shape[dim] * self.axes.size)


class Ranked(OnAxes, abstract=True):
    """Depends on the rank's position in its group, and communicates nothing."""

    fusible = True

    def evaluate_at(self, position: int, *xs: Array) -> Array:
        raise NotImplementedError


class RankTable(Ranked):
    """The integer that ``table`` holds for this rank's position."""

    table: tuple[int, ...]
    dtype: DType

    def infer(self, *xs: Type) -> Type:
        require(not xs and len(self.table) == self.axes.size, "needs an entry for each position")
        return Type((), self.dtype)

    def evaluate_at(self, position: int, *xs: Array) -> Array:
        return np.array(self.table[position]).astype(self.dtype.numpy)


class AllSlice(Ranked):
    """This rank's block along ``dim``."""

    dim: int

    @property
    def dims(self) -> tuple[int, ...]:
        return (self.dim,)

    def infer(self, *xs: Type) -> Type:
        return self.cut(super().infer(*xs), self.dim)

    def evaluate_at(self, position: int, *xs: Array) -> Array:
        return np.split(xs[0], self.axes.size, self.dim)[position]

    def linear(self, reducer: Reducer, *xs: Type) -> Iterable[tuple[int, ...]]:
        return [(0,)]


class Collective(OnAxes, abstract=True):
    def exchange(self, out: Type, xs: Sequence[Array]) -> Sequence[Array]:
        """The result for each member of a group, from the operand of each."""
        raise NotImplementedError

    def linear(self, reducer: Reducer, *xs: Type) -> Iterable[tuple[int, ...]]:
        return [(0,)]


class Reducing(Collective, abstract=True):
    reducer: Reducer

    def infer(self, *xs: Type) -> Type:
        require(self.reducer.accepts(xs[0].dtype), f"{self.reducer} is not defined on it")
        return super().infer(*xs)

    def total(self, out: Type, xs: Sequence[Array]) -> Array:
        """Combines in the order of the ranks, whatever the order of the axes."""
        ranks = [0]
        for stride, size in self.axes.digits:
            ranks = [rank + i * stride for rank in ranks for i in range(size)]
        terms = [xs[i] for i in np.argsort(ranks).tolist()]
        return functools.reduce(functools.partial(self.reducer.op.evaluate, out), terms)

    def linear(self, reducer: Reducer, *xs: Type) -> Iterable[tuple[int, ...]]:
        return [(0,)] if reducer is self.reducer else []


class AllReduce(Reducing):
    def __post_init__(self) -> None:
        if type(self.axes) is Axes:  # not while a rule is traced
            object.__setattr__(self, "axes", self.axes.sorted())

    def exchange(self, out: Type, xs: Sequence[Array]) -> Sequence[Array]:
        return [self.total(out, xs)] * len(xs)

    def varies(self, masks: Sequence[int]) -> int:
        return masks[0] & ~self.axes.mask


class ReduceScatter(Reducing):
    dim: int

    @property
    def dims(self) -> tuple[int, ...]:
        return (self.dim,)

    def infer(self, *xs: Type) -> Type:
        return self.cut(super().infer(*xs), self.dim)

    def exchange(self, out: Type, xs: Sequence[Array]) -> Sequence[Array]:
        return np.split(self.total(out, xs), len(xs), self.dim)


class AllGather(Collective):
    dim: int

    @property
    def dims(self) -> tuple[int, ...]:
        return (self.dim,)

    def infer(self, *xs: Type) -> Type:
        return self.joined(super().infer(*xs), self.dim)

    def exchange(self, out: Type, xs: Sequence[Array]) -> Sequence[Array]:
        return [np.concatenate(xs, self.dim)] * len(xs)

    def varies(self, masks: Sequence[int]) -> int:
        return masks[0] & ~self.axes.mask


class AllToAll(Collective):
    split_dim: int
    concat_dim: int

    @property
    def dims(self) -> tuple[int, ...]:
        return self.split_dim, self.concat_dim

    def infer(self, *xs: Type) -> Type:
        return self.joined(self.cut(super().infer(*xs), self.split_dim), self.concat_dim)

    def exchange(self, out: Type, xs: Sequence[Array]) -> Sequence[Array]:
        sent = [np.split(x, len(xs), self.split_dim) for x in xs]
        return [np.concatenate(received, self.concat_dim) for received in zip(*sent, strict=True)]


class CollectivePermute(Collective):
    """Sends along (source, target) pairs of positions. A rank that receives nothing gets zeros."""

    pairs: tuple[tuple[int, int], ...]

    def __post_init__(self) -> None:
        if type(self.pairs) is tuple:  # not while a rule is traced
            object.__setattr__(self, "pairs", tuple(sorted(self.pairs)))

    def infer(self, *xs: Type) -> Type:
        for side in (0, 1):
            distinct_dims([pair[side] for pair in self.pairs], self.axes.size)
        return super().infer(*xs)

    def exchange(self, out: Type, xs: Sequence[Array]) -> Sequence[Array]:
        received = {target: xs[source] for source, target in self.pairs}
        return [received.get(i, np.zeros_like(x)) for i, x in enumerate(xs)]


class Batch(Op):
    """One launch of a collective for several tensors. Gives a tuple."""

    each: Collective

    def infer(self, *xs: Type) -> Type:
        require(isinstance(self.each, Collective), "takes a collective")
        return tuple_of(*map(self.each.infer, xs))

    def varies(self, masks: Sequence[int]) -> int:
        return sum(self.each.varies([mask]) << LANE * i for i, mask in enumerate(masks))
