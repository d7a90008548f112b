"""``optimize``, and what it returns."""

import functools
import math
import os
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeAlias

from eqsat.api.files import File, Source, load, without_cycle_collection
from eqsat.api.models import HardwareSource, ModelSource, cost_model
from eqsat.api.quantities import memory_bytes, number
from eqsat.cost import Cost
from eqsat.errors import DoesNotFit, EqsatError
from eqsat.ir import Function, Program
from eqsat.report import coverage
from eqsat.report.summary import size, summary
from eqsat.rewrite import Numerics, Rule
from eqsat.rewrite.partitions import sound_partitions
from eqsat.rules import builtin
from eqsat.search import driver as search
from eqsat.search import memory
from eqsat.search.egraph.saturate import SATURATED
from eqsat.search.moves import greedy
from eqsat.search.settings import Settings

if TYPE_CHECKING:
    from networkx import MultiDiGraph

    from eqsat.api.derivation import Derivation, Finding, Step
    from eqsat.api.explain import Alternative
    from eqsat.report.obstacles import Obstacle

# The very rules to use, or files whose rules join the built-in ones once they verify.
Rules: TypeAlias = Sequence[Rule | File] | Rule | File | None

_MOST_EFFORT = 1e12  # no budget is reached long before this, and none overflows


@dataclass(frozen=True)
class Result:
    """An optimized program, with its modelled cost and the input's."""

    program: Program
    before: Cost
    after: Cost
    stop_reason: str
    proven_optimal: bool  # within the e-graph, under extraction's additive estimate
    rules: dict[str, int]  # how many ops each rule made or removed
    seconds: dict[str, float]  # by phase
    # For a program that XLA partitions: the partitioner that the search started from, and the cost
    # of its partition. ``before`` is the cost of XLA's own.
    partitioner: str | None
    partitioned: Cost | None
    input: Program = field(repr=False)
    settings: Settings = field(repr=False)
    outcomes: tuple[search.Outcome, ...] = field(repr=False)  # for each function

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

    @functools.cached_property
    def _derivation(self) -> "Derivation":
        from eqsat.api.derivation import Derivation

        return Derivation(self)

    @property
    def steps(self) -> list["Step"]:
        """The rewrites that lead from the input to ``program``."""
        return [step for finding in self._derivation.findings for step in finding.steps]

    @property
    def findings(self) -> list["Finding"]:
        """What was wasteful, the largest saving first."""
        return sorted(self._derivation.findings, key=lambda finding: -finding.saving_us)

    @property
    def obstacles(self) -> list["Obstacle"]:
        """What keeps the dearest of the input's remaining collectives where they are."""
        return self._derivation.obstacles

    def certificate(self) -> str:
        """The text of a file with which ``eqsat.replay`` checks the result without running it."""
        return self._derivation.certificate()

    def explanation(self) -> str:
        """What ``eqsat explain`` prints."""
        from eqsat.report.explanation import text

        return text(self)

    def html(self, title: str = "eqsat") -> str:
        """The report with pictures, as one page that works offline."""
        from eqsat.report.page import page

        return page(self, title)

    def _repr_html_(self) -> str:
        from eqsat.report.page import fragment

        return fragment(self)

    def top(self, count: int) -> list["Alternative"]:
        """The best programs found that differ in their collectives or kernels, with their costs."""
        from eqsat.api.explain import top

        return top(self, count)

    def ablation(self) -> dict[str, Cost | None]:
        """The cost that the search reaches without each family of rules."""
        from eqsat.api.explain import ablation

        return ablation(self)

    def egglog(self) -> str:
        """An egglog program that builds the first e-graph of the search."""
        return self._derivation.space.graph.script()

    def egraph(self) -> "MultiDiGraph[Any]":
        """That e-graph, for networkx."""
        from eqsat.report.graphs import egraph_graph

        return egraph_graph(self._derivation.space)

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

    def __str__(self) -> str:
        return summary(self)


def optimize(
    program: Source,
    *,
    cost: ModelSource = "ring",
    hardware: HardwareSource = None,
    memory_limit: float | str | None = None,
    numerics: str = "reassociate",
    rules: Rules = None,
    search: str = "egraph",
    effort: float = 1,
    time_limit: float | None = None,
    progress: Callable[[str], None] | None = None,
) -> Result:
    """The cheapest equivalent program found: the input, unless one is clearly better.

    ``effort`` scales the budgets, which count work. ``time_limit``, in seconds, adds a clock, and
    with it results may differ between machines. ``progress`` is told each phase as it starts.
    With ``memory_limit``, such as ``"70GiB"``, the result fits or ``DoesNotFit`` is raised.
    ``search="greedy"`` runs the source passes' rewrites instead, whether or not they pay.
    """
    settings = configure(cost, hardware, numerics, rules, effort, time_limit, progress)
    if search not in ("egraph", "greedy"):
        raise EqsatError(f"search must be egraph or greedy, not {search!r}")
    settings = replace(settings, memory_limit=memory_bytes(memory_limit))
    return search_program(program, settings, search == "greedy")


