"""The cheapest program in an e-graph, with shared work counted once."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from eqsat.ir import Block, Head, Value
from eqsat.search.egraph.engine import Node
from eqsat.search.egraph.saturate import Space
from eqsat.search.extract.credit import rules_behind, rules_removing
from eqsat.search.extract.solve import solve
from eqsat.search.extract.weights import weigh
from eqsat.search.settings import Settings


class Extraction(NamedTuple):
    block: Block
    proven: bool  # that no program in the e-graph has a lower estimate
    rules: Counter[str]  # that made its new ops


def extract(
    space: Space,
    settings: Settings,
    surcharge: Callable[[Head], float] | None = None,
    bias: float = 1,
) -> Extraction:
    """``surcharge`` is added for each op that the input lacks. Collectives count ``bias`` times."""
    with settings.phase("extract"):
        weighed = weigh(space, settings, bias, surcharge)
        given = {c for c, _ in weighed.given}
        solution = solve(weighed.problem, weighed.fanout(), given, settings)
        chosen, proven = weighed.free | solution.labels, solution.proven and not space.fixed
        values = _build(chosen, weighed.roots)
        new = {c: chosen[c] for c in values if (c, chosen[c]) not in weighed.given}
        block = space.function.body.with_roots([values[c] for c in weighed.roots])
        removed = rules_removing(space, {(c, chosen[c].head) for c in values})
        return Extraction(block, proven, rules_behind(space, new) | removed)


def _build(chosen: dict[int, Node], roots: list[int]) -> dict[int, Value]:
    values: dict[int, Value] = {}
    stack = roots[::-1]
    while stack:
        head, children = chosen[stack[-1]]
        if missing := [child for child in children if child not in values]:
            stack += missing
        else:
            values[stack.pop()] = head(*[values[child] for child in children])
    return values
