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
    parser.add_argument(
        "--check",
        action="store_true",
        help="compare the result with the input, and exit as eqsat check would",
    )
    parser.add_argument(
        "--vs-xla",
        action="store_true",
        help="also compile input and output with XLA, and report what each costs after that",
    )
    files.add_format_option(parser)
    files.add_reading_options(parser)
    pricing.add_model_options(parser)
    parser.add_argument(
        "--memory-limit", metavar="SIZE", help="the most that a rank may hold, such as 70GiB"
    )
    searching.add_search_options(parser)


def run(options: argparse.Namespace) -> int:
    from eqsat.api.optimize import optimize

    arguments = searching.search_arguments(options)
    start = time.perf_counter()
    program = files.read(options.input, options)
    seconds = {"read": time.perf_counter() - start}
    with searching.progress() as progress:
        result = optimize(
            program, **arguments, memory_limit=options.memory_limit, progress=progress
        )
    verdict = None
    if options.check:
        from eqsat.api.execute import check

        start = time.perf_counter()
        written = files.read(str(result.program).encode(), options)  # so the writer is checked too
        verdict = check(program, written, numerics=options.numerics)
        seconds["check"] = time.perf_counter() - start
    if options.output and (verdict is None or verdict.outcome != "different"):
        start = time.perf_counter()
        files.write(options.output, str(files.converted(result.program, options)))
        seconds["write"] = time.perf_counter() - start
    result.seconds.update(seconds)
    figures, report = result.as_dict(), str(result)
    if verdict is not None:
        figures["check"], report = vars(verdict), f"{report}\ncheck: {verdict}"
    if options.vs_xla:
        from eqsat.api.vs_xla import vs_xla

        compiled = vs_xla(result)
        figures["vs_xla"], report = compiled.as_dict(), f"{report}\n\n{compiled}"
    report = json.dumps(figures, indent=2) if options.json else report
    print(report, file=sys.stderr if options.output == "-" else sys.stdout)
    return 0 if verdict is None else verdict.exit_code
