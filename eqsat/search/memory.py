"""Trading time for peak memory: under a limit, for a model that asks for it, or as a front."""

import math
from collections.abc import Iterator
from dataclasses import replace

from eqsat import tuning
from eqsat.cost import Cost, CostModel, Work
from eqsat.ir.outline import is_outlined
from eqsat.search.moves import regather
from eqsat.search.settings import Settings
from eqsat.search.state import Candidate, Search


def propose(search: Search) -> Iterator[Candidate]:
    """The rewrites so far kept within memory at each step. A detour past it may end cheaper."""
    settings, given = search.settings, search.cost_of(search.given.function)
    if settings.model.weighs_memory:
        search.proven = False
        for start in _starts(search):
            yield start
            yield regather.fewest_within(search, start, 0)
    elif settings.memory_limit and (search.too_large or given.peak_bytes > search.memory):
        fastest = _without_limit(search, settings)
        yield fastest
        if search.cost_of(fastest.function).peak_bytes > search.memory:
            search.proven = False
            for start in _starts(search, fastest):
                yield regather.fewest_within(search, start, search.memory)


def tradeoffs(search: Search) -> Iterator[Candidate]:
    """Programs from the fastest that the search finds to the leanest."""
    for start in _starts(search, _without_limit(search, search.settings)):
        yield from regather.in_steps(search, start, tuning.FRONT_STEPS)


def priced(settings: Settings, price: float, cost: Cost) -> Settings:
    """The settings with a model that also charges for memory, in a program of about that cost."""
    return replace(settings, model=_Lean(settings.model, price, cost)) if price else settings


def _starts(search: Search, *known: Candidate) -> list[Candidate]:
    """Those known, the best, the input, and what searches find that charge for memory."""
    settings, found = search.settings, [*known, search.best, search.given]
    if settings.target.expresses_kernels and not is_outlined(search.given.block):
        # Kernels would hide the late uses of a gather.
        settings = replace(settings, target=replace(settings.target, expresses_kernels=False))
        found.append(_without_limit(search, settings))
    given = search.cost_of(search.given.function)
    found += [_without_limit(search, priced(settings, x, given)) for x in tuning.MEMORY_PRICES]
    distinct: dict[object, Candidate] = {}
    for candidate in found:
        distinct.setdefault(candidate.function, candidate)
    return list(distinct.values())


def _without_limit(search: Search, settings: Settings) -> Candidate:
    return search.given.then(*search.nested(search.given.function, settings, math.inf).stages)


class _Lean(CostModel):
    """Another model, and ``price`` times a program's whole cost for as many bytes as its peak."""

    def __init__(self, model: CostModel, price: float, cost: Cost) -> None:
        self.model, self.cost = model, cost
        self.per_byte = price / max(1, cost.peak_bytes)

    def time(self, work: Work) -> float:
        return self.model.time(work)

    def charge(self, work: Work) -> float:
        """A peak is no sum, so extraction charges for the bytes that pass through memory."""
        return self.model.charge(work) + self.per_byte * work.bytes * self.cost.objective

    def objective(self, cost: Cost) -> float:
        return cost.time_us + self.per_byte * cost.peak_bytes * self.cost.time_us
