"""Ops that move elements to places that the program computes."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Self

import numpy as np

from eqsat.ir.sizes import Shape, at_most
from eqsat.ir.types import Array, Type, replaced
from eqsat.ir.value import Factor, Op, Reducer, Resize, distinct_dims, require


def _check_window(x: Type, sizes: Shape, starts: Iterable[Type]) -> None:
    for n, size, start in zip(x.shape, sizes, starts, strict=True):
        require(at_most(0, size) and at_most(size, n), "the window does not fit")
        require(start.rank == 0 and start.dtype.is_integer, "a start is not an integer scalar")


def _window(x: Array, sizes: Iterable[int], starts: Iterable[Array]) -> tuple[slice, ...]:
    """Starts are clamped so that the window fits."""
    triples = zip(x.shape, sizes, starts, strict=True)
    return tuple(slice(at := min(max(int(i), 0), n - size), at + size) for n, size, i in triples)


class DynamicSlice(Op):
    """``dynamic_slice(x, *starts)``."""

    sizes: Shape
    fusible = True

    def infer(self, *xs: Type) -> Type:
        _check_window(xs[0], self.sizes, xs[1:])
        return Type(self.sizes, xs[0].dtype)

    def evaluate(self, out: Type, *xs: Array) -> Array:
        return xs[0][_window(xs[0], out.concrete, xs[1:])]

    def factors(self, *xs: Type) -> Iterable[Factor]:
        whole = (d for d, size in enumerate(self.sizes) if size == xs[0].shape[d])
        return [Factor((d, *[None] * xs[0].rank), d) for d in whole]

    def resized(self, factor: Factor, resize: Resize) -> Self:
        assert factor.result is not None
        size = resize(self.sizes[factor.result])
        return replace(self, sizes=replaced(self.sizes, factor.result, size))

    def linear(self, reducer: Reducer, *xs: Type) -> Iterable[tuple[int, ...]]:
        return [(0,)]


class DynamicUpdateSlice(Op):
    """``dynamic_update_slice(x, update, *starts)``."""

    def infer(self, *xs: Type) -> Type:
        require(xs[0].dtype is xs[1].dtype, "element types differ")
        _check_window(xs[0], xs[1].shape, xs[2:])
        return xs[0]

    def evaluate(self, out: Type, *xs: Array) -> Array:
        result = np.array(xs[0])
        result[_window(result, xs[1].shape, xs[2:])] = xs[1]
        return result

    def factors(self, *xs: Type) -> Iterable[Factor]:
        whole = (d for d, size in enumerate(xs[1].shape) if size == xs[0].shape[d])
        return [Factor((d, d, *[None] * xs[0].rank), d) for d in whole]

    def linear(self, reducer: Reducer, *xs: Type) -> Iterable[tuple[int, ...]]:
        return [(0, 1)]


class Indexed(Op, abstract=True):
    """Relates a *table* to the *windows* of it that ``indices`` select, as StableHLO does."""

    window_dims: tuple[int, ...]  # of the windows; their other dimensions follow the indices
    collapsed_dims: tuple[int, ...]  # of the table
    table_batch_dims: tuple[int, ...]
    index_batch_dims: tuple[int, ...]
    index_map: tuple[int, ...]  # the table dimension that each component of an index is for
    index_vector_dim: int

    def spanned(self, table_rank: int) -> dict[int, int]:
        """The window dimension for each table dimension that has one."""
        absent = self.collapsed_dims + self.table_batch_dims
        distinct_dims(absent, table_rank)
        return dict(
            zip((d for d in range(table_rank) if d not in absent), self.window_dims, strict=True)
        )

    def batched(self, index_rank: int) -> dict[int, int]:
        """The window dimension for each dimension of the indices but the vector's."""
        dims = [d for d in range(index_rank) if d != self.index_vector_dim]
        rest = (d for d in range(len(dims) + len(self.window_dims)) if d not in self.window_dims)
        return dict(zip(dims, rest, strict=True))

    def table_dim(self, index_dim: int) -> int | None:
        return dict(zip(self.index_batch_dims, self.table_batch_dims, strict=True)).get(index_dim)

    def check(self, table: Shape, indices: Type) -> None:
        require(indices.dtype.is_integer, "the indices are not integers")
        distinct_dims(self.index_map + self.table_batch_dims, len(table))
        vector = (*indices.shape, 1)[self.index_vector_dim]
        require(vector == len(self.index_map), "an index has the wrong length")
        for i, t in zip(self.index_batch_dims, self.table_batch_dims, strict=True):
            require(indices.shape[i] == table[t], "batch sizes differ")

    def places(
        self, table: tuple[int, ...], indices: Array, windows: tuple[int, ...]
    ) -> tuple[tuple[Array, ...], Array]:
        """Each window element's place in the table, clamped, and whether it needed no clamping."""
        grid = np.indices(windows, sparse=True)
        spanned, batched = self.spanned(len(table)), self.batched(indices.ndim)
        vectors = indices if self.index_vector_dim < indices.ndim else indices[..., None]
        vectors = np.moveaxis(vectors, self.index_vector_dim, 0)
        place = [np.zeros(windows, np.int64) for _ in table]
        inside = np.ones(windows, bool)
        for component, d in zip(vectors, self.index_map, strict=True):
            start = np.expand_dims(component, self.window_dims).astype(np.float64)
            last = table[d] - (windows[spanned[d]] if d in spanned else 1)
            place[d] += np.clip(start, 0, last).astype(np.int64)
            inside &= (start >= 0) & (start <= last)
        for i, d in zip(self.index_batch_dims, self.table_batch_dims, strict=True):
            place[d] += grid[batched[i]]
        for d, w in spanned.items():
            place[d] += grid[w]
        return tuple(place), inside


