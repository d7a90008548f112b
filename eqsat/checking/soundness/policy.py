"""What ``reassociate`` forbids of equations that are true of real numbers."""

import itertools
from collections.abc import Iterator, Sequence

import ml_dtypes
import numpy as np

from eqsat import ir
from eqsat.checking.sampler import Sampler
from eqsat.ir import Array, Block, DType, Type, Value
from eqsat.rewrite.floats import adds

_F16 = ir.dtype("f16")
_LARGE, _SMALL = 2.0**15, 2.0**-6  # two large numbers overflow f16, unless they are scaled first
_OVERFLOW_DRAWS = 6


def breach(lhs: Value, rhs: Value) -> str | None:
    """How a step from either side to the other would lose precision that the program asked for."""
    sides = ir.walk([lhs]), ir.walk([rhs])
    left, right = ({x for x in v if isinstance(x.op, ir.Param) and x.dtype.is_float} for v in sides)
    if left != right:
        return "it cancels float terms, which rounding, infinities and NaN do not"
    widened = {x.args[0].dtype for side in sides for x in side if isinstance(x.op, ir.Widen)}
    if _roundings(sides[0]) - widened != _roundings(sides[1]) - widened:
        return "it adds or removes a narrowing convert"
    first, second = map(_sums, sides)
    if first and second and first != second and not widened:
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


def near_overflow(block: Block, types: Sequence[Type], s: Sampler) -> Iterator[list[Array]]:
    """Inputs of both signs, of which some groups overflow f16 or fp8 and others cancel."""
    reduced = {x.dtype for x in block.values if getattr(x.op, "reducer", None) is ir.PRODUCT}
    narrow = [dtype for dtype in reduced | _sums(block.values) if dtype.overflows_easily]
    if not narrow:
        return
    large = min(2.0 ** (ml_dtypes.finfo(dtype.numpy).maxexp - 1) for dtype in narrow)
    for _ in range(_OVERFLOW_DRAWS):
        inputs = []
        for type in types:
            sizes = s.pick([[large], [large], [1.0], [large, 1 / large]])
            rng, shape = s.generator(), type.concrete
            drawn = np.asarray(rng.choice(sizes, shape) * rng.choice([-1, 1], shape))
            floats = type.dtype.is_float
            inputs.append(drawn.astype(type.dtype.numpy) if floats else s.elements(type, False))
        yield inputs


def unlike(left: Array, right: Array, lenient: bool) -> Array:
    """Where they are not both numbers, both NaN or one infinity. ``lenient`` joins the last two."""
    a, b = left.astype(np.float64), right.astype(np.float64)
    wrong = np.isfinite(a) != np.isfinite(b)
    if not lenient:
        wrong |= (np.isnan(a) != np.isnan(b)) | (np.isinf(a) & (a != b))
    return np.asarray(wrong)


def _roundings(values: Sequence[Value]) -> set[DType]:
    converts = (x for x in values if isinstance(x.op, ir.Convert) and x.args[0].dtype.is_float)
    return {x.dtype for x in converts if not x.dtype.holds(x.args[0].dtype)}


def _sums(values: Sequence[Value]) -> set[DType]:
    """The float types in which terms are added."""
    return {x.dtype for x in values if adds(x)}
