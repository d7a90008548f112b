"""Whether the outcomes of two runs differ by more than rounding explains."""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from eqsat.backends import Job, Outcome
from eqsat.backends.job import Deadlock, Endless
from eqsat.checking import inputs, tolerance
from eqsat.checking.branches.decisions import Site
from eqsat.checking.inputs import Trial
from eqsat.checking.pair import Pair, Subject
from eqsat.checking.rounding import Mended, Shaken
from eqsat.checking.widen import widen_array
from eqsat.ir import Array, Value

_SHAKES = 6  # of each program, before a difference counts
_ENOUGH = 2  # shaken runs, once every difference is explained
_MARGIN = 10  # times what shaking changes, within which a difference proves nothing
_CLOSE = 1e-5  # of an element's size; a larger difference is no agreement, even if it is explained


@dataclass(frozen=True)
class Difference:
    reason: str
    result: int | None = None
    rank: int | None = None
    index: tuple[int, ...] | None = None

    @classmethod
    def at(cls, result: int, wrong: Array, first: Array, second: Array) -> "Difference":
        """The first wrong element of a result, whose first dimension is the ranks."""
        rank, *index = place = tuple(np.argwhere(wrong)[0].tolist())
        x, y = (widen_array(side)[place].item() for side in (first, second))
        where = f"result {result}, rank {rank}, index {index}"
        return cls(f"{where}: {x} in the first, {y} in the second", result, rank, tuple(index))


class Finding(NamedTuple):
    difference: Difference | None
    telling: bool = False  # whether a wrong branch would have shown in the results


