"""Rounds of saturation and extraction, each from the result of the last."""

import math
from collections.abc import Iterator
from dataclasses import replace

from eqsat import tuning
from eqsat.cost.combiner import groups
from eqsat.ir import Block, Value
from eqsat.search import memory
from eqsat.search.egraph.sampling import sample
from eqsat.search.egraph.saturate import Space
from eqsat.search.extract.extraction import extract
from eqsat.search.history import Extracted
from eqsat.search.settings import Settings
from eqsat.search.state import Candidate, Search
from eqsat.search.stop import PARTLY_SEARCHED, TIME_LIMIT


def propose(search: Search) -> Iterator[Candidate]:
    settings = search.settings
    for number in range(max(1, round(tuning.ROUNDS * math.sqrt(settings.effort)))):
        if settings.out_of_time:
            search.stopped(TIME_LIMIT)
            search.proven = False
            return
        function, before = search.best.function, search.cost.objective
        space = search.egraphs.kept(function, settings)
        if space is None:
            if number > 0 and not search.egraphs.further_rounds:
                return
            space = search.egraphs.saturate(function, settings, _focus(search))
        search.spaces.append(space)
        search.stopped(space.stop_reason)
        if space.fixed:
            search.stopped(PARTLY_SEARCHED)
        yield from _extractions(search, space)
        if search.cost.objective >= before * (1 - tuning.FURTHER_ROUND_GAIN / settings.effort):
            return


def _extractions(search: Search, space: Space) -> Iterator[Candidate]:
    """The cheapest program by extraction's estimate, and by others where that may have erred."""
    start, before, settings = search.best, search.cost, search.settings

    def candidate(block: Block, min_gain: float = tuning.CLEAR_GAIN) -> Candidate:
        return start.then(Extracted(start.block, block, space), min_gain=min_gain)

    # Memory is free at first, and then dearer until the result fits.
    for price in (0, *tuning.MEMORY_PRICES):
        priced = memory.priced(settings, price, before)
        found = extract(space, priced, bias=settings.model.transfer_bias)
        search.proven &= found.proven and price == 0
        yield candidate(found.block)
        after = search.price(found.block)
        if after.peak_bytes <= search.memory:
            break
    is_small, gained = space.size < tuning.SMALL_EGRAPH, search.best is not start
    # The bias against collectives may have cost more than it saved, or stopped short.
    lost = after.objective > before.objective * (1 + tuning.CLEAR_GAIN)
    adds_communication = after.comm_us > before.comm_us  # it pays here, so more of it may
    if settings.model.transfer_bias != 1 and lost:
        yield candidate(extract(space, priced).block)
    elif settings.model.transfer_bias != 1 and gained and (is_small or adds_communication):
        yield candidate(extract(space, priced).block, tuning.CLEAR_KERNEL_GAIN)
    # The estimate shares launches among the input's collectives only, which can hide a gain.
    if is_small and search.best is start and _shares_a_launch(start.block, settings):
        yield candidate(_unbatched(space, settings))


def _focus(search: Search) -> frozenset[Value] | None:
    """In a large program with repeated layers, the values like those that change in a sample."""
    settings = search.settings
    with settings.phase("seed"):
        layers = sample(search.best.function, settings.effort)
    if layers is None:
        return None
    # Cut from their layers, collectives only seem independent enough to share a launch.
    return layers.focus(_unbatched(search.egraphs.saturate(layers.function, settings), settings))


def _unbatched(space: Space, settings: Settings) -> Block:
    """The cheapest program if each collective pays for its own launch."""
    alone = replace(settings, target=replace(settings.target, expresses_batches=False))
    return extract(space, alone, bias=settings.model.transfer_bias).block


def _shares_a_launch(block: Block, settings: Settings) -> bool:
    return settings.target.combines_collectives and any(len(group) > 1 for group in groups(block))
