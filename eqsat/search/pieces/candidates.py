"""Candidates from free saturation: of the whole function if it is small, else of its pieces."""

from collections.abc import Iterator, Sequence

from eqsat import tuning
from eqsat.cost import estimate
from eqsat.ir import Block, Function, Head, Value
from eqsat.search.egraph.free import shallowest_terms
from eqsat.search.egraph.saturate import Space
from eqsat.search.extract import beam
from eqsat.search.pieces.cut import Occurrence, can_be_regrouped, is_small, pieces
from eqsat.search.pieces.retrace import retrace
from eqsat.search.settings import Settings
from eqsat.search.state import Candidate, Outcome, Proposer, Search
from eqsat.search.stop import EXPANSION_LIMIT, SATURATED, TRIGGER_LIMIT


def propose(search: Search, then: Sequence[Proposer]) -> Iterator[Candidate]:
    """``then`` are the proposers that go on from what free saturation finds."""
    if is_small(search.best.block):
        yield from _whole(search, then)
    else:
        for proposer in (_in_pieces, *then):
            yield from proposer(search)


def _whole(search: Search, then: Sequence[Proposer]) -> Iterator[Candidate]:
    """Go on from each form of a small function that is worth it."""
    start, settings = search.best, search.settings
    function, block = start.function, start.block
    space = search.egraphs.saturate_freely(function, settings)
    search.stopped(space.stop_reason)
    for form in _forms(search, space):
        found = search.rewrite(
            function.with_body(form), settings, search.egraphs, search.memory, then
        )
        _rest_on(search, space, found)
        if form == block:
            yield start.then(*found.stages, min_gain=0)
        elif found.after.objective < search.cost.objective:
            itself = [Occurrence(block.results, block.params)]
            stage = retrace(function, space, form, itself, settings)
            if stage and stage.after == form:
                yield (candidate := start.then(stage, *found.stages))
                if search.best is candidate:
                    search.spaces.insert(0, stage.space)  # reports show the first
    search.spaces.append(space)


def _forms(search: Search, space: Space) -> list[Block]:
    """The function as written, a plain form, and the cheapest. Seeds may lead any of them further.

    The last two are read from the e-graph alone, and so are the same however the function's sums
    and products were grouped or ordered. The first wins ties, since it has the shortest story.
    """
    written = space.function.body
    plain = _shallowest(space) if can_be_regrouped(written) else written
    forms, cheapest = [written, plain], _cheapest(space, search.settings)
    if search.price(cheapest).objective < search.price(plain).objective:
        forms.append(cheapest)
    return list(dict.fromkeys(forms))


def _rest_on(search: Search, free: Space, found: Outcome) -> None:
    """Triggers hold nothing back where all rules ran freely, but seeds may have gone further."""
    search.spaces += found.spaces
    search.too_large = found.too_large or search.too_large
    search.proven &= found.proven
    if found.stop_reason != TRIGGER_LIMIT:
        search.stopped(found.stop_reason)
    if search.stop_reason == SATURATED:
        terms = (term for seeded in found.spaces for term in seeded.graph.class_of)
        if any(free.find(term) is None for term in terms):
            search.stopped(EXPANSION_LIMIT)


def _in_pieces(search: Search) -> Iterator[Candidate]:
    """The cheapest form of each distinct piece, wherever it stands. The dearest come first."""
    settings, total = search.settings, search.cost.objective
    mesh, found = search.best.function.mesh, pieces(search.best.block)
    functions = {
        piece: Function("piece", mesh, piece) for piece in found if can_be_regrouped(piece)
    }
    costs = {piece: settings.price(function).objective for piece, function in functions.items()}
    dearest = sorted(costs, key=lambda piece: -costs[piece] * len(found[piece]))
    shares = {piece: costs[piece] * len(found[piece]) / total for piece in dearest if total > 0}
    for piece in dearest[: round(settings.effort * tuning.MOST_PIECES)]:
        if settings.out_of_time or shares.get(piece, 0) < tuning.CLEAR_GAIN:
            return
        space = search.egraphs.saturate_freely(functions[piece], settings, shares[piece])
        form = _cheapest(space, settings)
        saving = costs[piece] - settings.price(functions[piece].with_body(form)).objective
        if saving * len(found[piece]) > tuning.CLEAR_GAIN * total:
            occurrences = pieces(search.best.block).get(piece, [])
            if stage := retrace(search.best.function, space, form, occurrences, settings):
                yield search.best.then(stage)


def _cheapest(space: Space, settings: Settings) -> Block:
    function, graph = space.function, space.graph

    def estimate_of(head: Head) -> float:
        fused = [head.op.fusible] * len(head.operands)
        return sum(map(settings.model.charge, estimate(head, function.mesh, fused)))

    def price_of(term: Value) -> float:
        return settings.price(function.with_body(function.body.with_roots([term]))).objective

    roots = [graph.class_of[x] for x in function.body.roots]
    with settings.phase("extract"):
        budget = settings.effort * tuning.BEAM_PRICES
        return function.body.with_roots(
            beam.cheapest(graph.nodes, roots, estimate_of, price_of, budget)
        )


def _shallowest(space: Space) -> Block:
    block, terms = space.function.body, shallowest_terms(space.graph)
    return block.with_roots([terms[space.graph.class_of[x]] for x in block.roots])
