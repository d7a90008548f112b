"""What the ops that make a value show of its elements, without running them."""

import enum
import functools
import math
import weakref
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import ml_dtypes
import numpy as np

from eqsat import ir
from eqsat.ir import DType, Value
from eqsat.rewrite.floats import computes, is_narrow

MOST_NARROW_TERMS = 5  # that a rank adds in a row, in 16 bits, ahead of a sum over ranks


class Fact(enum.IntFlag):
    """A property of every element on every rank."""

    # Neither zero nor subnormal, which hardware may take for zero.
    NONZERO = enum.auto()
    # Not made infinite by a constant, a pole or an exponential. Arguments, and the results of
    # matrix products and unknown ops, count as finite. Sums and products do not overflow.
    FINITE = enum.auto()
    # With room for another term: not yet a 16-bit sum of ``MOST_NARROW_TERMS`` in a row.
    FEW_TERMS = enum.auto()


class Bounds(NamedTuple):
    """Of the elements that are not NaN, and of how they were rounded."""

    least: float = 0  # magnitude
    signed: bool = True  # whether one may be below zero
    infinite: bool = False  # whether one may be infinite, in the sense of ``Fact.FINITE``
    additions: int = 0  # in a row and in 16 bits, with only moves and scalings between them

    def covers(self, other: "Bounds") -> bool:
        """Whether this says all that ``other`` does."""
        return _either([self, other]) == other


_ZERO = Bounds(signed=False)
_BOUNDED = ir.Tanh | ir.Sine | ir.Cosine | ir.Sign
_KNOWN: "weakref.WeakKeyDictionary[Value, Bounds]" = weakref.WeakKeyDictionary()


def facts(value: Value) -> int:
    """The sum of the facts that hold. Of integers they all count as shown: no guard needs them."""
    if not value.dtype.is_float:
        return sum(Fact)
    least, _, infinite, additions = bounds(value)
    return _facts(least > 0, not infinite, additions + 1 < MOST_NARROW_TERMS)


@functools.cache
def _facts(*holds: bool) -> int:
    return sum(fact for fact, held in zip(Fact, holds, strict=True) if held)


def shows(value: Value, fact: Fact) -> bool:
    return facts(value) & fact == fact


def hides_infinite_factor(value: Value) -> bool:
    """Whether a region of this op multiplies by what may be infinite only through a parameter."""
    op = value.op
    for region in op.regions if isinstance(op, ir.While | ir.Case) else ():
        given = value.args[len(value.args) - len(region.params) :]
        later = op.regions[1].results if isinstance(op, ir.While) else given
        infinite = {
            param: x
            for param, *options in zip(region.params, given, later, strict=True)
            for x in options
            if not shows(x, Fact.FINITE)
        }
        if not infinite:
            continue
        actual = ir.substitute(region.values, infinite)
        for inner in region.values:
            factors = inner.args if isinstance(inner.op, ir.Multiply | ir.Bilinear) else ()
            if any(bounds(actual[x]).infinite and not bounds(x).infinite for x in factors):
                return True
            if hides_infinite_factor(actual[inner]):
                return True
    return False


def bounds(value: Value) -> Bounds:
    stack = [value]
    while (found := _KNOWN.get(value)) is None:
        top = stack[-1]
        if missing := [x for x in top.args if x not in _KNOWN]:
            stack += missing
        elif stack.pop() not in _KNOWN:
            found = _derived(top, [_KNOWN[x] for x in top.args])
            if found.least and found.least < _smallest(top.dtype):
                found = found._replace(least=0)
            _KNOWN[top] = found
    return found


@functools.cache
def _smallest(dtype: DType) -> float:
    """With a margin for the rounding that bounds leave out."""
    return 2 * float(ml_dtypes.finfo(dtype.numpy).tiny) if dtype.is_float else 1


