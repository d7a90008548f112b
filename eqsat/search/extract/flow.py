"""A good choice in linear time, by sharing each class's cost among its expected users.

Technology mappers call this area flow. Unlike a greedy choice, it finds changes that pay only if
every user of a value takes part. The classes of a cycle are forms of one value (whole, or sliced
one way or another), which convert into each other.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping

from eqsat.search.extract.problem import Choice, Problem


class Flow:
    def __init__(self, problem: Problem, fanout: Mapping[int, int]) -> None:
        """``fanout`` counts the users of a class's value, in any form."""
        self.problem, self.fanout = problem, fanout
        self._cycle_of = {c: i for i, cycle in enumerate(problem.cycles) for c in cycle}
        self._again: dict[int, float] = {}  # the least cost of a form if its value is at hand
        self._options = []
        for cycle in problem.cycles:
            members, rows = set(cycle), []
            for c in cycle:
                self._again[c] = math.inf
                for option in problem.options[c]:
                    outer = tuple(option.children - members)
                    rows.append((c, option.weight, outer, tuple(option.children & members), option))
                    cost = option.weight + sum([self._again[x] for x in outer])
                    self._again[c] = min(self._again[c], cost)
            self._options.append(rows)

    def propose(self, expected: Mapping[int, float]) -> Choice:
        """A bold choice, which counts on ``expected`` users sharing each class."""
        share: dict[int, float] = {}  # what one user pays for a class
        choice: Choice = {}
        for i, cycle in enumerate(self.problem.cycles):
            cost, best = self._cheapest(i, share, ())
            choice.update(best)
            least = min(cost.values())
            common = least / self.fanout.get(cycle[0], 1)
            for c, total in cost.items():
                share[c] = common + (total - least) / expected[c] if total < math.inf else total
        return self.problem.needed(choice)

    def polish(self, choice: Choice) -> Choice:
        """A cautious choice, in which each user pays in full for what only it would need."""
        users = self.users(choice)
        share: dict[int, float] = {}
        for i, cycle in enumerate(self.problem.cycles):
            used = [c for c in cycle if c in users]
            shared = len(set().union(*[users[c] for c in used])) > 1
            share.update(self._cheapest(i, share, used * shared)[0])
            for c in used * shared:
                if len(users[c]) == 1:
                    others = [x for x in used if users[x] != users[c]]
                    share[c] = self._cheapest(i, share, others)[0][c]
        return self._choose(share)

    def users(self, choice: Choice) -> dict[int, set[int]]:
        """For each class, the other cycles that use it."""
        users = defaultdict(set, {c: {-1} for c in self.problem.roots})
        for c, option in choice.items():
            for child in option.children:
                if (user := self._cycle_of[c]) != self._cycle_of[child]:
                    users[child].add(user)
        return users

    def _choose(self, share: dict[int, float]) -> Choice:
        """Choose from the roots down, when it is known which forms of a value are wanted."""
        cycle_of = self._cycle_of
        choice: Choice = {}
        further = dict(self._again)  # what a class costs on top of what is wanted already
        wanted: defaultdict[int, list[int]] = defaultdict(list)

        def want(c: int) -> None:
            if c not in wanted[i := cycle_of[c]]:
                wanted[i].append(c)
                further.update(self._cheapest(i, further, wanted[i])[0])

        for root in self.problem.roots:
            want(root)
        for i in reversed(range(len(self.problem.cycles))):
            if forms := wanted.get(i):
                cost, best = self._cheapest(i, share, ())
                plans = [self._plan(i, first, cost[first], best, forms, further) for first in forms]
                for c, option in min(plans, key=lambda plan: plan[0])[1].items():
                    choice[c] = option
                    for child in sorted(option.children):
                        if cycle_of[child] != i:
                            want(child)
        return choice

    def _plan(
        self,
        cycle: int,
        first: int,
        total: float,
        best: Choice,
        forms: list[int],
        further: Mapping[int, float],
    ) -> tuple[float, Choice]:
        """Make ``first`` by ``best``, and then the other ``forms``, each as cheaply as can be."""
        made: Choice = {}
        stack = [first]
        while True:
            while stack:
                if (c := stack.pop()) not in made:
                    made[c] = best[c]
                    stack += [x for x in best[c].children if self._cycle_of[x] == cycle]
            if not (missing := [c for c in forms if c not in made]):
                return total, made
            cost, best = self._cheapest(cycle, further, made)
            stack = [min(missing, key=cost.__getitem__)]
            total += cost[stack[0]]

    def _cheapest(
        self, cycle: int, prices: Mapping[int, float], free: Collection[int]
    ) -> tuple[dict[int, float], Choice]:
        """Each form's cost and option, given the prices of other values and the forms at hand."""
        cost = dict.fromkeys(self.problem.cycles[cycle], math.inf)
        for c in free:
            cost[c] = 0
        best: Choice = {}
        conversions = []
        for c, total, outer, inner, option in self._options[cycle]:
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
