"""Good choices in linear time, by sharing each class's cost among its expected users.

Technology mappers call this area flow. Unlike a greedy choice, it finds changes that pay only if
every user of a value takes part.
"""

import math
from collections import Counter
from collections.abc import Mapping

from eqsat.search.problem import Choice, Problem

_PASSES = 3


def proposals(problem: Problem, fanout: Mapping[int, int]) -> list[Choice]:
    """``fanout`` is how many users each class, or another form of its value, had in the input."""
    expected = {c: float(fanout.get(c, 1)) for c in problem.options}
    found = []
    for _ in range(_PASSES):
        choice = problem.needed(_cheapest(problem, fanout, expected))
        if choice in found:
            break
        found.append(choice)
        uses = Counter(problem.roots)
        for option in choice.values():
            uses.update(option.children)
        expected.update(uses)
    return found


def _cheapest(problem: Problem, fanout: Mapping[int, int], expected: Mapping[int, float]) -> Choice:
    choice: Choice = {}
    share: dict[int, float] = {}  # what one user pays for a class
    options = problem.options
    for cycle in problem.cycles:
        # The classes of a cycle are forms of one value, and pay each other in full.
        cost = dict.fromkeys(cycle, math.inf)
        inner = []
        for c in cycle:
            for option in options[c]:
                total, inside = option.weight, []
                for child in option.children:
                    if child in cost:
                        inside.append(child)
                    else:
                        total += share[child]
                if inside:
                    inner.append((c, total, inside, option))
                elif total < cost[c]:
                    cost[c], choice[c] = total, option
        improved = bool(inner)
        while improved:
            improved = False
            for c, total, inside, option in inner:
                for child in inside:
                    total += cost[child]
                if total < cost[c]:
                    cost[c], choice[c], improved = total, option, True
        least = min(cost.values())
        common = least / max([fanout.get(c, 1) for c in cycle])
        for c in cycle:
            share[c] = common + (cost[c] - least) / expected[c] if cost[c] < math.inf else math.inf
    return choice
