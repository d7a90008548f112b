"""Makes an extraction problem small: removes what leaves no choice, and splits the rest."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import networkx as nx

from eqsat.search.extract.problem import (
    Choice,
    Option,
    Options,
    Problem,
    children_of,
    dependencies,
    strong_components,
)


class Folded(NamedTuple):
    """The label of an option whose weight includes that of classes that only it needed."""

    label: Any
    absorbed: list[tuple[int, Option]]


def split(problem: Problem) -> list[Problem]:
    """Independent, smaller problems. ``labels`` reads their solutions."""
    forced = _forced(problem)
    options = _folded(problem, forced)
    # Most forced classes are left with one option and no edge. Together they make the first part.
    needed = {x for choices in options.values() for x in children_of(choices)}
    decided = {
        c: options[c]
        for c in forced
        if len(options[c]) == 1 and not options[c][0].children and c not in needed
    }
    parts = [Problem(decided, list(decided), [[c] for c in decided])]
    graph = dependencies(options, [c for c in forced if c not in decided])
    part_of: dict[int, Problem] = {}
    for classes in nx.weakly_connected_components(graph):
        parts.append(part := Problem({}, [], []))
        part_of.update(dict.fromkeys(classes, part))
    for component in strong_components(graph):
        part = part_of[component[0]]
        part.components.append(component)
        part.options.update({c: options[c] for c in component})
        part.roots += [c for c in component if c in forced]
    return parts


def labels(choice: Choice) -> Iterator[tuple[int, Any]]:
    """The labels that a choice in one of the problems of ``split`` picks in the original."""
    stack, seen = list(choice.items()), set()
    while stack:
        c, option = stack.pop()
        if c not in seen:
            seen.add(c)
            yield c, option.label.label
            stack += option.label.absorbed


def _forced(problem: Problem) -> dict[int, None]:
    """The classes that every choice needs: the roots, and what all options of one of them need."""
    forced = dict.fromkeys(problem.roots)
    stack = list(forced)
    while stack:
        first, *others = (option.children for option in problem.options[stack.pop()])
        found = sorted(first.intersection(*others).difference(forced))
        forced.update(dict.fromkeys(found))
        stack += found
    return forced


def _folded(problem: Problem, forced: dict[int, None]) -> Options:
    """The options, without the classes that leave no choice.

    A class with one option and one user becomes part of that user's options. A forced class is
    paid for anyway, so an edge to it matters only where it could close a cycle.
    """
    component_of = problem.component_numbers()
    users = Counter([x for options in problem.options.values() for x in children_of(options)])
    remaining: Options = {}
    absorbable: Choice = {}

    def fold(option: Option, component: int) -> Option:
        weight, children, absorbed = option.weight, set[int](), []
        for child in option.children:
            if inner := absorbable.get(child):
                weight += inner.weight
                children |= inner.children
                absorbed.append((child, inner))
            elif child not in forced or component_of[child] == component:
                children.add(child)
        return Option(weight, frozenset(children), Folded(option.label, absorbed))

    for number, component in enumerate(problem.components):
        for c in component:
            options = _undominated([fold(option, number) for option in problem.options[c]])
            no_choice = len(options) == 1 and len(component) == 1 and c not in forced
            if no_choice and (users[c] == 1 or options[0].weight == 0):
                absorbable[c] = options[0]
            else:
                remaining[c] = options
    return remaining


def _undominated(options: list[Option]) -> list[Option]:
    """Without each option that weighs no less than another, and needs all that the other needs."""
    if len(options) == 1:
        return options
    kept: list[Option] = []
    for option in sorted(options, key=lambda option: (option.weight, len(option.children))):
        if not any(other.children <= option.children for other in kept):
            kept.append(option)
    return kept
