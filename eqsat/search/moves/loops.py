"""Trying each loop move on each loop."""

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

from eqsat import ir, tuning
from eqsat.ir import Block, Function, Value
from eqsat.rewrite import LoopMove
from eqsat.rewrite.accumulators import sunk_narrowly_by_xla
from eqsat.search.history import Moved, Stage
from eqsat.search.moves import sink
from eqsat.search.settings import Settings
from eqsat.search.state import Candidate, Search

Offers = Callable[[Function, Value, Settings], Iterator[Stage]]


def propose_sinking(search: Search) -> Iterator[Candidate]:
    return _on_each_loop(search, _sunk, tuning.SINKS)


def propose_moves(search: Search) -> Iterator[Candidate]:
    for move in _loop_moves(search.settings):
        yield from _on_each_loop(search, functools.partial(_moved, move), times=1)


def propose_detours(search: Search) -> Iterator[Candidate]:
    """A move that gained nothing by itself may let the other rewrites gain, as unrolling does."""
    given, settings = search.given, search.settings
    if len(list(ir.nested_values(given.block))) > tuning.DETOUR_VALUES * settings.effort:
        return
    for move in _loop_moves(settings):
        if any(isinstance(x, Moved) and x.rule == move.name for x in search.best.stages):
            continue
        others = replace(settings, moves=tuple(x for x in settings.moves if x is not move))
        offers = (
            x for at in _loops(given.block) for x in _moved(move, given.function, at, settings)
        )
        for stage in itertools.islice(offers, tuning.MOST_OFFERS):
            moved = given.then(stage)
            yield moved.then(*search.nested(moved.function, others).stages)


def _on_each_loop(search: Search, offers: Offers, times: int) -> Iterator[Candidate]:
    # Each accepted candidate has new values, so loops are known by their places.
    for place in range(len(_loops(search.best.block))):
        for _ in range(times):
            start = search.best
            for loop in _loops(start.block)[place : place + 1]:
                stages = offers(start.function, loop, search.settings)
                yield from search.until_accepted(map(start.then, stages))
            if search.best is start:
                break


def _sunk(function: Function, loop: Value, settings: Settings) -> Iterator[Stage]:
    """The 16-bit accumulators that XLA sinks are left to it, since eqsat's own are f32."""
    leave = sunk_narrowly_by_xla(loop) if settings.target.sinks_accumulators else set()
    return sink.offers(function, loop, settings, leave)


def _moved(move: LoopMove, function: Function, loop: Value, settings: Settings) -> Iterator[Stage]:
    block = function.body
    if move.is_worth(block, loop):
        for offer in move.offers(block, loop):
            yield Moved(block, offer.block, loop, offer.loop, move.name)


def _loop_moves(settings: Settings) -> list[LoopMove]:
    return [x for x in settings.moves if isinstance(x, LoopMove) and settings.allows(x.exact)]


def _loops(block: Block) -> list[Value]:
    return [value for value in block.values if isinstance(value.op, ir.While)]
