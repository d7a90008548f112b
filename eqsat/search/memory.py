"""Trading time for peak memory: under a limit, for a model that asks for it, or as a front."""

import bisect
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from eqsat.cost import Cost, CostModel, Work
from eqsat.ir import Function
from eqsat.ir.outline import is_outlined
from eqsat.search import driver as algebra
from eqsat.search.driver import CLEAR_GAIN, Outcome
from eqsat.search.extract import kernels
from eqsat.search.moves.regather import late_uses, regather
from eqsat.search.settings import Settings

# What the whole peak is worth to each lean search, as a multiple of the whole time.
_PRESSURES = (0.25, 16)
_FRONT_STEPS = 4  # how many amounts of gathering again a front tries for each program


def optimize(function: Function, settings: Settings, memory: float | None = None) -> Outcome:
    """The best program within ``settings.memory_limit``, or else the one with the least peak."""
    limit = settings.memory_limit
    if limit is None and not settings.model.weighs_memory:
        return _search(function, settings, memory)
    best = _search(function, settings, memory if limit is None else math.inf)
    if limit is not None and best.after.peak_bytes <= limit and not settings.model.weighs_memory:
        return best
    found = []
    for start in _starts(best, function, settings):
        options = _Regathering(start, settings)
        if settings.model.weighs_memory:
            found += [start, options.first_within(options[options.most].after.peak_bytes)]
        else:
            found.append(options.first_within(limit or 0))
    chosen = min(found, key=lambda outcome: _rank(outcome.after, settings))
    given = Outcome(function, best.before, best.before, stop_reason=best.stop_reason, proven=False)
    stays = _rank(given.after, settings, 1 - CLEAR_GAIN) <= _rank(chosen.after, settings)
    return given if stays else replace(chosen, proven=False)


def _rank(cost: Cost, settings: Settings, discount: float = 1) -> tuple[float, float]:
    """Orders programs: by how far they miss the limit, and then by the model."""
    return max(cost.peak_bytes, settings.memory_limit or math.inf), cost.objective * discount


def tradeoffs(function: Function, settings: Settings) -> Iterator[Function]:
    """Programs from the fastest that the search finds to the leanest."""
    for start in _starts(_search(function, settings, math.inf), function, settings):
        options = _Regathering(start, settings)
        counts = {math.ceil(options.most * i / _FRONT_STEPS) for i in range(_FRONT_STEPS + 1)}
        yield from (options[count].function for count in sorted(counts))


def _search(function: Function, settings: Settings, memory: float | None) -> Outcome:
    search = kernels.optimize if settings.target.expresses_kernels else algebra.optimize
    return search(function, settings, memory)


def _starts(best: Outcome, function: Function, settings: Settings) -> list[Outcome]:
    """The best program, the input, and what searches find that charge for memory."""
    before = best.before
    found = [best, replace(best, function=function, after=before, stages=[], rules=Counter())]
    if settings.target.expresses_kernels and not is_outlined(function.body):
        # Kernels would hide the late uses of a gather.
        settings = replace(settings, target=replace(settings.target, expresses_kernels=False))
        found.append(_search(function, settings, math.inf))
    if settings.memory_limit and before.peak_bytes <= settings.memory_limit:
        found.append(_search(function, settings, settings.memory_limit))
    for pressure in () if settings.model.weighs_memory else _PRESSURES:
        model = _Lean(settings.model, pressure * before.time_us / max(1, before.peak_bytes))
        lean = _search(function, replace(settings, model=model), math.inf)
        after = settings.price(lean.function)
        found.append(replace(lean, before=before, after=after))
    return list({outcome.function: outcome for outcome in reversed(found)}.values())[::-1]


class _Lean(CostModel):
    """Time, and so many microseconds for each byte."""

    def __init__(self, model: CostModel, rate: float) -> None:
        self.model, self.rate = model, rate

    def time(self, work: Work) -> float:
        return self.model.time(work)

    def charge(self, work: Work) -> float:
        return self.time(work) + self.rate * work.bytes

    def objective(self, cost: Cost) -> float:
        return cost.time_us + self.rate * cost.peak_bytes


class _Regathering:
    """Indexed by a count: the outcome with so many of its late uses gathering again."""

    def __init__(self, start: Outcome, settings: Settings) -> None:
        self.start, self.settings = start, settings
        self.uses = late_uses(start.function.body) if settings.target.expresses_barriers else []
        self.most = len(self.uses)
        self._made = {0: start}

    def __getitem__(self, count: int) -> Outcome:
        if count not in self._made:
            start = self.start
            with self.settings.phase("regather"):
                stage = regather(start.function.body, self.uses[:count])
                self._made[count] = replace(
                    start,
                    function=start.function.with_body(stage.after),
                    after=self.settings.price(start.function.with_body(stage.after)),
                    stages=[*start.stages, stage],
                    rules=start.rules + Counter({stage.rule: count}),
                )
        return self._made[count]

    def first_within(self, limit: float) -> Outcome:
        """With the fewest gathers that meet the limit, or that come closest to it."""
        target = max(limit, min(self[count].after.peak_bytes for count in (0, self.most)))
        if self[0].after.peak_bytes <= target:
            return self[0]
        counts = range(self.most)
        return self[bisect.bisect(counts, False, key=lambda n: self[n].after.peak_bytes <= target)]
