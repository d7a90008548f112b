"""A random JAX program as Python source, written twice: as it is tested, and as its reference.

The reference is the same program with every value that is subject to rounding held in f64. Outside
``shard_map`` it is replicated, so that no partitioner has a part in what it computes.
"""

import enum
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np

FLOATS = {
    "f64": np.float64,
    "f32": np.float32,
    "bf16": ml_dtypes.bfloat16,
    "f16": np.float16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
}
INTEGERS = {
    f"{name[0]}{bits}": np.dtype(f"{name}{bits}").type
    for name in ("int", "uint")
    for bits in (8, 16, 32, 64)
}
DTYPES = {**FLOATS, **INTEGERS, "pred": np.bool_}
# XLA's arithmetic flushes anything smaller in f32 and bf16, and an f64 may have been one of those.
FLUSHED = float(np.finfo(np.float32).smallest_normal)
KEYS = ("threefry2x32", "rbg", "unsafe_rbg")

Shape = tuple[int, ...]
Axes = tuple[str, ...]
Layout = tuple[Axes, ...]  # the mesh axes that shard each dimension


class Fidelity(enum.IntEnum):
    """How closely any two correct compilations agree on a value."""

    BITS = 0  # integers, and floats that were only moved
    VALUE = 1  # all but the sign of a zero, the bits of a NaN and whether a subnormal is flushed
    ROUNDED = 2


@dataclass(frozen=True)
class Value:
    name: str
    shape: Shape
    dtype: str  # a key of DTYPES, or one of KEYS
    fidelity: Fidelity = Fidelity.BITS
    varying: frozenset[str] = frozenset()  # the axes along which ranks may hold different values
    focus: int | None = None  # a dimension that was just gathered or cut, which steps prefer

    @property
    def is_float(self) -> bool:
        return self.dtype in FLOATS

    @property
    def is_rounded(self) -> bool:
        return self.fidelity is Fidelity.ROUNDED

    @property
    def rank(self) -> int:
        return len(self.shape)


class Argument(NamedTuple):
    value: Value
    layout: Layout
    rows: int | None  # for indices, the size of the dimension that they index


class Line(NamedTuple):
    tested: str
    reference: str


@dataclass(frozen=True)
class Program:
    axes: dict[str, int]
    x64: bool
    arguments: list[Argument]
    lines: list[Line]
    results: list[Value]

    @functools.cached_property
    def mesh(self) -> jax.sharding.Mesh:
        devices = np.reshape(jax.devices()[:8], tuple(self.axes.values()))
        return jax.sharding.Mesh(devices, tuple(self.axes))

    @property
    def traits(self) -> list[str]:
        """The kinds of program that this one counts as."""
        text, dtypes = str(self), {value.dtype for value, _, _ in self.arguments}
        holds = {
            "global": "shard_map" not in text,
            "shard_map": "shard_map" in text,
            "x64": self.x64,
            "16-bit floats": not dtypes.isdisjoint(["bf16", "f16"]),
            "8-bit floats": not dtypes.isdisjoint(["e4m3", "e5m2"]),
            "random keys": "jax.random" in text,
            "loops": "lax.scan" in text,
            "branches": "lax.cond" in text,
        }
        return [trait for trait in holds if holds[trait]]

    def function(self) -> Callable[..., Any]:
        return self._defined([line.tested for line in self.lines])

    def reference(self, rounding: object) -> Callable[..., Any]:
        return self._defined([line.reference for line in self.lines], rounding=rounding)

    def __str__(self) -> str:
        header = [f"# mesh {self.axes}, x64 {self.x64}"]
        for value, layout, _ in self.arguments:
            header.append(f"# {value.name}: {value.dtype}{list(value.shape)}, {spec(layout)}")
        return "\n".join(header + [line.tested for line in self.lines])

    def _defined(self, lines: list[str], **names: object) -> Callable[..., Any]:
        scope: dict[str, Any] = {"jax": jax, "jnp": jnp, "lax": jax.lax, "np": np, "P": jax.P}
        scope |= {"mesh": self.mesh, "nan": math.nan, "inf": math.inf, **DTYPES, **names}
        exec("\n".join(lines), scope)
        return scope["main"]


def bits(dtype: str) -> int:
    return 8 * np.dtype(DTYPES[dtype]).itemsize


def spec(layout: Layout) -> str:
    return f"P({', '.join(repr(axes or None) for axes in layout)})"


def edges(dtype: str) -> np.ndarray:
    """The values of a type that code most often gets wrong."""
    if dtype == "pred":
        return np.array([False, True])
    if dtype in INTEGERS:
        limits = np.iinfo(INTEGERS[dtype])
        inner = [0, 1, limits.max // 2 + 1, limits.max // 3, limits.max - 1, limits.min + 1]
        return np.array([limits.min, limits.max, *inner], INTEGERS[dtype])
    limits = ml_dtypes.finfo(FLOATS[dtype])
    sizes = [0, math.inf, limits.max, limits.smallest_normal, limits.smallest_subnormal]
    signed = [sign * float(size) for size in sizes for sign in (1, -1)]
    values = np.array(signed).astype(FLOATS[dtype])
    # A type without infinities makes NaNs of them, and XLA does not keep the sign of a NaN.
    return np.append(values[~np.isnan(values)], nans(dtype))


def nans(dtype: str) -> np.ndarray:
    """The usual NaN, and a signalling one with a payload in the types where XLA keeps that."""
    usual = np.array([math.nan], FLOATS[dtype])
    if dtype not in ("f32", "f64"):
        return usual
    signalling = np.array([math.inf], FLOATS[dtype]).view(f"u{bits(dtype) // 8}") + 5
    return np.append(usual, signalling.view(FLOATS[dtype]))
