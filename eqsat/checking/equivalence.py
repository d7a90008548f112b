"""Whether two programs compute the same, judged by running both."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from eqsat import backends, ir
from eqsat.backends import Job, Outcome
from eqsat.backends.job import Deadlock, Endless
from eqsat.backends.size import too_large
from eqsat.checking import inputs
from eqsat.checking.branches import steering
from eqsat.checking.branches.coverage import Branch, Coverage, Record
from eqsat.checking.branches.decisions import TIE, Site
from eqsat.checking.branches.watch import Watched
from eqsat.checking.inputs import Trial
from eqsat.checking.judge import Difference, Judge
from eqsat.checking.pair import Pair, Subject, signatures_differ
from eqsat.errors import Unsupported

_MOST_AIMED = 24  # decisions that are steered at once
_MOST_STEERED = 120  # runs with all elements at one threshold
_MOST_FORCED = 12  # runs in a round; beyond that, each forces several branches
_FORCING_ROUNDS = 4  # a forced branch may hold further decisions
_SPARE_ITERATIONS = 1000


@dataclass(frozen=True)
class Verdict:
    """True only if the programs are equal. For different results, says where they first differ."""

    outcome: Literal["equal", "different", "cannot tell"]
    reason: str
    function: str | None = None
    result: int | None = None
    rank: int | None = None
    index: tuple[int, ...] | None = None  # in the rank's own block

    @classmethod
    def of(cls, difference: Difference, trial: Trial) -> Self:
        reason = f"{difference.reason} ({trial.name} inputs)"
        return cls("different", reason, None, difference.result, difference.rank, difference.index)

    def and_also(self, other: "Verdict | None") -> "Verdict":
        """The verdict of two comparisons, the second of which may not have been made."""
        if other is None or self.outcome == "different":
            return self
        if not other:
            return self if other.outcome == self.outcome else other
        return replace(self, reason=f"{self.reason}; {other.reason}") if self else self

    @property
    def exit_code(self) -> int:
        return ("equal", "different", "cannot tell").index(self.outcome)

    def __bool__(self) -> bool:
        return self.outcome == "equal"

    def __str__(self) -> str:
        return f"{self.outcome}: {self.reason}"


def compare(a: Subject, b: Subject, seed: int = 0) -> Verdict:
    if why := signatures_differ(a.function, b.function):
        return Verdict("different", why)
    try:
        if why := too_large(a.function, a.exact) or too_large(b.function, b.exact):
            raise Unsupported(f"too large to run: {why}")
        verdict = _Comparison(a, b, seed).verdict()
    except Unsupported as problem:
        verdict = Verdict("cannot tell", str(problem))
    if verdict.outcome == "cannot tell" and (a.function, a.surroundings) == (
        b.function,
        b.surroundings,
    ):
        return Verdict("equal", "they are the same program")
    if verdict.outcome == "different" and a.exact and a.backend != "numpy":
        close = compare(replace(a, exact=False), replace(b, exact=False), seed)
        if close.outcome != "different":
            why = f"{verdict.reason}, but {a.backend} sums in an order of its own; try numpy"
            return Verdict("cannot tell", why)
    return verdict


class _Comparison:
    def __init__(self, a: Subject, b: Subject, seed: int) -> None:
        self.subjects, self.pair = (a, b), Pair(a.function, b.function, seed)
        self.judge = Judge(self.pair, a, b)
        self.coverage = Coverage(a.block, b.block)
        self.sets = 0  # of inputs that agreed
        self.iterations = 0  # the most that the loops ran on ordinary inputs

    def verdict(self) -> Verdict:
        for trial in self.trials():
            if (difference := self.attempt(trial)) is not None:
                return Verdict.of(difference, trial)
        if why := self.judge.doubt():
            return Verdict("cannot tell", why)
        if suspects := self.force():
            for trial in self.steered([branch.record for branch in suspects]):
                if (difference := self.attempt(trial)) is not None:
                    return Verdict.of(difference, trial)
            return Verdict("cannot tell", f"{suspects[0]}, and they differ when forced into it")
        if owed := self.coverage.owed():
            return Verdict("cannot tell", str(owed[0]))
        b = self.subjects[1]
        how = "bit for bit" if b.exact else "up to rounding in double precision"
        where = f"{b.ranks} rank{'s' * (b.ranks > 1)} ({b.backend})"
        agree = f"{self.sets} sets of inputs agree {how}, on {where}"
        if unstable := self.judge.unstable:
            agree += f"; in {unstable}, elements that rounding decides are left out"
        return Verdict("equal", agree)

    def trials(self) -> Iterator[Trial]:
        """Each is chosen in view of the branches that those before it took."""
        a, b = self.subjects
        yield from inputs.TRIALS
        if a.exact:
            yield inputs.SPECIAL
        yield from inputs.EDGES
        yield from inputs.at_scales_of_constants(a.function.body, b.function.body)
        unpaired = self.coverage.unpaired()
        yield from self.steered(unpaired)
        yield inputs.NAN
        if unpaired:
            yield from inputs.INFINITIES
            yield from self.with_one_special_argument()

    def steered(self, records: Sequence[Record]) -> Iterator[Trial]:
        """Inputs around the thresholds of these decisions."""
        coverage, rng = self.coverage, self.pair.rng
        dtypes = [param.dtype for param in self.pair.a.body.params]
        owing = {branch.record for branch in coverage.owed()}
        records = sorted(records, key=lambda record: record not in owing)[:_MOST_AIMED]
        wanted = dict.fromkeys(test for record in records for test in coverage.deciders(record))
        aims = [
            (coverage.records[which, aim.site], aim)
            for which, subject in enumerate(self.subjects)
            if (mine := [record.decision for record in wanted if record.which == which])
            for aim in steering.aims(subject.block, mine)
        ]
        for _ in range(3 if aims else 0):
            yield steering.mixed([aim for _, aim in aims], dtypes, rng)
        tried: set[tuple[frozenset[int], float]] = set()
        for record, aim in aims:
            untied = isinstance(record.decision.op, ir.Compare) and TIE not in record.used
            needed = {
                test for branch in coverage.owed() for test in coverage.deciders(branch.record)
            }
            if (untied or record in needed) and (aim.moved, aim.number) not in tried:
                tried.add((aim.moved, aim.number))
                yield from steering.uniform(aim, dtypes, rng)
            if self.sets > _MOST_STEERED:
                return

    def with_one_special_argument(self) -> Iterator[Trial]:
        """With a NaN or an infinity in every argument, little of a result may be a number."""
        params = self.pair.a.body.params
        owed = {i for branch in self.coverage.owed() for i in branch.record.decision.params}
        for i in sorted(i for i in owed if params[i].dtype.is_float)[:4]:
            for special in (math.nan, math.inf, -math.inf):
                pool = np.array([special]).astype(params[i].dtype.numpy)
                yield Trial(f"{special} among the", 1.0, 8, chosen={i: pool})

    def force(self) -> list[Branch]:
        """Force both programs into the owed branches that both have. Gives any that disagree."""
        tried: set[Branch] = set()
        for _ in range(_FORCING_ROUNDS):
            matched, groups = self.coverage.matched(), []
            owed = [x for x in self.coverage.owed() if x in matched and x not in tried]
            # Forcing a test also leads the selects that follow it.
            tests = [x for x in owed if isinstance(x.record.decision.op, ir.Compare | ir.IsFinite)]
            for branch in tests or owed:
                if branch not in tried:
                    groups.append(matched[branch])
                    tried.update(matched[branch])
            batches = [groups[i::_MOST_FORCED] for i in range(min(len(groups), _MOST_FORCED))]
            if len(batches) > 1:
                batches.append(groups)  # a difference may lie behind several of them
            for batch in batches:
                branches = [branch for group in batch for branch in group]
                if self.attempt(inputs.TRIALS[0], branches, len(batch) == 1) is not None:
                    return [branch for branch in owed if branch in branches]
        return []

    def attempt(
        self, trial: Trial, forced: Sequence[Branch] = (), alone: bool = False
    ) -> Difference | None:
        """Run both programs on one set of inputs, and note the branches that it took."""
        ordinary = not forced and any(trial is each for each in inputs.TRIALS)
        jobs = [x.job(xs) for x, xs in zip(self.subjects, self.pair.draw(trial), strict=True)]
        if self.pair.open_loop and not ordinary:  # odd inputs may keep such a loop from ending
            limit = 10 * self.iterations + _SPARE_ITERATIONS
            jobs = [replace(job, iterations=limit) for job in jobs]
        sites = [
            {x.record.decision.site: x.number for x in forced if x.record.which == which}
            for which in (0, 1)
        ]
        runs, outcomes = [], []
        for which, job in enumerate(jobs):
            try:
                run, outcome = self.run(which, job, sites[which])
            except Deadlock as hang:
                if which == 1:
                    return Difference(f"the second would hang: {hang}")
                if ordinary:
                    raise Unsupported(f"the first would hang: {hang}") from None
                return None
            except Endless:
                if ordinary or which == 1:
                    raise
                return None
            runs.append(run)
            outcomes.append(outcome)
        if ordinary:
            self.iterations = max(self.iterations, *(run.iterations for run in runs))
        finding = self.judge.compare(trial, jobs, sites, outcomes)
        if finding.difference is None:
            self.coverage.add(
                [run.sightings for run in runs], finding.telling or alone, trial.finite
            )
            self.sets += not forced
        return finding.difference

    def run(self, which: int, job: Job, forced: Mapping[Site, int]) -> tuple[Watched, Outcome]:
        """Branches are always watched on numpy, whichever backend gives the results."""
        watched = Watched(job, self.coverage.decisions[which], forced, self.coverage.measuring)
        outcome, backend = watched.run(), self.subjects[which].backend
        if backend != "numpy" and not forced:
            outcome = backends.run(job, backend)
        return watched, outcome
