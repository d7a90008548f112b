"""Single elements as z3 terms.

Integers are bit vectors. Floats have two models. For an equation that may reorder sums they are
real numbers. For an exact one they are their places in the order of all doubles, and arithmetic is
uninterpreted but for a few facts of IEEE 754, so a proof holds however it rounds. Any other op is
an uninterpreted function.
"""

import functools
import math
import operator
import struct
from collections.abc import Callable
from fractions import Fraction
from typing import Any, TypeAlias

import z3

from eqsat import ir
from eqsat.ir import BOOL, DType

Term: TypeAlias = Any

_NAN, _INFINITY, _ZERO, _MINUS_ZERO = 1 << 63, 0x7FF << 52, 0, -1
_RING: dict[type, Callable[..., Term]] = {
    ir.Add: operator.add,
    ir.Subtract: operator.sub,
    ir.Multiply: operator.mul,
}
_BITWISE: dict[type, Callable[..., Term]] = {
    ir.And: operator.and_,
    ir.Or: operator.or_,
    ir.Xor: operator.xor,
}
_LOGIC = {
    **dict.fromkeys((ir.And, ir.Multiply, ir.Minimum), z3.And),
    **dict.fromkeys((ir.Or, ir.Add, ir.Maximum), z3.Or),
    ir.Xor: z3.Xor,
    ir.Not: z3.Not,
}
_UNSIGNED = {"lt": z3.ULT, "le": z3.ULE, "gt": z3.UGT, "ge": z3.UGE}


