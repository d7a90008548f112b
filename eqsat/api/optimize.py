"""``optimize``, and its options as the settings of a search."""

import math
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

from eqsat.api.files import File, Source
from eqsat.api.models import HardwareSource, ModelSource, cost_model
from eqsat.api.quantities import memory_bytes, number
from eqsat.api.result import Result
from eqsat.api.search import search_program
from eqsat.errors import EqsatError
from eqsat.rewrite import Move, Numerics, Rule
from eqsat.rules import builtin, builtin_moves
from eqsat.search.clock import Clock
from eqsat.search.settings import Settings

# The very rules and moves to use, or files whose own join the built-in ones once they verify.
Rules: TypeAlias = Sequence[Rule | Move | File] | Rule | Move | File | None

_MOST_EFFORT = 1e12  # no budget is reached long before this, and none overflows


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
    return Result.of(search_program(program, settings, greedily=search == "greedy"))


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
    chosen = _rules(rules)
    return Settings(
        rules=tuple(x for x in chosen if isinstance(x, Rule)),
        moves=tuple(x for x in chosen if isinstance(x, Move)),
        model=cost_model(cost, hardware),
        numerics=Numerics(numerics),
        effort=effort,
        clock=Clock(time.monotonic() + seconds, progress),
    )


def _rules(given: Rules) -> tuple[Rule | Move, ...]:
    if given is None:
        return (*builtin(), *builtin_moves())
    items = [given] if isinstance(given, Rule | Move | str | os.PathLike) else list(given)
    if len(chosen := [x for x in items if isinstance(x, Rule | Move)]) == len(items):
        return tuple(chosen)
    if not all(str(x).endswith(".py") for x in items):
        raise EqsatError("rules must be .py files, or rules such as eqsat.choose_rules gives")
    from eqsat.api.rules import with_verified

    return with_verified(items)
