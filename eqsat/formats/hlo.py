"""XLA's HLO text, which XLA itself converts to and from StableHLO.

That conversion flattens tuples and forgets the module's first line, which holds the device counts,
layouts and aliasing. Both are put back on the way out.
"""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from eqsat.errors import EqsatError, Unsupported
from eqsat.formats import hlo_shardings, worker
from eqsat.formats.mlir.context import OLD_JAX, ir, parse
from eqsat.formats.mlir.context import stablehlo as stablehlo_dialect
from eqsat.formats.mlir.frame import MlirFrame, finished
from eqsat.formats.mlir.reader import find
from eqsat.formats.stablehlo import module as stablehlo
from eqsat.formats.stablehlo.shardy import attributes_of
from eqsat.ir import XLA, Function, Program

FORMAT = "hlo"
Tree: TypeAlias = "tuple[Tree, ...] | None"  # how tuples nest; None is an array

_COUNTS = {"num_partitions": "mhlo.num_partitions", "replica_count": "mhlo.num_replicas"}
_DROPPED = (
    r" (erf|a(cos|sin|tan)h?|cosh|sinh)\(.*, result_accuracy=| convolution\(.*, algorithm="
    r"| custom-call\(.*, (window|dim_labels)="
)
# What does not survive the conversion, or is no per-device program.
_LEFT_ALONE = {
    r"is_scheduled=true|control-predecessors=| (bitcast|fusion)\(": "XLA has compiled it already",
    hlo_shardings.GLOBAL: "XLA has not partitioned it yet",
    _DROPPED: "an op has an attribute that XLA drops in converting it to StableHLO",
}
_WANTED = "eqsat reads StableHLO, and HLO as dumped after spmd-partitioning"


@dataclass(frozen=True)
class HloFrame:
    inner: MlirFrame
    text: str | None = None  # as it was read
    header: str | None = None
    parameters: Sequence[Tree] | None = None
    result: Tree = None
    shardings: Mapping[int, str] = field(default_factory=dict)  # by the parameter's number
    format: str = FORMAT
    target = XLA

    def write(self, functions: tuple[Function, ...]) -> str:
        if self.text is not None and functions == self.inner.read:
            return self.text
        located = any(function.locations for function in functions)
        filled = self.inner.filled(functions)
        try:
            first, body = _to_hlo(filled, located, self.parameters, self.result)
        except Unsupported as why:
            raise Unsupported(f"it has no spelling in HLO: {_brief(why)}") from None
        body = hlo_shardings.restored(body, self.shardings)
        return f"{self.header or first}\n{body.rstrip()}\n"


@worker.isolated
def _to_hlo(
    filled: str, located: bool, parameters: Sequence[Tree] | None, result: Tree
) -> tuple[str, str]:
    """The first line, and the others."""
    module = finished(filled, stablehlo.FORMAT)
    attributes = module.operation.attributes
    counts = {k: attributes[a].value for k, a in _COUNTS.items() if a in attributes}
    for name in list(attributes):
        if re.search("entry_computation|input_output_alias|spmd_", name):
            del attributes[name]
    if parameters is not None:
        _nest(ir.SymbolTable(module.operation)["main"], parameters, result)
    text = module.operation.get_asm(enable_debug_info=located)
    first, body = worker.call("stablehlo_to_hlo", text, located).split("\n", 1)
    return first + "".join(f", {key}={n}" for key, n in counts.items() if n > 1), body


def read(text: str, source: str, dims: Mapping[str, int]) -> Program:
    try:
        return _read(text, source, dict(dims))
    except worker.Aborted:
        raise
    except Unsupported as problem:
        place = re.search(r"was parsing (\d+:\d+): error: (.*)", str(problem))
        newer = " (or the file needs a newer JAX)" if OLD_JAX else ""
        cause = f"{place[1]}: {place[2]}" if place else f" XLA rejects it: {_brief(problem)}"
        raise EqsatError(f"{source}:{cause}{newer}") from None


@worker.isolated
def _read(text: str, source: str, dims: Mapping[str, int]) -> Program:
    header, parameters, result = worker.call("hlo_interface", text)
    bare, shardings = hlo_shardings.removed(text)
    if why := next((why for pattern, why in _LEFT_ALONE.items() if re.search(pattern, bare)), None):
        note = f"left as it is: {why}; {_WANTED}"
        return Program((), HloFrame(stablehlo.frame_for(()), text), False, (note,))
    module = parse(worker.call("hlo_to_stablehlo", bare), source)
    _restore(module, header, parameters)
    if "algorithm=dot" in bare:
        _keep_algorithms(module)
    located = "source_line=" in text or "stack_frame_id=" in text
    program = stablehlo.read_per_device(module, module.operation.get_asm(), dims, located)
    assert isinstance(program.frame, MlirFrame)
    frame = HloFrame(program.frame, text, header, parameters, result, shardings)
    return Program(program.functions, frame, program.whole, program.notes)


