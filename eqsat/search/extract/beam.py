"""Extraction from a small e-graph by whole prices, which see fusion, batching and sharing.

The additive estimate only picks out the e-nodes that are part of some promising term. Each class
then keeps a few terms, each priced as a program of its own, and builds them from those that its
operands keep.
"""

import functools
import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeAlias

from eqsat import ir, tuning
from eqsat.cost import estimate
from eqsat.ir import Block, Head, Value
from eqsat.search.egraph.engine import Node
from eqsat.search.egraph.saturate import Space
from eqsat.search.settings import Settings

Nodes: TypeAlias = dict[int, list[Node]]  # by class


def extract(space: Space, settings: Settings) -> Block:
    """The cheapest term found for each result. It has no preference for the function as written."""
    function, graph = space.function, space.graph

    def estimate_of(head: Head) -> float:
        fused = [head.op.fusible] * len(head.operands)
        return sum(map(settings.model.charge, estimate(head, function.mesh, fused)))

    def price_of(term: Value) -> float:
        return settings.price(function.with_body(function.body.with_roots([term]))).objective

    roots = [graph.class_of[x] for x in function.body.roots]
    budget = min(settings.effort, tuning.MOST_FREE_EFFORT) * tuning.BEAM_PRICES
    with settings.phase("extract"):
        terms = _cheapest(graph.nodes, roots, estimate_of, price_of, budget)
    return function.body.with_roots(terms)


def _cheapest(
    nodes: Sequence[Sequence[Node]],
    roots: Sequence[int],
    weight: Callable[[Head], float],
    price: Callable[[Value], float],
    budget: float,
) -> list[Value]:
    """A term for each root, found with about ``budget`` prices."""
    weight, price = functools.cache(weight), functools.cache(price)
    promising = _promising(nodes, roots, weight, max(1, round(budget / tuning.PRICES_PER_NODE)))
    width = max(2, round(budget / max(1, len(promising))))
    kept: dict[int, dict[object, Value]] = {c: {} for c in promising}

    def guess(candidate: tuple[Head, tuple[Value, ...]]) -> float:
        head, operands = candidate
        return weight(head) + sum(map(price, dict.fromkeys(operands)))

    for _ in range(tuning.BEAM_SWEEPS):
        for c, members in promising.items():
            candidates = [
                (head, operands)
                for head, children in members
                for operands in itertools.product(*[kept[x].values() for x in children])
            ]
            for head, operands in sorted(candidates, key=guess)[:width]:
                term, kind = head(*operands), _kind(head.op)
                if kind not in kept[c] or price(term) < price(kept[c][kind]):
                    kept[c][kind] = term
    return [min(kept[c].values(), key=price) for c in roots]


def _kind(op: ir.Op) -> object:
    """Terms that end in different kinds of op fuse differently with their users."""
    return op.fusible, isinstance(op, ir.Layout), isinstance(op, ir.Bilinear)


def _promising(
    nodes: Sequence[Sequence[Node]],
    roots: Sequence[int],
    weight: Callable[[Head], float],
    most: int,
) -> Nodes:
    """The nodes of the best terms of the roots, about ``most`` of them. Operands come first."""
    inside, best = _inside(nodes, weight)
    below: dict[int, set[int]] = {}  # the classes of each class's best term
    for c, node in best.items():
        below[c] = {c}.union(*[below[x] for x in node.children])

    # How much dearer a root's best term becomes if it has to use each class, and each node.
    ranked: list[tuple[float, int, Node]] = []
    reached: set[int] = set()
    queue = [(0.0, c) for c in dict.fromkeys(roots)]
    while queue:
        detour, c = heapq.heappop(queue)
        if c in reached:
            continue
        reached.add(c)
        for node in _distinct(nodes[c]):
            if not any(c in below[x] for x in node.children):
                total = weight(node.head) + sum(inside[x] for x in dict.fromkeys(node.children))
                ranked.append((extra := detour + max(0, total - inside[c]), c, node))
                for x in node.children:
                    heapq.heappush(queue, (extra, x))
    ranked.sort(key=lambda entry: entry[0])
    chosen: defaultdict[int, list[Node]] = defaultdict(list)
    for _, c, node in ranked[:most]:
        chosen[c].append(node)
    needed = set(roots).union(*[node.children for _, _, node in ranked[:most]])
    used = set().union(*[below[c] for c in needed])
    return {c: list(dict.fromkeys([node, *chosen[c]])) for c, node in best.items() if c in used}


def _inside(
    nodes: Sequence[Sequence[Node]], weight: Callable[[Head], float]
) -> tuple[dict[int, float], dict[int, Node]]:
    """Each class's least estimate as a tree, and the node that has it: Knuth's algorithm."""
    users: defaultdict[int, list[tuple[int, Node]]] = defaultdict(list)
    queue: list[tuple[float, int, int]] = []
    ready: list[Node] = []

    def push(c: int, node: Node) -> None:
        total = weight(node.head) + sum(inside[x] for x in dict.fromkeys(node.children))
        heapq.heappush(queue, (total, c, len(ready)))
        ready.append(node)

    inside: dict[int, float] = {}
    best: dict[int, Node] = {}
    for c, members in enumerate(nodes):
        for node in members:
            for x in dict.fromkeys(node.children):
                users[x].append((c, node))
            if not node.children:
                push(c, node)
    while queue:
        total, c, index = heapq.heappop(queue)
        if c not in inside:
            inside[c], best[c] = total, ready[index]
            for user, node in users[c]:
                if user not in inside and all(x in inside for x in node.children):
                    push(user, node)
    return inside, best


def _distinct(members: Sequence[Node]) -> list[Node]:
    """One of the two orders of a commutative op's operands."""
    found: dict[object, Node] = {}
    for node in members:
        commutes = isinstance(node.head.op, ir.Combining)
        found.setdefault((node.head, *(sorted(node.children) if commutes else node.children)), node)
    return list(found.values())
