"""Per-device functions for a module that leaves partitioning to the compiler."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from eqsat.errors import Unsupported
from eqsat.formats import worker
from eqsat.formats.mlir.context import OLD_JAX, ir, parse, run_passes
from eqsat.formats.mlir.reader import Reader, find
from eqsat.formats.mlir.writer import matrix, spell_type
from eqsat.formats.stablehlo import shardy
from eqsat.formats.stablehlo.groups import replica_groups
from eqsat.formats.stablehlo.reader import StablehloReader
from eqsat.ir import (
    Axes,
    Block,
    Constant,
    Function,
    Mesh,
    Opaque,
    Sharding,
    global_type,
    nested_values,
    sharded_parameters,
)

_ODD_GROUPS = "its partition has groups of devices that are not axes of the mesh"
_PROPAGATE = "func.func(chlo-legalize-to-stablehlo),sdy-propagation-pipeline"
_CONVERT = (
    "sdy-export-pipeline{{enable-insert-explicit-collectives=true"
    " partitioner-stage=convert-global-to-local partition-count={}}},sdy-drop-sharding-and-mesh"
)


class Partitions(NamedTuple):
    by_xla: Function
    called: dict[str, str]  # the text of the functions that it refers to
    others: dict[str, Function]  # by the partitioner's name
    notes: tuple[str, ...]


def partition(
    text: str, mesh: Mesh, dims: Mapping[str, int], located: bool, partitioners: Sequence[str]
) -> Partitions:
    """Call it in the worker: Shardy may abort."""
    if not partitioners:
        raise Unsupported("Shardy aborts while propagating its shardings")
    module = parse(text, "the module")
    if "algorithm" in text and find(module, _loses_algorithm):
        raise Unsupported("XLA's partitioner drops the algorithm of a product of matrices")
    if OLD_JAX and _has_subnormal_constant(module, mesh):
        raise Unsupported("this JAX's partitioner would print a subnormal constant as zero")
    run_passes(module, _PROPAGATE)
    main = ir.SymbolTable(module.operation)["main"]
    kind = main.attributes["function_type"].value
    ins = _complete(shardy.declared(main, "arg", mesh), kind.inputs)
    outs = _complete(shardy.declared(main, "res", mesh), kind.results)
    signature = [str(type) for type in (*kind.inputs, *kind.results)]

    def read(local: Any) -> Function:
        reader = StablehloReader(local, mesh, dims, located=located, replicas=False)
        block = reader.symbols["main"].regions[0].blocks[0]
        with suppress(ValueError):
            params = sharded_parameters([reader.type(x.type) for x in block.arguments], ins)
            body = reader.body(block, params, params)
            pairs = zip(body.params + body.results, ins + outs, strict=True)
            if signature == [spell_type(global_type(x.type, layout)) for x, layout in pairs]:
                return Function("main", mesh, body, ins, outs, locations=reader.locations)
        raise Unsupported("the partitioner chose other shardings than Shardy propagates")

    others, notes = {}, []
    if "Shardy" not in partitioners:
        notes.append("only XLA's partition is searched, because Shardy aborts on it")
    elif not OLD_JAX:  # which has no pipeline that converts to per-device form
        with suppress(Unsupported):  # it lacks some ops
            run_passes(module, _CONVERT.format(mesh.size))
            function = read(module)
            if all(op.local and "@" not in op.attributes for op in opaque_ops(function.body)):
                others["Shardy"] = function
    local = parse(worker.call("partition", text, mesh.size), "XLA's partitioned module")
    function = read(local)
    if any("mesh = @" in op.attributes for op in opaque_ops(function.body)):
        raise Unsupported(_ODD_GROUPS)
    refers = any("@" in op.attributes for op in opaque_ops(function.body))
    called = [op.operation for op in local.body if refers and op.operation.name == "func.func"]
    for op in called:
        _list_groups(op, ir.SymbolTable(local.operation))
    return Partitions(function, symbols(called), others, tuple(notes))


def _loses_algorithm(op: Any) -> bool:
    """On its way to the partitioner such a product becomes a ``dot``, which has none."""
    if op.name != "stablehlo.dot_general" or "algorithm" not in op.attributes:
        return False
    return all(operand.type.rank <= 2 for operand in op.operands)


def _has_subnormal_constant(module: Any, mesh: Mesh) -> bool:
    """Those of f16 and fp8 do not count: they are printed as the normal f32 that they equal."""
    reader = Reader(module, mesh, {})
    for op in find(module, lambda op: op.name == "stablehlo.constant"):
        type = reader.type(op.results[0].type)
        if type.dtype.is_float and not type.dtype.overflows_easily:
            value = reader.constant(op.attributes["value"], type)
            if value is not None and isinstance(value.op, Constant):
                with np.errstate(invalid="ignore"):
                    sizes = np.abs(value.op.elements)
                    smallest = ml_dtypes.finfo(type.dtype.numpy).smallest_normal
                    if ((sizes > 0) & (sizes < smallest)).any():
                        return True
    return False


def _list_groups(function: Any, table: Any) -> None:
    """Spell groups as lists of devices: the meshes that XLA names are not kept."""
    for op in find(function, lambda op: "replica_groups" in op.attributes):
        if isinstance(written := op.attributes["replica_groups"], ir.DenseElementsAttr):
            continue
        if (groups := replica_groups(written, table)).min() < 0:
            raise Unsupported(_ODD_GROUPS)
        listed = matrix(groups, groups.shape[1])
        op.attributes["replica_groups"] = ir.Attribute.parse(listed, op.context)


def symbols(ops: Iterable[Any]) -> dict[str, str]:
    """The text of each op but ``main``, by its name. Unlike an op, text outlives its module."""
    named = {op.attributes["sym_name"].value: op for op in ops}
    return {
        name: op.get_asm(use_local_scope=True, assume_verified=True)
        for name, op in named.items()
        if name != "main"
    }


def _complete(declared: Sequence[Sharding | None], types: Sequence[Any]) -> tuple[Sharding, ...]:
    if not all(isinstance(t, ir.RankedTensorType) and t.has_static_shape for t in types):
        raise Unsupported("its signature has dynamic shapes or tokens")
    return tuple(s or (Axes(),) * t.rank for s, t in zip(declared, types, strict=True))


def opaque_ops(block: Block) -> list[Opaque]:
    return [value.op for value in nested_values(block) if isinstance(value.op, Opaque)]
