"""Ops that move elements to places known in advance, and compute nothing."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import accumulate
from operator import mul
from typing import Self

import numpy as np

from eqsat.ir.sizes import Shape, Size, at_most, divide, product
from eqsat.ir.types import Array, Type, replaced
from eqsat.ir.value import Factor, Op, Reducer, Resize, distinct_dims, require


class Layout(Op, abstract=True):
    """Commutes with any elementwise op, and so with any reduction over ranks."""

    fusible = True

    def linear(self, reducer: Reducer, *xs: Type) -> Iterable[tuple[int, ...]]:
        return [tuple(range(len(xs)))]


class Shaped(Layout, abstract=True):
    """Has the result's shape as an attribute."""

    shape: Shape

    def resized(self, factor: Factor, resize: Resize) -> Self:
        assert factor.result is not None
        size = resize(self.shape[factor.result])
        return replace(self, shape=replaced(self.shape, factor.result, size))


class Reshape(Shaped):
    def infer(self, *xs: Type) -> Type:
        (x,) = xs
        require(product(x.shape) == product(self.shape), f"does not fit {list(self.shape)}")
        require(all(int(size) >= 0 for size in self.shape), "a size is negative")
        return Type(self.shape, x.dtype)

    def evaluate(self, out: Type, *xs: Array) -> Array:
        return xs[0].reshape(out.concrete)

    def factors(self, *xs: Type) -> Iterable[Factor]:
        # Blocks of two dimensions coincide exactly when as many elements lie outside each.
        one: Size = 1
        before, after = (
            list(accumulate(s, mul, initial=one))[:-1] for s in (xs[0].shape, self.shape)
        )
        return [
            Factor((d,), e) for d, m in enumerate(before) for e, n in enumerate(after) if m == n
        ]


class Broadcast(Shaped):
    """Operand dimension ``i`` becomes ``dims[i]``, and is repeated if it has size 1."""

    dims: tuple[int, ...]

    def infer(self, *xs: Type) -> Type:
        (x,) = xs
        distinct_dims(self.dims, len(self.shape))
        pairs = zip(x.shape, self.dims, strict=True)
        require(all(n in (1, self.shape[d]) for n, d in pairs), f"does not fit {list(self.shape)}")
        require(all(int(size) >= 0 for size in self.shape), "a size is negative")
        return Type(self.shape, x.dtype)

    def evaluate(self, out: Type, *xs: Array) -> Array:
        ordered = xs[0].transpose(np.argsort(self.dims).tolist())
        new = tuple(d for d in range(out.rank) if d not in self.dims)
        return np.broadcast_to(np.expand_dims(ordered, new), out.concrete)

    def factors(self, *xs: Type) -> Iterable[Factor]:
        for d, size in enumerate(self.shape):
            source = self.dims.index(d) if d in self.dims else None
            if source is not None and xs[0].shape[source] == size:
                yield Factor((source,), d)
            if source is None or xs[0].shape[source] == 1:
                yield Factor((None,), d)


class Transpose(Layout):
    """Result dimension ``i`` is operand dimension ``permutation[i]``."""

    permutation: tuple[int, ...]

    def infer(self, *xs: Type) -> Type:
        (x,) = xs
        require(sorted(self.permutation) == list(range(x.rank)), "is no permutation")
        return Type(tuple(x.shape[d] for d in self.permutation), x.dtype)

    def evaluate(self, out: Type, *xs: Array) -> Array:
        return xs[0].transpose(self.permutation)

    def factors(self, *xs: Type) -> Iterable[Factor]:
        return [Factor((d,), e) for e, d in enumerate(self.permutation)]


class Reverse(Layout):
    dims: tuple[int, ...]

    def infer(self, *xs: Type) -> Type:
        (x,) = xs
        distinct_dims(self.dims, x.rank)
        return x

    def evaluate(self, out: Type, *xs: Array) -> Array:
        return np.flip(xs[0], self.dims)

    def factors(self, *xs: Type) -> Iterable[Factor]:
        return [Factor((d,), d) for d in range(xs[0].rank) if d not in self.dims]


class Slice(Layout):
    starts: tuple[int, ...]
    limits: Shape
    strides: tuple[int, ...]

    def infer(self, *xs: Type) -> Type:
        (x,) = xs
        shape = []
        for n, start, limit, step in zip(
            x.shape, self.starts, self.limits, self.strides, strict=True
        ):
            inside = start >= 0 and at_most(start, limit) and at_most(limit, n)
            require(inside and step > 0, f"{start}:{limit}:{step} is out of range")
            span = limit - start
            shape.append(-(-span // step) if isinstance(span, int) else divide(span, step))
        return Type(tuple(shape), x.dtype)

    def evaluate(self, out: Type, *xs: Array) -> Array:
        return xs[0][tuple(map(slice, self.starts, map(int, self.limits), self.strides))]

    def factors(self, *xs: Type) -> Iterable[Factor]:
        spans = zip(self.starts, self.limits, self.strides, strict=True)
        return [Factor((d,), d) for d, span in enumerate(spans) if span == (0, xs[0].shape[d], 1)]

    def resized(self, factor: Factor, resize: Resize) -> Self:
        assert factor.result is not None
        size = resize(self.limits[factor.result])
        return replace(self, limits=replaced(self.limits, factor.result, size))


class Concatenate(Layout):
    dim: int

    def infer(self, *xs: Type) -> Type:
        distinct_dims([self.dim], xs[0].rank)
        require(len({x.with_size(self.dim, 0) for x in xs}) == 1, "operands differ")
        return xs[0].with_size(self.dim, sum(x.shape[self.dim] for x in xs))

    def evaluate(self, out: Type, *xs: Array) -> Array:
        return np.concatenate(xs, self.dim)

    def factors(self, *xs: Type) -> Iterable[Factor]:
        return [Factor((d,) * len(xs), d) for d in range(xs[0].rank) if d != self.dim]


class Pad(Layout):
    """``pad(x, scalar)``. Negative padding cuts."""

    low: Shape
    high: Shape
    interior: tuple[int, ...]

    def infer(self, *xs: Type) -> Type:
        x, filling = xs
        require(filling is Type((), x.dtype), "the padding is not a scalar of the same type")
        shape = tuple(
            low + high + (n + (n - 1) * gap if n != 0 else 0)
            for n, low, high, gap in zip(x.shape, self.low, self.high, self.interior, strict=True)
        )
        require(all(int(n) >= 0 for n in (*shape, *self.interior)), "a size is negative")
        return Type(shape, x.dtype)

    def evaluate(self, out: Type, *xs: Array) -> Array:
        x, filling = xs
        places = [
            int(low) + np.arange(n) * (gap + 1)
            for n, low, gap in zip(x.shape, self.low, self.interior, strict=True)
        ]
        kept = [(at >= 0) & (at < n) for at, n in zip(places, out.concrete, strict=True)]
        result = np.full(out.concrete, filling, x.dtype)
        result[np.ix_(*(at[k] for at, k in zip(places, kept, strict=True)))] = x[np.ix_(*kept)]
        return result

    def factors(self, *xs: Type) -> Iterable[Factor]:
        amounts = zip(self.low, self.high, self.interior, strict=True)
        return [Factor((d, None), d) for d, amount in enumerate(amounts) if amount == (0, 0, 0)]
