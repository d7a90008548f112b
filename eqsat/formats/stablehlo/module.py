"""Finds the per-device functions in a StableHLO module, and the frame around them."""

import functools
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from eqsat.errors import EqsatError, Unsupported
from eqsat.formats import worker
from eqsat.formats.limits import outline
from eqsat.formats.mlir.context import ir, parse, run_passes, stablehlo
from eqsat.formats.mlir.frame import MlirFrame, hole, punch
from eqsat.formats.mlir.reader import find
from eqsat.formats.mlir.writer import quoted, spell_type
from eqsat.formats.stablehlo import shardy
from eqsat.formats.stablehlo.groups import replica_groups
from eqsat.formats.stablehlo.partition import partition, symbols
from eqsat.formats.stablehlo.reader import StablehloReader
from eqsat.formats.stablehlo.writer import StablehloWriter
from eqsat.ir import (
    Axes,
    Block,
    Function,
    Mesh,
    Param,
    Program,
    Value,
    parameters,
    sharded_parameters,
)

FORMAT = "stablehlo"
_DONATION = ("jax.buffer_donor", "tf.aliasing_output")
_MHLO_OP, _STABLEHLO_OP = (
    re.compile(rf'{d}\.[a-z_]+(?:"?\(| [^=])') for d in ("mhlo", "stablehlo")
)
_RANKED_OP = re.compile(r"hlo\.(all_|collective_|reduce_scatter|partition_id|replica_id)")
_POINT_TO_POINT = ("stablehlo.send", "stablehlo.recv")
_SHARDED = re.compile(r"(?<!xla\.)sdy\.(?!mesh)")  # the partitioner names functions `xla.sdy.*`
# What a trip through XLA's partitioner would not bring back intact.
_FRAGILE = re.compile(
    r"has_side_effect = true|!stablehlo\.token|annotate_device_placement|_callback"
    r"|CustomSPMDPartitioning"  # which is split by a Python function of the caller's
)


def read(text: str, source: str, dims: Mapping[str, int]) -> Program:
    """StableHLO, or MHLO, which is read as StableHLO and converted back when it is written."""
    for partitioners in (("XLA", "Shardy"), ("XLA",)):
        with suppress(worker.Aborted):  # partitioners do, even on valid programs
            return _read(text, source, dict(dims), partitioners)
    return _read(text, source, dict(dims), ())


@worker.isolated
def _read(text: str, source: str, dims: Mapping[str, int], partitioners: Sequence[str]) -> Program:
    """``partitioners`` are those that have not aborted on it."""
    module, code = parse(text, source), outline(text)
    is_mhlo = not _STABLEHLO_OP.search(code) and _MHLO_OP.search(code)
    format = "mhlo" if is_mhlo else FORMAT
    try:
        if is_mhlo:
            run_passes(module, "hlo-legalize-to-stablehlo")
        program = _Module(module, text, dims, located=" loc(" in code).read(partitioners)
    except Unsupported as why:
        return _untouched(text, why, format)
    assert isinstance(program.frame, MlirFrame)
    return replace(program, frame=replace(program.frame, format=format))


def read_per_device(module: Any, text: str, dims: Mapping[str, int], located: bool) -> Program:
    """A module that is known to be what one device runs, whatever meshes its groups name."""
    try:
        return _Module(module, text, dims, located).per_device()
    except Unsupported as why:
        return _untouched(text, why, FORMAT)


@worker.isolated
def read_regions(text: str) -> Program:
    """Only a module's manual computations, for when the shardings around them are not known."""
    module = _Module(parse(text, "<lowered>"), text, {}, located=True)
    module.meshes = shardy.meshes(module.module)
    return module._regions(Unsupported("its arguments' shardings are not known"))


def _untouched(text: str, why: Unsupported, format: str) -> Program:
    """A module that eqsat cannot model has no functions, and a note that says why."""
    frame = MlirFrame(format, text, (), text, StablehloWriter)
    return Program((), frame, whole=False, notes=(f"left as it is: {why}",))


