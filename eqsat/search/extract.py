"""The cheapest program in an e-graph, with shared work counted once."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from eqsat.cost import estimate
from eqsat.ir import Block, Head, Value
from eqsat.search import exact
from eqsat.search.egraph import Node
from eqsat.search.flow import proposals
from eqsat.search.problem import Choice, Option, Options, Problem, labels, split, weight
from eqsat.search.saturate import Space
from eqsat.search.settings import Settings

_NOVELTY = 0.002  # a new op must beat the input's by this share, so that ties change nothing
_EXACT_OPTIONS = 150  # a part of the problem with at most this many goes to the solver whole
_SOLVER_WORK = 0.02  # deterministic seconds for each part


class Extraction(NamedTuple):
    block: Block
    proven: bool  # that no program in the e-graph has a lower estimate
    rules: Counter[str]  # that made its new ops


def extract(
    space: Space, settings: Settings, surcharge: Callable[[Head], float] | None = None
) -> Extraction:
    """``surcharge`` is added to the estimate of each op that the input does not have."""
    with settings.phase("extract"):
        block, class_of = space.function.body, space.graph.class_of
        given = {(class_of[v], v.head, tuple([class_of[x] for x in v.args])) for v in block.values}
        chosen: dict[int, Node] = {}
        options = _options(space, settings, given, surcharge, chosen)
        roots = [class_of[x] for x in block.roots]
        problem = Problem.of(options, [c for c in roots if c not in chosen])
        fanout = _fanout(problem, given, roots)
        written = {c for c, _, _ in given}
        proven = True
        for part in split(problem):
            choice, optimal = _solve(part, fanout, written, settings)
            chosen.update(labels(choice))
            proven &= optimal
        values = _build(chosen, roots)
        rules = _rules(space, {c: chosen[c] for c in values if (c, *chosen[c]) not in given})
        return Extraction(block.with_roots([values[c] for c in roots]), proven, rules)


def _options(
    space: Space,
    settings: Settings,
    given: set[tuple[int, Head, tuple[int, ...]]],
    surcharge: Callable[[Head], float] | None,
    chosen: dict[int, Node],
) -> Options:
    """Each class's nodes with their weights. Classes that cost nothing go into ``chosen`` instead."""
    weights: dict[Head, tuple[float, float]] = {}
    for c, nodes in enumerate(space.graph.nodes):
        for node in nodes:
            if (head := node.head) not in weights:
                old = sum(map(settings.model.charge, estimate(head)))
                new = old * (1 + _NOVELTY) + 1e-6 + (surcharge(head) if surcharge else 0)
                weights[head] = old, new
            if (
                not node.children
                and not weights[head][0]
                and (c not in chosen or (c, *node) in given)
            ):
                chosen[c] = node
    free = frozenset(chosen)
    return {
        c: [
            Option(
                weights[node.head][(c, *node) not in given], frozenset(node.children) - free, node
            )
            for node in nodes
            if c not in node.children
        ]
        for c, nodes in enumerate(space.graph.nodes)
        if c not in free
    }


def _fanout(
    problem: Problem, given: set[tuple[int, Head, tuple[int, ...]]], roots: list[int]
) -> dict[int, int]:
    """How many of the input's ops use each cycle's value, in whichever form."""
    cycle_of = {c: i for i, cycle in enumerate(problem.cycles) for c in cycle}
    edges = {
        (cycle_of.get(c), cycle_of.get(child)) for c, _, children in given for child in children
    }
    uses = Counter(child for user, child in edges if user != child)
    uses.update({cycle_of.get(c) for c in roots})
    return {c: uses[i] for c, i in cycle_of.items() if uses[i] > 1}


def _solve(
    part: Problem, fanout: dict[int, int], written: set[int], settings: Settings
) -> tuple[Choice, bool]:
    if part.size == len(part.options):
        return {c: options[0] for c, options in part.options.items()}, True
    found = proposals(part, fanout)
    best = min(found, key=weight)
    if settings.out_of_time:
        return best, False
    work = settings.effort * _SOLVER_WORK
    if part.size <= settings.effort * _EXACT_OPTIONS:
        return exact.solve(part, best, work)
    # Too large to solve whole: find the best mixture of the proposals and the input.
    allowed = written.union(*found)
    options = {
        c: [option for option in choices if option.children <= allowed]
        for c, choices in part.options.items()
        if c in allowed
    }
    return exact.solve(Problem.of(options, part.roots), best, work)[0], False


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


def _rules(space: Space, new: dict[int, Node]) -> Counter[str]:
    """For each new node, the earliest rule that put its head in its class."""
    names = [step.rule for step in space.steps if space.graph.class_of[step.source] in new]
    for c, node in new.items():
        fired = space.graph.fired.get(c, ())
        names += [x.rule for x in fired if node.head in (x.target.head, x.source.head)][:1]
    return Counter(names)
