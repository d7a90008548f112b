"""Each rule that reorders floats runs on XLA and numpy, and is held against its term in f64."""

import itertools
import random
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from eqsat import ir
from eqsat.checking.sampler import Sampler, Scope
from eqsat.checking.soundness import claims, on_xla
from eqsat.checking.soundness.refute import Case
from eqsat.rewrite import Equal, Numerics, Tensor, computed, rule
from eqsat.rules import builtin

MESH = ir.Mesh.of(x=4, y=2)
REORDERING = [x for x in builtin() if x.numerics is Numerics.REASSOCIATE]
ROUNDINGS = 2  # the bound that docs/numerics.md states
CASES, DRAWS = 3, 600  # for each type


def reordered_cases(rule, dtype, seed):
    """Instances that the search would use, with tensors as long as can be drawn."""
    rng, sources = random.Random(seed), claims.of_rule(rule)
    for _ in range(DRAWS):
        scope = Scope(MESH, ir.dtype(dtype), rng.choice([1, 2, 3]), rng.choice([2, 8, 64]))
        source = rng.choice(sources)
        for equal in source.equations(Sampler(scope, rng)):
            instance = source.direction.instance(equal)
            if instance and instance.worth and not instance.exact:
                case = Case.of(equal, MESH)
                if equal.lhs.dtype.is_float and on_xla.can_run(case):
                    yield case


def biased(shape, rng):
    return 1 + rng.normal(size=shape).clip(-2, 2) / 4


def cancelling_between_ranks(shape, rng):
    signs = np.resize([1, -1], shape[0])
    return biased(shape, rng) * signs.reshape(-1, *[1] * len(shape[1:]))


def cancelling_between_halves(shape, rng):
    first_half = np.indices(shape)[-1] < shape[-1] / 2
    return biased(shape, rng) * np.where(first_half, 1, -1)


def inputs_of(case, kind, rng):
    return [
        (kind(x.concrete, rng) if x.dtype.is_float else rng.integers(0, 2, x.concrete)).astype(
            x.dtype.numpy
        )
        for x in case.stacked
    ]


def without_cancelling(case):
    """The case with each subtraction an addition. Of positive inputs it sums the magnitudes."""
    new = {}
    for value in case.block.values:
        op = ir.Add() if isinstance(value.op, ir.Subtract) else value.op
        new[value] = op(*(new[x] for x in value.args))
    return replace(case, block=case.block.with_roots([new[x] for x in case.block.results]))


def roundings_lost(case, inputs, sides):
    """By how much the sides' mean errors differ, in roundings of the sum of the magnitudes."""
    truth, _ = case.sides(inputs, native=False)
    magnitudes, _ = without_cancelling(case).sides(list(map(abs, inputs)), native=False)
    left, right = (abs(x.astype(float) - truth).mean() for x in sides)
    floats = (x.dtype.numpy for x in case.block.values if x.dtype.is_float)
    rounding = max(float(ml_dtypes.finfo(dtype).eps) for dtype in floats) * abs(magnitudes).mean()
    return 0 if left == right else abs(left - right) / rounding


def worst(rule, seed=0):
    found = (reordered_cases(rule, dtype, seed) for dtype in ("f32", "bf16"))
    cases = [x for some in found for x in on_xla.varied(itertools.islice(some, 4 * CASES), CASES)]
    assert cases, "no instance reorders floats"
    rng, losses = np.random.default_rng(seed), []
    for kind in (biased, cancelling_between_ranks, cancelling_between_halves):
        drawn = [inputs_of(case, kind, rng) for case in cases]
        losses += map(roundings_lost, cases, drawn, on_xla.run(cases, drawn))
        # XLA skips roundings within a kernel, which numpy does not.
        on_numpy = (case.sides(xs, native=True) for case, xs in zip(cases, drawn, strict=True))
        losses += map(roundings_lost, cases, drawn, on_numpy)
    return np.max(losses)


@pytest.mark.parametrize("rule", REORDERING, ids=lambda rule: rule.name)
def test_reordering_costs_only_a_few_roundings(rule):
    assert worst(rule) <= ROUNDINGS


def test_a_rule_that_adds_up_a_long_narrow_sum_costs_more():
    @computed
    def one_by_one(x):
        return sum([x] * 255, x)

    @rule
    def mean_of_copies(x: Tensor, axes: ir.Axes) -> Equal:
        return Equal(ir.all_reduce(x, axes), ir.all_reduce(one_by_one(x), axes) / 256, exact=False)

    assert worst(mean_of_copies) > ROUNDINGS
