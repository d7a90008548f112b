"""The programs that commands read, and the formats in which they write them."""

import argparse
import functools
import importlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from eqsat.api.writing import STANDARD_STREAM
from eqsat.formats import worker

if TYPE_CHECKING:
    from eqsat.ir import Program

_SEARCH = ("eqsat.api.optimize", "eqsat.search.extract.exact")  # not every search needs the solver


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    """Options that say how input files are read."""
    group = parser.add_argument_group("reading")
    group.add_argument(
        "--dim",
        action="append",
        default=[],
        type=_hint,
        metavar="NAME=N",
        help="take a dynamic size to be N in costs and checks; `convert --to eqs` shows the names",
    )
    group.add_argument(
        "--split-input-file", action="store_true", help="a line `// -----` separates modules"
    )
    group.add_argument(
        "--mlir-opt", metavar="PATH", help="reads linalg and shard; default: the one on PATH"
    )


def add_format_option(parser: argparse.ArgumentParser, *, required: bool = False) -> None:
    parser.add_argument(
        "--to",
        choices=("stablehlo", "mhlo", "hlo", "mlir", "eqs"),
        required=required,
        help="the output's format" if required else "the output's format; default: the input's",
    )


def start_worker(options: argparse.Namespace) -> None:
    """Start it before the command's own imports, so that the two overlap. `.eqs` needs none."""
    paths = (getattr(options, name, None) for name in ("input", "other", "first", "second"))
    if any(path and not path.endswith(".eqs") for path in paths):
        worker.start()


def read(path: str | bytes, options: argparse.Namespace) -> "Program":
    from eqsat.api.files import load
    from eqsat.ir import symbols

    program = load(
        path if path == STANDARD_STREAM or isinstance(path, bytes) else Path(path),
        dims=dict(options.dim),
        mlir_opt=options.mlir_opt,
        split_input_file=options.split_input_file,
    )
    if options.dim:
        sizes = (n for f in program.functions for x in f.body.values for n in x.shape)
        known = dict.fromkeys(name for size in sizes for name in symbols(size))
        if strays := ", ".join(name for name, _ in options.dim if name not in known):
            has = ", ".join(known) or "none"
            source = path if isinstance(path, str) else "<bytes>"
            print(f"eqsat: {source}: no size is named {strays}; it has {has}", file=sys.stderr)
    return program


def read_for_search(path: str, options: argparse.Namespace) -> "Program":
    """Import the search while the worker reads: its libraries take as long as a large file."""
    with worker.meanwhile(functools.partial(importlib.import_module, name) for name in _SEARCH):
        return read(path, options)


def converted(program: "Program", options: argparse.Namespace) -> "Program":
    from eqsat.api.files import convert

    return convert(program, options.to, mlir_opt=options.mlir_opt) if options.to else program


def _hint(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name or not size.isdecimal():
        raise argparse.ArgumentTypeError(f"expected NAME=N, as in n0=128, not {text!r}")
    return name, int(size)
