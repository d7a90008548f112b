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
from eqsat.ir import Head, Value
from eqsat.search.egraph.engine import Node

Nodes: TypeAlias = dict[int, list[Node]]  # by class


def cheapest(
    nodes: Sequence[Sequence[Node]],
    roots: Sequence[int],
    estimate: Callable[[Head], float],
    price: Callable[[Value], float],
    budget: float,
) -> list[Value]:
    """A term for each root, found with about ``budget`` prices."""
    estimate, price = functools.cache(estimate), functools.cache(price)
    promising = _promising(nodes, roots, estimate, max(1, round(budget / tuning.PRICES_PER_NODE)))
    width = max(2, round(budget / len(promising)))
    kept: dict[int, dict[object, Value]] = {c: {} for c in promising}

    def guess(candidate: tuple[Head, tuple[Value, ...]]) -> float:
        head, operands = candidate
        return estimate(head) + sum(map(price, dict.fromkeys(operands)))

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
    estimate: Callable[[Head], float],
    most: int,
) -> Nodes:
    """The nodes of the best terms of the roots, about ``most`` of them. Operands come first."""
    inside, best = _inside(nodes, estimate)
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
                total = estimate(node.head) + sum(inside[x] for x in node.children)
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
    nodes: Sequence[Sequence[Node]], estimate: Callable[[Head], float]
) -> tuple[dict[int, float], dict[int, Node]]:
    """Each class's least estimate as a tree, and the node that has it: Knuth's algorithm."""
    users: defaultdict[int, list[tuple[int, Node]]] = defaultdict(list)
    queue: list[tuple[float, int, int]] = []
    ready: list[Node] = []

    def push(c: int, node: Node) -> None:
        total = estimate(node.head) + sum(inside[x] for x in node.children)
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
