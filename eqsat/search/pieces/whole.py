"""Candidates for a function that is one small piece."""

from collections.abc import Iterator, Sequence

from eqsat import tuning
from eqsat.ir import Block, Subtract
from eqsat.search.egraph.free import shallowest_terms
from eqsat.search.egraph.saturate import Space
from eqsat.search.extract import beam
from eqsat.search.extract.extraction import extract
from eqsat.search.history import Extracted
from eqsat.search.pieces.cut import Occurrence, can_be_regrouped
from eqsat.search.pieces.retrace import retrace
from eqsat.search.state import NO_LOSS, Candidate, Outcome, Proposer, Search
from eqsat.search.stop import SATURATED, TRIGGER_LIMIT


def propose(search: Search, then: Sequence[Proposer]) -> Iterator[Candidate]:
    """Saturate freely, and let the proposers in ``then`` go on from a few forms of the function."""
    start, settings = search.best, search.settings
    function, block = start.function, start.block
    space = search.egraphs.saturate_freely(function, settings)
    if _cancels_terms(space):
        for proposer in then:
            yield from proposer(search)
        return
    search.stopped(space.stop_reason)
    forms = _forms(search, space)
    for form in forms:
        found = _search_from(search, form, then)
        if form == block:
            yield start.then(*found.stages, min_gain=0)
        elif found.after.objective < search.cost.objective:
            itself = [Occurrence(block.results, block.params)]
            stage = retrace(function, space, form, itself, settings)
            if stage and stage.after == form:
                yield start.then(stage, *found.stages)
    if block not in forms:
        # Those forms also regroup where that earns nothing, and a regrouped float sum rounds
        # differently. So the function as written takes their place where it does just as well.
        spaces = list(search.spaces)
        found = _search_from(search, block, then)
        just_as_well = found.after.objective >= search.cost.objective * (1 - tuning.CLEAR_GAIN)
        if search.best is start:
            yield start.then(*found.stages, min_gain=0)
        elif just_as_well:
            yield start.then(*found.stages, min_gain=NO_LOSS)
        if search.best.block != found.function.body and search.best is not start:
            search.spaces = spaces  # or its grouping would decide which kernels are found
    stages = search.best.stages[len(start.stages) :]
    if stages and isinstance(first := stages[0], Extracted):  # reports show the first e-graph
        search.spaces = [first.space, *(x for x in search.spaces if x is not first.space)]
    search.spaces.append(space)


def _search_from(search: Search, form: Block, proposers: Sequence[Proposer]) -> Outcome:
    function = search.best.function.with_body(form)
    found = search.rewrite(function, search.settings, search.egraphs, search.memory, proposers)
    search.spaces += found.spaces
    search.too_large = found.too_large or search.too_large
    search.proven &= found.proven
    if found.stop_reason != TRIGGER_LIMIT:  # what triggers hold back has run freely
        search.stopped(found.stop_reason)
    return found


def _cancels_terms(space: Space) -> bool:
    """Whether the e-graph has a float ``x - x``, in place of a sum that may measure a rounding."""
    return any(
        isinstance(head.op, Subtract) and head.type.dtype.is_float and children[0] == children[1]
        for nodes in space.graph.nodes
        for head, children in nodes
    )


def _forms(search: Search, space: Space) -> list[Block]:
    """The function's cheapest form, and a plain one, since seeds may lead either further.

    Where it can be regrouped, both are read from the e-graph alone, and so are the same however it
    was written.
    """
    written, settings = space.function.body, search.settings
    regroups = can_be_regrouped(written)
    plain = _shallowest(space) if regroups else written
    found = [beam.extract(space, settings)]
    if space.stop_reason == SATURATED:  # then a proof of optimality has to cover this e-graph
        exact = extract(space, settings)
        search.proven &= exact.proven
        found.append(exact.block)
    cheapest = min(plain, *found, key=lambda form: search.price(form).objective)
    # An earlier form wins a tie, so the one with fewer steps to explain comes first.
    return list(dict.fromkeys([cheapest, plain] if regroups else [plain, cheapest]))


def _shallowest(space: Space) -> Block:
    block, terms = space.function.body, shallowest_terms(space.graph)
    return block.with_roots([terms[space.graph.class_of[x]] for x in block.roots])
