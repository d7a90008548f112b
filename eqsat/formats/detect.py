"""Chooses the reader for a text by its content."""

from collections.abc import Mapping

from eqsat.ir import Program


def read(text: str, source: str, dims: Mapping[str, int]) -> Program:
    """``source`` names the text in errors; ``dims`` are hints for its symbolic sizes."""
    from eqsat.formats.stablehlo import module

    return module.read(text, source, dims)
