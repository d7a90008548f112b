"""From any text of upstream MLIR to ops that jaxlib can walk, and back.

jaxlib has neither linalg nor shard, and so reads them only in generic form.
"""

import json
import math
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from eqsat.errors import EqsatError, Unsupported
from eqsat.formats import worker
from eqsat.formats.mlir.context import ir, parse

# jaxlib's verifier rejects a call inside an op that it does not know, so calls get an alias.
CALL = "eqsat.call"
_OP = re.compile(r'\s*(?:%[^"]* = )?"[^"]+"\([^)]*\)(?:\[[^]]*\])?(?: <(\{.*?\})>(?= [({:]))?')
_RESOURCES = re.compile(r"^\{-#.*", re.MULTILINE | re.DOTALL)
_BOOLEANS = re.compile(
    r'dense<"0x((?:[0-9A-Fa-f]{2})+)">(\s*:\s*(?:tensor|vector)<((?:\d+x)+)i1\b)'
)
_LONGEST_CAUSE = 300


def find_mlir_opt(given: str | None) -> str | None:
    """The one that is given, or else ``mlir-opt`` or the newest ``mlir-opt-NN`` on PATH."""
    if given is not None:
        if found := shutil.which(given):
            return str(Path(found).absolute())  # the worker has its own working directory
        raise EqsatError(f"{given}: no such program, but it was given as mlir-opt")
    paths = (path for folder in os.get_exec_path() for path in Path(folder).glob("mlir-opt-*"))
    versions = {int(number) for path in paths if (number := path.name[9:]).isdecimal()}
    names = ["mlir-opt", *(f"mlir-opt-{n}" for n in sorted(versions, reverse=True))]
    return next(filter(None, map(shutil.which, names)), None)


def run_mlir_opt(program: str, text: str, source: str, *flags: str) -> str:
    command = [program, "--allow-unregistered-dialect", *flags]
    try:
        done = subprocess.run(command, input=text, capture_output=True, encoding="utf-8")
    except OSError as problem:
        raise EqsatError(f"{program}: {problem.strerror}") from None
    if done.returncode:
        found = re.search(r"(?:<stdin>(:\d+:\d+))?: error: (.*)", done.stderr)
        place, cause = found.groups("") if found else ("", f"{program} failed")
        raise EqsatError(f"{source}{place}: {cause[:_LONGEST_CAUSE]}")
    return done.stdout.rstrip("\n") + "\n"


@dataclass(frozen=True)
class Syntax:
    """How a file was written, and the program that checks and prints it, if one is at hand."""

    custom: bool
    mlir_opt: str | None

    def printed(self, generic: str) -> str:
        source = "the module that eqsat wrote"
        flags = [] if self.custom else ["--mlir-print-op-generic"]
        generic = _with_listed_booleans(generic)
        if self.mlir_opt is None:
            _verify(_aliased(generic), source)
            return generic.replace(f'"{CALL}"(', '"func.call"(')
        generic = generic.replace(f'"{CALL}"(', '"func.call"(')
        try:
            return run_mlir_opt(self.mlir_opt, generic, source, *flags)
        except EqsatError as problem:
            if "scatter_dim" not in str(problem):
                raise
            renamed = generic.replace("scatter_axis = ", "scatter_dim = ")  # as it is after LLVM 22
            return run_mlir_opt(self.mlir_opt, renamed, source, *flags)


@worker.isolated
def _verify(text: str, source: str) -> None:
    parse(text, source)


class Listing:
    """A module, and its text in generic form, in which each op starts a line. For the worker."""

    def __init__(self, text: str, source: str, mlir_opt: str | None) -> None:
        self.syntax = Syntax('"func.func"' not in text, mlir_opt)
        if self.syntax.mlir_opt and self.syntax.custom:
            text = run_mlir_opt(self.syntax.mlir_opt, text, source, "--mlir-print-op-generic")
        try:
            self.module = parse(_aliased(_with_listed_booleans(text)), source)
        except EqsatError as problem:
            if "custom op" not in str(problem) and "Dialect `" not in str(problem):
                raise
            if self.syntax.mlir_opt is None:
                raise Unsupported(
                    f"{problem}. Custom syntax needs mlir-opt: install it (on Debian,"
                    " `apt install mlir-22-tools`) or give its path with --mlir-opt"
                ) from None
            text = run_mlir_opt(self.syntax.mlir_opt, text, source, "--mlir-print-op-generic")
            self.module = parse(_aliased(_with_listed_booleans(text)), source)
        printed = self.module.operation.get_asm(print_generic_op_form=True, use_local_scope=True)
        self.lines: list[str] = [*printed.split("\n"), *_RESOURCES.findall(text)]
        self.line_of: dict[Any, int] = {}
        self._number_ops()

    def body(self, function: Any) -> slice:
        """The lines of the ops of a function with one block."""
        ops = function.regions[0].blocks[0].operations
        return slice(self.line_of[ops[0].operation], self.line_of[ops[-1].operation] + 1)

    def attributes(self, op: Any) -> dict[str, Any]:
        """With its properties, which the bindings do not list for an op that they do not know."""
        named = {name: op.attributes[name] for name in op.attributes}
        match = _OP.match(self.lines[self.line_of[op]])
        if match and match[1] and not op.context.is_registered_operation(op.name):
            named |= {entry.name: entry.attr for entry in ir.Attribute.parse(match[1], op.context)}
        return named

    def _number_ops(self) -> None:
        starts = (i for i, line in enumerate(self.lines) if _OP.match(line))

        def visit(op: Any) -> Any:
            self.line_of[op] = next(starts)
            return ir.WalkResult.ADVANCE

        self.module.operation.walk(visit, ir.WalkOrder.PRE_ORDER)


def _with_listed_booleans(text: str) -> str:
    """In hex, LLVM 22 gives a boolean a bit and later versions a byte. All of them read a list."""

    def listed(found: re.Match[str]) -> str:
        data = np.frombuffer(bytes.fromhex(found[1]), np.uint8)
        shape = [int(size) for size in found[3].split("x")[:-1]]
        if len(data) == (count := math.prod(shape)):
            flags = data
        elif len(data) == math.ceil(count / 8):
            flags = np.unpackbits(data, count=count, bitorder="little")
        else:  # a splat, or an error for the parser to report
            return found[0]
        return f"dense<{json.dumps(flags.astype(bool).reshape(shape).tolist())}>{found[2]}"

    return _BOOLEANS.sub(listed, text)


def _aliased(text: str) -> str:
    return text.replace('"func.call"(', f'"{CALL}"(')
