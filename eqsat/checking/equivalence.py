"""Whether two programs compute the same, judged by running both.

``pair`` gives them the same inputs, ``judge`` compares their results, and ``branches`` says whether
the inputs so far have reached all of both.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from eqsat import backends
from eqsat.backends.job import Deadlock, Endless
from eqsat.backends.size import too_large
from eqsat.checking import inputs, uneven
from eqsat.checking.branches import steering
from eqsat.checking.branches.coverage import Branch, Coverage, Record
from eqsat.checking.branches.watch import Watched
from eqsat.checking.inputs import Trial
from eqsat.checking.judge import Judge, Run
from eqsat.checking.pair import Pair, Subject, signatures_differ
from eqsat.checking.verdict import Verdict
from eqsat.errors import Unsupported

_FORCING_ROUNDS = 6  # a forced branch may hold further decisions
_RUNS_IN_A_ROUND = 12  # with more branches than this, each run forces several
_SPARE_ITERATIONS = 1000


@np.errstate(all="ignore")  # NaNs and overflows are among what is compared
def compare(a: Subject, b: Subject, seed: int = 0) -> Verdict:
    if why := signatures_differ(a.function, b.function):
        return Verdict("different", why)
    try:
        if why := too_large(a.function, a.exact) or too_large(b.function, b.exact):
            raise Unsupported(f"too large to run: {why}")
        verdict = _Comparison(a, b, seed).verdict()
    except Unsupported as problem:
        verdict = Verdict("cannot tell", str(problem))
    identical = a.function == b.function and a.surroundings == b.surroundings
    if verdict.outcome == "cannot tell" and identical:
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
                return difference.on_inputs(trial.name)
        if why := self.judge.doubt():
            return Verdict("cannot tell", why)
        if suspects := self.force():
            # No input may lead there, so only an input that does shows a difference.
            for trial in self.onto([branch.record for branch in suspects]):
                if (difference := self.attempt(trial)) is not None:
                    return difference.on_inputs(trial.name)
            return Verdict("cannot tell", f"{suspects[0]}, and they differ when forced into it")
        if why := self.coverage.doubt():
            return Verdict("cannot tell", why)
        return Verdict("equal", self.agreement())

    def agreement(self) -> str:
        b = self.subjects[1]
        how = "bit for bit" if b.exact else "up to rounding in double precision"
        ranks = "1 rank" if b.ranks == 1 else f"{b.ranks} ranks"
        text = f"{self.sets} sets of inputs agree {how}, on {ranks} ({b.backend})"
        if unstable := self.judge.unstable:
            text += f"; in {unstable}, elements that rounding decides are left out"
        return text

    def trials(self) -> Iterator[Trial]:
        """The later ones are chosen in view of the branches that the earlier ones took."""
        a, b = self.subjects
        yield from inputs.ORDINARY
        if a.exact:
            yield inputs.SPECIAL
        yield from inputs.EDGES
        yield from inputs.at_scales_of_constants(a.function.body, b.function.body)
        yield inputs.NAN
        unpaired = self.coverage.unpaired()
        untaken = [branch.record for branch in self.coverage.owed()]
        dtypes = self.pair.dtypes
        yield from steering.around(unpaired + untaken, self.coverage, dtypes, self.pair.rng)
        if unpaired or uneven.count_differently(a.block, b.block):
            yield from uneven.TRIALS
        if unpaired:
            yield from self.onto(unpaired)
            yield from steering.one_at_a_time(unpaired, self.coverage, dtypes, self.pair.rng)
            yield from inputs.INFINITIES
            yield from steering.with_one_special_argument(unpaired, self.coverage, dtypes)

    def onto(self, records: Sequence[Record]) -> Iterator[Trial]:
        return steering.onto(records, self.coverage, self.pair.dtypes, self.pair.rng)

    def force(self) -> list[Branch]:
        """Force both programs into the owed branches that both have. Gives any that disagree."""
        tried: set[Branch] = set()
        for _ in range(_FORCING_ROUNDS):
            for batch in _batches(self.coverage.forcible(tried)):
                if self.attempt(inputs.NORMAL, batch) is not None:
                    return [branch for group in batch for branch in group]
                if len(batch) == 1:  # among others it may have been hidden, as by their NaN
                    tried.update(batch[0])
        return []

    def attempt(self, trial: Trial, forced: Sequence[list[Branch]] = ()) -> Verdict | None:
        """Run both programs on one set of inputs, and note its branches. None if they agree."""
        ordinary = not forced and any(trial is each for each in inputs.ORDINARY)
        branches = [branch for group in forced for branch in group]
        runs, watched = [], []
        for which, arguments in enumerate(self.pair.draw(trial)):
            subject = self.subjects[which]
            job = subject.job(arguments)
            if self.pair.open_loop and not ordinary:  # odd inputs may keep such a loop from ending
                job = replace(job, iterations=10 * self.iterations + _SPARE_ITERATIONS)
            sites = {x.record.decision.site: x.number for x in branches if x.record.which == which}
            # Branches are always watched on numpy, whichever backend gives the results.
            watched.append(Watched(job, self.coverage.decisions[which], sites))
            try:
                outcome = watched[which].run()
            except (Deadlock, Endless) as failure:
                return _after_failure(failure, which, ordinary)
            if subject.backend != "numpy" and not forced:
                outcome = backends.run(job, subject.backend)
            runs.append(Run(job, sites, outcome))
        if ordinary:
            self.iterations = max(self.iterations, *(run.iterations for run in watched))
        finding = self.judge.compare(runs, trial.finite)
        if finding.difference is None:
            # If one forced branch makes all the results NaN, that is what the branch does.
            telling = finding.telling or len(forced) == 1
            self.coverage.add([run.sightings for run in watched], telling, trial.finite)
            if not forced:
                self.sets += 1
        return finding.difference


def _batches(groups: list[list[Branch]]) -> list[list[list[Branch]]]:
    """The groups of branches that each run of a round forces."""
    batches = [groups[i::_RUNS_IN_A_ROUND] for i in range(min(len(groups), _RUNS_IN_A_ROUND))]
    if len(batches) > 1:
        batches.append(groups)  # a difference may lie behind several of them
    return batches


def _after_failure(failure: Deadlock | Endless, which: int, ordinary: bool) -> Verdict | None:
    """Odd inputs on which the first program gives no result are outside its domain."""
    if which == 0 and not ordinary:
        return None
    if isinstance(failure, Endless):
        raise failure
    if which == 0:
        raise Unsupported(f"the first would hang: {failure}")
    return Verdict("different", f"the second would hang: {failure}")
