"""How far rounding can move each element of a result, found by running with more of it.

The error follows the element's own computation through loops, branches and opaque ops, so a mask of
-1e9 beside it does not matter, and terms that cancel in it do.
"""

import functools
from collections.abc import Callable, Collection, Mapping

import ml_dtypes
import numpy as np

from eqsat import ir
from eqsat.backends import Job
from eqsat.backends.interpreter import Held
from eqsat.checking.branches.decisions import Site
from eqsat.checking.branches.watch import Forced
from eqsat.checking.tolerance import is_inexact, size
from eqsat.checking.widen import is_float, widen_array
from eqsat.ir import Array, Value

_DOUBLE = 1e-13  # several hundred roundings, as a long sum collects
_SATURATE = ir.Tanh | ir.Logistic | ir.ExponentialMinusOne  # and so round to a short number
_NEVER_ROUND = (
    ir.Select | ir.Maximum | ir.Minimum | ir.Clamp | ir.Negate | ir.Abs | ir.Sign | ir.Bitcast
)


def rounds(value: Value) -> bool:
    """Whether an op may round a float, and does not only move or choose one."""
    op = value.op.each if isinstance(value.op, ir.Batch) else value.op
    types = value.type.parts or (value.type,)
    if not any(type.dtype.kind in ("float", "complex") for type in types):
        return False
    if isinstance(op, ir.Reduce | ir.Reducing):
        return not op.reducer.idempotent
    computes = ir.Elementwise | ir.Bilinear | ir.ScatterAdd | ir.Fold | ir.Opaque
    return isinstance(op, computes) and not isinstance(op, _NEVER_ROUND)


def _is_sum(op: ir.Op) -> bool:
    if isinstance(op, ir.Batch):
        return _is_sum(op.each)
    if isinstance(op, ir.Reduce | ir.Reducing):
        return op.reducer is ir.SUM
    return isinstance(op, ir.Add | ir.Subtract | ir.Bilinear | ir.ScatterAdd)


def _each(function: Callable[..., Array], *helds: Held) -> Held:
    """Apply a function on each rank. Replicas stay one array, so ranks keep agreeing."""
    done: dict[tuple[int, ...], Array] = {}
    result = {}
    for rank in helds[0]:
        xs = [held[rank] for held in helds]
        if (key := tuple(map(id, xs))) not in done:
            done[key] = np.asarray(function(*xs))
        result[rank] = done[key]
    return result


class _Altered(Forced):
    """Alters what ops that round give, but for the ``common`` ones.

    Those are the same term in the other program, so their rounding explains no difference.
    """

    def __init__(self, job: Job, common: Collection[Value], forced: Mapping[Site, int]) -> None:
        super().__init__(job, forced)
        self.common = common

    def op(self, value: Value, xs: list[Held], active: frozenset[int]) -> list[Held]:
        if value in self.common or not rounds(value):
            return super().op(value, xs, active)
        return self.altered(value, xs, active)

    def altered(self, value: Value, xs: list[Held], active: frozenset[int]) -> list[Held]:
        raise NotImplementedError

    def plain(self, value: Value, xs: list[Held], active: frozenset[int]) -> list[Held]:
        return super().op(value, xs, active)


class Mended(_Altered):
    """Gives an infinity where a sum or product makes a NaN, as another order of them might."""

    def altered(self, value: Value, xs: list[Held], active: frozenset[int]) -> list[Held]:
        results = self.plain(value, xs, active)
        if not _is_sum(value.op) and not isinstance(value.op, ir.Multiply | ir.Divide):
            return results
        marks = [_each(_only_nan, held) for held in xs]
        marked = self.plain(value, marks, active)
        return [_each(_mended, *both) for both in zip(results, marked, strict=True)]


def _only_nan(x: Array) -> Array:
    return np.where(np.isnan(x), x, np.ones_like(x)) if is_float(x) else x


def _mended(x: Array, marked: Array) -> Array:
    return np.where(np.isnan(x) & ~np.isnan(marked), np.array(np.inf).astype(x.dtype), x)


