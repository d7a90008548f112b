"""The programs that commands read and write."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from eqsat.ir import Program


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    """Options that say how input files are read."""


def read(path: str, options: argparse.Namespace) -> "Program":
    from eqsat.api.files import load

    return load(Path(path))


def write(path: str, text: str) -> None:
    Path(path).write_text(text, "utf-8")
