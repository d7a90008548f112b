"""When two tensors count as equal."""

import numpy as np

from eqsat import ir
from eqsat.backends import Job, Outcome
from eqsat.backends.numpy import Simulator
from eqsat.checking.widen import is_float, widen_array
from eqsat.ir import Array

# Well above double precision, because ops that only XLA can run stay in their own precision.
TOLERANCE = 1e-5
_NOISE = 1e-13


def differing(expected: Array, found: Array, exact: bool) -> Array:
    """Where two tensors of one type differ. All NaNs are alike."""
    if expected.dtype.kind == "c":
        real = differing(expected.real, found.real, exact)
        return np.asarray(real | differing(expected.imag, found.imag, exact))
    if expected.tobytes() == found.tobytes():
        return np.zeros(expected.shape, bool)
    if not is_float(expected):
        return np.asarray(expected != found)
    a, b = widen_array(expected), widen_array(found)
    with np.errstate(invalid="ignore", over="ignore"):
        if exact:
            same = (a == b) & (np.signbit(a) == np.signbit(b)) | np.isnan(a) & np.isnan(b)
            return np.asarray(~same)
        close = abs(a - b) <= TOLERANCE * (np.minimum(abs(a), abs(b)) + _typical(a))
        # Reordering can turn an infinity into NaN, but not into a number.
        lost = np.isnan(a) & ~np.isfinite(b) | np.isnan(b) & ~np.isfinite(a)
        return np.asarray(~(close | (a == b) | lost))


def distance(a: Array, b: Array) -> float:
    """The largest difference. It is infinite between a number and what is none."""
    if not is_float(a):
        return float(np.inf if (a != b).any() else 0)
    with np.errstate(invalid="ignore", over="ignore"):
        gaps = abs(widen_array(a) - widen_array(b))[differing(a, b, exact=True)]
    return float(np.nan_to_num(gaps, nan=np.inf, posinf=np.inf).max(initial=0))


def _typical(x: Array) -> float:
    """The median magnitude: the largest may be a mask, which would hide everything else."""
    sizes = abs(x[np.isfinite(x) & (x != 0)])
    return float(np.median(sizes)) if sizes.size else 0.0


class _Shaken(Simulator):
    def __init__(self, job: Job, seed: int) -> None:
        super().__init__(job)
        self.rng = np.random.default_rng(seed)

    def evaluate(self, head: ir.Head, position: int, xs: list[Array]) -> Array:
        result = super().evaluate(head, position, xs)
        moves = isinstance(head.op, ir.Select | ir.Maximum | ir.Minimum | ir.Negate | ir.Convert)
        if result.dtype != np.float64 or moves or not head.op.flops(head.type, *head.operands):
            return result
        rounded = np.asarray(result, order="C").view(np.uint64) & 0xFFF != 0
        return np.asarray(result * (1 + rounded * _NOISE * self.rng.normal(size=result.shape)))


def shaken(job: Job, seed: int) -> Outcome:
    """A run in which each op that rounds errs a little more, as another order of sums might."""
    return _Shaken(job, seed).run()
