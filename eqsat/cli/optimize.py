"""Find a cheaper program that computes the same."""

import argparse
import json
import sys
import time

from eqsat.cli import files, pricing, searching

EXAMPLE = "eqsat optimize step.mlir -o faster.mlir"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", metavar="IN", help="a program; - for standard input")
    parser.add_argument(
        "-o", "--output", metavar="OUT", help="where to write; - for standard output"
    )
    parser.add_argument("--json", action="store_true", help="report as one JSON object")
    files.add_format_option(parser)
    files.add_reading_options(parser)
    pricing.add_model_options(parser)
    searching.add_search_options(parser)


def run(options: argparse.Namespace) -> int:
    from eqsat.api.optimize import optimize

    arguments = searching.search_arguments(options)
    start = time.perf_counter()
    program = files.read(options.input, options)
    seconds = {"read": time.perf_counter() - start}
    with searching.progress() as progress:
        result = optimize(program, **arguments, progress=progress)
    if options.output:
        start = time.perf_counter()
        files.write(options.output, str(files.converted(result.program, options)))
        seconds["write"] = time.perf_counter() - start
    result.seconds.update(seconds)
    report = json.dumps(result.as_dict(), indent=2) if options.json else str(result)
    print(report, file=sys.stderr if options.output == "-" else sys.stdout)
    return 0