class Take(Indexed):
    """``take(table, indices)``: StableHLO's ``gather``. Indices are clamped."""

    sizes: Shape
    fusible = True

    def infer(self, *xs: Type) -> Type:
        table, indices = xs
        self.check(table.shape, indices)
        spans = zip(self.sizes, table.shape, strict=True)
        fits = all(at_most(size, n) or (size == 1 and n != 0) for size, n in spans)
        require(fits, "the window does not fit")
        shape = {w: self.sizes[d] for d, w in self.spanned(table.rank).items()}
        shape |= {w: indices.shape[d] for d, w in self.batched(indices.rank).items()}
        distinct_dims(list(shape), len(shape))
        return Type(tuple(shape[d] for d in range(len(shape))), table.dtype)

    def evaluate(self, out: Type, *xs: Array) -> Array:
        table, indices = xs
        return np.asarray(table[self.places(table.shape, indices, out.concrete)[0]])

    def factors(self, *xs: Type) -> Iterable[Factor]:
        table, indices = xs
        for d, w in self.batched(indices.rank).items():
            yield Factor((self.table_dim(d), d), w)
        for d, w in self.spanned(table.rank).items():
            if self.sizes[d] == table.shape[d]:
                yield Factor((d, None), w)

    def resized(self, factor: Factor, resize: Resize) -> Self:
        d, index_dim = factor.operands
        if d is None or index_dim is not None or factor.result is None:
            return self
        return replace(self, sizes=replaced(self.sizes, d, resize(self.sizes[d])))

    def linear(self, reducer: Reducer, *xs: Type) -> Iterable[tuple[int, ...]]:
        return [(0,)]


class ScatterAdd(Indexed):
    """``scatter_add(indices, windows)`` into zeros. Drops a window that overhangs, as XLA does."""

    shape: Shape

    def infer(self, *xs: Type) -> Type:
        indices, windows = xs
        self.check(self.shape, indices)
        for d, w in self.batched(indices.rank).items():
            require(indices.shape[d] == windows.shape[w], "batch sizes differ")
        for d, w in self.spanned(len(self.shape)).items():
            require(at_most(windows.shape[w], self.shape[d]), "the window does not fit")
        return Type(self.shape, windows.dtype)

    def evaluate(self, out: Type, *xs: Array) -> Array:
        indices, windows = xs
        place, inside = self.places(out.concrete, indices, windows.shape)
        table = np.zeros(out.concrete, windows.dtype)
        np.add.at(table, tuple(p[inside] for p in place), windows[inside])
        return table

    def factors(self, *xs: Type) -> Iterable[Factor]:
        indices, windows = xs
        for d, w in self.batched(indices.rank).items():
            kept = self.table_dim(d)
            yield Factor((d, w), kept, Reducer.SUM if kept is None else None)
        for d, w in self.spanned(len(self.shape)).items():
            if windows.shape[w] == self.shape[d]:
                yield Factor((None, w), d)

    def resized(self, factor: Factor, resize: Resize) -> Self:
        if (d := factor.result) is None:
            return self
        return replace(self, shape=replaced(self.shape, d, resize(self.shape[d])))

    def linear(self, reducer: Reducer, *xs: Type) -> Iterable[tuple[int, ...]]:
        return [(1,)] if reducer is Reducer.SUM else []

    def flops(self, out: Type, *xs: Type) -> int:
        return xs[1].elements
