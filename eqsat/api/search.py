"""The search over a whole program: each function, from each partition."""

from collections import Counter
from dataclasses import replace

from eqsat.api.files import Source, load
from eqsat.cost import Cost
from eqsat.errors import DoesNotFit
from eqsat.garbage import without_cycle_collection
from eqsat.ir import Function, Program
from eqsat.report.summary import size
from eqsat.results import coverage
from eqsat.results.optimization import Optimization
from eqsat.rewrite.partitions import sound_partitions
from eqsat.search import driver as search
from eqsat.search import memory
from eqsat.search.moves import greedy
from eqsat.search.settings import Settings
from eqsat.search.stop import SATURATED


def search_program(program: Source, settings: Settings, greedily: bool = False) -> Optimization:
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
    return Optimization(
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


def for_target(settings: Settings, program: Program) -> Settings:
    """The settings, limited to what the program's target can express."""
    target = program.frame.target
    rules = tuple(x for x in settings.rules if target.expresses_kernels or not x.needs_kernels)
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
            cost = settings.price(function)
        fits = cost.peak_bytes <= (settings.memory_limit or room)
        if fits and cost.objective < best.after.objective * (1 - search.CLEAR_GAIN):
            chosen, best = name, memory.optimize(function, settings, room)
    return chosen, baseline, best
