"""Fit a hardware profile to timings of collectives."""

import argparse
from pathlib import Path

from eqsat.cli import outputs, pricing

EXAMPLE = "eqsat calibrate all_reduce.log all_gather.log -o cluster.toml"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("timings", nargs="*", metavar="FILE", help="nccl-tests output, or a CSV")
    outputs.add_option(
        parser,
        "-o",
        "--output",
        metavar="OUT",
        help="where to write the profile; - for standard output",
    )
    parser.add_argument(
        "--mpi", action="store_true", help="measure this machine, on --ranks ranks (default: 2)"
    )
    parser.add_argument(
        "--base", metavar="NAME", help=f"for what is not measured: {pricing.HARDWARE_HELP}"
    )
    parser.add_argument("--collective", metavar="NAME", help="for a file that does not say")
    parser.add_argument("--ranks", type=int, metavar="N", help="likewise")
    parser.add_argument("--nodes", type=int, metavar="N", help="likewise")


def run(options: argparse.Namespace) -> int:
    from eqsat.api.calibrate import calibrate

    output = options.output
    result = calibrate(
        options.timings,
        mpi=(2 if options.ranks is None else options.ranks) if options.mpi else None,
        base=options.base,
        name="calibrated" if output in (None, "-") else Path(output).stem,
        collective=options.collective,
        ranks=options.ranks,
        nodes=options.nodes,
    )
    if output:
        outputs.deliver(options, {output: result.toml()}, str(result))
    else:
        print(f"{result}\nnote: no profile was written; give -o FILE.toml")
    return 0