class Elements:
    def __init__(self, exact: bool) -> None:
        self.exact = exact
        self.context = z3.Context()  # a fresh one numbers its terms alike in every run
        self._narrowest: dict[int, tuple[Term, DType]] = {}  # of floats that were widened
        self.axioms: list[Term] = []  # what is known of the uninterpreted functions

    def sort(self, dtype: DType) -> Any:
        if dtype.is_float:
            return (z3.IntSort if self.exact else z3.RealSort)(self.context)
        return (
            z3.BoolSort(self.context) if dtype is BOOL else z3.BitVecSort(dtype.bits, self.context)
        )

    def variable(self, name: str, dtype: DType) -> Term:
        x = z3.Const(name, self.sort(dtype))
        return (
            z3.If(z3.And(x >= ~_INFINITY, x <= _INFINITY), x, _NAN)
            if dtype.is_float and self.exact
            else x
        )

    def constant(self, number: Any, dtype: DType) -> Term:
        if not dtype.is_float:
            return self.sort(dtype).cast(bool(number) if dtype is BOOL else int(number))
        number = float(number)
        if self.exact:
            (bits,) = struct.unpack("q", struct.pack("d", abs(number)))
            place = ~bits if math.copysign(1, number) < 0 else bits
            return z3.IntVal(_NAN if math.isnan(number) else place, self.context)
        if not math.isfinite(number):
            return self.variable(str(number), dtype)
        return z3.RealVal(Fraction(number), self.context)

    def number(self, value: Term, dtype: DType) -> float:
        """What a constant in a solver's model stands for."""
        if dtype is BOOL:
            return bool(z3.is_true(value))
        if dtype.is_integer:
            return int(value.as_signed_long() if dtype.kind == "int" else value.as_long())
        if not self.exact:
            return float(value.as_fraction()) if z3.is_rational_value(value) else 1.0
        place = value.as_long()
        (size,) = struct.unpack("d", struct.pack("q", min(max(place, ~place), _NAN - 1)))
        return math.copysign(size, place)

    def apply(self, op: ir.Op, dtype: DType, out: DType, *xs: Term) -> Term:
        """An elementwise op whose last operand has that ``dtype``."""
        if isinstance(op, ir.Select):
            return z3.If(*xs)
        if isinstance(op, ir.Convert):
            return self.convert(xs[0], dtype, out)
        if isinstance(op, ir.Bitcast) and self.exact and dtype.is_float != out.is_float:
            return self._bitcast(xs[0], dtype, out)
        if isinstance(op, ir.Compare):
            return self.compare(op.direction, dtype, *xs)
        if dtype is BOOL and type(op) in _LOGIC:
            return _LOGIC[type(op)](*xs)
        if isinstance(op, ir.Maximum | ir.Minimum):
            return self._extreme("ge" if isinstance(op, ir.Maximum) else "le", dtype, *xs)
        if dtype.is_float and self.exact:
            return self._rounded(op, dtype, out, *xs)
        if function := (_RING | _BITWISE).get(type(op)):
            return function(*xs)
        if isinstance(op, ir.Negate | ir.Not):
            return -xs[0] if isinstance(op, ir.Negate) else ~xs[0]
        if isinstance(op, ir.Divide) and dtype.is_float:
            return xs[0] * self._unknown("reciprocal", out, xs[1])
        return self._unknown(f"{op!r} {dtype}", out, *xs)

    def convert(self, x: Term, dtype: DType, out: DType) -> Term:
        if dtype.is_float and out.is_float:
            if self.exact and z3.is_int_value(x) and x.as_long() in (_ZERO, _MINUS_ZERO):
                return x
            _, origin = self._narrowest.setdefault(x.get_id(), (x, dtype))
            return x if not self.exact or out.holds(origin) else self._unknown(f"to {out}", out, x)
        if dtype is out:
            return x
        if dtype is BOOL:
            return z3.If(x, self.constant(1, out), self.constant(0, out))
        if out is BOOL:
            return self.compare("ne", dtype, x, self.constant(0, dtype))
        if dtype.is_integer and out.is_integer:
            extend = z3.SignExt if dtype.kind == "int" else z3.ZeroExt
            return z3.Extract(out.bits - 1, 0, extend(max(0, out.bits - dtype.bits), x))
        zero = x == self.constant(0, dtype)
        return z3.If(zero, self.constant(0, out), self._unknown(f"{dtype} to {out}", out, x))

    def compare(self, direction: str, dtype: DType, x: Term, y: Term) -> Term:
        test: Callable[[Term, Term], Term] = getattr(operator, direction)
        if dtype is BOOL:
            return test(z3.If(x, 1, 0), z3.If(y, 1, 0))
        if not (dtype.is_float and self.exact):
            return (_UNSIGNED.get(direction, test) if dtype.kind == "uint" else test)(x, y)
        holds = test(*(z3.If(v == _MINUS_ZERO, _ZERO, v) for v in (x, y)))
        return z3.If(z3.Or(x == _NAN, y == _NAN), direction == "ne", holds)

    def _bitcast(self, x: Term, dtype: DType, out: DType) -> Term:
        """A float's bits give it back, and those of +0 are all clear."""
        if out.is_float:
            return z3.If(x == 0, self.constant(0, out), self._unknown(f"{out} of bits", out, x))
        bits = self._unknown(f"bits of {dtype}", out, x)
        self.axioms.append(self._bitcast(bits, out, dtype) == x)
        return bits

    def _extreme(self, direction: str, dtype: DType, x: Term, y: Term) -> Term:
        if not (dtype.is_float and self.exact):
            return z3.If(self.compare(direction, dtype, x, y), x, y)
        picked = z3.If(getattr(operator, direction)(x, y), x, y)
        return z3.If(z3.Or(x == _NAN, y == _NAN), _NAN, picked)

    def _rounded(self, op: ir.Op, dtype: DType, out: DType, *xs: Term) -> Term:
        unknown = functools.partial(self._unknown, f"{op!r} {dtype}", out)
        if isinstance(op, ir.Negate):
            return z3.If(xs[0] == _NAN, _NAN, -1 - xs[0])
        if not isinstance(op, ir.Add | ir.Multiply):
            return unknown(*xs)
        x, y = xs
        result = unknown(z3.If(x < y, x, y), z3.If(x < y, y, x))  # both commute
        result = z3.If(z3.And(x == _ZERO, y == _ZERO), _ZERO, result)
        neutral = self.constant(-0.0 if isinstance(op, ir.Add) else 1, dtype)
        return z3.If(x == neutral, y, z3.If(y == neutral, x, result))

    def _unknown(self, name: str, out: DType, *xs: Term) -> Term:
        return z3.Function(name, *(x.sort() for x in xs), self.sort(out))(*xs)
