"""Chooses the reader for a file by its content."""

import io
import re
from collections.abc import Mapping

from eqsat.errors import EqsatError, Unsupported
from eqsat.formats import limits, split, worker
from eqsat.ir import Program

_BYTECODE = b"ML\xefR"
_BLANK = r"(?:\s|//[^\n]*+|/\*.*?\*/)*+"
_EQS = re.compile(r"(?:\s|#[^\n]*+)*+(?:eqsat|mesh|size|sharded|def)\b")
# The first line is optional. Without it, the first `=` is an instruction's, as in `a = f32[`.
_HLO = re.compile(
    _BLANK + rf"(?:(?:HloModule|ENTRY)\b|(?:{_BLANK}[^=])*+{_BLANK}=[\s(]*\w+\[)", re.DOTALL
)
_HLO_DIALECT = re.compile(r'(?:hlo|sdy)\.[a-z_]+(?:"?\(| [^=])')
_UPSTREAM_DIALECT = re.compile(r"\b(?:linalg|shard|tensor|arith|math|scf|memref|affine|cf)\.[a-z]")
_EMPTY = re.compile(_BLANK + r"\Z", re.DOTALL)


def read(
    data: str | bytes,
    source: str,
    dims: Mapping[str, int],
    mlir_opt: str | None = None,
    split_input_file: bool = False,
) -> Program:
    """``source`` names the data in errors; ``dims`` are hints for its symbolic sizes."""

    def read_piece(text: str) -> Program | None:
        return None if _EMPTY.match(text) else _read_text(text, source, dims, mlir_opt)

    try:
        text = _decode(data) if isinstance(data, bytes) else data.removeprefix("\ufeff")
        limits.check_text(text, source)
        program = split.read(text, read_piece) if split_input_file else read_piece(text)
        if program is None:
            raise EqsatError("it is empty")
    except EqsatError as problem:
        if source.endswith(".py"):
            raise EqsatError(
                f"{source}: eqsat does not read Python. Use eqsat.jit in it, or save"
                " jax.jit(f).lower(*args).as_text(debug_info=True) and give that file"
            ) from None
        if str(problem).startswith(f"{source}:"):
            raise
        raise type(problem)(f"{source}: {problem}") from None
    return program


def _read_text(text: str, source: str, dims: Mapping[str, int], mlir_opt: str | None) -> Program:
    if _EQS.match(text):
        from eqsat.formats.eqs import parser

        return parser.read(text, source, dims)
    worker.start()  # its imports overlap with those below
    if _HLO.match(text):
        from eqsat.formats import hlo

        return hlo.read(text, source, dims)
    code = limits.outline(text)
    if not _HLO_DIALECT.search(code) and _UPSTREAM_DIALECT.search(code):
        from eqsat.formats.upstream import module as upstream

        return upstream.read(text, source, dims, mlir_opt)
    from eqsat.formats.stablehlo import module

    return module.read(text, source, dims)


def _decode(data: bytes) -> str:
    if _BYTECODE in data:
        reader = "bytecode_to_text" if data.startswith(_BYTECODE) else "export_to_text"
        try:
            return str(worker.call(reader, data, lane="run"))
        except Unsupported:
            raise EqsatError("its MLIR bytecode is damaged, or needs a newer JAX") from None
    try:
        return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except UnicodeError:
        raise EqsatError("it is not UTF-8 text, MLIR bytecode or a jax.export artifact") from None
