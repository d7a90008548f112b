"""The cheapest program in an e-graph, with shared work counted once."""

from typing import NamedTuple

from eqsat.ir import Block, Value
from eqsat.ir.order import depth_first
from eqsat.search.egraph.engine import Node
from eqsat.search.egraph.saturate import Space
from eqsat.search.extract.solve import solve
from eqsat.search.extract.weights import weigh
from eqsat.search.settings import Settings


class Extraction(NamedTuple):
    block: Block
    proven: bool  # that no program in the e-graph has a lower estimate


def extract(space: Space, settings: Settings, bias: float = 1) -> Extraction:
    """Collectives count ``bias`` times."""
    with settings.phase("extract"):
        weighed = weigh(space, settings, bias)
        given = {c for c, _ in weighed.given}
        fanout = weighed.problem.fanout([(c, node.children) for c, node in weighed.given])
        solution = solve(weighed.problem, fanout, given, settings)
        chosen, proven = weighed.free | solution.labels, solution.proven and not space.fixed
        values = _build(chosen, weighed.roots)
        block = space.function.body.with_roots([values[c] for c in weighed.roots])
        return Extraction(block, proven)


def _build(chosen: dict[int, Node], roots: list[int]) -> dict[int, Value]:
    values: dict[int, Value] = {}
    for c in depth_first(roots, lambda c: chosen[c].children):
        head, children = chosen[c]
        values[c] = head(*[values[child] for child in children])
    return values
