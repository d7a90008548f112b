"""Judges the results of ``eqsat.jit`` by those of ``jax.jit``, with nothing of eqsat's own."""

from collections.abc import Callable, Iterator

import jax
import numpy as np

from fuzzing.reference import FLUSHING, KEEPING, NOISE
from fuzzing.source import FLUSHED, Fidelity, Value

SAMPLES = 48
Sampled = Callable[[int], np.ndarray]  # a result of the reference, by the number of the sample


def difference(value: Value, theirs: jax.Array, ours: jax.Array, sampled: Sampled) -> str | None:
    """What is wrong with ``ours``, on any replica."""
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return f"{value.name} has the type {jax.typeof(ours)}, not {jax.typeof(theirs)}"
    if not ours.sharding.is_equivalent_to(theirs.sharding, theirs.ndim):
        return f"{value.name} has the sharding {ours.sharding}, not {theirs.sharding}"
    for expected, got in zip(_replicas(theirs), _replicas(ours), strict=True):
        with np.errstate(all="ignore"):
            wrong = wrong_elements(value, expected, got, sampled)
        if wrong.any():
            index = tuple(np.argwhere(wrong)[0].tolist())
            return (
                f"{value.dtype} {value.name}{list(index)} is {_shown(got[index])},"
                f" but {_shown(expected[index])} under jax.jit and {sampled(0)[index]} in the"
                f" reference ({wrong.sum()} of {wrong.size} are wrong)"
            )
    return None


def _shown(x: np.generic) -> str:
    """With the bits of a NaN, which may be all that differs."""
    return f"nan({x.view(f'u{x.itemsize}'):#x})" if np.isnan(x) else str(x)


def wrong_elements(
    value: Value, theirs: np.ndarray, ours: np.ndarray, sampled: Sampled
) -> np.ndarray:
    wrong = _differing(value, theirs, ours)
    if not wrong.any():
        return wrong
    if not value.is_rounded:
        # XLA's partitioner moves some floats by adding zeros to them, and so loses -0 and
        # subnormals. To keep them is no fault, nor is another answer where XLA has several.
        for number in (0, FLUSHING, KEEPING):
            wrong = wrong & _differing(value, sampled(number), ours)
        return wrong
    theirs, ours = theirs.astype(np.float64), ours.astype(np.float64)
    # The samples would allow this much for the last step alone, and they take a compile.
    wrong &= ~(abs(theirs - ours) < NOISE[value.dtype] * abs(theirs))
    return _unexplained(wrong, theirs, ours, sampled) if wrong.any() else wrong


def _differing(value: Value, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    unsigned = f"u{a.itemsize}"
    in_bits = a.view(unsigned) != b.view(unsigned)
    if not value.is_float:
        return in_bits
    a, b = a.astype(np.float64), b.astype(np.float64)
    both_nan = np.isnan(a) & np.isnan(b)
    if value.fidelity is not Fidelity.BITS:
        return ~(both_nan | (a == b) | (abs(a - b) <= FLUSHED))
    # XLA moves narrow floats through f32 where it likes, which changes the bits of a NaN.
    return in_bits if value.dtype in ("f32", "f64") else in_bits & ~both_nan


def _unexplained(
    wrong: np.ndarray, theirs: np.ndarray, ours: np.ndarray, sampled: Sampled
) -> np.ndarray:
    """Those of the ``wrong`` elements whose error neither rounding nor XLA's own accounts for."""
    truth = sampled(0)
    wrong = wrong & _same_kind(theirs, truth)
    error, their_error = abs(ours - truth), abs(theirs - truth)
    for number in range(1, SAMPLES):
        if not wrong.any():
            break
        sample = sampled(number)
        explained = np.isfinite(ours) & (error <= 2 * abs(sample - truth) + 4 * their_error)
        wrong = wrong & _same_kind(sample, truth) & ~explained
    return wrong


def _same_kind(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Both are finite, both are NaN, or both are the same infinity."""
    return (np.isfinite(a) & np.isfinite(b)) | (np.isnan(a) & np.isnan(b)) | (a == b)


def _replicas(array: jax.Array) -> Iterator[np.ndarray]:
    shards = array.addressable_shards
    for replica in sorted({shard.replica_id for shard in shards}):
        whole = np.empty(array.shape, array.dtype)
        for shard in shards:
            if shard.replica_id == replica:
                whole[shard.index] = np.asarray(shard.data)
        yield whole
