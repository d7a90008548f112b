"""Solving an extraction problem: exactly if it is small, else by crossing good choices exactly."""

import math
from collections.abc import Callable, Mapping, Set

from eqsat.search.extract import exact
from eqsat.search.extract.flow import Flow
from eqsat.search.extract.problem import Choice, Option, Problem, labels, split, weight
from eqsat.search.settings import Settings

_EXACT_OPTIONS = 400  # a problem with at most this many goes to the solver whole
_SOLVER_WORK = 0.02  # deterministic seconds for each call
_PROPOSALS = 5
_POLISHES = 3

Solution = tuple[Choice, bool]


class Solver:
    def __init__(self, fanout: Mapping[int, int], given: Set[int], settings: Settings) -> None:
        """``given`` are the classes of the input, and ``fanout`` their users there."""
        self.fanout, self.given, self.settings = fanout, given, settings
        self._solved: dict[object, tuple[list[tuple[int, int]], bool]] = {}

    def solve(self, problem: Problem) -> Solution:
        """A choice, and whether it is proven to be the best."""
        if problem.size <= self.settings.effort * _EXACT_OPTIONS:
            choice, proven = self._once(problem, self._exactly)
            if proven:
                return choice, True
        return self._once(problem, self._by_crossing)

    def _by_crossing(self, problem: Problem) -> Solution:
        effort = self.settings.effort
        flow, expected = Flow(problem, self.fanout), self._optimistic(problem)
        written = Flow(_restricted(problem, self.given, problem.roots), self.fanout)
        best = self._polished(flow, {c: o.label for c, o in written.propose(expected).items()})
        bold: list[Choice] = []
        while len(bold) < _PROPOSALS * math.sqrt(effort) and not self.settings.out_of_time:
            if (proposal := flow.propose(expected)) in bold:
                break
            bold.append(proposal)
            expected.update({c: len(users) for c, users in flow.users(proposal).items()})
        for proposal in sorted(bold, key=weight)[: math.ceil(effort)]:
            best = self._cross(problem, best, self._polished(flow, proposal))
        return best, False

    def _polished(self, flow: Flow, choice: Choice) -> Choice:
        for _ in range(_POLISHES):
            if self.settings.out_of_time:
                break
            before, choice = choice, self._cross(flow.problem, choice, flow.polish(choice))
            if weight(choice) > 0.998 * weight(before):
                break
        return choice

    def _cross(self, problem: Problem, a: Choice, b: Choice) -> Choice:
        """The best choice among the classes of either that has all the classes of both.

        That leaves small, independent problems: one for each place where the two differ.
        """
        if a == b:
            return a
        crossed: Choice = {}
        for part in split(_restricted(problem, a.keys() | b.keys(), sorted(a.keys() & b.keys()))):
            crossed.update(labels(self._once(part, self._exactly)[0]))
        return min(a, b, problem.needed(crossed), key=weight)

    def _optimistic(self, problem: Problem) -> dict[int, float]:
        return {c: self.fanout.get(c, 1) for c in problem.options}

    def _exactly(self, problem: Problem) -> Solution:
        known = Flow(problem, self.fanout).propose(self._optimistic(problem))
        return exact.solve(problem, known, self.settings.effort**1.5 * _SOLVER_WORK)

    def _once(self, problem: Problem, method: Callable[[Problem], Solution]) -> Solution:
        """Repeated layers pose the same problem, which is solved once."""
        if problem.size == len(problem.options):
            return {c: options[0] for c, options in problem.options.items()}, True
        classes = list(problem.options)
        index = {c: i for i, c in enumerate(classes)}
        rows = (
            tuple([(o.weight, frozenset([index[x] for x in o.children])) for o in options])
            for options in problem.options.values()
        )
        key = (method, tuple([index[c] for c in problem.roots]), *rows)
        if key not in self._solved:
            choice, proven = method(problem)
            picks = [(index[c], problem.options[c].index(option)) for c, option in choice.items()]
            self._solved[key] = picks, proven
        picks, proven = self._solved[key]
        return {classes[i]: problem.options[classes[i]][j] for i, j in picks}, proven


def _restricted(problem: Problem, classes: Set[int], roots: list[int]) -> Problem:
    """Each option's label is that option in ``problem``."""
    options = {
        c: [Option(o.weight, o.children, o) for o in choices if o.children <= classes]
        for c, choices in problem.options.items()
        if c in classes
    }
    return Problem.of(options, roots)
