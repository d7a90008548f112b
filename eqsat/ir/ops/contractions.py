"""Ops that combine elements along dimensions."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from eqsat.ir.block import Block
from eqsat.ir.ops.elementwise import scales_sums
from eqsat.ir.ops.layout import Pad
from eqsat.ir.sizes import divide
from eqsat.ir.types import Array, DType, Type
from eqsat.ir.value import Factor, Op, Reducer, distinct_dims, require


def _others(rank: int, dims: Sequence[int]) -> list[int]:
    distinct_dims(dims, rank)
    return [d for d in range(rank) if d not in dims]


def _accumulator(x: Array, out: Type) -> Array:
    """Products are summed in at least single precision."""
    narrow = out.dtype.is_float and out.dtype.bits < 32 and x.dtype != np.float64
    return x.astype(np.float32 if narrow else out.dtype.numpy, copy=False)


class Reduction(Op, abstract=True):
    """Removes ``dims``."""

    dims: tuple[int, ...]

    def terms(self, x: Array) -> Array:
        """``x`` with the elements to be combined along its first dimension."""
        kept = _others(x.ndim, self.dims)
        count = math.prod(x.shape[d] for d in self.dims)
        return x.transpose(*sorted(self.dims), *kept).reshape(count, *(x.shape[d] for d in kept))

    def flops(self, out: Type, *xs: Type) -> int:
        return xs[0].elements


class Reduce(Reduction):
    """A reduction that starts from the reducer's identity."""

    reducer: Reducer

    def infer(self, *xs: Type) -> Type:
        (x,) = xs
        require(self.reducer.accepts(x.dtype), f"{self.reducer} is not defined on {x.dtype}")
        return Type(tuple(x.shape[d] for d in _others(x.rank, self.dims)), x.dtype)

    def evaluate(self, out: Type, *xs: Array) -> Array:
        terms = self.terms(xs[0])
        terms = terms if self.reducer.exact(out.dtype) else _accumulator(terms, out)
        if not len(terms):
            return np.broadcast_to(self.reducer.identity(out.dtype), out.concrete)
        while (half := len(terms) // 2) > 0:  # a fixed order, whatever the other dimensions are
            pairs = self.reducer.op.evaluate(out, terms[: 2 * half : 2], terms[1 : 2 * half : 2])
            terms = np.concatenate([pairs, terms[2 * half :]])
        return np.asarray(terms[0])

    def factors(self, *xs: Type) -> Iterable[Factor]:
        kept = [Factor((d,), e) for e, d in enumerate(_others(xs[0].rank, self.dims))]
        return kept + [Factor((d,), None, self.reducer) for d in self.dims]

    def linear(self, reducer: Reducer, *xs: Type) -> Iterable[tuple[int, ...]]:
        return [(0,)] if reducer is self.reducer else []


class Fold(Reduction):
    """Result ``index`` of ``fold(*tensors, *initial_values)``, a reduction with any ``body``.

    Folds that differ only in ``index`` are one op in every format, and one kernel.
    """

    body: Block
    index: int = 0

    def infer(self, *xs: Type) -> Type:
        tensors, initial = xs[: len(xs) // 2], xs[len(xs) // 2 :]
        require(len({x.shape for x in tensors}) == 1, "shapes differ")
        require(initial == tuple(Type((), x.dtype) for x in tensors), "wrong initial values")
        self.body.require_signature(initial * 2, initial)
        shape = tuple(xs[0].shape[d] for d in _others(xs[0].rank, self.dims))
        return Type(shape, tensors[self.index].dtype)

    def evaluate(self, out: Type, *xs: Array) -> Array:
        rows = [self.terms(x) for x in xs[: len(xs) // 2]]  # paired off in the order of a Reduce
        first = [np.broadcast_to(x, (1, *out.concrete)) for x in xs[len(xs) // 2 :]]
        while (even := len(rows[0]) // 2 * 2) > 0:
            merged = self.body.map(*(r[0:even:2] for r in rows), *(r[1:even:2] for r in rows))
            rows = [np.concatenate([m, r[even:]]) for m, r in zip(merged, rows, strict=True)]
        totals = self.body.map(*first, *rows) if len(rows[0]) else first
        return np.asarray(totals[self.index][0])

    def factors(self, *xs: Type) -> Iterable[Factor]:
        n = len(xs) // 2
        kept = _others(xs[0].rank, self.dims)
        dims = [*enumerate(kept), (None, min(self.dims))] if self.dims else enumerate(kept)
        return [Factor((d,) * n + (None,) * n, e) for e, d in dims]


def _matmul_in_order(lhs: Array, rhs: Array) -> Array:
    """numpy's own order of summation depends on the other dimensions."""
    total = np.asarray(lhs[..., :0] @ rhs[..., :0, :])
    for k in range(lhs.shape[-1]):
        total = total + lhs[..., k, None] * rhs[..., None, k, :]
    return total


class Bilinear(Op, abstract=True):
    """A sum of products, which runs on the matrix units."""

    def contract(self, matmul: Callable[[Array, Array], Array], out: Type, *xs: Array) -> Array:
        """The op's meaning in terms of a batched matrix product."""
        raise NotImplementedError

    def evaluate(self, out: Type, *xs: Array) -> Array:
        return self.contract(_matmul_in_order, out, *xs)

    def linear(self, reducer: Reducer, *xs: Type) -> Iterable[tuple[int, ...]]:
        out = self.infer(*xs).dtype
        return [(i,) for i, x in enumerate(xs) if x.dtype is out and scales_sums(reducer, out)]


class Dot(Bilinear):
    """The result has the batch dimensions, then the left's free ones, then the right's."""

    lhs_contracting: tuple[int, ...]
    rhs_contracting: tuple[int, ...]
    lhs_batch: tuple[int, ...]
    rhs_batch: tuple[int, ...]
    dtype: DType
    precision: tuple[str, ...] = ()  # StableHLO's, for each operand

    def free(self, lhs_rank: int, rhs_rank: int) -> tuple[list[int], list[int]]:
        left = _others(lhs_rank, self.lhs_batch + self.lhs_contracting)
        return left, _others(rhs_rank, self.rhs_batch + self.rhs_contracting)

    def infer(self, *xs: Type) -> Type:
        lhs, rhs = xs
        shape = []
        for (i, j), result, _ in self.factors(lhs, rhs):
            sizes = {x.shape[d] for x, d in ((lhs, i), (rhs, j)) if d is not None}
            require(len(sizes) == 1, "matched dimensions differ")
            if result is not None:
                shape.append(sizes.pop())
        return Type(tuple(shape), self.dtype)

    def contract(self, matmul: Callable[[Array, Array], Array], out: Type, *xs: Array) -> Array:
        def matrices(x: Array, *groups: Sequence[int]) -> Array:
            shape = [math.prod(x.shape[d] for d in group) for group in groups]
            return _accumulator(x, out).transpose([d for g in groups for d in g]).reshape(shape)

        left, right = self.free(xs[0].ndim, xs[1].ndim)
        lhs = matrices(xs[0], self.lhs_batch, left, self.lhs_contracting)
        rhs = matrices(xs[1], self.rhs_batch, self.rhs_contracting, right)
        return matmul(lhs, rhs).reshape(out.concrete)

    def factors(self, *xs: Type) -> Iterable[Factor]:
        left, right = self.free(xs[0].rank, xs[1].rank)
        kept: list[tuple[int | None, ...]] = [*zip(self.lhs_batch, self.rhs_batch, strict=True)]
        kept += [(d, None) for d in left]
        kept += [(None, d) for d in right]
        summed = zip(self.lhs_contracting, self.rhs_contracting, strict=True)
        parallel = [Factor(dims, d) for d, dims in enumerate(kept)]
        return parallel + [Factor(dims, None, Reducer.SUM) for dims in summed]

    def flops(self, out: Type, *xs: Type) -> int:
        return 2 * out.elements * math.prod(int(xs[0].shape[d]) for d in self.lhs_contracting)


class Convolution(Bilinear):
    lhs_dims: tuple[int, ...]  # batch, feature, *spatial
    rhs_dims: tuple[int, ...]  # output feature, input feature, *spatial
    out_dims: tuple[int, ...]  # batch, feature, *spatial
    strides: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]
    lhs_dilation: tuple[int, ...]
    rhs_dilation: tuple[int, ...]
    groups: int
    dtype: DType
    precision: tuple[str, ...] = ()

    def _pad(self) -> Pad:
        """Pads and dilates an input whose dimensions are in the order of ``lhs_dims``."""
        low, high = ((0, 0, *(pair[side] for pair in self.padding)) for side in (0, 1))
        return Pad(low, high, (0, 0, *(d - 1 for d in self.lhs_dilation)))

    def _padded(self, lhs: Type) -> Type:
        ordered = Type(tuple(lhs.shape[d] for d in self.lhs_dims), lhs.dtype)
        return self._pad().infer(ordered, Type((), lhs.dtype))

    def infer(self, *xs: Type) -> Type:
        lhs, rhs = xs
        for dims in (self.lhs_dims, self.rhs_dims, self.out_dims):
            require(sorted(dims) == list(range(lhs.rank)), "is no permutation")
        batch, features, *space = self._padded(lhs).concrete
        outputs, inputs, *window = (rhs.concrete[d] for d in self.rhs_dims)
        require(lhs.is_static and rhs.is_static, "needs static shapes")
        require(features == inputs * self.groups, "feature counts differ")
        require(min(self.strides + self.rhs_dilation, default=1) > 0, "a stride is not positive")
        divide(outputs, self.groups)
        steps = zip(space, window, self.rhs_dilation, self.strides, strict=True)
        shape = [batch, outputs, *(max(0, (n - (w - 1) * d - 1) // s + 1) for n, w, d, s in steps)]
        return Type(tuple(shape[i] for i in np.argsort(self.out_dims)), self.dtype)

    def contract(self, matmul: Callable[[Array, Array], Array], out: Type, *xs: Array) -> Array:
        lhs, rhs = (_accumulator(x, out) for x in xs)
        padded = self._padded(Type(lhs.shape, out.dtype))
        lhs = self._pad().evaluate(padded, lhs.transpose(self.lhs_dims), np.zeros((), lhs.dtype))
        rhs = rhs.transpose(self.rhs_dims)
        batch, outputs, *space = (out.concrete[d] for d in self.out_dims)
        inputs, groups = rhs.shape[1], self.groups
        total = np.zeros((batch, groups, outputs // groups, math.prod(space)), lhs.dtype)
        for tap in np.ndindex(rhs.shape[2:]):
            steps = zip(tap, self.rhs_dilation, self.strides, space, strict=True)
            seen = lhs[:, :, *(slice(t * d, t * d + n * s, s) for t, d, s, n in steps)]
            weights = rhs[:, :, *tap].reshape(groups, outputs // groups, inputs)
            total = total + matmul(weights, seen.reshape(batch, groups, inputs, math.prod(space)))
        return total.reshape(batch, outputs, *space).transpose(*np.argsort(self.out_dims))

    def factors(self, *xs: Type) -> Iterable[Factor]:
        yield Factor((self.lhs_dims[0], None), self.out_dims[0])
        if self.groups == 1:
            yield Factor((None, self.rhs_dims[0]), self.out_dims[1])
            yield Factor((self.lhs_dims[1], self.rhs_dims[1]), None, Reducer.SUM)

    def flops(self, out: Type, *xs: Type) -> int:
        return 2 * out.elements * math.prod(xs[1].concrete[d] for d in self.rhs_dims[1:])
