"""An optimized program, with the figures of its search."""

import functools
from dataclasses import dataclass, field
from typing import Any

from eqsat.cost import Cost
from eqsat.garbage import without_cycle_collection
from eqsat.ir import Program
from eqsat.results import coverage
from eqsat.search.egraph.cache import EGraphs
from eqsat.search.explain.credit import rules_used
from eqsat.search.settings import Settings
from eqsat.search.state import Outcome


@dataclass(frozen=True)
class Optimization:
    """An optimized program, with its modelled cost and the input's."""

    program: Program
    before: Cost
    after: Cost
    stop_reason: str
    proven_optimal: bool  # within the e-graph, under extraction's additive estimate
    seconds: dict[str, float]  # by phase
    # For a program that XLA partitions: the partitioner that the search started from, and the cost
    # of its partition. ``before`` is the cost of XLA's own.
    partitioner: str | None
    partitioned: Cost | None
    input: Program = field(repr=False)
    settings: Settings = field(repr=False)
    outcomes: tuple[Outcome, ...] = field(repr=False)  # for each function
    egraphs: EGraphs = field(repr=False, default_factory=EGraphs)  # for further searches to use

    @functools.cached_property
    def rules(self) -> dict[str, int]:
        """How often the certificate uses each rule and move."""
        with without_cycle_collection():
            used = rules_used(stage for outcome in self.outcomes for stage in outcome.stages)
        return dict(used.most_common())

    @property
    def changed(self) -> bool:
        return self.program.functions != self.input.functions

    @property
    def notes(self) -> tuple[str, ...]:
        """What could not be optimized, and why."""
        return coverage.notes(self.input)

    @property
    def read(self) -> coverage.Coverage:
        """How much of the input the costs cover. With "none" they are empty sums, not prices."""
        return coverage.coverage(self.input)

    def as_dict(self) -> dict[str, Any]:
        """What ``--json`` prints."""
        costs = {"before": self.before, "after": self.after, "partitioned": self.partitioned}
        return {
            **{name: cost.as_dict() for name, cost in costs.items() if cost},
            **({"partitioner": self.partitioner} if self.partitioner else {}),
            "read": self.read,
            "changed": self.changed,
            "rules": self.rules,
            "stop_reason": self.stop_reason,
            "proven_optimal": self.proven_optimal,
            "notes": list(self.notes),
            "seconds": {phase: round(spent, 4) for phase, spent in self.seconds.items()},
        }