def search_program(program: Source, settings: Settings, greedily: bool = False) -> Result:
    with without_cycle_collection():
        with settings.phase("read"):
            program = load(program)
        if settings.memory_limit and not program.whole:
            coverage.require_read(program, "it cannot be held to a memory limit")
        settings = for_target(settings, program)
        outcomes, partitioner, before = [], None, None
        for function in program.functions:
            if greedily:
                outcomes.append(greedy.optimize(function, settings))
            elif program.partitions is None:
                outcomes.append(memory.optimize(function, settings))
            else:
                partitioner, before, outcome = _best_partition(function, program, settings)
                outcomes.append(outcome)
    peak = max((outcome.after.peak_bytes for outcome in outcomes), default=0)
    if settings.memory_limit and peak > settings.memory_limit:
        problem = DoesNotFit(
            f"no program that fits in {size(settings.memory_limit)} was found;"
            f" the least peak found is {size(peak)} ({peak} bytes)"
        )
        problem.least_peak_bytes = peak
        raise problem
    start = Cost.total([outcome.before for outcome in outcomes])
    reasons = (outcome.stop_reason for outcome in outcomes if outcome.stop_reason != SATURATED)
    read = coverage.coverage(program)
    finished = {"all": SATURATED, "part": coverage.PARTLY_READ, "none": coverage.NOT_READ}[read]
    return Result(
        program.with_functions(*(outcome.function for outcome in outcomes)),
        before or start,
        Cost.total([outcome.after for outcome in outcomes]),
        next(reasons, finished),
        read == "all" and all(outcome.proven for outcome in outcomes),
        dict(sum((outcome.rules for outcome in outcomes), Counter[str]()).most_common()),
        dict(settings.seconds),
        partitioner,
        start if partitioner else None,
        program,
        settings,
        tuple(outcomes),
    )


def configure(
    cost: ModelSource = "ring",
    hardware: HardwareSource = None,
    numerics: str = "reassociate",
    rules: Rules = None,
    effort: float = 1,
    time_limit: float | None = None,
    progress: Callable[[str], None] | None = None,
) -> Settings:
    """The search's settings, with defaults filled in."""
    if numerics not in list(Numerics):
        raise EqsatError(f"numerics must be {' or '.join(Numerics)}, not {numerics!r}")
    effort = number("effort", effort, 0, _MOST_EFFORT)
    if effort == 0:
        raise EqsatError("effort must be a positive number, not 0")
    seconds = math.inf if time_limit is None else number("a time limit", time_limit, 0, math.inf)
    return Settings(
        _rules(rules),
        cost_model(cost, hardware),
        Numerics(numerics),
        effort,
        time.monotonic() + seconds,
        progress=progress,
    )


def _rules(given: Rules) -> tuple[Rule, ...]:
    if given is None:
        return builtin()
    items = [given] if isinstance(given, Rule | str | os.PathLike) else list(given)
    if len(chosen := [x for x in items if isinstance(x, Rule)]) == len(items):
        return tuple(chosen)
    if not all(str(x).endswith(".py") for x in items):
        raise EqsatError("rules must be .py files, or rules such as eqsat.choose_rules gives")
    from eqsat.api.rules import with_verified

    return with_verified(items)


def for_target(settings: Settings, program: Program) -> Settings:
    """The settings, limited to what the program's target can express."""
    target = program.frame.target
    of_kernels = {x for x in builtin() if x.family == "fusion"}
    rules = tuple(x for x in settings.rules if target.expresses_kernels or x not in of_kernels)
    return replace(settings, rules=rules, target=target)


def _best_partition(
    xla: Function, program: Program, settings: Settings
) -> tuple[str, Cost, search.Outcome]:
    """Optimize XLA's partition, and any other that is cheaper as it stands than that becomes."""
    chosen, best = "XLA", memory.optimize(xla, settings)
    baseline, room = best.before, search.MEMORY_GROWTH * best.before.peak_bytes
    others = sound_partitions(program) if settings.allows(exact=False) else {}  # sums differ
    for name, function in others.items():
        with settings.phase("price"):
            cost = settings.price(function.body, function.donated)
        fits = cost.peak_bytes <= (settings.memory_limit or room)
        if fits and cost.objective < best.after.objective * (1 - search.CLEAR_GAIN):
            chosen, best = name, memory.optimize(function, settings, room)
    return chosen, baseline, best
