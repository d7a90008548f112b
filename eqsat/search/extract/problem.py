"""Extraction as a problem on plain numbers, and making that problem small.

Choose one option for each class that is needed, at least total weight and without a cycle. A class
is needed if it is a root or a child of a chosen option, and is paid for once however many need it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias


class Option(NamedTuple):
    weight: float
    children: frozenset[int]
    label: Any  # the caller's


Options: TypeAlias = dict[int, list[Option]]
Choice: TypeAlias = dict[int, Option]


@dataclass
class Problem:
    options: Options
    roots: list[int]
    cycles: list[list[int]]  # the strongly connected components, children first

    @classmethod
    def of(cls, options: Options, roots: Iterable[int]) -> "Problem":
        roots = list(dict.fromkeys(roots))
        cycles = _components(options, roots)
        return cls({c: options[c] for cycle in cycles for c in cycle}, roots, cycles)

    @property
    def size(self) -> int:
        return sum(map(len, self.options.values()))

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


class Folded(NamedTuple):
    """The label of an option that has swallowed classes that only it needed."""

    label: Any
    swallowed: list[tuple[int, Option]]


def split(problem: Problem) -> list[Problem]:
    """Independent, smaller problems. ``labels`` reads their solutions."""
    options = problem.options
    cycle_of = {c: i for i, cycle in enumerate(problem.cycles) for c in cycle}
    forced = dict.fromkeys(problem.roots)
    stack = list(forced)
    while stack:
        first, *others = (option.children for option in options[stack.pop()])
        stack += (found := sorted(first.intersection(*others).difference(forced)))
        forced.update(dict.fromkeys(found))
    users: defaultdict[int, int] = defaultdict(int)
    for choices in options.values():
        for child in {child for option in choices for child in option.children}:
            users[child] += 1

    reduced: Options = {}
    private: Choice = {}
    for cycle in problem.cycles:
        for c in cycle:
            here, rewritten = cycle_of[c], []
            for option in options[c]:
                total, children, swallowed = option.weight, set[int](), []
                for child in option.children:
                    if inner := private.get(child):
                        total += inner.weight
                        children |= inner.children
                        swallowed.append((child, inner))
                    elif child not in forced or cycle_of[child] == here:
                        children.add(child)
                rewritten.append(
                    Option(total, frozenset(children), Folded(option.label, swallowed))
                )
            kept = _undominated(rewritten) if len(rewritten) > 1 else rewritten
            if (
                len(kept) == len(cycle) == 1
                and c not in forced
                and (users[c] == 1 or not kept[0].weight)
            ):
                private[c] = kept[0]
            else:
                reduced[c] = kept
    return _parts(Problem.of(reduced, forced), forced)


def labels(choice: Choice) -> Iterator[tuple[int, Any]]:
    """The labels that a choice in one of the problems of ``split`` picks in the original."""
    stack, seen = list(choice.items()), set()
    while stack:
        c, option = stack.pop()
        if c not in seen:
            seen.add(c)
            yield c, option.label.label
            stack += option.label.swallowed


def _undominated(options: list[Option]) -> list[Option]:
    kept: list[Option] = []
    for option in sorted(options, key=lambda option: (option.weight, len(option.children))):
        if not any(other.children <= option.children for other in kept):
            kept.append(option)
    return kept


def _parts(problem: Problem, roots: dict[int, None]) -> list[Problem]:
    parent = {c: c for c in problem.options}

    def find(c: int) -> int:
        while parent[c] != c:
            parent[c] = parent[parent[c]]
            c = parent[c]
        return c

    for c, choices in problem.options.items():
        for child in {child for option in choices for child in option.children}:
            parent[find(child)] = find(c)
    parts: dict[int, Problem] = {}
    for cycle in problem.cycles:
        part = parts.setdefault(find(cycle[0]), Problem({}, [], []))
        part.cycles.append(cycle)
        part.options.update({c: problem.options[c] for c in cycle})
        part.roots += [c for c in cycle if c in roots]
    return list(parts.values())


def _components(options: Options, roots: Sequence[int]) -> list[list[int]]:
    """Tarjan's algorithm. networkx has it too, but takes longer to import than this to run."""

    def children(c: int) -> Iterator[int]:
        return iter(sorted({child for option in options[c] for child in option.children}))

    done = 1 << 60
    low: dict[int, int] = {}
    open_classes: list[int] = []
    components = []
    for root in roots:
        if root in low:
            continue
        low[root] = len(open_classes)
        calls = [(root, len(open_classes), children(root))]
        open_classes.append(root)
        while calls:
            c, index, rest = calls[-1]
            for child in rest:
                if child not in low:
                    low[child] = len(open_classes)
                    calls.append((child, len(open_classes), children(child)))
                    open_classes.append(child)
                    break
                if low[child] < low[c]:
                    low[c] = low[child]
            else:
                calls.pop()
                if low[c] == index:
                    components.append(open_classes[index:])
                    low.update(dict.fromkeys(open_classes[index:], done))
                    del open_classes[index:]
                elif low[c] < low[calls[-1][0]]:
                    low[calls[-1][0]] = low[c]
    return components
