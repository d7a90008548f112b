"""Why a search stopped."""

from collections.abc import Iterable

SATURATED = "saturated"  # every rule ran both ways on everything, until nothing changed
PARTLY_SEARCHED = "partly searched"  # likewise, but a region or most layers were left as they are
SEED_LIMIT = "seed limit"  # likewise, but directions whose result could be anything ran on seeds
TRIGGER_LIMIT = "trigger limit"  # directions ran only where their triggers say
ITERATION_LIMIT = "iteration limit"
NODE_LIMIT = "node limit"
TIME_LIMIT = "time limit"
GREEDY_DONE = "greedy passes done"  # the baseline, which builds no e-graph

BUDGETS = (ITERATION_LIMIT, NODE_LIMIT, TIME_LIMIT)
_TIGHTEST_LAST = (SATURATED, PARTLY_SEARCHED, SEED_LIMIT, TRIGGER_LIMIT, *BUDGETS, GREEDY_DONE)


def tightest(reasons: Iterable[str]) -> str:
    """What bounded a search whose parts stopped for these reasons."""
    return max(reasons, key=_TIGHTEST_LAST.index, default=SATURATED)
