"""The cheapest program in an e-graph, with shared work counted once."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from eqsat.ir import Block, Head, Value, walk
from eqsat.search.egraph import Node
from eqsat.search.problem import labels, split
from eqsat.search.saturate import Space
from eqsat.search.settings import Settings
from eqsat.search.solve import Solver
from eqsat.search.weights import weigh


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
        solver = Solver(weighed.fanout(), {c for c, _ in weighed.given}, settings)
        chosen, proven = dict(weighed.free), not space.fixed
        for part in split(weighed.problem):
            choice, optimal = solver.solve(part)
            chosen.update(labels(choice))
            proven &= optimal
        values = _build(chosen, weighed.roots)
        new = {c: chosen[c] for c in values if (c, chosen[c]) not in weighed.given}
        block = space.function.body.with_roots([values[c] for c in weighed.roots])
        removed = _removing(space, {(c, chosen[c].head) for c in values})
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


def rules_behind(space: Space, new: dict[int, Node]) -> Counter[str]:
    """For each new node, a rule that put its head in its class: from the input's, if one did."""
    terms = walk([*(step.target for step in space.steps), *space.function.body.roots])
    written = {space.graph.class_of[x]: x for x in terms}
    names = [step.rule for step in space.steps if space.graph.class_of[step.source] in new]
    built: dict[Head, str] = {}  # the inner ops of what replaced a term of the input
    for c, node in sorted(new.items(), key=lambda item: item[0] not in written):
        old = written.get(c)
        fired = space.graph.fired.get(c, ())
        made = [x for x in fired if node.head in (x.source.head, x.target.head)]
        if old is None and node.head in built:
            names.append(built[node.head])
        elif old and (direct := [x for x in made if x.bind(old) is not None]):
            closest = max(direct, key=lambda x: len(walk([x.source])))
            names.append(closest.rule)
            built.update((inner.head, closest.rule) for inner in walk([closest.target]))
        else:
            joined = [x for x in made if old and old.head in (x.source.head, x.target.head)]
            names += [x.rule for x in (joined or made)[:1]]
    return Counter(names)


def _removing(space: Space, kept: set[tuple[int, Head]]) -> Counter[str]:
    """The rules that shrank away ops of the input, and so left no node to be found by."""
    names = []
    for value in space.function.body.values:
        if (c := space.graph.class_of[value], value.head) not in kept:
            alike = (x for x in space.graph.fired.get(c, ()) if x.source.head is value.head)
            fired = sorted(alike, key=lambda x: (x.bind(value) is None, -len(walk([x.source]))))
            names += [x.rule for x in fired if len(walk([x.target])) < len(walk([x.source]))][:1]
    return Counter(names)
