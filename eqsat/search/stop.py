"""Why a search stopped."""

from collections.abc import Iterable

SATURATED = "saturated"  # every rule ran both ways on everything, until nothing changed
SEED_LIMIT = "seed limit"  # likewise, but directions whose result could be anything ran on seeds
TRIGGER_LIMIT = "trigger limit"  # directions ran only where their triggers say
ITERATION_LIMIT = "iteration limit"
NODE_LIMIT = "node limit"
TIME_LIMIT = "time limit"

_TIGHTEST_LAST = (SATURATED, SEED_LIMIT, TRIGGER_LIMIT, ITERATION_LIMIT, NODE_LIMIT, TIME_LIMIT)


def tightest(reasons: Iterable[str]) -> str:
    """What bounded a search whose parts stopped for these reasons."""
    return max(reasons, key=_TIGHTEST_LAST.index, default=SATURATED)
