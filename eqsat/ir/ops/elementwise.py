"""Ops that compute each element from the elements at the same index."""

import operator
from collections.abc import Callable, Iterable
from typing import ClassVar

import numpy as np

from eqsat.ir.types import BOOL, Array, DType, Kind, Type
from eqsat.ir.value import Factor, Op, Reducer, require

FLOATS: tuple[Kind, ...] = ("float",)
INTEGERS: tuple[Kind, ...] = ("int", "uint")
BITS: tuple[Kind, ...] = ("bool", *INTEGERS)
NUMBERS: tuple[Kind, ...] = (*INTEGERS, *FLOATS)
ALL: tuple[Kind, ...] = (*BITS, *FLOATS)


class Elementwise(Op, abstract=True):
    """A subclass says how many operands it takes, of which kinds, and what it computes."""

    fusible = True
    arity: ClassVar[int] = 1
    kinds: ClassVar[tuple[Kind, ...]] = FLOATS
    function: ClassVar[Callable[..., Array]]

    def infer(self, *xs: Type) -> Type:
        require(len(xs) == self.arity, f"takes {self.arity} operands")
        require(all(x.shape == xs[0].shape for x in xs), "shapes differ")
        return Type(xs[0].shape, self.element(*[x.dtype for x in xs]))

    def element(self, *dtypes: DType) -> DType:
        require(len(set(dtypes)) == 1, "element types differ")
        require(dtypes[0].kind in self.kinds, f"is not defined on {dtypes[0]}")
        return dtypes[0]

    def evaluate(self, out: Type, *xs: Array) -> Array:
        return type(self).function(*xs)

    def factors(self, *xs: Type) -> Iterable[Factor]:
        return [Factor((d,) * len(xs), d) for d in range(xs[0].rank)]

    def flops(self, out: Type, *xs: Type) -> int:
        return out.elements


class Combining(Elementwise, abstract=True):
    """The op of a ``Reducer``."""

    arity = 2
    kinds = ALL

    @property
    def reducer(self) -> Reducer:
        return Reducer(self.name)

    def evaluate(self, out: Type, *xs: Array) -> Array:
        return np.asarray(self.reducer.ufunc(*xs))

    def linear(self, reducer: Reducer, *xs: Type) -> Iterable[tuple[int, ...]]:
        if reducer is not self.reducer:
            return []
        return [(0, 1), (0,), (1,)] if reducer.idempotent else [(0, 1)]


def scales_sums(reducer: Reducer, dtype: DType) -> bool:
    """Whether a scaling may cross a sum: not where it may be there to prevent overflow."""
    return reducer is Reducer.SUM and not dtype.overflows_easily


class Add(Combining):
    pass


class Multiply(Combining):
    def linear(self, reducer: Reducer, *xs: Type) -> Iterable[tuple[int, ...]]:
        return [(0,), (1,)] if scales_sums(reducer, xs[0].dtype) else super().linear(reducer, *xs)


class Maximum(Combining):
    def evaluate(self, out: Type, *xs: Array) -> Array:
        x, y = xs  # +0 is above -0, which numpy leaves open
        return np.where((x == 0) & (y == 0), x + y, np.maximum(x, y))


class Minimum(Combining):
    def evaluate(self, out: Type, *xs: Array) -> Array:
        x, y = xs
        if not out.dtype.is_float:
            return np.asarray(np.minimum(x, y))
        return np.where((x == 0) & (y == 0), -(-x - y), np.minimum(x, y))


class And(Combining):
    kinds = BITS


class Or(Combining):
    kinds = BITS


class Xor(Combining):
    kinds = BITS


class Subtract(Elementwise):
    arity, kinds, function = 2, NUMBERS, np.subtract

    def linear(self, reducer: Reducer, *xs: Type) -> Iterable[tuple[int, ...]]:
        return [(0, 1)] if reducer is Reducer.SUM else []


class Negate(Elementwise):
    kinds, function = NUMBERS, np.negative

    def linear(self, reducer: Reducer, *xs: Type) -> Iterable[tuple[int, ...]]:
        return [(0,)] if reducer is Reducer.SUM else []


