"""Bounds that every element of a value keeps, whatever the inputs. NaN is left out of account."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from eqsat import ir
from eqsat.ir import DType, Value

_INCREASING = (
    ir.Exponential | ir.ExponentialMinusOne | ir.Logistic | ir.Tanh | ir.Floor | ir.Ceil | ir.Sign
)


class Range(NamedTuple):
    low: float
    high: float


def of_type(dtype: DType) -> Range:
    if dtype.is_integer:
        return Range(np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max)
    return Range(0, 1) if dtype is ir.BOOL else Range(-math.inf, math.inf)


def of(value: Value, xs: Sequence[Range]) -> Range:
    """A value's range, given its operands'."""
    widest = of_type(value.dtype)
    numeric = value.dtype.kind in ("bool", "int", "uint", "float")
    found = _unrounded(value, xs) if numeric and value.type.elements else None
    # Integers that leave their type wrap around.
    if found is None or not widest.low <= found.low <= found.high <= widest.high:
        return widest
    return _rounded(found, value.dtype) if value.dtype.is_float else found


def _rounded(found: Range, dtype: DType) -> Range:
    """Wide enough for a run in the program's own precision, and for one in double."""
    with np.errstate(over="ignore"):
        low, high = np.array(found, np.float64).astype(dtype.numpy).astype(np.float64).tolist()
    return Range(min(low, found.low), max(high, found.high))


def _hull(*numbers: float) -> Range | None:
    return None if any(map(math.isnan, numbers)) else Range(min(numbers), max(numbers))


def _unrounded(value: Value, xs: Sequence[Range]) -> Range | None:
    match op := value.op:
        case ir.Constant():
            elements = op.elements.astype(np.float64) if value.dtype.is_float else op.elements
            return _hull(elements.min().item(), elements.max().item())
        case ir.Iota():
            return Range(0, value.type.concrete[op.dim] - 1)
        case ir.RankTable():
            return _hull(*op.table)
        case ir.Layout():
            return _hull(*(bound for x in xs for bound in x))
        case ir.AllGather() | ir.AllSlice() | ir.AllToAll() | ir.DynamicSlice() | ir.Take():
            return xs[0]
        case ir.Load() | ir.Store():
            return xs[0]
        case ir.Reduce() | ir.Reducing() if op.reducer.idempotent and not value.dtype.is_integer:
            return xs[0] if value.args[0].type.elements else None
        case ir.Reduce() | ir.Reducing() if op.reducer is ir.SUM and value.dtype is not ir.BOOL:
            whole = value.args[0].type.elements // value.type.elements
            count = op.axes.size if isinstance(op, ir.Reducing) else whole
            return _hull(count * xs[0].low, count * xs[0].high)
        case ir.Fold() if _picks(op):  # as an argmax does
            return _hull(*xs[op.index], *xs[len(xs) // 2 + op.index])
        case ir.Elementwise():
            return _elementwise(value, xs)
    return None


def _picks(fold: ir.Fold) -> bool:
    """Whether it gives one of the elements that it is given."""
    candidates = fold.body.params[fold.index :: len(fold.body.results)]
    result = fold.body.results[fold.index]
    return isinstance(result.op, ir.Select) and set(result.args[1:]) <= set(candidates)


def _elementwise(value: Value, xs: Sequence[Range]) -> Range | None:
    op, x, y = value.op, xs[0], xs[-1]
    if isinstance(op, ir.Compare):
        return _compared(op.direction, x, y)
    if isinstance(op, ir.Select):
        taken = [xs[1]] if x.low == 1 else [xs[2]] if x.high == 0 else xs[1:]
        return _hull(*(bound for branch in taken for bound in branch))
    if isinstance(op, ir.Maximum) or (isinstance(op, ir.Or) and value.dtype is ir.BOOL):
        return Range(max(x.low, y.low), max(x.high, y.high))
    if isinstance(op, ir.Minimum) or (isinstance(op, ir.And) and value.dtype is ir.BOOL):
        return Range(min(x.low, y.low), min(x.high, y.high))
    if value.dtype is ir.BOOL:
        return None
    match op:
        case ir.Clamp():
            return Range(min(max(x.low, xs[1].low), y.low), min(max(x.high, xs[1].high), y.high))
        case ir.Convert() if value.dtype.is_float or not value.args[0].dtype.is_float:
            return x
        case ir.Add():
            return _hull(x.low + y.low, x.high + y.high)
        case ir.Subtract():
            return _hull(x.low - y.high, x.high - y.low)
        case ir.Negate():
            return Range(-x.high, -x.low)
        case ir.Abs():
            return Range(max(x.low, -x.high, 0), max(-x.low, x.high))
        case ir.Multiply() if value.args[0] is value.args[1]:
            nearest = max(x.low, -x.high, 0)
            return Range(nearest * nearest, max(x.low * x.low, x.high * x.high))
        case ir.Multiply():
            return _hull(*(a * b if a and b else 0 for a in x for b in y))
        case ir.Divide() if x.low >= 0 and y.low >= 0 and value.dtype.is_float:
            return _hull(0, x.high / y.low) if y.low else None  # the divisor may be -0
        case ir.Remainder() if y.low > 0:
            top = y.high - 1 if value.dtype.is_integer else y.high
            return Range(0 if x.low >= 0 else -top, top)
        case ir.Sqrt():
            return Range(math.sqrt(max(x.low, 0)), math.sqrt(max(x.high, 0)))
        case ir.Sine() | ir.Cosine():
            return Range(-1, 1)
    if isinstance(op, _INCREASING):
        with np.errstate(over="ignore"):
            return _hull(*op.evaluate(value.type, np.array(x, np.float64)).tolist())
    return None


def _compared(direction: str, x: Range, y: Range) -> Range | None:
    """Only what NaN cannot change: it makes every comparison false, but for ``ne``."""
    if direction in ("gt", "ge"):
        x, y = y, x
    if direction in ("eq", "ne"):
        never_equal = x.high < y.low or y.high < x.low
        return Range(direction == "ne", direction == "ne") if never_equal else None
    strict = direction in ("lt", "gt")
    if x.low > y.high or (strict and x.low == y.high):
        return Range(0, 0)
    whole = all(isinstance(bound, int) for bound in (*x, *y))
    if whole and (x.high < y.low or (not strict and x.high == y.low)):
        return Range(1, 1)
    return None
