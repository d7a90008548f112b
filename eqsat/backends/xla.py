"""Writes a block as StableHLO, and runs that on XLA's CPU client with a device for each rank."""

import functools
from collections.abc import Sequence

from eqsat import ir
from eqsat.backends import shards
from eqsat.backends.job import Job, Outcome, PerRank, Surroundings
from eqsat.errors import EqsatError, Unsupported
from eqsat.formats import worker
from eqsat.formats.mlir.frame import MlirFrame, hole
from eqsat.formats.mlir.writer import spell_type
from eqsat.formats.stablehlo import shardy
from eqsat.formats.stablehlo.writer import StablehloWriter
from eqsat.ir import Axes, Block, Function, Mesh, Type, Value

_LONGEST_CAUSE = 200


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


def run_text(
    text: str, function: Function, around: Surroundings, inputs: Sequence[PerRank]
) -> list[PerRank]:
    """A StableHLO module as it is written: neither eqsat's reader nor its partition enter.

    ``function`` is what eqsat read from it, and only says which block each rank holds.
    """
    ranks = function.mesh.size
    if function.in_shardings is None or function.out_shardings is None:
        if not around.replicas and ranks > 1:
            raise Unsupported("XLA runs partitions only of a global program")
        return _call("execute", text, 1, ranks, inputs)
    arguments = list(map(shards.join, inputs, function.in_shardings))
    results = _call("execute_global", text, ranks, arguments)
    return [
        held if held[0].shape == x.shape else shards.split(held[0], sharding, ranks)
        for held, x, sharding in zip(
            results, function.body.results, function.out_shardings, strict=True
        )
    ]


def _call(function: str, *args: object) -> list[PerRank]:
    try:
        results: list[PerRank] = worker.call(function, *args, lane="run")
    except Unsupported as why:
        cause = str(why).partition("\n")[0][:_LONGEST_CAUSE]
        raise Unsupported(f"XLA cannot run it on a CPU: {cause}") from None
    return results


def surroundings(program: ir.Program) -> Surroundings:
    frame = program.frame
    if not isinstance(frame, MlirFrame):
        return Surroundings()
    replicas = getattr(frame.writer(program.functions[0]), "replicas", False)
    return Surroundings(frame.private_symbols(program.functions), replicas)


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
