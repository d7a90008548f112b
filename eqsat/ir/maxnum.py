"""Reductions with MLIR's ``maxnumf`` and ``minnumf``, which give the operand that is not NaN.

As elementwise ops they are opaque. As the body of a ``Fold`` they are written out.
"""

from collections.abc import Sequence

import numpy as np

from eqsat.ir.ops.contractions import Fold
from eqsat.ir.ops.control import OpaqueElementwise
from eqsat.ir.ops.elementwise import Compare, Maximum, Minimum, Not, Select
from eqsat.ir.ops.leaves import splat
from eqsat.ir.value import Op, Value

_IGNORING_NAN = {"arith.maxnumf": Maximum(), "arith.minnumf": Minimum()}


def written_out(op: Op, xs: Sequence[Value]) -> Value | None:
    """``maxnumf`` or ``minnumf`` in ops that eqsat can compute, as the body of a fold must be."""
    if not isinstance(op, OpaqueElementwise) or op.spelling not in _IGNORING_NAN:
        return None
    return _ignoring_nan(_IGNORING_NAN[op.spelling], *xs) if op.attributes == "{}" else None


def as_one_op(value: Value) -> tuple[Op, Sequence[Value]]:
    """A value's op and operands, or those that it was ``written_out`` from."""
    if isinstance(value.op, Select) and isinstance(value.args[2].op, Select):
        core = value.args[2].args[2]
        for spelling, op in _IGNORING_NAN.items():
            if core.op == op and value is _ignoring_nan(op, *core.args):
                return OpaqueElementwise(spelling, "{}", value.dtype), core.args
    return value.op, value.args


def goes_on_with(op: Op, reduction: Value) -> bool:
    """Whether ``op`` is one of the two, and ``reduction`` folds with it from its identity, NaN."""
    if not isinstance(fold := reduction.op, Fold) or len(reduction.args) != 2:
        return False
    each, operands = as_one_op(fold.body.results[0])
    start = splat(reduction.args[1])
    same = isinstance(op, OpaqueElementwise) and each == op and {*operands} == {*fold.body.params}
    return same and start is not None and bool(np.isnan(start))


def _ignoring_nan(op: Op, x: Value, y: Value) -> Value:
    # No `cmpf` is read as this test for NaN, so a program's own selects are never taken for it.
    x_is_nan, y_is_nan = (Not()(Compare("eq")(z, z)) for z in (x, y))
    return Select()(x_is_nan, y, Select()(y_is_nan, x, op(x, y)))
