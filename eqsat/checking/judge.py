"""Whether the outcomes of two runs differ by more than rounding explains."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from eqsat.backends import Job, Outcome
from eqsat.backends.job import Deadlock, Endless
from eqsat.checking import inputs, tolerance
from eqsat.checking.branches.decisions import Site
from eqsat.checking.pair import Pair, Subject
from eqsat.checking.rounding import Mended, Shaken
from eqsat.checking.verdict import Verdict
from eqsat.ir import Array, Value

_SHAKES = 6  # of each program. The first two break any one tie.
_MARGIN = 10  # times what shaking changes, within which a difference proves nothing
_FEWEST_SETS = 3  # of inputs, in which a result must hold a number
_MOST_UNDECIDED = 1 / 3  # of the sets
_FAINT = 1e-3  # of a difference
_CLOSE = 1e-5  # of an element's size; a larger difference is no agreement, even if it is explained


class Run(NamedTuple):
    job: Job
    forced: Mapping[Site, int]
    outcome: Outcome


class Finding(NamedTuple):
    difference: Verdict | None
    telling: bool = False  # whether a wrong branch would have shown in the results


class Judge:
    """Compares one set of inputs at a time, and counts what each element has shown."""

    def __init__(self, pair: Pair, a: Subject, b: Subject) -> None:
        self.pair, self.exact = pair, a.exact
        self.common: Collection[Value] = ()
        if a.backend != "xla":  # which rounds a term as suits the ops that it is fused with
            self.common = set(inputs.all_values(a.block)) & set(inputs.all_values(b.block))
        self.numeric_sets = [0] * len(a.block.results)  # in which a result was not all NaN
        # By result, and for each of its elements: the number of sets in which rounding decided it.
        self.undecided_sets: dict[int, Array] = {}
        self.unstable = 0  # sets of inputs in which rounding decided some element

    def doubt(self) -> str | None:
        """Why the agreement so far shows too little, if it does."""
        for i, sets in enumerate(self.numeric_sets):
            if sets < _FEWEST_SETS:
                return f"result {i} is hardly ever a number"
            if i in self.undecided_sets and self.undecided_sets[i].max() > _MOST_UNDECIDED * sets:
                return f"result {i} is not stable under rounding"
        return None

    def compare(self, runs: Sequence[Run], finite_inputs: bool) -> Finding:
        if _calls(runs[0].outcome) != _calls(runs[1].outcome):
            why = "they have other side effects, or in another order"
            return Finding(Verdict("different", why))
        gaps = _Gaps(self.pair, runs, self.common, self.exact)
        if _any(gaps.wrong) and not self.exact:
            gaps.excuse_lost_infinities(finite_inputs)
            gaps.excuse_rounding()
        count = len(runs[0].outcome.results)
        for i, mask in enumerate(gaps.wrong):
            if mask.any() and i < count:
                return Finding(Verdict.differ_at(i, mask, *gaps.pairs[i]))
            if mask.any():
                return Finding(Verdict("different", "a side effect is given other values"))
        numeric = [not x.size or not tolerance.is_nan(x).all() for x, _ in gaps.pairs[:count]]
        if not any(run.forced for run in runs):
            self.note(numeric, gaps.undecided)
        undecided = sum(map(np.count_nonzero, gaps.undecided))
        mostly_decided = 2 * undecided <= sum(x.size for x in gaps.undecided)
        return Finding(None, bool(mostly_decided) and (any(numeric) or count == 0))

    def note(self, numeric: Sequence[bool], undecided: Sequence[Array]) -> None:
        if _any(undecided):
            self.unstable += 1
        for i, holds_a_number in enumerate(numeric):
            if holds_a_number:
                self.numeric_sets[i] += 1
            if undecided[i].any():
                self.undecided_sets[i] = self.undecided_sets.get(i, 0) + undecided[i].astype(int)


class _Gaps:
    """The elements in which two runs differ. Each list has an entry for each tensor they give."""

    def __init__(
        self, pair: Pair, runs: Sequence[Run], common: Collection[Value], exact: bool
    ) -> None:
        self.pair, self.runs, self.common = pair, runs, common
        first, second = (self.tensors(which, run.outcome) for which, run in enumerate(runs))
        self.pairs = list(zip(first, second, strict=True))
        self.wrong = [_differing(x, y, exact) for x, y in self.pairs]
        # Not wrong, but only because rounding can move them so far that they show nothing.
        self.undecided = [np.zeros(x.shape, bool) for x in first]

    def tensors(self, which: int, outcome: Outcome) -> list[Array]:
        """The results, and then all that the side effects are given."""
        given = [x for effect in outcome.effects for held in effect.operands for x in held.values()]
        return self.pair.stacked(which, outcome) + given

    def rerun(self, which: int, altered: Mended | Shaken) -> list[Array]:
        """The tensors of an altered run, or none if that took another way altogether."""
        with suppress(Deadlock, Endless):
            tensors = self.tensors(which, altered.run())
            if [x.shape for x in tensors] == [x.shape for x, _ in self.pairs]:
                return tensors
        return []

    def excuse_lost_infinities(self, finite_inputs: bool) -> None:
        """A sum of infinities makes a NaN in one order and not in another."""
        if finite_inputs:
            suspects = [tolerance.lost(x, y) for x, y in self.pairs]
        else:  # by now the other program may have made a number of its infinity
            suspects = [tolerance.is_nan(x) != tolerance.is_nan(y) for x, y in self.pairs]
        if not _any(suspects):
            return
        for which, run in enumerate(self.runs):
            for i, mended in enumerate(self.rerun(which, Mended(run.job, self.common, run.forced))):
                made_by_a_sum = tolerance.is_nan(self.pairs[i][which]) & ~tolerance.is_nan(mended)
                self.wrong[i] = self.wrong[i] & ~(suspects[i] & made_by_a_sum)

    def excuse_rounding(self) -> None:
        """Shake both programs, and see how far that moves each of the wrong elements."""
        suspects = list(self.wrong)
        pairs = [(x[mask], y[mask]) for (x, y), mask in zip(self.pairs, suspects, strict=True)]
        noises = [[np.zeros(x.shape), np.zeros(y.shape)] for x, y in pairs]
        for seed in range(_SHAKES):
            if not _any(self.wrong) or (seed == 2 and all(map(_is_faint, pairs, noises))):
                return
            for which, run in enumerate(self.runs):
                shaken = self.rerun(which, Shaken(run.job, self.common, run.forced, seed))
                for i, tensor in enumerate(shaken):
                    moved = tolerance.distance(pairs[i][which], tensor[suspects[i]])
                    noises[i][which] = np.maximum(noises[i][which], _MARGIN * moved)
            for i, mask in enumerate(suspects):
                self.wrong[i], self.undecided[i] = np.zeros_like(mask), np.zeros_like(mask)
                self.wrong[i][mask], self.undecided[i][mask] = _weighed(*pairs[i], *noises[i])


def _is_faint(pair: tuple[Array, Array], noises: Sequence[Array]) -> bool:
    """Whether the noise is nowhere near the gaps, so that more shaking would not close them."""
    return bool((noises[0] + noises[1] < _FAINT * tolerance.distance(*pair)).all())


def _weighed(x: Array, y: Array, x_noise: Array, y_noise: Array) -> tuple[Array, Array]:
    """Which elements are wrong, and which are undecided."""
    wrong = tolerance.distance(x, y) > x_noise + y_noise
    # Terms that cancel leave only their rounding.
    cancelled = (tolerance.size(x) <= x_noise) & (tolerance.size(y) <= y_noise)
    cancelled &= tolerance.is_inexact(x) & (np.maximum(x_noise, y_noise) < _CLOSE)
    return wrong, tolerance.apart(x, y, _CLOSE) & ~wrong & ~cancelled


def _differing(x: Array, y: Array, exact: bool) -> Array:
    if exact:
        return tolerance.differing(x, y, exact=True)
    unequal = np.asarray(x != y)
    return tolerance.apart(x, y, tolerance.TOLERANCE) if unequal.any() else unequal


def _any(masks: Iterable[Array]) -> bool:
    return any(mask.any() for mask in masks)


def _calls(outcome: Outcome) -> list[object]:
    """The side effects, the ranks that reach each, and the types of what they give it."""
    return [
        (effect.op, [{r: (x.shape, x.dtype) for r, x in held.items()} for held in effect.operands])
        for effect in outcome.effects
    ]
