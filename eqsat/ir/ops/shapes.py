"""Ops that take or give a tensor's shape as data."""

from collections.abc import Iterable

import numpy as np

from eqsat.errors import Unsupported
from eqsat.ir.ops.layout import Broadcast, Layout
from eqsat.ir.sizes import Shape
from eqsat.ir.types import I32, Array, Type, dtype
from eqsat.ir.value import Op, Reducer, distinct_dims, require


class DynamicBroadcast(Layout):
    """``dynamic_broadcast(x, extents)``, where ``shape`` names the sizes that ``extents`` holds.

    A symbolic size of ``x`` may be 1 when the program runs, so it is not known to be the result's.
    """

    shape: Shape
    dims: tuple[int, ...]

    def infer(self, *xs: Type) -> Type:
        x, extents = xs
        distinct_dims(self.dims, len(self.shape))
        require(extents.shape == (len(self.shape),), "needs an extent for each dimension")
        require(x.is_tensor and extents.dtype.is_integer, "takes a tensor and integer extents")
        for n, d in zip(x.shape, self.dims, strict=True):
            known = isinstance(n, int) and isinstance(self.shape[d], int)
            require(not known or n in (1, self.shape[d]), f"does not fit {list(self.shape)}")
        return Type(self.shape, x.dtype)

    def evaluate(self, out: Type, *xs: Array) -> Array:
        pairs = zip(xs[0].shape, self.dims, strict=True)
        if any(n not in (1, out.concrete[d]) for n, d in pairs):
            raise Unsupported(f"the sizes given by --dim broadcast {xs[0].shape} to {out.concrete}")
        return Broadcast(self.shape, self.dims).evaluate(out, xs[0])

    def linear(self, reducer: Reducer, *xs: Type) -> Iterable[tuple[int, ...]]:
        return [(0,)]


class ShapeOf(Op):
    """A tensor's sizes, as a vector."""

    fusible = True

    def infer(self, *xs: Type) -> Type:
        (x,) = xs
        require(x.is_tensor, "takes a tensor")
        return Type((x.rank,), dtype("index"))

    def evaluate(self, out: Type, *xs: Array) -> Array:
        return np.array(xs[0].shape, np.int64)


class SizeOf(Op):
    """One size of a tensor."""

    dim: int
    fusible = True

    def infer(self, *xs: Type) -> Type:
        (x,) = xs
        distinct_dims([self.dim], x.rank)
        return Type((), I32)

    def evaluate(self, out: Type, *xs: Array) -> Array:
        return np.array(xs[0].shape[self.dim])


class Witnessed(Op):
    """Zero, once a check on shapes has passed.

    A region that may run only then (``shape.assuming``) is the one branch of a ``case`` on it.
    """

    def infer(self, *xs: Type) -> Type:
        (witness,) = xs
        require(witness.foreign, "takes a witness")
        return Type((), I32)

    def evaluate(self, out: Type, *xs: Array) -> Array:
        return np.zeros((), np.int32)
