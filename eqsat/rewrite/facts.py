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
from eqsat.ir import Block, DType, Value
from eqsat.rewrite.floats import computes, is_narrow

MOST_NARROW_TERMS = 5  # that a rank adds in a row, in 16 bits, ahead of a sum over ranks


class Fact(enum.IntFlag):
    """A property of every element on every rank."""

    # Neither zero nor subnormal, which hardware may take for zero.
    NONZERO = enum.auto()
    # Not made infinite in any of the ways of ``Infinity``. Arguments count as finite, and sums
    # and products as not overflowing.
    FINITE = enum.auto()
    # With room for another term: not yet a 16-bit sum of ``MOST_NARROW_TERMS`` in a row.
    FEW_TERMS = enum.auto()


class Infinity(enum.IntEnum):
    """How an element may come to be infinite. Of two ways the greater counts."""

    NEVER = 0
    # By an exponential or a convert that overflows, or a division by exponentials that underflow.
    # A matrix product ends this doubt, or each softmax would cast it on all the layers after it.
    BY_RANGE = 1
    # By an infinite constant, or a pole such as that of 1 / x.
    BY_POLE = 2


class Bounds(NamedTuple):
    """Of the elements that are not NaN, and of how they were rounded."""

    least: float = 0  # magnitude
    signed: bool = True  # whether one may be below zero
    infinite: Infinity = Infinity.NEVER
    additions: int = 0  # in a row and in 16 bits, with only moves and scalings between them

    def covers(self, other: "Bounds") -> bool:
        """Whether this says all that ``other`` does."""
        return _either([self, other]) == other


_ZERO = Bounds(signed=False)
_BOUNDED = ir.Tanh | ir.Sine | ir.Cosine | ir.Sign
_KNOWN: "weakref.WeakKeyDictionary[Value, Bounds]" = weakref.WeakKeyDictionary()
_RESULTS: "weakref.WeakKeyDictionary[Value, list[Infinity]]" = weakref.WeakKeyDictionary()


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
    for region in value.op.regions if isinstance(value.op, ir.While | ir.Case) else ():
        if not (infinite := _infinite_params(value, region)):
            continue
        actual = ir.substitute(region.values, infinite)
        for inner in region.values:
            factors = inner.args if isinstance(inner.op, ir.Multiply | ir.Bilinear) else ()
            if any(bounds(actual[x]).infinite and not bounds(x).infinite for x in factors):
                return True
            if hides_infinite_factor(actual[inner]):
                return True
    return False


def _infinite_params(value: Value, region: Block) -> dict[Value, Value]:
    """For each parameter of a loop's or branch's region, an infinite value that it may be given."""
    if isinstance(value.op, ir.While):
        given = _worst_state(value)
    else:
        given = value.args[len(value.args) - len(region.params) :]
    return {param: x for param, x in zip(region.params, given, strict=True) if bounds(x).infinite}


def _worst_state(loop: Value) -> tuple[Value, ...]:
    """For each part of a loop's state, its value in the iteration where it is most in doubt."""
    assert isinstance(loop.op, ir.While)
    body, state = loop.op.regions[1], loop.args
    while True:
        infinite = {p: x for p, x in zip(body.params, state, strict=True) if bounds(x).infinite}
        actual = ir.substitute(body.values, infinite)
        later = tuple(
            actual[result] if bounds(actual[result]).infinite > bounds(x).infinite else x
            for x, result in zip(state, body.results, strict=True)
        )
        if later == state:
            return state
        state = later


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
            return Bounds(infinite=_infinities(whole)[op.index])
        return bounds(whole.args[op.index]) if isinstance(whole.op, ir.Barrier) else xs[0]
    if isinstance(op, ir.Maximum):
        return _maximum(xs)
    if isinstance(op, ir.Clamp):
        return _either([_maximum(xs[:2]), xs[2]])
    if isinstance(op, ir.Convert):
        source = value.args[0].dtype
        if op.dtype.is_float or op.dtype.holds(source):
            overflows = op.dtype.overflows_easily and not op.dtype.holds(source)
            by_range = Infinity.BY_RANGE if overflows else Infinity.NEVER
            return Bounds(xs[0].least, xs[0].signed, max(xs[0].infinite, by_range))
        return Bounds()
    if isinstance(op, ir.Bitcast):
        return Bounds(infinite=Infinity.BY_POLE) if value.dtype.is_float else Bounds()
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
    if isinstance(op, ir.Select):
        return _either(xs[1:])
    # An op that is not modelled, such as a sort, is taken to pass infinities on and to make none.
    return Bounds(infinite=max((x.infinite for x in xs), default=Infinity.NEVER))


