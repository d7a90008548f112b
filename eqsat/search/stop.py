"""Why a search stopped."""

from collections.abc import Iterable

SATURATED = "saturated"  # every rule ran both ways on everything, until nothing changed
# Likewise, but for the directions that bring in other ops, which have no end and ran only a little.
EXPANSION_LIMIT = "expansion limit"
TRIGGER_LIMIT = "trigger limit"  # directions ran only where their triggers and seeds say
PARTLY_SEARCHED = "partly searched"  # a region, or most of a stack of layers, was left as it is
ITERATION_LIMIT = "iteration limit"
INSTANCE_LIMIT = "instance limit"  # of rules, each for particular ops and types
NODE_LIMIT = "node limit"
TIME_LIMIT = "time limit"
GREEDY_DONE = "greedy passes done"  # the baseline, which builds no e-graph

BUDGETS = (ITERATION_LIMIT, INSTANCE_LIMIT, NODE_LIMIT, TIME_LIMIT)
_TIGHTEST_LAST = (SATURATED, EXPANSION_LIMIT, TRIGGER_LIMIT, PARTLY_SEARCHED, *BUDGETS, GREEDY_DONE)


def tightest(reasons: Iterable[str]) -> str:
    """What bounded a search whose parts stopped for these reasons."""
    return max(reasons, key=_TIGHTEST_LAST.index, default=SATURATED)
