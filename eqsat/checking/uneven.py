"""Inputs whose parts are unlike each other.

Of many independent elements some are true and some are false, in every row and on every rank. Such
inputs cannot tell ``any`` of a row from ``any`` of the tensor, nor a rank's count from the total.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from eqsat import ir
from eqsat.checking.inputs import NORMAL, ZERO, Patch, Trial
from eqsat.ir import Array, Block

_NEGATIVE = Trial("negative", -1.0, 8, signed=False, trues=0.0)
_POSITIVE = Trial("positive", 1.0, 64, signed=False, trues=1.0)
_NAN = Trial("NaN", math.nan, 8, rare=math.nan)  # its scale makes every element one
_UNIFORM = ZERO, _NEGATIVE, _POSITIVE

TRIALS = (
    *(NORMAL._replace(name=f"a {x.name} row among the", patch=Patch("row", x)) for x in _UNIFORM),
    *(NORMAL._replace(name=f"one rank has {x.name}", patch=Patch("rank", x)) for x in _UNIFORM),
    ZERO._replace(name="nearly all zero", patch=Patch("element", _POSITIVE)),
    _NEGATIVE._replace(name="nearly all negative", patch=Patch("element", _POSITIVE)),
    _POSITIVE._replace(name="nearly all positive", patch=Patch("element", _NEGATIVE)),
    NORMAL._replace(name="NaN at the end of the", patch=Patch("element", _NAN)),
)


def count_differently(a: Block, b: Block) -> bool:
    """Whether only one has some reduction of booleans or integers: an any, an all or a count."""
    lone = set(ir.nested_values(a)) ^ set(ir.nested_values(b))
    return any(isinstance(x.op, ir.Reduce | ir.Reducing) and not x.dtype.is_float for x in lone)


def draw(
    trial: Trial,
    tensor: Callable[[Trial], Array],
    blocks: Sequence[tuple[slice, ...]],
    argument: int,
) -> Array:
    """An argument, of which each rank holds one of ``blocks``. ``tensor`` draws it evenly.

    Each argument is patched in another row or rank, so that the zeros of one do not hide what
    those of another do.
    """
    x = tensor(trial)
    if trial.patch is None or not x.size:
        return x
    mask = np.zeros(x.shape, bool)
    if trial.patch.place == "element":
        mask.flat[-1] = True
    elif trial.patch.place == "rank":
        mask[blocks[argument % len(blocks)]] = True
    elif x.ndim:
        rows = mask.reshape(-1, x.shape[-1])
        rows[argument % len(rows)] = True
    return np.where(mask, tensor(trial.patch.trial), x)
