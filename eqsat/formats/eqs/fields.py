"""What the printer and the parser both derive from the ops' classes."""

import dataclasses
import functools
import typing
from collections.abc import Sequence
from typing import Any

import numpy as np

from eqsat.errors import IllTyped
from eqsat.ir import BOOL, Array, DType, Op, Reducer, Value

FORMAT = "eqs"
VERSION = 1
INFIX = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide"}
REQUIRED: Any = dataclasses.MISSING


@functools.cache
def fields(name: str) -> dict[str, tuple[Any, Any]]:
    """The type and the declared default of each attribute of an op."""
    if not dataclasses.is_dataclass(cls := Op.classes[name]):
        return {}
    hints = typing.get_type_hints(cls)
    return {field.name: (hints[field.name], field.default) for field in dataclasses.fields(cls)}


def default(hint: Any, declared: Any, operands: Sequence[Value]) -> Any:
    """What an attribute is if the text leaves it out, or ``REQUIRED``."""
    if declared is not REQUIRED:
        return declared
    if hint is DType and operands:
        return operands[0].dtype
    if typing.get_args(hint)[-1:] == (...,):
        return ()
    return Reducer.SUM if hint is Reducer else REQUIRED


def elements(numbers: Sequence[float], dtype: DType) -> Array:
    """Written numbers as elements. Floats are rounded; integers have to fit."""
    if dtype.is_float:
        with np.errstate(all="ignore"):
            return np.array(numbers, np.float64).astype(dtype.numpy)
    if dtype is BOOL or dtype.is_integer:
        limits = np.iinfo(dtype.numpy) if dtype.is_integer else None
        low, high = (limits.min, limits.max) if limits else (0, 1)
        if all(low <= number <= high and number == int(number) for number in numbers):
            return np.array(list(map(int, numbers)), dtype.numpy)
    raise IllTyped(f"a number does not fit {dtype}")
