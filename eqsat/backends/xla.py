"""Writes a block as StableHLO, and runs that on XLA's CPU client with a device for each rank."""

import functools
import re
from collections.abc import Sequence

from eqsat import ir
from eqsat.backends import shards
from eqsat.backends.job import Job, Outcome, PerRank, Surroundings
from eqsat.errors import EqsatError, Unsupported
from eqsat.formats import worker
from eqsat.formats.hlo import HloFrame
from eqsat.formats.mlir import context
from eqsat.formats.mlir.frame import MlirFrame, hole
from eqsat.formats.mlir.writer import spell_type
from eqsat.formats.stablehlo import shardy
from eqsat.formats.stablehlo.writer import StablehloWriter
from eqsat.ir import Axes, Block, Function, Mesh, Type, Value

_LONGEST_CAUSE = 200
_CALLED = "eqsat_as_written"
_EFFECTS = re.compile(r"has_side_effect = true|!\w+hlo\.token")


def run(job: Job) -> Outcome:
    if job.block.effects:
        raise Unsupported("the xla backend does not run side effects")
    text = module(job.block, job.ranks, job.surroundings)
    if job.surroundings.replicas or job.ranks == 1:
        return Outcome(_call("execute", text, 1, job.ranks, job.inputs), [])
    results = _call("execute", text, job.ranks, 1, [[x[None] for x in held] for held in job.inputs])
    return Outcome([[x[0, ...] for x in held] for held in results], [])


def module(block: Block, ranks: int, around: Surroundings) -> str:
    """A module that XLA compiles, in which each rank has tensors of its own."""
    return (_replicated if around.replicas or ranks == 1 else _partitioned)(block, ranks, around)


def source(program: ir.Program) -> str | None:
    """The program's own text as MLIR, if it is one function that XLA may run.

    Of HLO, that is what XLA itself converts it to.
    """
    frame = _mlir_frame(program)
    if frame is None or not program.whole or len(program.functions) != 1:
        return None
    if not all(x.type.is_tensor and x.type.is_static for x in program.main.body.params):
        return None
    text = frame.write(program.functions)
    return None if _EFFECTS.search(text) else text


def run_source(text: str, function: Function, replicas: bool, inputs: Sequence[PerRank]) -> Outcome:
    """Run a ``source``: neither eqsat's reader nor its partition enter.

    ``function`` is what eqsat read from it, and only says which block each rank holds.
    """
    ranks, body = function.mesh.size, function.body
    if function.in_shardings is None or function.out_shardings is None:
        # XLA runs partitions only of a global program, so the function is called from one.
        types = tuple(x.type for x in body.results)
        call = ir.Opaque((), "func.call", f"{{callee = @{_CALLED}}}", types)
        block = Block(body.params, tuple(ir.parts(call(*body.params))))
        around = Surroundings(_as_callee(text, function.name), replicas)
        return run(Job(block, ranks, inputs, surroundings=around))
    arguments = list(map(shards.join, inputs, function.in_shardings))
    results = _call("execute_global", text, ranks, arguments)
    for i, (x, sharding) in enumerate(zip(body.results, function.out_shardings, strict=True)):
        if results[i][0].shape != x.shape:  # XLA has left it whole
            results[i] = shards.split(results[i][0], sharding, ranks)
    return Outcome(results, [])


@worker.isolated
def _as_callee(text: str, name: str) -> str:
    """A module's symbols, with the function of that name made private and renamed."""
    module = context.parse(text, "the program")
    function = context.ir.SymbolTable(module.operation)[name]
    with module.context:
        function.attributes["sym_name"] = context.ir.StringAttr.get(_CALLED)
        function.attributes["sym_visibility"] = context.ir.StringAttr.get("private")
    return "\n".join(op.operation.get_asm(use_local_scope=True) for op in module.body)


def _call(function: str, *args: object) -> list[PerRank]:
    try:
        results: list[PerRank] = worker.call(function, *args, lane="run")
    except Unsupported as why:
        cause = str(why).partition("\n")[0][:_LONGEST_CAUSE]
        raise Unsupported(f"XLA cannot run it on a CPU: {cause}") from None
    return results


def surroundings(program: ir.Program) -> Surroundings:
    if (frame := _mlir_frame(program)) is None:
        return Surroundings()
    replicas = getattr(frame.writer(program.functions[0]), "replicas", False)
    return Surroundings(frame.private_symbols(program.functions), replicas)


def _mlir_frame(program: ir.Program) -> MlirFrame | None:
    frame = program.frame.inner if isinstance(program.frame, HloFrame) else program.frame
    return frame if isinstance(frame, MlirFrame) else None


@functools.lru_cache(256)
def _replicated(block: Block, ranks: int, around: Surroundings) -> str:
    params = {f"%a{i}": spell_type(x.type) for i, x in enumerate(block.params)}
    arguments = ", ".join(f"{name}: {type}" for name, type in params.items())
    results = ", ".join(spell_type(x.type) for x in block.results)
    template = f"""{_header(1, ranks)} {{ {around.symbols}
        func.func public @main({arguments}) -> ({results}) {{
          {hole(0, list(params), "func.return")}
        }} }}"""
    return _written(Function("main", Mesh.of(ranks=ranks), block), template, replicas=True)


@functools.lru_cache(256)
def _partitioned(block: Block, ranks: int, around: Surroundings) -> str:
    """XLA runs partitions only of a global program: here, of the ranks' tensors stacked."""
    mesh = Mesh.of(ranks=ranks)
    params = ir.parameters([Type((1, *x.shape), x.dtype) for x in block.params])
    results = block.inline([ir.reshape(x, x.shape[1:]) for x in params])
    body = Block(params, tuple(ir.reshape(x, (1, *x.shape)) for x in results))

    def stacked(values: Sequence[Value]) -> tuple[ir.Sharding, ...]:
        return tuple((mesh.all, *[Axes()] * (x.type.rank - 1)) for x in values)

    ins, outs = stacked(body.params), stacked(body.results)
    attributes = (
        [f"{{sdy.sharding = #sdy.sharding{shardy.spell_sharding(s, mesh)}}}" for s in side]
        for side in (ins, outs)
    )
    function = Function("main", mesh, body, ins, outs)
    signature = shardy.Signature(_header(ranks, 1), *attributes)
    return _written(function, shardy.enclose(function, signature, [around.symbols]), replicas=False)


def _header(partitions: int, replicas: int) -> str:
    counts = f"mhlo.num_partitions = {partitions} : i32, mhlo.num_replicas = {replicas} : i32"
    return f"module attributes {{{counts}}}"


def _written(function: Function, template: str, replicas: bool) -> str:
    if not all(x.type.is_static for x in function.body.values):
        raise Unsupported("XLA needs static shapes")
    writer = functools.partial(StablehloWriter, replicas=replicas)
    try:
        return MlirFrame("stablehlo", None, (), template, writer).write((function,))
    except EqsatError as why:
        raise Unsupported(f"it cannot be written for XLA: {why}") from None
