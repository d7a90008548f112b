"""List the rules, with their equations, guards, numerics and origins, and the moves."""

import argparse
import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

EXAMPLE = "eqsat rules collectives"

_PREFACE = """# Rules

Each rule is an equation between what each rank computes, and the search may use it in either
direction where its guards hold. [rules/README.md](../rules/README.md) says how to write one.

A rule that covers many ops, or computes its attributes from shapes, is shown by one of its
instances, written as in [`.eqs`](eqs.md) on `mesh(i=2, j=2)`. The guards are the whole rule's.

| Guard | Holds if |
|---|---|
| `replicated(x, axes)` | The ranks along `axes` hold the same `x` |
| `nonzero(x)`, `finite(x)` | Its ops show that `x` has no zero or subnormal, or no infinity |
| `few_terms(x)` | `x` is not yet a long sum in 16 bits |
| `keeps_nan(kind, dtype)` | It is no float maximum or minimum, which drop NaN between ranks |
| `a.holds(b)` | Every number of the type `b` converts to the type `a` unchanged |

An `exact` rule keeps every bit. A `reassociate` rule may reorder float sums; `--numerics exact`
uses only those of its instances that do not, such as the ones on integers.

This page is the output of `eqsat rules --markdown > docs/rules.md`."""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help="a rule, move, family or FILE.py (default: all)"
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
        if rule["summary"]:
            yield f"  {rule['summary']}"
        if rule["lhs"] is not None:  # a move is no equation
            yield f"{'e.g.' if rule['is_example'] else '':>6} {rule['lhs']}"
            yield f"     = {rule['rhs']}"
        if rule["where"]:
            yield f"   for {', '.join(rule['where'])}"
        yield from (f"    if {guard}" for guard in rule["guards"])
        yield ""
    if any(rule["is_example"] for rule in rules):
        yield "Examples are written as in .eqs, on mesh(i=2, j=2)."
    moves = sum(rule["lhs"] is None for rule in rules)
    yield counted(len(rules) - moves, moves)


def counted(rules: int, moves: int) -> str:
    """Such as "2 rules and 1 move"."""
    kinds = ((rules, "rule"), (moves, "move"))
    return " and ".join(f"1 {kind}" if n == 1 else f"{n} {kind}s" for n, kind in kinds if n)


def _markdown(rules: Sequence[dict[str, Any]]) -> Iterator[str]:
    yield _PREFACE
    for family, members in itertools.groupby(rules, lambda rule: rule["family"]):
        yield f"\n## {family}\n\n| Rule | Equation | Guards | Numerics | Origin |\n{'|---' * 5}|"
        for rule in members:
            cells = (
                f"`{rule['name']}`<br>{rule['summary']}",
                _equation(rule) if rule["lhs"] else "[a move](../rules/MOVES.md)",
                "<br>".join(f"`{guard}`" for guard in rule["guards"]),
                rule["numerics"],
                rule["origin"],
            )
            yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _equation(rule: dict[str, Any]) -> str:
    lines = [f"`{rule['lhs']}`", f"= `{rule['rhs']}`"]
    where = ", ".join(f"`{x}`" for x in rule["where"])
    if rule["is_example"]:
        return "<br>".join([f"For example, with {where}:" if where else "For example:", *lines])
    return "<br>".join([*lines, f"for {where}"] if where else lines)
