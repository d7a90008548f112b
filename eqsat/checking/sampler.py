"""Random types and attributes, drawn so that they often fit together."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import ml_dtypes
import numpy as np

from eqsat import ir
from eqsat.ir import Array, Axes, DType, Mesh, Size, Type

T = TypeVar("T")

_MESHES = ((2,), (3,), (4,), (2, 2), (1, 2), (2, 3), (4, 2), (2, 2, 2), (3, 3))
_DTYPES = "f32 i32 i8 ui8 i1 bf16 f16 f64 ui32 i64 f8E5M2"
# What each field of a scope may be, simplest first.
CHOICES: dict[str, Sequence[Any]] = {
    "mesh": [Mesh(tuple(zip("xyz", sizes, strict=False))) for sizes in _MESHES],
    "dtype": list(map(ir.dtype, _DTYPES.split())),
    "rank": (1, 2, 3, 3),
    "largest": (1, 2, 3),
    "oddity": (None, None, None, None, "empty", "symbolic"),
}


@dataclass(frozen=True)
class Scope:
    """Bounds on what is drawn. Shrinking them shrinks an example."""

    mesh: Mesh
    dtype: DType  # of the first tensor, and most others
    rank: int
    largest: int  # a size is at most this, times the size of a group
    oddity: str | None = None  # some sizes are "empty", or "symbolic"

    @classmethod
    def random(cls, rng: random.Random) -> "Scope":
        return cls(**{name: rng.choice(options) for name, options in CHOICES.items()})


class Sampler:
    def __init__(self, scope: Scope, rng: random.Random) -> None:
        self.scope, self.rng, self.mesh = scope, rng, scope.mesh
        first = self._new_axes(self.mesh.all)
        self.groups = [first, self._new_axes(self.mesh.all - first or self.mesh.all)]

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def pick(self, options: Sequence[T]) -> T:
        ir.require(len(options), "there is nothing to pick")
        return self.rng.choice(options)

    def between(self, low: int, high: int) -> int:
        return self.pick(range(low, high + 1))

    def some(self, options: Sequence[T], count: int | None = None) -> list[T]:
        """Some of the options, in any order."""
        count = self.between(0, len(options)) if count is None else count
        ir.require(0 <= count <= len(options), "there are too few to pick from")
        return self.rng.sample(options, count)

    def shuffled(self, options: Sequence[T]) -> list[T]:
        return self.some(options, len(options))

    def axes(self) -> Axes:
        if self.chance(0.75):
            return self.pick(self.groups)
        return Axes() if self.chance(0.2) else self._new_axes(self.mesh.all)

    def _new_axes(self, within: Axes) -> Axes:
        return Axes(tuple(self.some(within.digits, self.between(1, len(within.digits)))))

    def size(self) -> Size:
        scope = self.scope
        if scope.oddity == "empty" and self.chance(0.25):
            return 0
        size: Size = self.between(1, scope.largest)
        if scope.oddity == "symbolic" and self.chance(0.4):
            size = ir.symbol(f"n{size}", int(size))
        return size * self.pick([1, 1, *(axes.size for axes in self.groups), self.mesh.size])

    def shape(self, rank: int | None = None) -> ir.Shape:
        if rank is None:
            rank = self.scope.rank if self.chance(0.5) else self.between(0, self.scope.rank)
        return tuple(self.size() for _ in range(rank))

    def dtype(self) -> DType:
        dtype: DType = self.scope.dtype if self.chance(0.3) else self.pick(CHOICES["dtype"])
        return dtype

    def index_dtype(self) -> DType:
        return ir.dtype(self.pick(["i32", "i32", "i8", "ui8"]))

    def type(self) -> Type:
        return Type(self.shape(), self.scope.dtype)

    def reducer(self) -> ir.Reducer:
        accepted = [reducer for reducer in ir.Reducer if reducer.accepts(self.scope.dtype)]
        return ir.SUM if self.chance(0.4) else self.pick(accepted)

    def generator(self) -> np.random.Generator:
        return np.random.default_rng(self.rng.getrandbits(32))

    def elements(self, type: Type, extreme: bool) -> Array:
        """Numbers whose sums are exact or, if ``extreme``, any that the type holds."""
        rng, shape, dtype = self.generator(), type.concrete, type.dtype
        style = self.pick(["tied", "small", "any", "any"])
        values: Array
        if dtype.is_integer:
            limits = np.iinfo(dtype.numpy)
            values = rng.integers(-1, 3, shape) if style == "tied" else rng.integers(-4, 13, shape)
            values = np.asarray(values).astype(dtype.numpy)
            if style == "any":
                wild = rng.integers(limits.min, limits.max, shape, dtype.numpy, endpoint=True)
                edges = rng.choice(np.array([limits.min, limits.max], dtype.numpy), shape)
                values = np.choose(rng.choice([0, 1, 1, 2], shape), [values, wild, edges])
        elif not dtype.is_float:
            values = rng.integers(0, 2, shape)
        elif not extreme:
            magnitudes = [1.0, 2.0] if style == "tied" else [0.25, 0.5, 1.0, 1.5, 2.0, 3.0]
            values = rng.choice(magnitudes, shape) * rng.choice([-1, 1], shape)
        else:
            special = [0.0, -0.0, -0.0, 1.0, -1.0, math.inf, -math.inf, math.nan]
            values = rng.normal(size=shape) * 10.0 ** rng.integers(-3, 4, shape)
            share = {"tied": 1, "small": 0, "any": 0.2}[style]
            picked = rng.choice(special[: self.pick([3, 5, 8])], shape)
            values = np.where(rng.random(shape) < share, picked, values)
        with np.errstate(all="ignore"):
            return np.asarray(values).astype(dtype.numpy)

    def special(self, type: Type, zeros: bool = True, infinities: bool = True) -> Array:
        """Floats that hardware treats apart, among plain ones. ``zeros`` include subnormals."""
        if not type.dtype.is_float:
            return self.elements(type, extreme=True)
        rng, shape, numpy = self.generator(), type.concrete, type.dtype.numpy
        least = float(ml_dtypes.finfo(numpy).smallest_subnormal)
        options = [math.nan] * self.pick([0, 1, 2])
        options += [0.0, -0.0, least, -3 * least] if zeros else []
        options += [math.inf, -math.inf] if infinities else []
        plain = rng.choice([0.5, 1.0, 2.0, -0.5, -1.0, -2.0], shape)
        chosen = rng.random(shape) < self.pick([0.1, 0.3, 0.7])
        values = np.where(chosen, rng.choice(options or [1.0], shape), plain).astype(numpy)
        if type.dtype.bits >= 32:
            values.view(f"u{values.itemsize}")[np.isnan(values)] += 1  # a payload
        return values
