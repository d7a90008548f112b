"""Price a program as it stands."""

import argparse
import json

from eqsat.cli import files, pricing

EXAMPLE = "eqsat cost step.mlir --hardware a100"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", metavar="IN", help="a program; - for standard input")
    parser.add_argument("--json", action="store_true", help="report as one JSON object")
    files.add_reading_options(parser)
    pricing.add_model_options(parser)


def run(options: argparse.Namespace) -> int:
    from eqsat.api.models import price_under
    from eqsat.report.summary import ROWS
    from eqsat.results.coverage import coverage, notes

    model = pricing.model(options)
    program = files.read(options.input, options)
    cost = price_under(program, model)
    if options.json:
        read = coverage(program)
        caveat = {} if read == "all" else {"read": read, "notes": notes(program)}
        print(json.dumps({**cost.as_dict(), **caveat}, indent=2))
        return 0
    for key, (label, show) in ROWS.items():
        print(f"{label:16}{show(getattr(cost, key)):>12}")
    for note in notes(program):
        print(f"note: {note}")
    return 0
