"""What ``reassociate`` forbids of equations that are true of real numbers."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from eqsat import ir
from eqsat.ir import Array, Block, DType, Type, Value

_F16 = ir.dtype("f16")
_LARGE, _SMALL = 2.0**15, 2.0**-6  # two large numbers overflow f16, unless they are scaled first


def breach(lhs: Value, rhs: Value) -> str | None:
    """How a step from either side to the other would lose precision that the program asked for."""
    sides = ir.walk([lhs]), ir.walk([rhs])
    left, right = ({x for x in v if isinstance(x.op, ir.Param) and x.dtype.is_float} for v in sides)
    if left != right:
        return "it cancels float terms, which rounding, infinities and NaN do not"
    if _roundings(sides[0]) != _roundings(sides[1]):
        return "it adds or removes a narrowing convert"
    first, second = map(_sums, sides)
    widens = any(isinstance(x.op, ir.Widen) for side in sides for x in side)
    if first and second and first != second and not widens:
        return "one side carries a sum in a narrower type; if it is only widened, say so with Widen"
    return None


def scaled_down(block: Block, types: Sequence[Type]) -> Iterator[list[Array]]:
    """Positive inputs whose sums overflow f16 if the program's scaling comes too late."""
    scales = any(isinstance(x.op, ir.Multiply | ir.Divide | ir.Bilinear) for x in block.values)
    subtracts = any(isinstance(x.op, ir.Subtract) for x in block.values)
    if scales and _sums(block.values) and not subtracts and len(types) <= 4:
        options = [(_LARGE, _SMALL) if type.dtype is _F16 else (1,) for type in types]
        for picked in itertools.product(*options) if _F16 in (t.dtype for t in types) else ():
            yield [
                np.full(t.concrete, x, t.dtype.numpy) for t, x in zip(types, picked, strict=True)
            ]


def _roundings(values: Sequence[Value]) -> set[DType]:
    converts = (x for x in values if isinstance(x.op, ir.Convert) and x.args[0].dtype.is_float)
    return {x.dtype for x in converts if not x.dtype.holds(x.args[0].dtype)}


def _sums(values: Sequence[Value]) -> set[DType]:
    """The float types in which terms are added."""
    adds = ir.Subtract | ir.Bilinear | ir.ScatterAdd
    return {
        x.dtype
        for x in values
        if x.dtype.is_float and (isinstance(x.op, adds) or getattr(x.op, "reducer", None) is ir.SUM)
    }