def _infinities(value: Value) -> list[Infinity]:
    """Of each result of a loop or a branch."""
    assert isinstance(value.op, ir.Nested)
    if value not in _RESULTS:
        if isinstance(value.op, ir.While):
            options = [_worst_state(value)]
        else:
            options = [_results(region, value) for region in value.op.regions]
        _RESULTS[value] = [max(bounds(x).infinite for x in xs) for xs in zip(*options, strict=True)]
    return _RESULTS[value]


def _results(branch: Block, case: Value) -> tuple[Value, ...]:
    actual = ir.substitute(branch.values, _infinite_params(case, branch))
    return tuple(actual[x] for x in branch.results)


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
            return Bounds(infinite=_pole_if(infinite is Infinity.BY_POLE))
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
            return Bounds(0, signed, max(x.infinite, _at_zero(y)))
        case ir.Minimum():
            return _either(xs)
        case ir.Negate() | ir.Abs():
            return x._replace(signed=isinstance(op, ir.Negate))
        case ir.Sqrt():
            return Bounds(math.sqrt(x.least), False, infinite)
        case ir.Rsqrt():
            return Bounds(0, False, _at_zero(x))
        case ir.Log():
            return Bounds(infinite=max(infinite, _at_zero(x)))
        case ir.LogPlusOne():
            return Bounds(infinite=max(infinite, _pole_if(signed)))
        case ir.Exponential():
            return Bounds(0, False, Infinity.BY_RANGE)
        case ir.Logistic():
            return _ZERO
        case ir.ExponentialMinusOne():
            return Bounds(infinite=Infinity.BY_RANGE)
        case ir.Power() | ir.OpaqueElementwise():
            return Bounds(infinite=Infinity.BY_POLE)
    return Bounds() if isinstance(op, _BOUNDED) else Bounds(infinite=infinite)


def _at_zero(x: Bounds) -> Infinity:
    """For a function of ``x`` that has a pole at zero."""
    if x.least:
        return Infinity.NEVER
    return (
        Infinity.BY_RANGE if x.infinite is Infinity.BY_RANGE and not x.signed else Infinity.BY_POLE
    )


def _pole_if(possible: bool) -> Infinity:
    return Infinity.BY_POLE if possible else Infinity.NEVER


def _constant(op: ir.Constant) -> Bounds:
    if not (op.type.dtype.is_float or op.type.dtype.is_integer) or not op.data:
        return Bounds()
    with np.errstate(invalid="ignore"):
        elements = op.elements.astype(np.float64)
    least = 0 if np.isnan(elements).any() else float(abs(elements).min())
    return Bounds(least, bool((elements < 0).any()), _pole_if(bool(np.isinf(elements).any())))


def _maximum(xs: Sequence[Bounds]) -> Bounds:
    either = _either(xs)
    if floors := [x.least for x in xs if not x.signed]:
        return Bounds(max(floors), False, either.infinite)
    return either


def _either(xs: Iterable[Bounds]) -> Bounds:
    """For a value each of whose elements comes from one of these."""
    least, signed, infinite, additions = zip(*xs, strict=True)
    return Bounds(min(least), any(signed), max(infinite), max(additions))
