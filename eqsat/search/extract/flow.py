"""A good choice in linear time, by sharing each class's cost among its expected users.

Technology mappers call this area flow. Unlike a greedy choice, it finds changes that pay only if
every user of a value takes part. Where no value has two users it is the dynamic program on trees,
and finds the optimum.

The classes of a strongly connected component are taken to be *forms* of one value, which convert
into each other: the whole tensor and its slices, say.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import TypeAlias

from eqsat.search.extract.problem import Choice, Option, Problem

_CALLER = -1  # stands for the user of a root

# A class, an option's weight, its children outside and inside the class's component, and itself.
_Row: TypeAlias = tuple[int, float, tuple[int, ...], tuple[int, ...], Option]


class Flow:
    def __init__(self, problem: Problem, fanout: Mapping[int, int]) -> None:
        """``fanout`` counts the users of a class's value, in any form. It is 1 unless given."""
        self.problem, self.fanout = problem, fanout
        self._component_of = problem.component_numbers()
        self._rows: list[list[_Row]] = []  # for each component
        # The least that a class costs if the other forms of each value are at hand.
        self._conversion: dict[int, float] = {}
        for component in problem.components:
            members, rows = set(component), []
            for c in component:
                least = math.inf
                for option in problem.options[c]:
                    outer, inner = option.children - members, option.children & members
                    rows.append((c, option.weight, tuple(outer), tuple(inner), option))
                    least = min(least, option.weight + sum([self._conversion[x] for x in outer]))
                self._conversion[c] = least
            self._rows.append(rows)

    def propose(self, expected: Mapping[int, float]) -> Choice:
        """An optimistic choice, which counts on ``expected`` users sharing each class.

        It is empty if every choice has a cycle or needs a class without options.
        """
        share: dict[int, float] = {}  # what one user pays for a class
        choice: Choice = {}
        for i, component in enumerate(self.problem.components):
            cost, best = self._cheapest(i, share)
            choice.update(best)
            # All users of the value share its cheapest form, and those of a form share the rest.
            least = min(cost.values())
            common = least / self.fanout.get(component[0], 1)
            for c, total in cost.items():
                share[c] = common + (total - least) / expected[c] if c in best else math.inf
        return self.problem.needed(choice) if all(c in choice for c in self.problem.roots) else {}

    def refine(self, choice: Choice) -> Choice:
        """A choice in which each user pays in full for what, under ``choice``, only it needs."""
        users = self.users(choice)
        share: dict[int, float] = {}
        for i, component in enumerate(self.problem.components):
            used = [c for c in component if c in users]
            if len(set().union(*[users[c] for c in used])) < 2:
                share.update(self._cheapest(i, share)[0])
                continue
            share.update(self._cheapest(i, share, at_hand=used)[0])
            for c in used:
                if len(users[c]) == 1:
                    of_others = [x for x in used if users[x] != users[c]]
                    share[c] = self._cheapest(i, share, at_hand=of_others)[0][c]
        return self._choose(share)

    def users(self, choice: Choice) -> dict[int, set[int]]:
        """For each class, the other components that use it."""
        users = defaultdict(set, {c: {_CALLER} for c in self.problem.roots})
        for c, option in choice.items():
            for child in option.children:
                if (user := self._component_of[c]) != self._component_of[child]:
                    users[child].add(user)
        return users

    def _choose(self, share: dict[int, float]) -> Choice:
        """Choose from the roots down, when it is known which forms of a value are wanted."""
        component_of = self._component_of
        choice: Choice = {}
        further = dict(self._conversion)  # what a class costs on top of what is wanted already
        wanted: defaultdict[int, list[int]] = defaultdict(list)  # by component

        def want(c: int) -> None:
            if c not in wanted[i := component_of[c]]:
                wanted[i].append(c)
                further.update(self._cheapest(i, further, at_hand=wanted[i])[0])

        for root in self.problem.roots:
            want(root)
        for i in reversed(range(len(self.problem.components))):
            if forms := wanted.get(i):
                cost, best = self._cheapest(i, share)
                plans = [self._plan(first, cost[first], best, forms, further) for first in forms]
                _, cheapest = min(plans, key=lambda plan: plan[0])
                for c, option in cheapest.items():
                    choice[c] = option
                    for child in sorted(option.children):
                        if component_of[child] != i:
                            want(child)
        return choice

    def _plan(
        self, first: int, total: float, best: Choice, forms: list[int], further: Mapping[int, float]
    ) -> tuple[float, Choice]:
        """Make ``first`` by ``best``, and then the other ``forms``, each as cheaply as can be."""
        component = self._component_of[first]
        made: Choice = {}
        stack = [first]
        while True:
            while stack:
                if (c := stack.pop()) not in made:
                    made[c] = best[c]
                    stack += [x for x in best[c].children if self._component_of[x] == component]
            if not (missing := [c for c in forms if c not in made]):
                return total, made
            cost, best = self._cheapest(component, further, at_hand=made)
            stack = [min(missing, key=cost.__getitem__)]
            total += cost[stack[0]]

    def _cheapest(
        self, component: int, prices: Mapping[int, float], at_hand: Collection[int] = ()
    ) -> tuple[dict[int, float], Choice]:
        """Each form's cost and option, given the prices of other values. This is Bellman-Ford."""
        cost = dict.fromkeys(self.problem.components[component], math.inf)
        for c in at_hand:
            cost[c] = 0
        best: Choice = {}
        conversions = []
        for c, total, outer, inner, option in self._rows[component]:
            for child in outer:
                total += prices[child]
            if inner:
                conversions.append((c, total, inner, option))
            elif total < cost[c]:
                cost[c], best[c] = total, option
        improved = bool(conversions)
        while improved:
            improved = False
            for c, total, inner, option in conversions:
                for child in inner:
                    total += cost[child]
                if total < cost[c]:
                    cost[c], best[c], improved = total, option, True
        return cost, best
