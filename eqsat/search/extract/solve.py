"""Solves an extraction problem: exactly if it is small, else by recombining good choices.

A large problem is too much for CP-SAT. Area flow proposes choices for it in linear time, and
CP-SAT takes the best of two choices in each place where they differ.
"""

import math
from collections.abc import Callable, Mapping, Set
from typing import Any, NamedTuple

from eqsat import tuning
from eqsat.search.extract.flow import Flow
from eqsat.search.extract.presolve import labels, split
from eqsat.search.extract.problem import Choice, Option, Problem, weight
from eqsat.search.settings import Settings


class Solution(NamedTuple):
    labels: dict[int, Any]  # of the option chosen for each needed class
    proven: bool  # that no choice weighs less


def solve(
    problem: Problem, fanout: Mapping[int, int], given: Set[int], settings: Settings
) -> Solution:
    """``given`` are the classes of the input, and ``fanout`` counts their users there."""
    solver, chosen, proven = _Solver(fanout, given, settings), dict[int, Any](), True
    for part in split(problem):
        choice, optimal = solver.solve(part)
        chosen.update(labels(choice))
        proven = proven and optimal
    return Solution(chosen, proven)


_Method = Callable[[Problem], tuple[Choice, bool]]  # a choice, and whether it is the best


class _Solver:
    def __init__(self, fanout: Mapping[int, int], given: Set[int], settings: Settings) -> None:
        self.fanout, self.given, self.settings = fanout, given, settings
        self._solved: dict[object, tuple[list[tuple[int, int]], bool]] = {}

    def solve(self, problem: Problem) -> tuple[Choice, bool]:
        if problem.size <= self.settings.effort * tuning.EXACT_OPTIONS:
            choice, proven = self._cached(problem, self._exactly)
            if proven:
                return choice, True
        return self._cached(problem, self._by_recombining)

    def _exactly(self, problem: Problem) -> tuple[Choice, bool]:
        known = Flow(problem, self.fanout).propose(self._expected_users(problem))
        if weight(known) == 0:
            return known, True
        from eqsat.search.extract import exact  # OR-Tools is slow to import, and often not needed

        work = tuning.SOLVER_WORK * self.settings.effort**tuning.SOLVER_WORK_GROWTH
        return exact.solve(problem, known, work)

    def _by_recombining(self, problem: Problem) -> tuple[Choice, bool]:
        """Recombine the best choice among the input's classes with the best optimistic ones."""
        effort = self.settings.effort
        flow, expected = Flow(problem, self.fanout), self._expected_users(problem)
        written = Flow(_restricted(problem, self.given, problem.roots), self.fanout)
        start = {c: option.label for c, option in written.propose(expected).items()}
        best = self._refined(flow, start or flow.propose(expected))
        proposals: list[Choice] = []
        while len(proposals) < tuning.PROPOSALS * math.sqrt(effort):
            if self.settings.out_of_time or (proposal := flow.propose(expected)) in proposals:
                break
            proposals.append(proposal)
            expected.update({c: len(users) for c, users in flow.users(proposal).items()})
        for proposal in sorted(proposals, key=weight)[: math.ceil(effort)]:
            before, best = best, self._recombined(problem, best, proposal)
            if _is_clearly_lighter(best, before):
                best = self._refined(flow, best)
        return best, False

    def _refined(self, flow: Flow, choice: Choice) -> Choice:
        for _ in range(tuning.REFINEMENTS):
            if self.settings.out_of_time:
                break
            before, choice = choice, self._recombined(flow.problem, choice, flow.refine(choice))
            if not _is_clearly_lighter(choice, before):
                break
        return choice

    def _recombined(self, problem: Problem, a: Choice, b: Choice) -> Choice:
        """The best choice that needs only classes of ``a`` or ``b``, and all that both need.

        That leaves small, independent problems: one for each place where the two differ.
        """
        if a == b:
            return a
        both: Choice = {}
        for part in split(_restricted(problem, a.keys() | b.keys(), sorted(a.keys() & b.keys()))):
            choice, _ = self._cached(part, self._exactly)
            both.update(labels(choice))
        return min(a, b, problem.needed(both), key=weight)

    def _expected_users(self, problem: Problem) -> dict[int, float]:
        """At first, each form of a value is expected to serve all of the value's users."""
        return {c: self.fanout.get(c, 1) for c in problem.options}

    def _cached(self, problem: Problem, method: _Method) -> tuple[Choice, bool]:
        """Repeated layers pose the same problem under other numbers, which is solved once."""
        if all(len(options) == 1 for options in problem.options.values()):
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


def _is_clearly_lighter(choice: Choice, other: Choice) -> bool:
    return weight(choice) < (1 - tuning.REFINEMENT_GAIN) * weight(other)


def _restricted(problem: Problem, classes: Set[int], roots: list[int]) -> Problem:
    """The problem with only these classes. Each option's label is that option in ``problem``."""
    options = {
        c: [Option(o.weight, o.children, o) for o in options if o.children <= classes]
        for c, options in problem.options.items()
        if c in classes
    }
    return Problem.of(options, roots)
