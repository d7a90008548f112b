"""A module with holes where its functions' bodies go."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from eqsat.formats import worker
from eqsat.formats.mlir.context import ir, parse, run_passes
from eqsat.formats.mlir.writer import Writer
from eqsat.ir import XLA, Function

_HOLE = re.compile(r'"eqsat\.hole"\((.*?)\) \{end = "([\w.]+)", index = (\d+) : i64\}.*')


def hole(index: int, names: Sequence[str], terminator: str) -> str:
    """The line that stands for the body of function ``index``, whose parameters are ``names``."""
    return f'"eqsat.hole"({", ".join(names)}) {{end = "{terminator}", index = {index} : i64}}\n'


def punch(module: Any, blocks: Sequence[Any]) -> str:
    """The module's text with a hole for each of these blocks. The module is ruined."""
    with module.context, ir.Location.unknown():
        for index, block in enumerate(blocks):
            ops = [view.operation for view in block.operations]
            attributes = {
                "end": ir.StringAttr.get(ops[-1].name),
                "index": ir.IntegerAttr.get(ir.IntegerType.get_signless(64), index),
            }
            for op in reversed(ops):
                op.erase()
            at = ir.InsertionPoint(block)
            ir.Operation.create("eqsat.hole", [], list(block.arguments), attributes, ip=at)
    return str(module.operation.get_asm(print_generic_op_form=True, use_local_scope=True))


@dataclass(frozen=True)
class MlirFrame:
    format: str
    text: str | None  # as it was read
    read: tuple[Function, ...]
    template: str
    writer: Callable[[Function], Writer]
    target = XLA

    def write(self, functions: tuple[Function, ...]) -> str:
        if self.text is not None and functions == self.read:
            return self.text
        located = any(function.locations for function in functions)
        return _printed(self.filled(functions), self.format, located)

    def filled(self, functions: tuple[Function, ...]) -> str:
        """The module with these functions in it, as StableHLO that nothing has verified."""

        def fill(found: re.Match[str]) -> str:
            function = functions[int(found[3])]
            names = found[1].replace(",", " ").split()
            return self.writer(function).block(function.body, names, found[2])

        return _HOLE.sub(fill, self.template)

    def private_symbols(self, functions: tuple[Function, ...]) -> str:
        """The text of what opaque ops in these functions may refer to."""
        return _private_symbols(self.filled(functions), self.format)


def finished(filled: str, format: str) -> Any:
    """The verified module, in the format's dialect and without unused symbols. For the worker."""
    module = parse(filled, "the module that eqsat wrote")
    run_passes(module, "symbol-dce")
    if format == "mhlo":
        run_passes(module, "stablehlo-legalize-to-hlo")
    return module


@worker.isolated
def _printed(filled: str, format: str, located: bool) -> str:
    module = finished(filled, format).operation
    return str(module.get_asm(enable_debug_info=located, assume_verified=True))


@worker.isolated
def _private_symbols(filled: str, format: str) -> str:
    module = finished(filled, format)
    return "\n".join(
        view.operation.get_asm(use_local_scope=True, assume_verified=True)
        for view in module.body
        if "sym_visibility" in view.attributes
        and view.attributes["sym_visibility"].value != "public"
    )
