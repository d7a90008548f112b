"""Floats that travel as integers, as in a sharded lookup, carried in double precision."""

import functools
from collections.abc import Mapping

from eqsat import ir
from eqsat.ir import F64, Type, Value
from eqsat.rewrite.floats import computes

_UI64 = ir.dtype("ui64")
_DEPTH = 32  # ops between the two bitcasts


def carried(value: Value, widened: Mapping[Value, Value]) -> Value | None:
    """``value`` in f64, if it only takes back the bits of floats that were moved or summed with 0.

    ``widened`` has each earlier value in double precision. Through bitcasts of their own width
    those floats would be rounded, which they are not in a program that moves them as floats.
    """

    @functools.cache
    def bits(x: Value, depth: int) -> Value | None:
        op, args = x.op, x.args
        if not depth or x.dtype.kind != "uint" or x.dtype.bits < value.dtype.bits:
            return None
        if isinstance(op, ir.Bitcast):
            return ir.Bitcast(_UI64)(widened[args[0]]) if args[0].dtype is value.dtype else None
        if isinstance(op, ir.Constant):
            return None if any(op.data) else ir.full(Type(x.shape, _UI64), 0)
        if isinstance(op, ir.Convert | ir.Memory):
            return bits(args[0], depth - 1)
        if isinstance(op, ir.Get) and isinstance(batch := args[0].op, ir.Batch):
            return bits(batch.each(args[0].args[op.index]), depth - 1)
        if computes(op) and not isinstance(op, ir.Reduce | ir.Reducing):
            return None
        for group in op.linear(ir.SUM, *x.head.operands):
            operands = [
                bits(y, depth - 1) if i in group else widened[y] for i, y in enumerate(args)
            ]
            if all(operands):
                return op(*filter(None, operands))
        return None

    if not (isinstance(value.op, ir.Bitcast) and value.dtype.is_float):
        return None
    found = bits(value.args[0], _DEPTH)
    return found and ir.Bitcast(F64)(found)
