"""jaxlib's MLIR bindings, set up without importing JAX."""

import functools
import re
from typing import Any

from jaxlib.mlir import ir, passmanager
from jaxlib.mlir._mlir_libs import _chlo as chlo
from jaxlib.mlir._mlir_libs import _jax_mlir_ext, _mlirHlo
from jaxlib.mlir._mlir_libs import _stablehlo as stablehlo

# Not its extension directly: that imports this module while half made, which then breaks JAX.
from jaxlib.mlir.dialects import sdy
from jaxlib.version import __version__

from eqsat.errors import EqsatError, Unsupported

__all__ = ["OLD_JAX", "ir", "new_context", "parse", "run_passes", "sdy", "stablehlo"]

OLD_JAX = tuple(map(int, __version__.split(".")[:2])) < (0, 12)
_LONGEST_CAUSE = 300


def new_context() -> Any:
    registry, context = ir.DialectRegistry(), ir.Context()
    _jax_mlir_ext.register_dialects(registry)
    context.append_dialect_registry(registry)
    context.enable_multithreading(False)
    context.allow_unregistered_dialects = True
    for dialect in (sdy, stablehlo, chlo):
        dialect.register_dialect(context)
    _mlirHlo.register_mhlo_dialect(context)
    # jaxlib has quantized types but no way to register them, except by a pass that needs them.
    with context, ir.Location.unknown():
        run_passes(ir.Module.create(), "vhlo-legalize-to-stablehlo")
    return context


def parse(text: str | bytes, source: str) -> Any:
    """The verified module, in a context of its own. ``source`` names the text in errors."""
    try:
        return ir.Module.parse(text, new_context())
    except ir.MLIRError as error:
        raise EqsatError(_describe(error, source)) from None
    except ValueError as error:  # one of C++'s, as for a size that no list can have
        raise EqsatError(f"{source}: MLIR cannot read it: {error}") from None


def run_passes(module: Any, pipeline: str) -> None:
    _register_passes()
    try:
        manager = passmanager.PassManager.parse(f"builtin.module({pipeline})", module.context)
        manager.run(module.operation)
    except (ValueError, ir.MLIRError) as error:
        raise Unsupported(" ".join(str(error).split())[:_LONGEST_CAUSE]) from None


@functools.cache
def _register_passes() -> None:
    stablehlo.register_stablehlo_passes()
    _mlirHlo.register_mhlo_passes()


def _describe(error: Any, source: str) -> str:
    if not error.error_diagnostics:
        return f"{source}: not an MLIR module"
    first = error.error_diagnostics[0]
    place = re.search(r'"-"(:\d+:\d+)', str(first.location))
    cause = " ".join(first.message.split())[:_LONGEST_CAUSE]
    if OLD_JAX and re.search(r"unknown|unregistered", cause):
        cause += f" (the file may need a newer JAX than {__version__})"
    if not place and (name := re.search(r'"([^"]+)"', str(first.location))):
        cause = f"at {name[1]}: {cause}"
    if "redefinition of symbol" in cause:
        cause += " (if `// -----` separates modules, give --split-input-file)"
    return f"{source}{place[1] if place else ''}: {cause}"
