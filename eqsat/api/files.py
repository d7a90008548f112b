"""Programs from whatever users hold them in."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

from eqsat.errors import EqsatError
from eqsat.formats.detect import read
from eqsat.ir import Program

Source: TypeAlias = Program | str | os.PathLike[str]


def load(source: Source, *, dims: Mapping[str, int] | None = None) -> Program:
    """Read a program from a path or from its text. ``dims`` are hints for symbolic sizes."""
    if isinstance(source, Program):
        return source
    if isinstance(source, str) and "\n" in source:
        return read(source, "<text>", dims or {})
    try:
        text = Path(source).read_text("utf-8-sig")
    except (OSError, UnicodeError) as problem:
        raise EqsatError(f"{source}: {problem}") from None
    return read(text, str(source), dims or {})
