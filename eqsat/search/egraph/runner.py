"""Runs rules on an e-graph, one iteration at a time, until nothing changes or a budget ends."""

import math

from eqsat import tuning
from eqsat.rewrite import Direction, Instance, Trigger
from eqsat.search.egraph.engine import EGraph, Frozen
from eqsat.search.egraph.matcher import Matcher
from eqsat.search.settings import Settings
from eqsat.search.stop import INSTANCE_LIMIT, ITERATION_LIMIT, NODE_LIMIT, SATURATED, TIME_LIMIT


class Runner:
    """Each direction runs as its trigger says."""

    def __init__(self, matcher: Matcher, settings: Settings) -> None:
        self.egraph = EGraph(matcher.watched())
        self._matcher, self._settings = matcher, settings
        self._installed: set[tuple[Instance, bool]] = set()
        self._has_last_phase = any(
            direction.trigger & Trigger.LAST
            for rule in settings.rules
            for direction in rule.directions
        )

    def install(self, instance: Instance, nearby: bool) -> bool:
        """Whether the e-graph did not have the instance yet."""
        if (instance, nearby) in self._installed:
            return False
        self._installed.add((instance, nearby))
        self.egraph.install(instance, nearby)
        return True

    def run(self, node_limit: float, instance_limit: float = math.inf) -> str:
        """Why it stopped. ``SATURATED`` here means only that what may run changes nothing."""
        for _ in range(max(1, round(self._settings.effort * tuning.ITERATIONS))):
            changed = self.egraph.step()
            if self._settings.out_of_time:
                return TIME_LIMIT
            if self.egraph.size > node_limit:
                return NODE_LIMIT
            if len(self._installed) > instance_limit:
                return INSTANCE_LIMIT
            for direction, instance in self._matcher.in_egraph(*self.egraph.news()):
                changed |= self._consider(direction, instance)
            if not changed:
                return SATURATED
        return ITERATION_LIMIT

    def finish(self) -> Frozen:
        """Run the directions that come last, on every class, and end the search."""
        for _ in range(tuning.LAST_ITERATIONS if self._has_last_phase else 0):
            for _, instance in self._matcher.in_egraph(*self.egraph.news(), only=Trigger.LAST):
                self.egraph.install(instance, nearby=False, ruleset="last")
            if not self.egraph.step("last"):
                break
        frozen = self.egraph.freeze()
        self.egraph.close()
        return frozen

    def _consider(self, direction: Direction, instance: Instance) -> bool:
        """Whether a new match gives the next iteration something to do."""
        if direction.trigger & Trigger.LAST:
            self.egraph.install(instance, nearby=False, ruleset="last")
        if direction.trigger & Trigger.ALWAYS:
            return self.install(instance, nearby=False)
        if direction.trigger & Trigger.NEARBY:
            return self.install(instance, nearby=True)
        return False
