"""Candidates from the small pieces of a larger function."""

from collections.abc import Iterator

from eqsat import tuning
from eqsat.ir import Block, Function
from eqsat.search import rounds
from eqsat.search.extract import beam
from eqsat.search.pieces.cut import pieces
from eqsat.search.pieces.retrace import retrace
from eqsat.search.state import Candidate, Search


def propose(search: Search) -> Iterator[Candidate]:
    """The cheapest form of each distinct piece, wherever it stands. The dearest come first."""
    settings, total = search.settings, search.cost.objective
    if total == 0:
        return
    mesh, found = search.best.function.mesh, pieces(search.best.block)

    def share_of(form: Block, piece: Block) -> float:
        """Of the function's price, if the form stood wherever the piece does."""
        return settings.price(Function("piece", mesh, form)).objective * len(found[piece]) / total

    shares = {piece: share_of(piece, piece) for piece in found}
    dearest = sorted(shares, key=shares.__getitem__, reverse=True)
    for piece in dearest[: round(settings.effort * tuning.MOST_PIECES)]:
        if settings.out_of_time or shares[piece] < tuning.CLEAR_GAIN:
            break
        function = Function("piece", mesh, piece)
        space = search.egraphs.saturate_freely(function, settings, min(1, shares[piece]))
        form = beam.extract(space, settings)
        if shares[piece] - share_of(form, piece) > tuning.CLEAR_GAIN:
            occurrences = pieces(search.best.block).get(piece, [])  # an earlier change moves them
            if stage := retrace(search.best.function, space, form, occurrences, settings):
                yield search.best.then(stage)
    if search.cost.objective < total * (1 - tuning.FURTHER_ROUND_GAIN / settings.effort):
        yield from rounds.propose(search)
