"""Inputs on which wrong programs tend to differ from right ones."""

import math
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Literal, NamedTuple

import ml_dtypes
import numpy as np

from eqsat import ir
from eqsat.ir import Array, Block, Type, Value, loops

_MOST_SCALES = 8
_RARE = 256  # elements for each NaN or infinity among them


class Trial(NamedTuple):
    """A way to draw inputs. Every element is independent, so no rank's data resembles another's."""

    name: str
    scale: float
    integers: int | None  # their bound, or None for all that the type holds
    signed: bool = True
    ties: bool = False
    in_domain: bool = True  # whether what flows into a square root or logarithm is kept positive
    decades: float = 0.0  # by up to which each element's own scale differs from ``scale``
    trues: float = 0.5  # their share of the booleans
    zeros: float = 0.0  # their share
    subnormals: float = 0.0  # their share
    rare: float | None = None  # a NaN or an infinity, which a few elements of each tensor are
    chosen: Mapping[int, Array] = MappingProxyType({})  # for some parameters, what to choose from
    patch: "Patch | None" = None

    @property
    def finite(self) -> bool:
        if self.rare is not None or self is SPECIAL:
            return False
        if self.patch is not None and not self.patch.trial.finite:
            return False
        return all(np.isfinite(x.astype(np.float64)).all() for x in self.chosen.values())


class Patch(NamedTuple):
    """A part of each tensor that is drawn another way than the rest."""

    place: Literal["row", "rank", "element"]
    trial: Trial


NORMAL = Trial("normal", 1.0, 8)
ZERO = Trial("zero", 1.0, 0, zeros=1.0)
ORDINARY = (
    NORMAL,
    Trial("large", 8.0, None),
    Trial("small", 0.1, 64),
    Trial("tied", 0.25, 2, ties=True),
    Trial("tied, positive", 0.5, 2, signed=False, ties=True),
    Trial("positive", 0.3, 64, signed=False),
)
# These make many programs divide by zero or leave their domain, which guards are there to prevent.
EDGES = (
    Trial("half zero", 1.0, 4, in_domain=False, zeros=0.5),
    ZERO,
    Trial("negative", -1.0, 1024, signed=False, in_domain=False),
    Trial("tiny", 1e-5, 1),
    Trial("huge", 1e3, 8),
)
NAN = Trial("NaN among the", 1.0, 8, rare=math.nan)
INFINITIES = (
    Trial("infinity among the", 1.0, 8, rare=math.inf),
    Trial("minus infinity among the", 1.0, 8, rare=-math.inf),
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
            signed = (trial.signed or trial.scale < 0) and not positive
            low, high = max(low, -trial.integers if signed else 0), min(high, trial.integers)
        values = rng.integers(low, high, shape, dtype.numpy, endpoint=True)
    elif dtype is ir.BOOL:
        values = rng.random(shape) < trial.trues * (1 - trial.zeros)
    elif dtype.kind == "complex":
        values = trial.scale * (rng.normal(size=shape) + 1j * rng.normal(size=shape))
    elif dtype.is_float and trial is SPECIAL:
        values = rng.choice(_SPECIAL, shape)
    elif dtype.is_float:
        values = _floats(type, trial, rng, positive)
    else:
        return np.zeros(shape, dtype.numpy)
    return np.asarray(values).astype(dtype.numpy)


def _floats(type: Type, trial: Trial, rng: np.random.Generator, positive: bool) -> Array:
    shape, limits = type.concrete, ml_dtypes.finfo(type.dtype.numpy)
    values = rng.choice([-2, -1, 1, 2], shape) if trial.ties else rng.normal(size=shape)
    values = trial.scale * (values if trial.signed and not positive else abs(values))
    if trial.decades:
        values = values * 10 ** rng.uniform(-trial.decades, trial.decades, shape)
    values = np.array(np.clip(values, float(limits.min), float(limits.max)))
    if trial.zeros:
        values = np.where(rng.random(shape) < trial.zeros, 0.0, values)
    if trial.subnormals:
        tiny = float(limits.smallest_normal) * rng.uniform(0.25, 1, shape) * np.sign(values)
        values = np.where(rng.random(shape) < trial.subnormals, tiny, values)
    if trial.rare is not None and values.size:
        count = 1 + int(math.sqrt(values.size / _RARE))
        values.flat[rng.integers(0, values.size, count)] = trial.rare
    return values


def choose(type: Type, pool: Array, rng: np.random.Generator) -> Array:
    """A tensor of elements from ``pool``, with as many different ones as it has room for."""
    if type.elements < len(pool):
        return np.asarray(rng.choice(pool, type.concrete, replace=False))
    return rng.permutation(np.resize(pool, type.elements)).reshape(type.concrete)


def at_scales_of_constants(a: Block, b: Block) -> list[Trial]:
    """Inputs small or large enough to feel a constant that only one program has, such as an eps."""
    constants = np.setxor1d(_magnitudes(a), _magnitudes(b))
    # It may be compared with an input, or with a square.
    scales = np.concatenate([4 * np.minimum(constants, 1e300), np.sqrt(constants)])
    exponents = set(np.rint(np.log10(scales)).astype(int).tolist())
    unusual = sorted(exponents - {-1, 0, 1}, key=lambda exponent: (abs(exponent), exponent))
    step = max(1, math.ceil(len(unusual) / _MOST_SCALES))
    return [Trial(f"1e{n}-sized", 10.0**n, 10 ** max(n, 0)) for n in unusual[::-step]]


def _magnitudes(block: Block) -> Array:
    """Those of the numbers in its constants, zero aside."""
    found = [np.zeros(0)]
    for value in all_values(block):
        if isinstance(value.op, ir.Constant) and (value.dtype.is_float or value.dtype.is_integer):
            with np.errstate(invalid="ignore"):
                sizes = abs(value.op.elements.astype(np.float64))
            found.append(sizes[np.isfinite(sizes) & (sizes > 0)])
    return np.concatenate(found)


def all_values(block: Block) -> Iterator[Value]:
    """Those of a block, of its regions, and of the bodies of its folds."""
    for value in ir.nested_values(block):
        yield value
        if isinstance(value.op, ir.Fold):
            yield from all_values(value.op.body)


def under_roots(block: Block) -> set[int]:
    """The parameters that would give NaN if negative, such as Adam's second moments."""
    wanted: set[ir.Value] = set()
    keeps_sign = (ir.Add, ir.Multiply, ir.Divide, ir.Convert, ir.Layout, ir.OnAxes, ir.Reduce)
    for value in reversed(block.values):
        op, xs = value.op, value.args
        if isinstance(op, ir.Power):
            exponent = ir.splat(xs[1])
            if exponent is None or float(exponent) % 1 != 0:
                wanted.add(xs[0])
        elif isinstance(op, ir.Sqrt | ir.Rsqrt | ir.Log | ir.LogPlusOne) or (
            value in wanted and isinstance(op, keeps_sign) and xs != xs[:1] * 2
        ):
            wanted.update(xs)
    return {i for i, param in enumerate(block.params) if param in wanted}


def has_open_loop(block: Block) -> bool:
    """Whether an input may decide how long a loop runs."""
    whiles = (value for value in ir.nested_values(block) if isinstance(value.op, ir.While))
    return not all(map(loops.counter, whiles))
