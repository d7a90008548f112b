"""Batching, as a proposer."""

from collections.abc import Iterator

from eqsat.search.history import Applied, Batched
from eqsat.search.moves.batch import batch, gather_small
from eqsat.search.state import Candidate, Search


def propose(search: Search) -> Iterator[Candidate]:
    start, settings = search.best, search.settings
    if not settings.target.expresses_batches or not settings.makes(Batched.rule):
        return
    with settings.phase("batch"):
        gathered = gather_small(start.block, settings)
        attempts: list[list[Applied | Batched | None]] = [[gathered]]
        if not settings.target.combines_collectives:
            attempts = [[batch(start.block)], [gathered, gathered and batch(gathered.after)]]
    for stages in attempts:
        yield start.then(*filter(None, stages), min_gain=0)