class Divide(Elementwise):
    """Integers round towards zero, and division by zero gives all ones, as in XLA."""

    arity, kinds = 2, NUMBERS

    def evaluate(self, out: Type, *xs: Array) -> Array:
        x, y = xs
        if out.dtype.is_float:
            return x / y
        return np.where(y == 0, ~np.zeros_like(x), (x - np.fmod(x, y)) // y)

    def linear(self, reducer: Reducer, *xs: Type) -> Iterable[tuple[int, ...]]:
        return [(0,)] if xs[0].dtype.is_float and scales_sums(reducer, xs[0].dtype) else []


class Remainder(Elementwise):
    """Takes the dividend's sign. An integer's remainder by zero is itself, as in XLA."""

    arity, kinds = 2, NUMBERS

    def evaluate(self, out: Type, *xs: Array) -> Array:
        x, y = xs
        return np.where((y == 0) & out.dtype.is_integer, x, np.fmod(x, y))


class Power(Elementwise):
    arity, function = 2, np.power


class Fma(Elementwise):
    arity = 3

    def evaluate(self, out: Type, *xs: Array) -> Array:
        x, y, z = (x.astype(np.float64) for x in xs)
        return x * y + z


class Not(Elementwise):
    kinds, function = BITS, np.invert


class Abs(Elementwise):
    kinds, function = ("int", "float"), np.abs


class Sign(Elementwise):
    kinds = ("int", "float")

    def evaluate(self, out: Type, *xs: Array) -> Array:
        return np.where(xs[0] == 0, xs[0], np.sign(xs[0]))


class Exponential(Elementwise):
    function = np.exp


class ExponentialMinusOne(Elementwise):
    function = np.expm1


class Log(Elementwise):
    function = np.log


class LogPlusOne(Elementwise):
    function = np.log1p


class Logistic(Elementwise):
    def evaluate(self, out: Type, *xs: Array) -> Array:
        return np.asarray(1 / (1 + np.exp(-xs[0].astype(np.float64))))


class Tanh(Elementwise):
    function = np.tanh


class Sine(Elementwise):
    function = np.sin


class Cosine(Elementwise):
    function = np.cos


class Sqrt(Elementwise):
    function = np.sqrt


class Rsqrt(Elementwise):
    def evaluate(self, out: Type, *xs: Array) -> Array:
        return np.asarray(1 / np.sqrt(xs[0].astype(np.float64)))


class Floor(Elementwise):
    function = np.floor


class Ceil(Elementwise):
    function = np.ceil


class RoundNearestEven(Elementwise):
    function = np.rint


class ShiftLeft(Elementwise):
    arity, kinds, function = 2, INTEGERS, np.left_shift


class ShiftRightLogical(Elementwise):
    arity, kinds = 2, INTEGERS

    def evaluate(self, out: Type, *xs: Array) -> Array:
        return np.asarray(np.right_shift(*(x.astype(f"u{x.itemsize}") for x in xs)))


class ShiftRightArithmetic(Elementwise):
    arity, kinds = 2, INTEGERS

    def evaluate(self, out: Type, *xs: Array) -> Array:
        return np.asarray(np.right_shift(*(x.astype(f"i{x.itemsize}") for x in xs)))


class Clamp(Elementwise):
    """``clamp(low, x, high)``."""

    arity, kinds = 3, ALL

    def evaluate(self, out: Type, *xs: Array) -> Array:
        low, x, high = xs
        return Minimum().evaluate(out, Maximum().evaluate(out, x, low), high)


class IsFinite(Elementwise):
    function = np.isfinite

    def element(self, *dtypes: DType) -> DType:
        super().element(*dtypes)
        return BOOL


class Compare(Elementwise):
    direction: str  # eq, ne, lt, le, gt or ge
    arity, kinds = 2, ALL

    def element(self, *dtypes: DType) -> DType:
        require(self.direction in ("eq", "ne", "lt", "le", "gt", "ge"), "unknown direction")
        super().element(*dtypes)
        return BOOL

    def evaluate(self, out: Type, *xs: Array) -> Array:
        return np.asarray(getattr(operator, self.direction)(*xs))


class Select(Elementwise):
    arity, kinds, function = 3, ALL, np.where

    def element(self, *dtypes: DType) -> DType:
        require(dtypes[0] is BOOL, "the condition is not i1")
        return super().element(*dtypes[1:])

    def linear(self, reducer: Reducer, *xs: Type) -> Iterable[tuple[int, ...]]:
        return [(1, 2)]


class Convert(Elementwise):
    """Floats become integers towards zero, saturating, with NaN as 0, as in XLA."""

    dtype: DType
    kinds = ALL

    def element(self, *dtypes: DType) -> DType:
        super().element(self.dtype)
        super().element(*dtypes)
        return self.dtype

    def evaluate(self, out: Type, *xs: Array) -> Array:
        (x,) = xs
        if not out.dtype.is_integer or x.dtype.kind in "biu":
            return x
        limits, wide = np.iinfo(out.dtype.numpy), np.nan_to_num(x.astype(np.float64))
        inside = np.maximum(wide, limits.min).astype(out.dtype.numpy)
        return np.where(wide >= limits.max, np.array(limits.max, out.dtype.numpy), inside)


class Widen(Convert):
    """A convert that a rule moved in front of a sum, so that the sum equals a narrower one.

    A sum may be carried in a wider type than the program asked for, never in a narrower one.
    """


class Bitcast(Elementwise):
    dtype: DType
    kinds = NUMBERS

    def element(self, *dtypes: DType) -> DType:
        require(super().element(*dtypes).bits == super().element(self.dtype).bits, "widths differ")
        return self.dtype

    def evaluate(self, out: Type, *xs: Array) -> Array:
        return np.asarray(xs[0], order="C").view(self.dtype.numpy)
