"""When two tensors count as equal. Each element is judged by itself."""

import numpy as np

from eqsat.checking.widen import is_float, widen_array
from eqsat.ir import Array

TOLERANCE = 1e-7  # of an element's own size: about what single precision can resolve
_UNDERFLOW = 1e-300  # below this, a double has too few digits left to compare


def differing(expected: Array, found: Array, exact: bool) -> Array:
    """Where two tensors of one type differ. All NaNs are alike.

    Unless ``exact``, NaN is also like an infinity: reordering a sum can turn one into the other.
    """
    if expected.dtype.kind == "c":
        real = differing(expected.real, found.real, exact)
        return np.asarray(real | differing(expected.imag, found.imag, exact))
    if expected.tobytes() == found.tobytes():
        return np.zeros(expected.shape, bool)
    if not is_float(expected):
        return np.asarray(expected != found)
    a, b = widen_array(expected), widen_array(found)
    if exact:
        same = (a == b) & (np.signbit(a) == np.signbit(b)) | np.isnan(a) & np.isnan(b)
        return np.asarray(~same)
    return np.asarray(apart(a, b, TOLERANCE) & ~lost(a, b))


def apart(a: Array, b: Array, share: float, floor: float = _UNDERFLOW) -> Array:
    """Where they differ by more than that share of the smaller, and by more than ``floor``."""
    gap = distance(a, b)
    if not is_inexact(a):
        return np.asarray(gap > 0)
    smaller = np.minimum(size(a), size(b))
    return np.asarray(np.isinf(gap) | (gap > np.maximum(share * smaller, floor)))


def lost(a: Array, b: Array) -> Array:
    """Where one is NaN and the other an infinity."""
    return np.asarray(is_nan(a) & np.isinf(size(b)) | is_nan(b) & np.isinf(size(a)))


def distance(a: Array, b: Array) -> Array:
    """How far apart the elements are: infinitely, for a number and what is none."""
    if a.dtype.kind in "iu":
        gaps = np.maximum(a, b).astype(np.float64) - np.minimum(a, b).astype(np.float64)
        return np.where(a == b, 0.0, np.maximum(gaps, 1.0))
    if not is_inexact(a):
        return np.asarray(a != b, np.float64)
    a, b = widen_array(a), widen_array(b)
    with np.errstate(invalid="ignore", over="ignore"):
        gaps = abs(a - b)
    same = (a == b) | np.isnan(a) & np.isnan(b)
    return np.where(same, 0.0, np.where(np.isnan(gaps), np.inf, gaps))


def size(x: Array) -> Array:
    return np.asarray(abs(widen_array(x))) if is_inexact(x) else np.zeros(x.shape)


def is_nan(x: Array) -> Array:
    return np.asarray(np.isnan(widen_array(x))) if is_inexact(x) else np.zeros(x.shape, bool)


def is_inexact(x: Array) -> bool:
    return is_float(x) or x.dtype.kind == "c"
