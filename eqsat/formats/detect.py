"""Chooses the reader for a text by its content."""

import re
from collections.abc import Mapping

from eqsat.ir import Program

_EQS = re.compile(r"(?:\s|#[^\n]*+)*+(?:eqsat|mesh|size|sharded|def)\b")


def read(text: str, source: str, dims: Mapping[str, int]) -> Program:
    """``source`` names the text in errors; ``dims`` are hints for its symbolic sizes."""
    if _EQS.match(text):
        from eqsat.formats.eqs import parser

        return parser.read(text, source, dims)
    from eqsat.formats.stablehlo import module

    return module.read(text, source, dims)
