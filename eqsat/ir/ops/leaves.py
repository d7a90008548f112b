"""Ops without operands, but for the parameters of a block."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from eqsat.ir.sizes import Size
from eqsat.ir.types import Array, Type
from eqsat.ir.value import EVERYWHERE, Factor, Op, Resize, Value, distinct_dims, require


class Generated(Op, abstract=True):
    """A tensor that is the same on every rank and needs no input."""

    type: Type
    fusible = True

    def infer(self, *xs: Type) -> Type:
        require(not xs, "takes no operands")
        return self.type

    def resized(self, factor: Factor, resize: Resize) -> Self:
        assert factor.result is not None
        size = resize(self.type.shape[factor.result])
        return replace(self, type=self.type.with_size(factor.result, size))


class Constant(Generated):
    """``data`` holds every element in row-major order, or a single one that fills the tensor."""

    data: bytes

    @staticmethod
    def full(type: Type, element: float | Array) -> Value:
        if not isinstance(type, Type):
            return type  # a placeholder, while a rule is traced
        return Constant(type, np.asarray(element).astype(type.dtype.numpy).tobytes())()

    @staticmethod
    def of(type: Type, array: Array) -> Value:
        data = array.astype(type.dtype.numpy, copy=False).tobytes()
        first = data[: type.dtype.numpy.itemsize]
        same = data.endswith(first) and data == first * array.size
        return Constant(type, first if same else data)()

    @property
    def is_splat(self) -> bool:
        return len(self.data) == self.type.dtype.numpy.itemsize

    @property
    def elements(self) -> Array:
        return np.frombuffer(self.data, self.type.dtype.numpy)

    def infer(self, *xs: Type) -> Type:
        require(self.is_splat or len(self.data) == self.type.bytes, "wrong number of elements")
        return super().infer(*xs)

    def evaluate(self, out: Type, *xs: Array) -> Array:
        if self.is_splat:
            return np.broadcast_to(self.elements[0], out.concrete)
        return self.elements.reshape(out.concrete)

    def factors(self, *xs: Type) -> Iterable[Factor]:
        return [Factor((), d) for d in range(self.type.rank) if self.is_splat]


class Iota(Generated):
    """Each element's index along ``dim``."""

    dim: int

    def infer(self, *xs: Type) -> Type:
        distinct_dims([self.dim], self.type.rank)
        return super().infer(*xs)

    def evaluate(self, out: Type, *xs: Array) -> Array:
        return np.broadcast_to(np.indices(out.concrete, sparse=True)[self.dim], out.concrete)

    def factors(self, *xs: Type) -> Iterable[Factor]:
        return [Factor((), d) for d in range(self.type.rank) if d != self.dim]


class Empty(Constant):
    """A tensor whose elements the program leaves undefined. Zeros will do."""

    @staticmethod
    def like(type: Type) -> Value:
        return Empty(type, bytes(type.dtype.numpy.itemsize))()


class Extent(Generated):
    """A dynamic size as a number."""

    size: Size

    def evaluate(self, out: Type, *xs: Array) -> Array:
        return np.full(out.concrete, int(self.size))

    def varies(self, masks: Sequence[int]) -> int:
        return EVERYWHERE  # a program sums the sizes of its shards because they may be uneven


def number(type: Type, size: Size) -> Value:
    """A tensor filled with a size."""
    return Constant.full(type, size) if isinstance(size, int) else Extent(type, size)()


def splat(value: Value) -> Array | None:
    """The one element of a constant that has only one."""
    if isinstance(value.op, Constant) and value.op.is_splat:
        return value.op.elements.reshape(())
    return None
