"""Programs from whatever users hold them in, and back into files."""

import contextlib
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from eqsat.api.writing import STANDARD_STREAM, naming, write
from eqsat.api.writing import File as File
from eqsat.errors import EqsatError
from eqsat.formats import limits
from eqsat.formats.detect import read
from eqsat.garbage import without_cycle_collection
from eqsat.ir import Program


class Lowered(Protocol):
    """What ``jax.jit(f).lower(...)`` returns."""

    def as_text(self, *, debug_info: bool) -> str: ...


class Exported(Protocol):
    """What ``jax.export.export`` returns."""

    def mlir_module(self) -> str: ...


Source: TypeAlias = Program | File | bytes | bytearray | Lowered | Exported


def load(
    source: Source,
    *,
    dims: Mapping[str, int] | None = None,
    mlir_opt: str | None = None,
    split_input_file: bool = False,
) -> Program:
    """Read a program in any format, which is told from its content.

    ``source`` is a path, ``"-"`` for standard input, text, bytes, or a ``Lowered`` or ``Exported``
    of JAX. ``dims`` are hints for symbolic sizes. ``mlir_opt`` is the tool that reads linalg and
    shard in custom syntax. With ``split_input_file``, a line ``// -----`` separates modules.
    """
    if isinstance(source, Program):
        return source
    for name, size in (dims or {}).items():
        if not isinstance(size, int) or not 0 < size < 1 << 63:
            raise EqsatError(f"the size {name} must be a positive 64-bit integer, not {size!r:.40}")
    with without_cycle_collection():
        return read(*_contents(source), dims or {}, mlir_opt, split_input_file)


def convert(source: Source, to: str, *, mlir_opt: str | None = None) -> Program:
    """The same program in another format: stablehlo, mhlo, hlo, mlir or eqs."""
    from eqsat.formats import convert

    return convert.convert(load(source, mlir_opt=mlir_opt), to, mlir_opt)


def save(content: object, path: File) -> None:
    """Write ``str(content)``. The file holds its old text or all of the new, never a part."""
    write(str(content).encode(), path)


def _contents(source: Any) -> tuple[str | bytes, str]:
    """The data, and what to call it in errors."""
    if isinstance(source, bytes | bytearray):
        return bytes(source), "<bytes>"
    if hasattr(source, "compiler_ir"):
        return source.as_text(debug_info=True), "<lowered>"
    if hasattr(source, "mlir_module"):
        return source.mlir_module(), "<exported>"
    if not isinstance(source, str | os.PathLike):
        raise EqsatError(
            f"cannot read a {type(source).__name__}; give a path, text, or jax.jit(f).lower(*args)"
        )
    if isinstance(source, str) and ("\n" in source or source.rstrip().endswith("}")):
        return source, "<text>"
    name = "<stdin>" if source == STANDARD_STREAM else os.fspath(source)
    with naming(name), contextlib.ExitStack() as opened:
        file = sys.stdin.buffer
        if source != STANDARD_STREAM:
            limits.check_size(Path(source).stat().st_size, name)
            file = opened.enter_context(Path(source).open("rb"))
        pieces, size = [], 0
        while piece := file.read(1 << 24):  # a pipe does not tell its size
            limits.check_size(size := size + len(piece), name)
            pieces.append(piece)
    return b"".join(pieces), name