def frame_for(functions: Sequence[Function]) -> MlirFrame:
    """A new module for functions that came from elsewhere."""
    ranks = max((function.mesh.size for function in functions), default=1)
    header = (
        f"module attributes {{mhlo.num_partitions = {ranks} : i32, mhlo.num_replicas = 1 : i32}}"
    )
    if len(functions) == 1 and (main := functions[0]).in_shardings is not None:
        ins, outs = (
            [f"sdy.sharding = #sdy.sharding{shardy.spell_sharding(s, main.mesh)}" for s in side]
            for side in (main.in_shardings, main.out_shardings or ())
        )
        for i in main.donated:
            ins[i] += ", jax.buffer_donor = true"
        signature = shardy.Signature(header, *([f"{{{a}}}" for a in side] for side in (ins, outs)))
        return MlirFrame(FORMAT, None, (), shardy.enclose(main, signature, ()), StablehloWriter)
    texts = []
    for index, function in enumerate(functions):
        params = {f"%a{i}": spell_type(x.type) for i, x in enumerate(function.body.params)}
        arguments = ", ".join(
            f"{name}: {type}" + (" {jax.buffer_donor = true}" if i in function.donated else "")
            for i, (name, type) in enumerate(params.items())
        )
        results = ", ".join(spell_type(x.type) for x in function.body.results)
        body = hole(index, list(params), "func.return")
        texts.append(f"func.func @{quoted(function.name)}({arguments}) -> ({results}) {{\n{body}}}")
    return MlirFrame(FORMAT, None, (), f"{header} {{ {' '.join(texts)} }}", StablehloWriter)


