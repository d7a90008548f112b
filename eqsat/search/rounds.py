"""Rounds of saturation and extraction, each from the result of the last."""

import functools
import math
from collections.abc import Iterator
from dataclasses import replace

from eqsat import tuning
from eqsat.cost import Transfer
from eqsat.cost.combiner import groups
from eqsat.ir import Block, Head, Value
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
        yield from search.until_accepted(_extractions(search, space))
        if search.cost.objective >= before * (1 - tuning.FURTHER_ROUND_GAIN / settings.effort):
            return


def _extractions(search: Search, space: Space) -> Iterator[Candidate]:
    """The cheapest program by extraction's estimate, and then what to try if it is turned down."""
    start, settings = search.best, search.settings
    bias = settings.model.transfer_bias
    prices = [0, *tuning.MEMORY_PRICES]
    while prices:
        per_byte = prices[0] * search.cost.objective / max(1, search.memory)
        found = extract(space, settings, functools.partial(_surcharge, per_byte), bias)
        search.proven &= found.proven and not per_byte
        if found.block == start.block:
            break
        yield start.then(Extracted(start.block, found.block, space))
        cost = search.price(found.block)
        if cost.peak_bytes > search.memory:
            del prices[0]
        elif bias != 1 and cost.objective > search.cost.objective * (1 + tuning.CLEAR_GAIN):
            bias = 1
        else:
            break
    # The estimate shares launches among the input's collectives only, which can hide a gain.
    is_small = space.size < tuning.SMALL_EGRAPH
    if settings.target.combines_collectives and is_small and _shares_a_launch(start.block):
        yield start.then(Extracted(start.block, _unbatched(space, settings), space))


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


def _shares_a_launch(block: Block) -> bool:
    return any(len(group) > 1 for group in groups(block))


def _surcharge(per_byte: float, head: Head) -> float:
    """A price on the memory that a new collective fills."""
    return per_byte * head.type.bytes if per_byte and Transfer.of(head) else 0