class Judge:
    """Compares one set of inputs at a time, and counts what each element has shown."""

    def __init__(self, pair: Pair, a: Subject, b: Subject) -> None:
        self.pair, self.exact = pair, a.exact
        self.common: Collection[Value] = ()
        if a.backend != "xla":  # which rounds a term as suits the ops that it is fused with
            self.common = set(inputs.all_values(a.block)) & set(inputs.all_values(b.block))
        self.never_numbers = set(range(len(a.block.results)))
        # For each element, the sets of inputs on which it agreed less those that rounding decided.
        self.balances: dict[int, Array] = {}
        self.unstable = 0  # sets of inputs in which rounding decided some element

    def doubt(self) -> str | None:
        """Why the agreement so far shows too little, if it does."""
        if self.never_numbers:
            return f"result {min(self.never_numbers)} is never a number"
        for i, balance in self.balances.items():
            if (balance < 0).any():
                return f"result {i} is not stable under rounding"
        return None

    def compare(
        self,
        trial: Trial,
        jobs: Sequence[Job],
        forced: Sequence[Mapping[Site, int]],
        outcomes: Sequence[Outcome],
    ) -> Finding:
        if _calls(outcomes[0]) != _calls(outcomes[1]):
            return Finding(Difference("they have other side effects, or in another order"))
        first, second = (self.tensors(which, x) for which, x in enumerate(outcomes))
        pairs = list(zip(first, second, strict=True))
        if self.exact:
            wrong = [tolerance.differing(x, y, exact=True) for x, y in pairs]
        else:
            wrong = [_apart(x, y) for x, y in pairs]
        undecided = [np.zeros(x.shape, bool) for x in first]
        if _any(wrong) and not self.exact:
            wrong = self.without_lost(trial, jobs, forced, pairs, wrong)
            wrong, undecided = self.without_rounding(jobs, forced, pairs, wrong)
        count = len(outcomes[0].results)
        for i, mask in enumerate(wrong):
            if mask.any() and i < count:
                return Finding(Difference.at(i, mask, *pairs[i]))
            if mask.any():
                return Finding(Difference("a side effect is given other values"))
        numbers = [~tolerance.is_nan(x) for x in first[:count]]
        if not any(forced):
            self.note(numbers, undecided)
        visible = not numbers or any(x.any() or not x.size for x in numbers)
        decided = 2 * sum(int(x.sum()) for x in undecided) <= sum(x.size for x in undecided)
        return Finding(None, visible and decided)

    def note(self, numbers: Sequence[Array], undecided: Sequence[Array]) -> None:
        self.unstable += _any(undecided)
        for i, (number, unsure) in enumerate(zip(numbers, undecided, strict=False)):
            if number.any() or not number.size:
                self.never_numbers.discard(i)
            step = np.where(unsure, np.int16(-2), number.astype(np.int16))
            self.balances[i] = self.balances.get(i, np.int16(0)) + step

    def tensors(self, which: int, outcome: Outcome) -> list[Array]:
        """The results, and then all that the side effects are given."""
        given = [x for effect in outcome.effects for held in effect.operands for x in held.values()]
        return self.pair.stacked(which, outcome) + given

    def without_lost(
        self,
        trial: Trial,
        jobs: Sequence[Job],
        forced: Sequence[Mapping[Site, int]],
        pairs: list[tuple[Array, Array]],
        wrong: list[Array],
    ) -> list[Array]:
        """Without the NaNs that a sum of infinities makes in one order and not in another."""
        if trial.finite:
            suspects = [tolerance.lost(x, y) for x, y in pairs]
        else:  # by now the other program may have made a number of its infinity
            suspects = [tolerance.is_nan(x) != tolerance.is_nan(y) for x, y in pairs]
        for which, job in enumerate(jobs if _any(suspects) else ()):
            for i, x in enumerate(
                self.rerun(which, Mended(job, self.common, forced[which]), pairs)
            ):
                made = tolerance.is_nan(pairs[i][which]) & ~tolerance.is_nan(x)
                wrong[i] = wrong[i] & ~(suspects[i] & made)
        return wrong

    def without_rounding(
        self,
        jobs: Sequence[Job],
        forced: Sequence[Mapping[Site, int]],
        pairs: list[tuple[Array, Array]],
        wrong: list[Array],
    ) -> tuple[list[Array], list[Array]]:
        """The elements that rounding cannot have set apart, and those that it decides."""
        gaps = [tolerance.distance(x, y) for x, y in pairs]
        noises = [[np.zeros(gap.shape) for gap in gaps] for _ in jobs]
        left, undecided = wrong, wrong
        for runs, (seed, which) in enumerate(itertools.product(range(_SHAKES), (0, 1))):
            if not _any(undecided) or (runs >= _ENOUGH and not _any(left)):
                break
            shaken = Shaken(jobs[which], self.common, forced[which], seed)
            for i, x in enumerate(self.rerun(which, shaken, pairs)):
                moved = _MARGIN * tolerance.distance(pairs[i][which], x)
                noises[which][i] = np.maximum(noises[which][i], moved)
            left, undecided = [], []
            for mask, (x, y), gap, ours, theirs in zip(wrong, pairs, gaps, *noises, strict=True):
                left.append(mask & (gap > ours + theirs))
                # Terms that cancel leave only their rounding.
                cancelled = (tolerance.size(x) <= ours) & (tolerance.size(y) <= theirs)
                cancelled &= tolerance.is_inexact(x) & (np.maximum(ours, theirs) < _CLOSE)
                undecided.append(left[-1] | mask & tolerance.apart(x, y, _CLOSE) & ~cancelled)
        return left, undecided

    def rerun(
        self, which: int, run: Mended | Shaken, pairs: list[tuple[Array, Array]]
    ) -> list[Array]:
        """The tensors of an altered run, or none if that took another way altogether."""
        with suppress(Deadlock, Endless):
            tensors = self.tensors(which, run.run())
            if [x.shape for x in tensors] == [x.shape for x, _ in pairs]:
                return tensors
        return []


def _apart(x: Array, y: Array) -> Array:
    if x.tobytes() == y.tobytes():
        return np.zeros(x.shape, bool)
    return tolerance.apart(x, y, tolerance.TOLERANCE)


def _any(masks: Iterable[Array]) -> bool:
    return any(mask.any() for mask in masks)


def _calls(outcome: Outcome) -> list[object]:
    """The side effects, the ranks that reach each, and the types of what they give it."""
    return [
        (effect.op, [{r: (x.shape, x.dtype) for r, x in held.items()} for held in effect.operands])
        for effect in outcome.effects
    ]
