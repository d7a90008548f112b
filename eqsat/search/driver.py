"""The one loop of the search: ask each proposer for candidates, price them, keep the best."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from eqsat import tuning
from eqsat.ir import Function
from eqsat.search import memory, partitions, regions, rounds
from eqsat.search.egraph.cache import EGraphs
from eqsat.search.extract import kernels
from eqsat.search.moves import batch, greedy, loops
from eqsat.search.pieces import cut, parts, whole
from eqsat.search.settings import Settings
from eqsat.search.state import NO_LOSS, Candidate, Outcome, Proposer, Search
from eqsat.search.stop import GREEDY_DONE


def _saturations(search: Search) -> Iterator[Candidate]:
    """Every rule runs freely on what is small, and by its triggers and seeds on the rest."""
    if cut.is_small(search.best.block):
        yield from whole.propose(search, then=(rounds.propose, batch.propose))
    else:
        yield from rounds.propose(search)
        yield from parts.propose(search)
        yield from batch.propose(search)


_REWRITES: tuple[Proposer, ...] = (
    loops.propose_sinking,  # one reduction after a loop, for one in each iteration
    loops.propose_moves,  # hoisting, peeling, and any other @loop_move
    regions.propose,  # a search of its own inside each loop and branch
    loops.propose_moves,  # since a new body may have new collectives to hoist
    _saturations,
    loops.propose_detours,  # all of this again, after a loop move that did not pay at once
)


def optimize(
    function: Function,
    settings: Settings,
    egraphs: EGraphs,
    other_partitions: Mapping[str, Function] | None = None,
) -> Outcome:
    """The cheapest function found that fits in memory, or else the one with the least peak."""
    proposers: tuple[Proposer, ...] = (
        *_rewrites(settings),
        functools.partial(partitions.propose, others=other_partitions or {}),
        memory.propose,
    )
    return _run(proposers, _is_better, _start(function, settings, egraphs, settings.memory_limit))


def _run(
    proposers: Iterable[Proposer], accepts: Callable[[Search, Candidate], bool], search: Search
) -> Outcome:
    for propose in proposers:
        for candidate in propose(search):
            if accepts(search, candidate):
                search.best = candidate
    return search.outcome()


def _is_better(search: Search, candidate: Candidate) -> bool:
    """Whether it fits in memory and is clearly cheaper. Until one fits, the leaner wins."""
    new, old = search.cost_of(candidate.function), search.cost
    min_gain = candidate.min_gain
    if new.comm_us < old.comm_us * (1 - tuning.CLEAR_TRANSFER_GAIN):
        min_gain = min(min_gain, 0)
    price, bar = new.objective + candidate.forfeits, old.objective * (1 - min_gain)
    cheaper = price <= bar if min_gain == NO_LOSS else price < bar
    new_excess, old_excess = (max(0, cost.peak_bytes - search.memory) for cost in (new, old))
    if cheaper and new_excess > old_excess:
        search.too_large = new
    return cheaper if new_excess == old_excess else new_excess < old_excess


def optimize_greedily(function: Function, settings: Settings) -> Outcome:
    """The baseline: the source passes' rewrites, whatever they cost."""
    search = _start(function, settings, EGraphs(), None)
    outcome = _run(greedy.PASSES, lambda search, candidate: True, search)
    return replace(outcome, stop_reason=GREEDY_DONE, proven=False)


def rewrite(
    function: Function,
    settings: Settings,
    egraphs: EGraphs,
    max_bytes: float | None,
    proposers: Sequence[Proposer] = (),
) -> Outcome:
    """Only the rewrites. Proposers ask for this on a region, or on another form of the input."""
    search = _start(function, settings, egraphs, max_bytes)
    return _run(proposers or _rewrites(settings), _is_better, search)


def tradeoffs(function: Function, settings: Settings, egraphs: EGraphs) -> list[Function]:
    """Functions from the fastest that the search finds to the leanest."""
    return [x.function for x in memory.tradeoffs(_start(function, settings, egraphs, math.inf))]


def _rewrites(settings: Settings) -> tuple[Proposer, ...]:
    """Rules do not see through kernels, so ``kernels`` asks for the rest on the ops in them."""
    if settings.target.expresses_kernels:
        return (functools.partial(kernels.propose, then=(batch.propose,)),)
    return _REWRITES


def _start(
    function: Function, settings: Settings, egraphs: EGraphs, max_bytes: float | None
) -> Search:
    search = Search(Candidate(function), settings, egraphs, rewrite)
    search.best = search.given
    peak = search.cost.peak_bytes
    search.memory = max_bytes or max(tuning.MEMORY_GROWTH * peak, peak + tuning.MEMORY_SLACK)
    return search
