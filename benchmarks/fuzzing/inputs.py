"""Sets of inputs for a random program. Each style brings out another kind of fault."""

import math

import jax
import ml_dtypes
import numpy as np

from fuzzing.source import DTYPES, FLOATS, INTEGERS, KEYS, Argument, Program, edges

STYLES = ("normal", "counts", "rare edges", "edges", "large factors", "large terms", "cancelling")
# The share of elements at the edges of their type. Where they are rare, a sum has at most one.
EDGES = {"rare edges": 0.04, "edges": 0.4}


def draw(program: Program, style: str, seed: int) -> list[jax.Array]:
    rng = np.random.default_rng([seed, STYLES.index(style)])
    arrays = [_array(argument, program.axes, style, rng) for argument in program.arguments]
    specs = [jax.P(*(axes or None for axes in a.layout)) for a in program.arguments]
    return jax.device_put(arrays, [jax.NamedSharding(program.mesh, spec) for spec in specs])


def _array(
    argument: Argument, mesh: dict[str, int], style: str, rng: np.random.Generator
) -> np.ndarray | jax.Array:
    shape, dtype = argument.value.shape, argument.value.dtype
    if dtype in KEYS:
        words = rng.integers(0, 2**32, 2 if dtype == "threefry2x32" else 4, np.uint32)
        return jax.random.wrap_key_data(words, impl=dtype)
    if dtype == "pred":
        return np.asarray(rng.random(shape) < 0.5)
    if argument.rows:
        values = rng.integers(-1, argument.rows + 1, shape)
    elif style == "counts":  # ties and zeros, and sums that are exact
        values = rng.integers(0, 3, shape)
    elif dtype in FLOATS:
        values = _floats(argument, mesh, style, rng)
    elif style == "normal":
        values = rng.integers(-9, 10, shape)
    else:
        limits = np.iinfo(INTEGERS[dtype])
        values = rng.integers(limits.min, limits.max, shape, INTEGERS[dtype], endpoint=True)
    values = np.asarray(values).astype(DTYPES[dtype])
    if style in EDGES:
        chosen = rng.random(shape) < EDGES[style]
        values = np.where(chosen, rng.choice(edges(dtype), shape), values)
    return values


def _floats(
    argument: Argument, mesh: dict[str, int], style: str, rng: np.random.Generator
) -> np.ndarray:
    shape = argument.value.shape
    values = rng.normal(size=shape)
    if style.startswith("large"):  # in a narrow type, products or sums come close to overflow
        largest = float(ml_dtypes.finfo(FLOATS[argument.value.dtype]).max)
        limit = min(largest, 1e5)
        scale = math.sqrt(limit) / 2 if style == "large factors" else limit / 3
        return np.clip(values * scale, -largest, largest)
    if style == "cancelling":  # each rank has a bias, and the biases along any axis sum to zero
        bias = np.ones(())
        for size, axes in zip(shape, argument.layout, strict=True):
            along = np.ones(1)
            for count in (mesh[axis] for axis in axes if mesh[axis] > 1):
                offsets = rng.normal(size=count)
                along = np.kron(along, (offsets - offsets.mean()) / offsets.std())
            bias = np.multiply.outer(bias, np.repeat(along, size // along.size))
        return bias + values / 16
    return values
