"""The same block in double precision, where reordering a sum is all but invisible."""

from dataclasses import replace
from typing import Any

import numpy as np

from eqsat import ir
from eqsat.checking.carried import carried
from eqsat.ir import F64, Array, Block, DType, Type, Value


def widen(block: Block) -> Block:
    new: dict[Value, Value] = {}
    narrow: set[Value] = set()  # tuples that keep their types
    for value in block.values:
        op, xs = value.op, [new[x] for x in value.args]
        if moved := carried(value, new):
            new[value] = moved
        elif isinstance(op, ir.Opaque | ir.OpaqueElementwise | ir.Bitcast):  # tied to their types
            new[value] = _widened(op(*map(_as, xs, value.args)))
            narrow.add(value)
        elif isinstance(op, ir.Get) and value.args[0] in narrow:
            new[value] = _widened(op(*xs))
        elif isinstance(op, ir.Constant) and value.dtype.is_float:
            new[value] = ir.Constant(_wider(op.type), widen_array(op.elements).tobytes())()
        else:
            fields: Any = {name: _wider(field) for name, field in vars(op).items()}
            new[value] = (replace(op, **fields) if fields else op)(*xs)  # type: ignore[type-var]
    return Block(
        *(tuple(new[x] for x in xs) for xs in (block.params, block.results, block.effects))
    )


def widen_array(x: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return x.astype(np.float64, copy=False) if is_float(x) else x


def is_float(x: Array) -> bool:
    return x.dtype in _FLOATS


_FLOATS = {dtype.numpy for dtype in ir.DTYPES.values() if dtype.is_float}


def _wider(field: Any) -> Any:
    if isinstance(field, DType):
        return F64 if field.is_float else field
    if isinstance(field, Type):
        return Type(field.shape, F64, foreign=field.foreign) if field.dtype.is_float else field
    if isinstance(field, Block):
        return widen(field)
    return tuple(map(_wider, field)) if type(field) is tuple else field


def _widened(x: Value) -> Value:
    return ir.convert(x, F64) if x.dtype.is_float and x.dtype is not F64 else x


def _as(x: Value, original: Value) -> Value:
    return x if x.dtype is original.dtype else ir.convert(x, original.dtype)
