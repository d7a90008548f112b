"""The options that steer a search, for every command that runs one."""

import argparse
import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from eqsat.cli import pricing

_QUIET_SECONDS = 1  # shorter work shows no progress


def add_search_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--numerics",
        choices=("exact", "reassociate"),
        default="reassociate",
        help="whether float sums may be reordered (default: reassociate)",
    )
    parser.add_argument(
        "--rules",
        action="append",
        metavar="FILE.py",
        help="also use the rules and loop moves in this file, if they pass a quick verification",
    )
    for option, verb in (("--only", "use only"), ("--without", "leave out")):
        parser.add_argument(
            option,
            action="extend",
            type=lambda names: names.split(","),
            default=[],
            metavar="NAME,...",
            help=f"{verb} these rules, moves or families; see eqsat rules",
        )
    parser.add_argument(
        "--effort", type=float, default=1, metavar="X", help="scale the budgets (default: 1)"
    )
    parser.add_argument(
        "--time-limit",
        type=float,
        metavar="SECONDS",
        help="stop searching after this long; results may then differ between machines",
    )


def add_result_options(parser: argparse.ArgumentParser) -> None:
    """For the commands that search for one program."""
    parser.add_argument(
        "--memory-limit", metavar="SIZE", help="the most that a rank may hold, such as 70GiB"
    )
    parser.add_argument(
        "--search",
        choices=("egraph", "greedy"),
        default="egraph",
        help="greedy runs the source passes' rewrites forward, as a baseline (default: egraph)",
    )


def result_arguments(options: argparse.Namespace) -> dict[str, Any]:
    return {"memory_limit": options.memory_limit, "search": options.search}


def search_arguments(options: argparse.Namespace) -> dict[str, Any]:
    """Keywords for ``eqsat.optimize``."""
    return {"cost": pricing.model(options), **saturation_arguments(options)}


def saturation_arguments(options: argparse.Namespace) -> dict[str, Any]:
    """Those of them that do not choose a cost model."""
    from eqsat.api.rules import choose_rules, with_verified

    rules = with_verified(options.rules) if options.rules else None
    return {
        "rules": choose_rules(options.only, options.without, rules),
        "numerics": options.numerics,
        "effort": options.effort,
        "time_limit": options.time_limit,
    }


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str], None] | None]:
    """A line on a terminal that names the current phase, and is gone afterwards."""
    start = time.monotonic()

    def show(phase: str) -> None:
        if (spent := time.monotonic() - start) > _QUIET_SECONDS:
            print(f"\r\033[K{spent:.0f} s: {phase}", end="", file=sys.stderr, flush=True)

    if not sys.stderr.isatty():
        yield None
        return
    try:
        yield show
    finally:
        print("\r\033[K", end="", file=sys.stderr, flush=True)
