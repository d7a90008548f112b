"""Searching inside loops and branches. Each region is a function of its own."""

from collections.abc import Iterator
from dataclasses import replace

from eqsat import ir
from eqsat.cost import Transfer
from eqsat.ir import Block, Function, Value
from eqsat.rewrite.accumulators import adds_few_terms, sunk_by_xla, sunk_narrowly_by_xla
from eqsat.search.history import Inside
from eqsat.search.moves import sink
from eqsat.search.state import NO_LOSS, Candidate, Search
from eqsat.search.stop import PARTLY_SEARCHED


def propose(search: Search) -> Iterator[Candidate]:
    # Each accepted candidate has new values, so regions are known by their places.
    for place in range(len(_regions(search.best.block))):
        for value, index in _regions(search.best.block)[place : place + 1]:
            yield from search.until_accepted(_candidates(search, search.best, value, index))


def _candidates(search: Search, start: Candidate, value: Value, index: int) -> Iterator[Candidate]:
    """``start`` with a better region, if XLA will then sink no accumulator that it should not."""
    if (stage := _improved(search, start.function, value, index)) is None:
        return
    new, settings = stage.new, search.settings
    narrow = sunk_narrowly_by_xla(value)
    if lost := sunk_by_xla(value.op).keys() - sunk_by_xla(new.op).keys():
        # The new body would keep XLA from sinking these. Those in 16 bits were left to it, since
        # eqsat's own accumulators are f32. The better body may be worth twice the bytes.
        if lost & narrow and settings.target.sinks_accumulators:
            yield from _sunk_first(search, start, value, index, lost)
        return
    # A sum over further axes is one of eqsat's making, even where XLA would have sunk another.
    old_sums, new_sums = sunk_by_xla(value.op), sunk_by_xla(new.op)
    made = {
        i
        for i in sunk_narrowly_by_xla(new)
        if i not in narrow or _axes(new_sums[i]) & ~_axes(old_sums[i])
    }
    # XLA goes on to sink them out of the loops around this one, which adds more terms.
    if any(settings.in_loop or not adds_few_terms(new, i) for i in made):
        improved = start.then(stage)
        for sunk in sink.offers(improved.function, new, settings, leave=narrow - made):
            if made <= set(sunk.parts):
                yield improved.then(sunk)
    else:
        # The region was clearly better. A branch that is not the dearest costs nothing here.
        yield start.then(stage, min_gain=NO_LOSS)


def _sunk_first(
    search: Search, start: Candidate, loop: Value, index: int, parts: set[int]
) -> Iterator[Candidate]:
    """Sink those parts of the loop's state, and search its body then."""
    settings = search.settings
    for sunk in sink.offers(start.function, loop, settings):
        if parts.intersection(sunk.parts):
            for candidate in _candidates(search, start.then(sunk), sunk.new, index):
                before = sink.saved_by_xla(search.best.function, settings)
                after = sink.saved_by_xla(candidate.function, settings)
                yield replace(candidate, forfeits=before - after)


def _improved(search: Search, function: Function, value: Value, index: int) -> Inside | None:
    op = value.op
    assert isinstance(op, ir.Nested)
    region = op.regions[index]
    masks, decision = _entry(value)
    computed = [x for x in region.values if x.args]
    only_scalars = not any(x.shape for x in region.values[len(region.params) :])
    if only_scalars or _communicates(region) & decision:
        if len(computed) > 1 or _communicates(region):
            search.stopped(PARTLY_SEARCHED)
        return None
    unknown = [ir.EVERYWHERE] * len(region.params)
    told = Function("region", function.mesh, region.assuming(masks or unknown))
    found = search.rewrite(told, search.settings.inside(value), search.egraphs, None)
    search.rests_on(found)
    if not found.stages or _communicates(found.function.body) & decision:
        return None
    regions = list(op.regions)
    regions[index] = found.function.body.assuming(unknown)
    new, block = op.with_regions(*regions)(*value.args), function.body
    return Inside(block, block.rewritten({value: new}), value, new, index, found.stages)


def _regions(block: Block) -> list[tuple[Value, int]]:
    """Each op with regions, once for the number of each."""
    return [
        (value, index)
        for value in block.values
        if isinstance(value.op, ir.Nested)
        for index in range(len(value.op.regions))
    ]


def _entry(value: Value) -> tuple[list[int] | None, int]:
    """How the parameters of an op's regions vary, and how the decision to enter them does."""
    masks = [x.varies for x in value.args]
    if isinstance(value.op, ir.While):
        return value.op.inside(masks)
    if isinstance(value.op, ir.Case):
        return [mask | masks[0] for mask in masks[1:]], masks[0]
    return None, ir.EVERYWHERE


def _axes(value: Value) -> int:
    """The digits along which a value's own op communicates."""
    transfer = Transfer.of(value.head)
    return transfer.axes.mask if transfer else 0


def _communicates(block: Block) -> int:
    """The digits along which a block's collectives run, and those in its regions."""
    mask = 0
    for value in ir.nested_values(block):
        mask |= _axes(value)
    return mask
