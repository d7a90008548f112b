"""Device meshes, and the groups of ranks that collectives run over.

A rank's number is written in a mixed radix with prime bases. Each *digit* is the smallest sub-axis
there is, so one representation covers named axes, their products and their sub-axes, and a set of
digits is a bit mask.
"""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from eqsat.errors import EqsatError
from eqsat.ir.types import Array

MAX_RANKS = 1 << 16


class Digit(NamedTuple):
    """``rank // stride % size``."""

    stride: int
    size: int

    @property
    def mask(self) -> int:
        return 1 << len(_primes(self.stride))


@dataclass(frozen=True, order=True)
class Axes:
    """Digits, major first. Ranks that agree on all the other digits form a group."""

    digits: tuple[Digit, ...] = ()

    @functools.cached_property
    def size(self) -> int:
        return math.prod(digit.size for digit in self.digits)

    @functools.cached_property
    def mask(self) -> int:
        return sum({digit.mask for digit in self.digits})

    def __add__(self, minor: "Axes") -> "Axes":
        return Axes(self.digits + minor.digits)

    def __sub__(self, other: "Axes") -> "Axes":
        return Axes(tuple(d for d in self.digits if d not in other.digits))

    def __bool__(self) -> bool:
        return bool(self.digits)

    def disjoint(self, other: "Axes") -> bool:
        return not self.mask & other.mask

    def sorted(self) -> "Axes":
        """The same groups in rank order, for ops to which the order means nothing."""
        return Axes(tuple(sorted(self.digits, reverse=True)))

    def positions(self, ranks: int) -> Array:
        """Each rank's position in its group."""
        rank, position = np.arange(ranks), np.zeros(ranks, np.int64)
        for stride, size in self.digits:
            position = position * size + rank // stride % size
        return position

    def groups(self, ranks: int) -> Array:
        """A row of ranks for each group."""
        return np.argsort(self.positions(ranks), kind="stable").reshape(self.size, -1).T


Sharding: TypeAlias = tuple[Axes, ...]  # what each dimension of a global tensor is split over


@dataclass(frozen=True)
class Mesh:
    """Named axes, major first."""

    shape: tuple[tuple[str, int], ...] = ()

    def __post_init__(self) -> None:
        if any(size < 1 for _, size in self.shape) or len(dict(self.shape)) < len(self.shape):
            raise EqsatError("mesh axes need distinct names and positive sizes")
        if self.size > MAX_RANKS:
            raise EqsatError(f"the mesh has {self.size:,} devices; the limit is {MAX_RANKS:,}")

    @classmethod
    def of(cls, **sizes: int) -> "Mesh":
        return cls(tuple(sizes.items()))

    @property
    def size(self) -> int:
        return math.prod(size for _, size in self.shape)

    @functools.cached_property
    def axes(self) -> dict[str, Axes]:
        stride, named = self.size, {}
        for name, size in self.shape:
            digits = []
            for prime in _primes(size):
                stride //= prime
                digits.append(Digit(stride, prime))
            named[name] = Axes(tuple(digits))
        return named

    @property
    def all(self) -> Axes:
        return sum(self.axes.values(), Axes())

    def __getitem__(self, names: str | Iterable[str]) -> Axes:
        """``mesh["x"]``, ``mesh["x", "y"]``, or one digit of an axis: ``mesh["x.0"]``."""
        if not isinstance(names, str):
            return sum((self[name] for name in names), Axes())
        if names in self.axes:
            return self.axes[names]
        for name, axes in self.axes.items():
            for i, digit in enumerate(axes.digits):
                if names == f"{name}.{i}":
                    return Axes((digit,))
        raise EqsatError(f"the mesh has no axis {names!r}; it has {', '.join(self.axes) or 'none'}")

    def names(self, axes: Axes) -> tuple[str, ...]:
        """The inverse of indexing."""
        names, rest = [], axes.digits
        while rest:
            name, digits = next((n, a.digits) for n, a in self.axes.items() if rest[0] in a.digits)
            whole = rest[: len(digits)] == digits
            names.append(name if whole else f"{name}.{digits.index(rest[0])}")
            rest = rest[len(digits) if whole else 1 :]
        return tuple(names)

    def sub_axis(self, name: str, before: int, size: int) -> Axes | None:
        """The part of an axis with that size, below a part of size ``before``."""
        digits = self[name].digits
        sizes = [Axes(digits[:i]).size for i in range(len(digits) + 1)]
        if before not in sizes or before * size not in sizes:
            return None
        return Axes(digits[sizes.index(before) : sizes.index(before * size)])

    def support(self, table: Array) -> Axes:
        """The digits on which a table with an entry for each rank depends."""
        digits = self.all.digits
        grid = table.reshape([digit.size for digit in digits])
        return Axes(tuple(d for i, d in enumerate(digits) if (grid != grid.take([0], i)).any()))

    def numbering(self, positions: Array) -> Axes | None:
        """The axes along which the ranks have these positions, if there are any."""
        digits = sorted(self.support(positions).digits, key=lambda d: -int(positions[d.stride]))
        axes = Axes(tuple(digits))
        return axes if np.array_equal(axes.positions(self.size), positions) else None

    def grouping(self, groups: Sequence[Sequence[int]] | Array, ordered: bool) -> Axes | None:
        """The axes that form these groups of ranks, if there are any."""
        rows = np.asarray(groups) if ordered else np.sort(groups, axis=1)
        if not np.array_equal(np.sort(rows, axis=None), np.arange(self.size)):
            return None
        axes = self.numbering(np.argsort(rows, axis=None) % rows.shape[1])
        if axes is None or sorted(axes.groups(self.size).tolist()) != sorted(rows.tolist()):
            return None
        return axes


@functools.cache
def _primes(n: int) -> tuple[int, ...]:
    prime = next((p for p in range(2, math.isqrt(n) + 1) if n % p == 0), n)
    return (prime, *_primes(n // prime)) if n > 1 else ()
