"""List rules with their equations, guards, numerics and origins."""

import argparse
import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

EXAMPLE = "eqsat rules collectives"

_PREFACE = """# Rules

Each rule is an equation, and the search may use it in either direction where its guards hold.
[rules/README.md](../rules/README.md) explains the notation and how to write one.

An `exact` rule keeps every bit. A `reassociate` rule may reorder float sums; `--numerics exact`
uses only those of its instances that do not, such as the ones on integers.

This page is the output of `eqsat rules --markdown > docs/rules.md`."""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help="a rule, a family or FILE.py (default: all)"
    )
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print a JSON list")
    form.add_argument("--markdown", action="store_true", help="print a page of tables")


def run(options: argparse.Namespace) -> int:
    from eqsat.api.rules import describe, select

    rules = [describe(rule) for rule in select(options.names)]
    if options.json:
        print(json.dumps(rules, indent=2))
    else:
        print("\n".join((_markdown if options.markdown else _plain)(rules)))
    return 0


def _plain(rules: Sequence[dict[str, Any]]) -> Iterator[str]:
    for rule in rules:
        origin = rule["origin"] and f"; after {rule['origin']}"
        yield f"{rule['name']} ({rule['family']}; {rule['numerics']}{origin})"
        yield from [f"  {rule['summary']}"] * bool(rule["summary"])
        if rule["lhs"] is not None:  # a move is no equation
            yield f"      {rule['lhs']}\n    = {rule['rhs']}"
        yield from (f"   if {guard}" for guard in rule["guards"])
        yield ""
    yield f"{len(rules)} rule{'s' * (len(rules) != 1)}"


def _markdown(rules: Sequence[dict[str, Any]]) -> Iterator[str]:
    yield _PREFACE
    for family, members in itertools.groupby(rules, lambda rule: rule["family"]):
        yield f"\n## {family}\n\n| Rule | Equation | Guards | Numerics | Origin |\n{'|---' * 5}|"
        for rule in members:
            cells = (
                f"`{rule['name']}`<br>{rule['summary']}",
                f"`{rule['lhs']}`<br>= `{rule['rhs']}`"
                if rule["lhs"]
                else "[a move](../rules/MOVES.md)",
                "<br>".join(f"`{guard}`" for guard in rule["guards"]),
                rule["numerics"],
                rule["origin"],
            )
            yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
