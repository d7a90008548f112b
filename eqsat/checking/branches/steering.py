"""Inputs that lead decisions into the branches that ordinary inputs do not take."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from eqsat import ir
from eqsat.checking.branches import thresholds
from eqsat.checking.branches.coverage import Coverage, Record, looks_for_specials
from eqsat.checking.branches.decisions import TIE
from eqsat.checking.branches.thresholds import Aim, nearest
from eqsat.checking.inputs import Trial
from eqsat.ir import Array, DType

_MOST_DECISIONS = 24  # whose thresholds are sought at once
_MIXTURES = 3
_MOST_THRESHOLDS = 16  # that get runs of their own
_MOST_ALONE = 6  # thresholds that one argument is brought to by itself
_MOST_SPECIAL = 4  # arguments


def around(
    records: Sequence[Record], coverage: Coverage, dtypes: Sequence[DType], rng: np.random.Generator
) -> Iterator[Trial]:
    """Elements at and around all their thresholds, with both signs, each chosen by itself."""
    aims = [aim for _, aim in _aims(records, coverage)]
    if not aims:
        return
    for _ in range(_MIXTURES):
        pools = defaultdict[int, list[Array]](list)
        for aim in aims:
            for i in aim.moved:
                below, above = _either_side(aim.number, dtypes[i], rng)
                others = nearest(np.array([-aim.number, 4 * aim.number, rng.normal()]), dtypes[i])
                pools[i] += [_neighbours(aim.number, dtypes[i]), below[:2], above[:2], others]
        chosen = {i: np.concatenate(pool) for i, pool in pools.items()}
        yield Trial("threshold", 1.0, 8, chosen=chosen)


def onto(
    records: Sequence[Record], coverage: Coverage, dtypes: Sequence[DType], rng: np.random.Generator
) -> Iterator[Trial]:
    """All elements on one side of a threshold, or on it, so that sums of them get there too."""
    tried: set[tuple[frozenset[int], float]] = set()
    for record, aim in _aims(records, coverage):
        owed = any(record in coverage.deciders(branch.record) for branch in coverage.owed())
        never_tied = isinstance(record.decision.op, ir.Compare) and TIE not in record.used
        if (aim.moved, aim.number) in tried or not (owed or never_tied):
            continue
        tried.add((aim.moved, aim.number))
        held = {i: nearest(np.ones(1), dtypes[i]) for i in aim.held}
        pools = [_fillings(aim.number, dtypes[i], rng) for i in aim.moved]
        for each in zip(*pools, strict=True):
            yield Trial("threshold", 1.0, 8, chosen=held | dict(zip(aim.moved, each, strict=True)))
        if len(tried) == _MOST_THRESHOLDS:
            return


def one_at_a_time(
    records: Sequence[Record], coverage: Coverage, dtypes: Sequence[DType], rng: np.random.Generator
) -> Iterator[Trial]:
    """One argument at a threshold, and the others not.

    A branch that was taken may have shown nothing: if every argument is zero, so is either side of
    ``where(y == 0, x, 0)``, and if every one is huge, one test of two is enough.
    """
    aims = [aim for _, aim in _aims(_fewest_arguments_first(records), coverage)]
    alone = [(min(aim.moved), aim.number) for aim in aims if len(aim.moved) == 1]
    for i, number in list(dict.fromkeys(alone))[:_MOST_ALONE]:
        below, above, on, *_ = _fillings(number, dtypes[i], rng)
        for pool in (below, above, on):
            yield Trial("threshold", 1.0, 8, chosen={i: pool})
        # A later clip hides this one, unless what it is multiplied by is small.
        yield Trial("threshold", 1.0, 8, decades=6, chosen={i: np.concatenate([below, above])})
    masks = [i for i in _arguments(records) if dtypes[i] is ir.BOOL]
    for i in masks[:_MOST_SPECIAL]:
        for filling in (False, True):
            yield Trial(f"an all-{filling} mask among the", 1.0, 8, chosen={i: np.array([filling])})


def with_one_special_argument(
    records: Sequence[Record], coverage: Coverage, dtypes: Sequence[DType]
) -> Iterator[Trial]:
    """With a NaN in every argument, little of a result is a number, and any one test finds it."""
    wanted = [branch.record for branch in coverage.owed()]
    wanted += [record for record in records if looks_for_specials(record.decision.site.value)]
    for i in [i for i in _arguments(wanted) if dtypes[i].is_float][:_MOST_SPECIAL]:
        for special in (math.nan, math.inf, -math.inf):
            pool = np.array([special]).astype(dtypes[i].numpy)
            yield Trial(f"{special} among the", 1.0, 8, chosen={i: pool})


def _fewest_arguments_first(records: Sequence[Record]) -> list[Record]:
    """Those are nearest to what changed: the later decisions differ because they do."""
    return sorted(records, key=lambda record: len(record.decision.params))


def _arguments(records: Sequence[Record]) -> list[int]:
    each = (sorted(record.decision.params) for record in _fewest_arguments_first(records))
    return list(dict.fromkeys(i for arguments in each for i in arguments))


def _aims(records: Sequence[Record], coverage: Coverage) -> list[tuple[Record, Aim]]:
    """The thresholds of the decisions and of the tests that lead to them, the owed ones first."""
    owed = {branch.record for branch in coverage.owed()}
    first = sorted(dict.fromkeys(records), key=lambda record: record not in owed)[:_MOST_DECISIONS]
    tests = dict.fromkeys(test for record in first for test in coverage.deciders(record))
    found = []
    for which, block in enumerate(coverage.blocks):
        if wanted := [test.decision for test in tests if test.which == which]:
            found += [(coverage.records[which, x.site], x) for x in thresholds.aims(block, wanted)]
    return found


def _fillings(number: float, dtype: DType, rng: np.random.Generator) -> list[Array]:
    """Five pools to fill a tensor from: well below, well above, on, just below and just above."""
    return [*_either_side(number, dtype, rng), *np.split(_neighbours(number, dtype), 3)]


def _neighbours(number: float, dtype: DType) -> Array:
    """The nearest number of a type, and the next one on either side."""
    middle = nearest(np.full(3, number), dtype)
    if dtype.is_integer:
        return np.asarray(middle + np.array([0, -1, 1]).astype(dtype.numpy))
    if dtype.is_float:
        towards = nearest(np.array([number, -np.inf, np.inf]), dtype)
        return np.asarray(np.nextafter(middle, towards), dtype.numpy)
    return middle


def _either_side(number: float, dtype: DType, rng: np.random.Generator) -> list[Array]:
    """Numbers well below it, and numbers well above it."""
    steps = (abs(number) or 1.0) * rng.uniform(0.1, 0.9, 16)
    return [nearest(number - steps, dtype), nearest(number + steps, dtype)]