def _derived(value: Value, xs: Sequence[Bounds]) -> Bounds:
    op = value.op
    if isinstance(op, ir.Constant):
        return _constant(op)
    if isinstance(op, ir.Get):
        whole = value.args[0]
        if isinstance(whole.op, ir.Batch):
            return bounds(whole.op.each(whole.args[op.index]))
        if isinstance(whole.op, ir.While | ir.Case):
            return Bounds(infinite=_may_give_infinity(whole, op.index))
        return bounds(whole.args[op.index]) if isinstance(whole.op, ir.Barrier) else Bounds()
    if isinstance(op, ir.Maximum):
        return _maximum(xs)
    if isinstance(op, ir.Clamp):
        return _either([_maximum(xs[:2]), xs[2]])
    if isinstance(op, ir.Convert):
        source = value.args[0].dtype
        if op.dtype.is_float or op.dtype.holds(source):
            overflows = op.dtype.overflows_easily and not op.dtype.holds(source)
            return Bounds(xs[0].least, xs[0].signed, xs[0].infinite or overflows)
        return Bounds()
    if computes(op) and value.dtype.is_float:
        return _arithmetic(value, xs)._replace(additions=_additions(value, xs))
    if computes(op):
        return Bounds()
    if isinstance(op, ir.CollectivePermute):
        return _either([*xs, _ZERO])
    if isinstance(op, ir.Layout | ir.Memory | ir.AllSlice | ir.Collective):
        return _either(xs)
    if isinstance(op, ir.DynamicSlice | ir.Take | ir.DynamicBroadcast):
        return xs[0]
    if isinstance(op, ir.DynamicUpdateSlice):
        return _either(xs[:2])
    return _either(xs[1:]) if isinstance(op, ir.Select) else Bounds()


def _may_give_infinity(value: Value, part: int) -> bool:
    """Whether a loop or branch makes an infinity for that result, or is given any."""
    assert isinstance(value.op, ir.Nested)
    regions = value.op.regions[1:] if isinstance(value.op, ir.While) else value.op.regions
    return any(bounds(x).infinite for x in (*value.args, *(r.results[part] for r in regions)))


def _additions(value: Value, xs: Sequence[Bounds]) -> int:
    most = max(x.additions for x in xs)
    if isinstance(value.op, ir.Add | ir.Subtract) and is_narrow(value.dtype):
        return most + 1
    return most if isinstance(value.op, ir.Multiply | ir.Divide | ir.Negate) else 0


def _arithmetic(value: Value, xs: Sequence[Bounds]) -> Bounds:
    """For an op that computes floats."""
    op, x, y = value.op, xs[0], xs[-1]
    _, signed, infinite, _ = _either(xs)
    match op:
        case ir.Bilinear():
            return Bounds()
        case ir.Add() if not signed:
            return Bounds(max(x.least, y.least), False, infinite)
        case ir.Reduce(reducer=ir.SUM) | ir.Reducing(reducer=ir.SUM) if not signed:
            has_terms = value.args[0].type.is_static and value.args[0].type.elements
            return x if has_terms else x._replace(least=0)
        case ir.Multiply():
            square = value.args[0] is value.args[1]
            least = x.least * y.least if x.least and y.least else 0
            return Bounds(least, signed and not square, infinite)
        case ir.Divide():
            return Bounds(0, signed, x.infinite or not y.least)
        case ir.Minimum():
            return _either(xs)
        case ir.Negate() | ir.Abs():
            return x._replace(signed=isinstance(op, ir.Negate))
        case ir.Sqrt():
            return Bounds(math.sqrt(x.least), False, infinite)
        case ir.Rsqrt():
            return Bounds(0, False, not x.least)
        case ir.Log():
            return Bounds(infinite=infinite or not x.least)
        case ir.LogPlusOne():
            return Bounds(infinite=infinite or signed)
        case ir.Exponential():
            return Bounds(0, False, True)
        case ir.Logistic():
            return _ZERO
        case ir.ExponentialMinusOne() | ir.Power() | ir.OpaqueElementwise():
            return Bounds(infinite=True)
    return Bounds(infinite=infinite and not isinstance(op, _BOUNDED))


def _constant(op: ir.Constant) -> Bounds:
    if not (op.type.dtype.is_float or op.type.dtype.is_integer) or not op.data:
        return Bounds()
    with np.errstate(invalid="ignore"):
        elements = op.elements.astype(np.float64)
    least = 0 if np.isnan(elements).any() else float(abs(elements).min())
    return Bounds(least, bool((elements < 0).any()), bool(np.isinf(elements).any()))


def _maximum(xs: Sequence[Bounds]) -> Bounds:
    either = _either(xs)
    if floors := [x.least for x in xs if not x.signed]:
        return Bounds(max(floors), False, either.infinite)
    return either


def _either(xs: Iterable[Bounds]) -> Bounds:
    """For a value each of whose elements comes from one of these."""
    least, signed, infinite, additions = zip(*xs, strict=True)
    return Bounds(min(least), any(signed), any(infinite), max(additions))
