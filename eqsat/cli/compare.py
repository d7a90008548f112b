"""Find the best program under several cost models, and price each under all."""

import argparse
import json

import eqsat
from eqsat.cli import files, outputs, pricing, searching

EXAMPLE = "eqsat compare step.mlir --cost ring bytes --hardware h100 ethernet"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", metavar="IN", help="a program; - for standard input")
    for option, metavar, text in (
        ("--cost", "MODEL", f"{pricing.COST_HELP} (default: all that are built in)"),
        ("--hardware", "NAME", pricing.HARDWARE_HELP),
    ):
        parser.add_argument(option, nargs="+", action="extend", metavar=metavar, help=text)
    parser.add_argument(
        "--pareto", action="store_true", help="add the front of time against peak memory"
    )
    parser.add_argument(
        "--sweep",
        metavar="WHAT",
        help="add where the best program changes: bandwidth=10..1000 (GB/s), latency=1,10,100 (us)",
    )
    parser.add_argument("--json", action="store_true", help="report as one JSON object")
    outputs.add_option(parser, "--plot", help="draw into a .png, .svg or .pdf file")
    files.add_reading_options(parser)
    searching.add_search_options(parser)


def run(options: argparse.Namespace) -> int:
    from eqsat.report.plots import plotter

    plot = plotter(options.plot) if options.plot else None
    models, hardware = (x and pricing.names(x) for x in (options.cost, options.hardware))
    arguments = searching.saturation_arguments(options)
    program = files.read_for_search(options.input, options)
    with searching.progress() as progress:
        comparison = eqsat.compare(
            program,
            models,
            hardware,
            pareto=options.pareto,
            sweep=options.sweep,
            progress=progress,
            **arguments,
        )
    report = json.dumps(comparison.as_dict(), indent=2) if options.json else str(comparison)
    outputs.deliver(options, {options.plot: plot(comparison)} if plot else {}, report)
    return 0
