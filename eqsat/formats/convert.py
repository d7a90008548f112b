"""The same program in another format."""

import re
from dataclasses import replace

from eqsat.errors import EqsatError, Unsupported
from eqsat.formats import eqs, hlo, split
from eqsat.formats.mlir.frame import MlirFrame
from eqsat.formats.stablehlo import module as stablehlo
from eqsat.formats.stablehlo.partition import opaque_ops
from eqsat.formats.upstream import module as upstream
from eqsat.ir import Frame, Function, Program

FORMATS = ("stablehlo", "mhlo", "hlo", "mlir", "eqs")
_HLO_DIALECTS = ("stablehlo", "mhlo")


def convert(program: Program, format: str, mlir_opt: str | None = None) -> Program:
    """An op that the format cannot spell is named in an error, here or when it is written."""
    frame = program.frame
    if format not in FORMATS:
        raise EqsatError(f"the format must be one of {', '.join(FORMATS)}, not {format!r}")
    if isinstance(frame, split.SplitFrame) and format != "eqs":
        pieces = frame.filled(program.functions)
        converted = (p if isinstance(p, str) else convert(p, format, mlir_opt) for p in pieces)
        return split.join(split.SplitFrame(tuple(converted))) or program
    if format == frame.format:
        return program
    around = frame.inner if isinstance(frame, hlo.HloFrame) and program.functions else frame
    if isinstance(around, MlirFrame) and format in _HLO_DIALECTS and around.format in _HLO_DIALECTS:
        return replace(program, frame=replace(around, format=format, text=None))
    if not program.whole or not program.functions:
        why = "; ".join(program.notes) or "it has no function"
        raise Unsupported(f"it cannot be converted to {format}: {why}")
    functions = program.functions
    if format == hlo.FORMAT:  # which has one entry, in the view of one device
        functions = (replace(program.main, name="main", in_shardings=None, out_shardings=None),)
    return Program(functions, _frame(functions, format, mlir_opt), notes=program.notes)


def _frame(functions: tuple[Function, ...], format: str, mlir_opt: str | None) -> Frame:
    opaque = [op for function in functions for op in opaque_ops(function.body)]
    if any("dense_resource<" in op.attributes for op in opaque):
        raise Unsupported(f"the elements of a dense_resource constant would be lost in {format}")
    if format == "eqs":
        return eqs.EqsFrame()
    for op in opaque:
        ours = op.spelling.startswith(("stablehlo.", "chlo.", "mhlo.", "shape."))
        # Without the module around it, a symbol dangles and a list of replicas means other ranks.
        grouped = re.search("replica_groups|source_target_pairs", op.attributes)
        bound = "= @" in op.attributes or (grouped and "channel_handle" not in op.attributes)
        if bound or ours == (format == "mlir"):
            raise Unsupported(f"{op.spelling} has no spelling in {format}")
    if format == "mlir":
        return upstream.frame_for(functions, mlir_opt)
    frame = stablehlo.frame_for(functions)
    return hlo.HloFrame(frame) if format == hlo.FORMAT else replace(frame, format=format)
