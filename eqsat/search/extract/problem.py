"""Extraction as a problem on plain numbers.

Choose one option for each e-class that is needed, at least total weight and without a cycle. A
class is needed if it is a root or a child of a chosen option. It is paid for once however many need
it, which makes the problem NP-hard.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import networkx as nx


class Option(NamedTuple):
    """One way to compute an e-class from others: an e-node, or a whole kernel."""

    weight: float
    children: frozenset[int]
    label: Any  # what the option stands for, which only the caller reads


Options: TypeAlias = dict[int, list[Option]]
Choice: TypeAlias = dict[int, Option]


@dataclass
class Problem:
    options: Options
    roots: list[int]
    # The strongly connected components, children first. In an e-graph, the classes of one are
    # usually forms of one value (whole, sliced, transposed), each of which can be made of another.
    components: list[list[int]]

    @classmethod
    def of(cls, options: Options, roots: Iterable[int]) -> "Problem":
        """The problem without the classes that no choice can need."""
        roots = list(dict.fromkeys(roots))
        components = strong_components(dependencies(options, roots))
        return cls(
            {c: options[c] for component in components for c in component}, roots, components
        )

    @property
    def size(self) -> int:
        return sum(map(len, self.options.values()))

    def component_numbers(self) -> dict[int, int]:
        """For each class, the index of its component."""
        return {c: i for i, component in enumerate(self.components) for c in component}

    def fanout(self, ops: Iterable[tuple[int, Iterable[int]]]) -> dict[int, int]:
        """For each class, how many users its value has in any form, where that is more than one.

        ``ops`` are those of a program, each as its class and its operands' classes.
        """
        component_of = self.component_numbers()
        edges = {(component_of.get(c), component_of.get(x)) for c, xs in ops for x in xs}
        users = Counter(child for user, child in edges if user != child)
        users.update({component_of[c] for c in self.roots})
        return {c: users[i] for c, i in component_of.items() if users[i] > 1}

    def needed(self, choice: Choice) -> Choice:
        """The part of a choice that the roots lead to."""
        needed = {c: choice[c] for c in self.roots}
        stack = list(needed.values())
        while stack:
            for child in stack.pop().children:
                if child not in needed:
                    needed[child] = option = choice[child]
                    stack.append(option)
        return needed


def weight(choice: Choice) -> float:
    return sum([option.weight for option in choice.values()])


def children_of(options: list[Option]) -> set[int]:
    """The classes that any of these options needs."""
    return {child for option in options for child in option.children}


def dependencies(options: Options, roots: Iterable[int]) -> "nx.DiGraph[int]":
    """An edge from each class that the roots lead to, to each child of its options."""
    children: dict[int, list[int]] = {}
    stack = list(roots)[::-1]
    while stack:
        if (c := stack.pop()) not in children:
            children[c] = sorted(children_of(options[c]))
            stack += children[c]
    graph: nx.DiGraph[int] = nx.DiGraph()
    graph.add_nodes_from(children)
    graph.add_edges_from([(c, x) for c, xs in children.items() for x in xs])
    return graph


def strong_components(graph: "nx.DiGraph[int]") -> list[list[int]]:
    """Each after those that it has an edge to, which is the order of Tarjan's algorithm."""
    return [sorted(component) for component in nx.strongly_connected_components(graph)]