class _Module:
    def __init__(self, module: Any, text: str, dims: Mapping[str, int], located: bool) -> None:
        self.module, self.text, self.dims, self.located = module, text, dims, located
        self.code = outline(text)
        self.top = [view.operation for view in module.body.operations]
        self.replicas = False
        talks = any(name in text for name in ("hlo.send", "hlo.recv"))
        ends = find(module, lambda op: op.name in _POINT_TO_POINT) if talks else ()
        self.channels = {
            stablehlo.ChannelHandle(x.attributes["channel_handle"]).handle for x in ends
        }

    def read(self, partitioners: Sequence[str]) -> Program:
        if "SPMDFullToShardShape" in self.code or "{devices=[" in self.code:
            raise Unsupported("it has GSPMD's shardings, and eqsat reads Shardy's")
        if any("sym_name" not in op.attributes or op.name == "builtin.module" for op in self.top):
            raise Unsupported("it has inner modules, or ops outside its functions")
        self.meshes = shardy.meshes(self.module) if _SHARDED.search(self.code) else {}
        # On one device, a module without manual computations is its own partition.
        one_device = all(mesh.size == 1 for mesh in self.meshes.values())
        if not self.meshes or (one_device and "sdy.manual_computation" not in self.code):
            return self.per_device()
        if self._count("replicas") > 1:
            raise Unsupported("it has both shardings and replicas")
        mesh, *more = dict.fromkeys(self.meshes.values())
        if more:
            return self._regions(Unsupported("it uses several meshes"))
        entries = [op for op in self.top if op.name == "func.func" and _is_entry(op)]
        if [op.attributes["sym_name"].value for op in entries] != ["main"]:
            return self._regions(Unsupported("main is not its one public function"))
        (main,) = entries
        if function := self._only_region(main, mesh):
            return self._enclosed(main, function, symbols(self.top))
        try:
            if _FRAGILE.search(self.code):
                raise Unsupported("it has effects, callbacks or host memory")
            found = partition(self.text, mesh, self.dims, self.located, partitioners)
        except Unsupported as why:
            return self._regions(why)
        meshes = symbols(op for op in self.top if op.name == "sdy.mesh")
        program = self._enclosed(main, found.by_xla, meshes | found.called)
        donated = program.main.donated
        others = {name: replace(f, donated=donated) for name, f in found.others.items()}
        return replace(program, partitions=others, notes=found.notes)

    def _reader(self, mesh: Mesh) -> StablehloReader:
        return StablehloReader(
            self.module, mesh, self.dims, located=self.located, replicas=self.replicas
        )

    def _frame(self, functions: Sequence[Function], template: str) -> MlirFrame:
        writer = functools.partial(StablehloWriter, replicas=self.replicas, reserved=self.channels)
        if "dense_resource" in self.code:  # such constants' elements follow the module
            template = template.partition("\n{-#")[0] + "".join(self.text.partition("\n{-#")[1:])
        return MlirFrame(FORMAT, self.text, tuple(functions), template, writer)

    def _count(self, what: str) -> int:
        attributes, key = self.module.operation.attributes, f"mhlo.num_{what}"
        if key not in attributes:
            return 1
        if not isinstance(count := attributes[key], ir.IntegerAttr) or count.value < 1:
            raise EqsatError(f"{key} is {count}, not a positive integer")
        return int(count.value)

    def _only_region(self, main: Any, mesh: Mesh) -> Function | None:
        """The function of a ``main`` that only hands its arguments to one manual computation."""
        block = main.regions[0].blocks[0]
        *ops, last = [view.operation for view in block.operations]
        if not ops or not shardy.manual_mesh(region := ops.pop(), self.meshes):
            return None
        if any(op.name != "stablehlo.constant" for op in ops):
            return None
        reader, inner = self._reader(mesh), region.regions[0].blocks[0]
        ins, outs = (shardy.shardings(region, side, mesh) for side in ("in", "out"))
        position = {argument: i for i, argument in enumerate(block.arguments)}
        layouts = shardy.declared(main, "arg", mesh)
        params: dict[int, Value] = {}
        args = []
        for operand, layout, local in zip(region.operands, ins, inner.arguments, strict=True):
            type = reader.type(local.type)
            if not type.is_tensor and any(layout):  # its global type cannot be worked out again
                return None
            if (i := position.get(operand)) is None:
                value = (
                    reader.constant(operand.owner.attributes["value"], type)
                    if not any(layout) and type.dtype.kind != "complex"
                    else None
                )
            else:
                layouts[i] = layout if layouts[i] is None else layouts[i]
                value = Param(i, type, sum(layout, Axes()).mask)() if layouts[i] == layout else None
            if value is None:
                return None
            args.append(value if i is None else params.setdefault(i, value))
        results = {result: i for i, result in enumerate(region.results)}
        order = [results[x] for x in last.operands if x in results]
        claimed = zip(order, shardy.declared(main, "res", mesh), strict=False)
        if len(params) < len(position) or len(order) < len(last.operands):
            return None
        if any(layout not in (None, outs[i]) for i, layout in claimed):
            return None
        body = reader.body(inner, args, [params[i] for i in range(len(params))])
        if any(not x.type.is_tensor and any(s) for x, s in zip(body.results, outs, strict=True)):
            return None
        return Function(
            "main",
            mesh,
            replace(body, results=tuple(body.results[i] for i in order)),
            tuple(layout or () for layout in layouts),
            tuple(outs[i] for i in order),
            locations=reader.locations,
        )

    def _enclosed(self, main: Any, function: Function, named: Mapping[str, str]) -> Program:
        function = replace(function, donated=_donated(main))
        kept = [text for name, text in named.items() if name != shardy.MESH]
        signature = shardy.Signature.of(self.module, main)
        return Program(
            (function,), self._frame([function], shardy.enclose(function, signature, kept))
        )

    def _regions(self, why: Unsupported) -> Program:
        """Each manual computation by itself, for a module that cannot be partitioned."""
        regions = find(self.module, lambda op: op.name == "sdy.manual_computation")
        manual = [(op, mesh) for op in regions if (mesh := shardy.manual_mesh(op, self.meshes))]
        functions, blocks = [], [op.regions[0].blocks[0] for op, _ in manual]
        for index, ((op, mesh), block) in enumerate(zip(manual, blocks, strict=True)):
            reader = self._reader(mesh)
            ins, outs = (shardy.shardings(op, side, mesh) for side in ("in", "out"))
            params = sharded_parameters([reader.type(x.type) for x in block.arguments], ins)
            body = reader.body(block, params, params)
            functions.append(
                Function(f"region{index}", mesh, body, ins, outs, locations=reader.locations)
            )
        done = "only its shard_map regions are optimized" if functions else "left as it is"
        note = f"{done}; it is not partitioned because {why}"
        frame = self._frame(functions, punch(self.module, blocks))
        return Program(tuple(functions), frame, whole=False, notes=(note,))

    def per_device(self) -> Program:
        """A module without shardings: nothing is known to be replicated."""
        replicas, partitions = self._count("replicas"), self._count("partitions")
        if replicas > 1 and partitions > 1:
            raise Unsupported("it has both replicas and partitions")
        self.replicas = replicas > 1 or (partitions == 1 and not self._has_channels())
        ranks = replicas * partitions if replicas * partitions > 1 else self._ranks_named()
        mesh = Mesh.of(ranks=ranks)
        ops = [op for op in self.top if op.name == "func.func" and _is_entry(op)]
        reader, functions = self._reader(mesh), []
        blocks = [op.regions[0].blocks[0] for op in ops]

        def read(block: Any) -> Block:
            params = parameters(list(map(reader.type_of, block.arguments)))
            return reader.body(block, params, params)

        for op, block in zip(ops, blocks, strict=True):
            name = op.attributes["sym_name"].value
            body = reader.sizes.settle(functools.partial(read, block))
            functions.append(Function(name, mesh, body, None, None, _donated(op), reader.locations))
        notes = tuple(
            f"@{op.attributes['sym_name'].value} is left as it is: {why}"
            for op in self.top
            if (why := _why_unread(op))
        )
        frame = self._frame(functions, punch(self.module, blocks))
        return Program(tuple(functions), frame, whole=not notes, notes=notes)

    def _has_channels(self) -> bool:
        return bool(re.search(r"handle = [1-9]|use_global_device_ids", self.code))

    def _ranks_named(self) -> int:
        """One more than the highest rank in any group, or what a gather's sizes imply."""
        symbols, highest = ir.SymbolTable(self.module.operation), 0
        for key in ("replica_groups", "source_target_pairs"):
            for op in find(self.module, lambda op, key=key: key in op.attributes):  # type: ignore[misc]
                highest = max(
                    highest, np.max(replica_groups(op.attributes[key], symbols), initial=0)
                )
        if not highest:  # groups that are left empty hold every rank
            highest = max(map(_group_size, find(self.module, _resizes)), default=1) - 1
        stated = any(key.startswith("mhlo.num_") for key in self.module.operation.attributes)
        if not highest and not stated and _RANKED_OP.search(self.code):
            raise Unsupported("it does not say how many devices it runs on")
        other = "partition" if self.replicas else "replica"
        if not stated and f"hlo.{other}_id" in self.code:
            raise Unsupported(f"it does not say how many {other}s it runs on")
        return int(highest) + 1


def _resizes(op: Any) -> bool:
    return op.name in ("stablehlo.all_gather", "stablehlo.reduce_scatter")


def _group_size(op: Any) -> int:
    """How many ranks an all_gather or a reduce_scatter spans; 1 if its sizes do not tell."""
    pairs = zip(op.operands[0].type.shape, op.results[0].type.shape, strict=True)
    return max((int(max(pair) // min(pair)) for pair in pairs if min(pair) > 0), default=1)


def _is_private(op: Any) -> bool:
    return "sym_visibility" in op.attributes and op.attributes["sym_visibility"].value == "private"


def _is_entry(function: Any) -> bool:
    return not _is_private(function) and len(function.regions[0].blocks) == 1


def _why_unread(op: Any) -> str | None:
    """For an op of the module that holds code which callers can reach, but which is no entry."""
    if _is_private(op) or not any(len(region.blocks) for region in op.regions):
        return None
    if op.name != "func.func":
        return f"it is a {op.name}"
    return None if _is_entry(op) else "it has several blocks"


def _donated(function: Any) -> frozenset[int]:
    arguments = enumerate(shardy.attributes_of(function, "arg"))
    return frozenset(i for i, attributes in arguments if any(k in attributes for k in _DONATION))
