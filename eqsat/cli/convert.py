"""Write a program in another format, without optimizing it."""

import argparse

from eqsat.cli import files, outputs

EXAMPLE = "eqsat convert step.mlir --to eqs"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", metavar="IN", help="a program; - for standard input")
    outputs.add_option(
        parser, "-o", "--output", metavar="OUT", default="-", help="default: standard output"
    )
    files.add_format_option(parser, required=True)
    files.add_reading_options(parser)


def run(options: argparse.Namespace) -> int:
    program = files.read(options.input, options)
    outputs.deliver(options, {options.output: str(files.converted(program, options))})
    return 0