def _brief(problem: Exception) -> str:
    return re.sub(r"^.*error: ", "", str(problem).partition("\n")[0])[:300]


def _paths(tree: Tree, path: tuple[int, ...] = ()) -> Iterator[tuple[int, ...]]:
    if tree is None:
        yield path
    for index, part in enumerate(tree or ()):
        yield from _paths(part, (*path, index))


def _restore(module: Any, header: str, parameters: Sequence[Tree]) -> None:
    """Say in StableHLO what the header says of device counts and of donated parameters."""
    main = ir.SymbolTable(module.operation)["main"]
    with module.context:
        for key, name in _COUNTS.items():
            if count := re.search(rf", {key}=(\d+)", header):
                module.operation.attributes[name] = ir.Attribute.parse(f"{count[1]} : i32")
        given = re.findall(r"[(](\d+), \{([\d,]*)\}", header)
        donated = {tuple(map(int, re.findall(r"\d+", " ".join(path)))) for path in given}
        arguments = [{a.name: a.attr for a in found} for found in attributes_of(main, "arg")]
        for path, named in zip(_paths(tuple(parameters)), arguments, strict=True):
            if path in donated:
                named["jax.buffer_donor"] = ir.BoolAttr.get(True)
        main.attributes["arg_attrs"] = ir.ArrayAttr.get(list(map(ir.DictAttr.get, arguments)))


def _keep_algorithms(module: Any) -> None:
    """XLA makes a plain product a ``dot``, but only reads the algorithm of a ``dot_general``."""
    for op in find(module, lambda op: op.name == "stablehlo.dot" and "algorithm" in op.attributes):
        attributes = {name: op.attributes[name] for name in op.attributes}
        attributes["dot_dimension_numbers"] = stablehlo_dialect.DotDimensionNumbers.get(
            [], [], [op.operands[0].type.rank - 1], [0], module.context
        )
        with ir.InsertionPoint(op), op.location:
            general = "stablehlo.dot_general", [op.result.type], list(op.operands), attributes
            op.result.replace_all_uses_with(ir.Operation.create(*general).result)
        op.erase()


def _nest(main: Any, parameters: Sequence[Tree], result: Tree) -> None:
    """Give a function with a flat signature its tuples back."""
    block = main.regions[0].blocks[0]
    flat, last = list(block.arguments), block.operations[-1].operation

    def pack(tree: Tree, leaves: Iterator[Any], join: Any) -> Any:
        return next(leaves) if tree is None else join([pack(t, leaves, join) for t in tree])

    def unpack(tree: Tree, value: Any) -> Iterator[Any]:
        if tree is None:
            yield value
        for i, part in enumerate(tree or ()):
            index = {"index": ir.Attribute.parse(f"{i} : i32")}
            get = "stablehlo.get_tuple_element", [value.type.get_type(i)], [value], index
            yield from unpack(part, ir.Operation.create(*get).result)

    def make_tuple(values: list[Any]) -> Any:
        type = ir.TupleType.get_tuple([value.type for value in values])
        return ir.Operation.create("stablehlo.tuple", [type], values).result

    with main.context, ir.Location.unknown() as nowhere:
        types, notes = (x.type for x in flat), iter(attributes_of(main, "arg"))
        kept = [pack(tree, notes, lambda _: ir.DictAttr.get({})) for tree in parameters]
        with ir.InsertionPoint.at_block_begin(block):
            nested = [
                unpack(tree, block.add_argument(pack(tree, types, ir.TupleType.get_tuple), nowhere))
                for tree in parameters
            ]
            for old, new in zip(flat, itertools.chain(*nested), strict=True):
                old.replace_all_uses_with(new)
        for _ in flat:
            block.erase_argument(0)
        if result is not None:
            with ir.InsertionPoint(last):
                whole = pack(result, iter(list(last.operands)), make_tuple)
                ir.Operation.create("func.return", [], [whole])
            last.erase()
            if "res_attrs" in main.attributes:
                del main.attributes["res_attrs"]
        returned = [x.type for x in block.operations[-1].operands]
        kind = ir.FunctionType.get([x.type for x in block.arguments], returned)
        main.attributes["function_type"] = ir.TypeAttr.get(kind)
        main.attributes["arg_attrs"] = ir.ArrayAttr.get(kept)
