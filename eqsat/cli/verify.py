"""Test and prove rules, and test loop moves. Exits 0 if all hold, and 1 if not."""

import argparse
import json
import textwrap
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from eqsat.cli.rules import counted

if TYPE_CHECKING:
    from eqsat.checking.soundness.verify import Report

EXAMPLE = "eqsat verify my_rules.py"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help="a rule, move, family or FILE.py (default: all built-in ones, and the traits of ops)",
    )
    parser.add_argument(
        "--examples", type=int, default=50, metavar="N", help="for each direction (default: 50)"
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="of the examples")
    parser.add_argument("--json", action="store_true", help="report as one JSON object")


def run(options: argparse.Namespace) -> int:
    from eqsat.api import rules as api
    from eqsat.rewrite import LoopMove

    def say(line: str) -> None:
        if not options.json:
            print(line, flush=True)

    rules, reports = api.select(options.names), []
    width = max(len(rule.name) for rule in rules)
    for report in api.verify_each(rules, options.examples, options.seed):
        reports.append(report)
        say("\n".join(_lines(report, width)))
    traits = [] if options.names else api.verify_traits(options.examples, options.seed)
    for report in traits:
        if not report:
            say("\n".join(_lines(report, width)))
    labels = Counter(report.label for report in reports)
    needed = [why is not None for report in reports for why in report.guards.values()]
    moves = sum(isinstance(rule, LoopMove) for rule in rules)
    total = counted(len(reports) - moves, moves)
    say(f"\n{total}: " + ", ".join(f"{n} {label}" for label, n in labels.most_common()))
    if needed:
        say(f"{sum(needed)} of {len(needed)} guards shown to be needed")
    if traits:
        say(f"the traits of {sum(map(bool, traits))} of {len(traits)} ops hold")
    passed = all(reports + traits)
    if options.json:
        found = {"rules": list(map(vars, reports)), "ops": list(map(vars, traits))}
        print(json.dumps({"passed": passed, **found}, indent=2))
    return 0 if passed else 1


def _lines(report: "Report", width: int) -> Iterator[str]:
    if not report:
        yield f"{report.name:{width}}  {report.label}: {report.failure}"
        if report.counterexample:
            yield f"\n{textwrap.indent(report.counterexample, '    ')}"
        return
    if loops := report.tested["loops"]:
        yield f"{report.name:{width}}  {report.label:24}  {loops} loops"
        return
    ways = [f"{report.tested[way]} {way}" for way in ("forward", "backward") if report.tested[way]]
    counts = f"{ways[0]}, the way back only on those" if len(ways) == 1 else ", ".join(ways)
    proofs = f"; {report.proofs} proofs" if report.proofs else ""
    seeds = "" if report.seeds is None else f"; {report.seeds or 'no'} seeds"
    on_xla = f"; {report.on_xla or 'none'} on XLA"
    yield f"{report.name:{width}}  {report.label:24}  {counts}{on_xla}{proofs}{seeds}"
    for guard, why in report.guards.items():
        if why is None:
            yield f"    no counterexample was found without the guard {guard}"
