"""List the bundled example programs, or print one."""

import argparse
import itertools
from pathlib import Path

from eqsat.errors import EqsatError

EXAMPLE = "eqsat example parallel_block | eqsat optimize -"

_FOLDER = Path(__file__).parent.parent / "examples"
_PROGRAMS = (".eqs", ".hlo", ".mlir")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "name", nargs="?", metavar="NAME", help="a program; NAME.py gives its JAX source"
    )


def run(options: argparse.Namespace) -> int:
    files = {path.name: path for path in sorted(_FOLDER.iterdir()) if path.is_file()}
    programs = {path.stem: path for path in files.values() if path.suffix in _PROGRAMS}
    if options.name is None:
        width = max(map(len, programs))
        for name, path in programs.items():
            print(f"{name:{width}}  {path.suffix[1:]:4}  {_summary(path)}".rstrip())
    elif found := (files | programs).get(options.name):
        print(found.read_text(encoding="utf-8"), end="")
    else:
        raise EqsatError(f"no example is named {options.name!r}; there are {', '.join(programs)}")
    return 0


def _summary(path: Path) -> str:
    """The first sentence of the comment at its top."""
    lines = path.read_text(encoding="utf-8").splitlines()
    comment = itertools.takewhile(lambda line: line.startswith(("# ", "// ")), lines)
    return " ".join(line.lstrip("#/ ") for line in comment).partition(". ")[0].rstrip(".")