class Shaken(_Altered):
    """Each op that rounds errs by about ``strength`` units in the last place.

    Seeds 2n and 2n + 1 err in opposite directions, so that one of them breaks any tie.
    """

    def __init__(
        self,
        job: Job,
        common: Collection[Value],
        forced: Mapping[Site, int],
        seed: int,
        strength: float = 1,
    ) -> None:
        super().__init__(job, common, forced)
        self.rng = np.random.default_rng(seed // 2)
        self.strength = -strength if seed % 2 else strength

    def altered(self, value: Value, xs: list[Held], active: frozenset[int]) -> list[Held]:
        xs = [self.operand(value, x, held) for x, held in zip(value.args, xs, strict=True)]
        results = self.plain(value, xs, active)
        if isinstance(value.op, ir.Add):
            scales = [_each(_pair_scale, xs[0], xs[1], results[0])]
        elif isinstance(value.op, ir.Subtract):
            scales = [_each(_pair_scale, xs[0], _each(np.negative, xs[1]), results[0])]
        elif _is_sum(value.op):
            scales = self.term_sizes(value, xs, results, active)
        elif isinstance(value.op, ir.Convert):
            scales = [_each(_unless_kept, xs[0], results[0])]
        elif isinstance(value.op, _SATURATE):
            scales = [_each(size, results[0])]
        else:
            scales = [_each(_unless_short, held) for held in results]
        return list(map(self.shake, results, scales))

    def operand(self, user: Value, value: Value, held: Held) -> Held:
        if isinstance(user.op, ir.Opaque) and not user.op.effectful:  # its terms may cancel
            return self.shake(held, _each(_unless_short, held))
        while isinstance(value.op, ir.Layout):
            value = value.args[0]
        if isinstance(value.op, ir.Constant) and _is_rounded_to_single(value.op.elements):
            # Multiplying by a third is dividing by three, as closely as the constant can say.
            factor = 1 + self.strength * self.rng.normal() * np.finfo(np.float32).eps.item()
            return _each(lambda x: x * factor, held)
        return held

    def term_sizes(
        self, value: Value, xs: list[Held], results: list[Held], active: frozenset[int]
    ) -> list[Held]:
        """A long sum errs in proportion to its terms, and not at all if their digits fit in it."""
        magnitudes = [_each(lambda x: abs(x) if is_float(x) else x, held) for held in xs]
        totals = self.plain(value, magnitudes, active)
        floats = [held for held in xs if any(map(is_float, held.values()))]
        grains = [min(map(_grain, held.values())) for held in floats] or [np.inf]
        grain = np.prod(grains) if isinstance(value.op, ir.Bilinear) else min(grains)
        scale = functools.partial(_sum_scale, grain=grain)
        return [_each(scale, held, total) for held, total in zip(results, totals, strict=True)]

    def shake(self, held: Held, scales: Held) -> Held:
        return _each(self.moved, held, scales)

    def moved(self, x: Array, scale: Array) -> Array:
        if not is_inexact(x):
            return x
        errors = self.strength * self.rng.uniform(-2, 2, x.shape)
        limits = ml_dtypes.finfo(x.dtype)
        step = np.maximum(max(float(limits.eps), _DOUBLE) * scale, float(limits.smallest_subnormal))
        wide = widen_array(x)
        moved = np.where(np.isfinite(scale) & (scale > 0), wide + errors * step, wide)
        # The order of a sum also decides the sign of a zero.
        return np.where((moved == 0) & (errors < 0), -moved, moved).astype(x.dtype)


def _sum_scale(total: Array, magnitude: Array, grain: float) -> Array:
    terms = widen_array(magnitude)
    exact = terms < grain * 2.0 ** (ml_dtypes.finfo(total.dtype).nmant + 1)
    if total.itemsize < 4:  # it is carried in single precision, and only partial sums are rounded
        terms = np.maximum(abs(widen_array(total)), terms / 4)
    return np.where(exact, 0.0, terms)


def _grain(x: Array) -> float:
    """The largest power of two that divides every finite element, or up to half less."""
    sizes = abs(widen_array(x)).ravel()
    if (sizes[:4].view(np.uint64) & 0xFFF).any():  # so fine that no sum of it is exact
        return 0.0
    bits = sizes.view(np.uint64)
    last_digits = sizes - (bits & (bits - 1)).view(np.float64)
    return float(last_digits.min(initial=np.inf, where=last_digits > 0))


def _unless_short(x: Array) -> Array:
    """The sizes of the elements. A double whose last digits are zeros was not rounded."""
    if not is_inexact(x):
        return np.zeros(x.shape)
    if x.dtype != np.float64:
        return np.asarray(abs(widen_array(x)))
    return np.where(np.asarray(x, order="C").view(np.uint64) & 0xFFF == 0, 0.0, abs(x))


def _pair_scale(x: Array, y: Array, total: Array) -> Array:
    """A sum of two errs in proportion to itself if it rounds, and to the terms that did."""
    rounded_terms = _unless_short(x) + _unless_short(y)
    x, y, total = map(widen_array, (x, y, total))
    exact = (total - x == y) & (total - y == x)
    return np.where(exact, rounded_terms, rounded_terms + abs(total))


def _unless_kept(before: Array, after: Array) -> Array:
    wide = widen_array(after)
    return np.where(wide == widen_array(before), 0.0, abs(wide))


def _is_rounded_to_single(x: Array) -> bool:
    """Whether doubles are single-precision numbers, some with most of its digits in use."""
    if x.dtype != np.float64 or not np.array_equal(single := x.astype(np.float32), x):
        return False
    return bool((single.view(np.uint32) & 0xFF).any())
