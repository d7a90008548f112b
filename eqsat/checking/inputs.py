"""Inputs on which wrong programs tend to differ from right ones."""

from typing import NamedTuple

import numpy as np

from eqsat import ir
from eqsat.ir import Array, Block, Type, loops


class Trial(NamedTuple):
    """A way to draw inputs. Every element is independent, so no rank's data resembles another's."""

    name: str
    scale: float
    integers: int | None  # their bound, or None for all that the type holds
    signed: bool = True
    ties: bool = False


TRIALS = (
    Trial("normal", 1.0, 8),
    Trial("small", 0.1, 64),
    Trial("tied", 0.25, 2, ties=True),
    Trial("large", 8.0, None),
    Trial("tied, positive", 0.5, 2, signed=False, ties=True),
    Trial("positive", 0.3, 64, signed=False),
)
# Only an exact rewrite has to keep these. Zeros are most of them, so that not everything is NaN.
SPECIAL = Trial("special", 1.0, 1)
_SPECIAL = [0.0, -0.0] * 20 + [1.0, -1.0] * 4 + [np.inf, -np.inf, np.nan]


def draw(type: Type, trial: Trial, rng: np.random.Generator, positive: bool = False) -> Array:
    shape, dtype = type.concrete, type.dtype
    values: Array
    if dtype.is_integer:
        limits = np.iinfo(dtype.numpy)
        low, high = limits.min, limits.max
        if trial.integers is not None:
            low, high = max(low, -trial.integers * (trial.signed and not positive)), trial.integers
        values = rng.integers(low, high, shape, dtype.numpy, endpoint=True)
    elif dtype is ir.BOOL:
        values = rng.integers(0, 2, shape)
    elif dtype.kind == "complex":
        values = trial.scale * (rng.normal(size=shape) + 1j * rng.normal(size=shape))
    elif dtype.is_float and trial is SPECIAL:
        values = rng.choice(_SPECIAL, shape)
    elif dtype.is_float:
        values = rng.choice([-2, -1, 1, 2], shape) if trial.ties else rng.normal(size=shape)
        values = trial.scale * (values if trial.signed and not positive else abs(values))
    else:
        return np.zeros(shape, dtype.numpy)
    return np.asarray(values).astype(dtype.numpy)


def under_roots(block: Block) -> set[int]:
    """The parameters that would give NaN if negative, such as Adam's second moments."""
    wanted: set[ir.Value] = set()
    keeps_sign = (ir.Add, ir.Multiply, ir.Divide, ir.Convert, ir.Layout, ir.OnAxes, ir.Reduce)
    for value in reversed(block.values):
        op, xs = value.op, value.args
        if isinstance(op, ir.Power):
            exponent = ir.splat(xs[1])
            wanted.update(xs[: exponent is None or float(exponent) % 1 != 0])
        elif isinstance(op, ir.Sqrt | ir.Rsqrt | ir.Log | ir.LogPlusOne) or (
            value in wanted and isinstance(op, keeps_sign) and xs != xs[:1] * 2
        ):
            wanted.update(xs)
    return {i for i, param in enumerate(block.params) if param in wanted}


def has_open_loop(block: Block) -> bool:
    """Whether an input may decide how long a loop runs."""
    return any(
        (isinstance(value.op, ir.While) and not loops.counter(value))
        or any(map(has_open_loop, value.op.regions))
        for value in block.values
        if isinstance(value.op, ir.Nested)
    )
