"""Find a cheaper program that computes the same."""

import argparse
import json
import time

import eqsat
from eqsat.cli import files, outputs, pricing, searching

EXAMPLE = "eqsat optimize step.mlir -o faster.mlir"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", metavar="IN", help="a program; - for standard input")
    outputs.add_option(
        parser, "-o", "--output", metavar="OUT", help="where to write; - for standard output"
    )
    parser.add_argument("--json", action="store_true", help="report as one JSON object")
    parser.add_argument(
        "--check",
        action="store_true",
        help="run the result and the input or, if they are too large, replay the derivation;"
        " exit as eqsat check would",
    )
    outputs.add_option(
        parser, "--certificate", help="save the derivation, for eqsat check --certificate"
    )
    parser.add_argument(
        "--vs-xla",
        action="store_true",
        help="also compile input and output with XLA, and report what each costs after that",
    )
    files.add_format_option(parser)
    files.add_reading_options(parser)
    pricing.add_model_options(parser)
    searching.add_result_options(parser)
    searching.add_search_options(parser)


def run(options: argparse.Namespace) -> int:

    arguments = searching.search_arguments(options) | searching.result_arguments(options)
    start = time.perf_counter()
    program = files.read_for_search(options.input, options)
    seconds = {"read": time.perf_counter() - start}
    with searching.progress() as progress:
        result = eqsat.optimize(program, **arguments, progress=progress)
    verdict = None
    if options.check:
        from eqsat.api.check_result import check_result

        start = time.perf_counter()
        verdict = check_result(result, lambda text: files.read(text, options))
        seconds["check"] = time.perf_counter() - start
    status = 0 if verdict is None else verdict.exit_code
    contents = {}
    if options.certificate and status == 0:
        start = time.perf_counter()
        contents[options.certificate] = result.certificate()
        seconds["certificate"] = time.perf_counter() - start
    if options.output and status == 0:
        start = time.perf_counter()
        contents[options.output] = str(files.converted(result.program, options))
        seconds["write"] = time.perf_counter() - start
    result.seconds.update(seconds)
    figures, report = result.as_dict(), str(result)
    if verdict is not None:
        figures["check"], report = vars(verdict), f"{report}\ncheck: {verdict}"
    if options.vs_xla:
        from eqsat.api.vs_xla import vs_xla

        compiled = vs_xla(result)
        figures["vs_xla"], report = compiled.as_dict(), f"{report}\n\n{compiled}"
    if status != 0 and (options.output or options.certificate):
        report += "\nnothing was written"
    outputs.deliver(options, contents, json.dumps(figures, indent=2) if options.json else report)
    return status
