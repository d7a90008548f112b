"""The search over a whole program, one function at a time."""

from dataclasses import replace

from eqsat.api.files import Source, load
from eqsat.cost import Cost
from eqsat.errors import DoesNotFit
from eqsat.garbage import without_cycle_collection
from eqsat.ir import Program
from eqsat.report.summary import size
from eqsat.results import coverage
from eqsat.results.optimization import Optimization
from eqsat.rewrite.partitions import sound_partitions
from eqsat.search import driver
from eqsat.search.egraph.cache import EGraphs
from eqsat.search.extract import cuts
from eqsat.search.settings import Settings
from eqsat.search.stop import BUDGETS, GREEDY_DONE, tightest


def search_program(
    program: Source, settings: Settings, egraphs: EGraphs | None = None, greedily: bool = False
) -> Optimization:
    """``egraphs`` are those of an earlier search, which this one need not build again."""
    egraphs = egraphs or EGraphs()
    with without_cycle_collection():
        with settings.phase("read"):
            program = load(program)
        if settings.memory_limit and not program.whole:
            coverage.require_read(program, "it cannot be held to a memory limit")
        settings = for_target(settings, program)
        others = sound_partitions(program)
        if greedily:
            outcomes = [driver.optimize_greedily(f, settings) for f in program.functions]
        else:
            outcomes = [driver.optimize(f, settings, egraphs, others) for f in program.functions]
    peak = max((outcome.after.peak_bytes for outcome in outcomes), default=0)
    if settings.memory_limit and peak > settings.memory_limit:
        problem = DoesNotFit(
            f"no program that fits in {size(settings.memory_limit)} was found;"
            f" the least peak found is {size(peak)} ({peak} bytes)"
        )
        problem.least_peak_bytes = peak
        raise problem
    partitioner, partitioned = None, None
    if program.partitions is not None and not greedily:
        (outcome,) = outcomes
        partitioner, partitioned = (
            outcome.partitioner or "XLA",
            outcome.partitioned or outcome.before,
        )
    read = coverage.coverage(program)
    reason = tightest(outcome.stop_reason for outcome in outcomes)
    if read != "all" and reason not in (*BUDGETS, GREEDY_DONE):
        reason = coverage.PARTLY_READ if read == "part" else coverage.NOT_READ
    return Optimization(
        program=program.with_functions(*(outcome.function for outcome in outcomes)),
        before=Cost.total([outcome.before for outcome in outcomes]),
        after=Cost.total([outcome.after for outcome in outcomes]),
        stop_reason=reason,
        proven_optimal=read == "all" and all(outcome.proven for outcome in outcomes),
        seconds=dict(settings.clock.seconds),
        partitioner=partitioner,
        partitioned=partitioned,
        input=program,
        settings=settings,
        outcomes=tuple(outcomes),
        egraphs=egraphs,
    )


def for_target(settings: Settings, program: Program) -> Settings:
    """The settings, limited to what the program's target can express."""
    target = program.frame.target
    if target.expresses_kernels:
        return replace(settings, target=target)
    rules = tuple(
        rule.untriggered if rule.needs_kernels else rule
        for rule in settings.rules
        if rule.name not in cuts.RULES
    )
    return replace(settings, rules=rules, target=target)
