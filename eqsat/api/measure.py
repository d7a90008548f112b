"""Timings of this machine, as the MPI backend runs programs on it."""

import statistics

import numpy as np

from eqsat import backends, ir
from eqsat.cost import Transfer
from eqsat.cost.hardware import BYTES_PER_US, FLOPS_PER_US, Device, Group, Kind
from eqsat.costmodels.fitting import Timing
from eqsat.errors import EqsatError

_SIZES = [1 << n for n in range(8, 24)]  # bytes
_REPEATS = 9
_SWEEPS = 3  # apart in time, so that a busy moment spoils only one
_CHAIN = 64  # tiny ops, to time one
_VECTOR, _MATRIX = 1 << 20, 512  # elements, and rows


def time_us(block: ir.Block, ranks: int, repeats: int = _REPEATS) -> float:
    """The fastest of several runs on MPI: other load on the machine only ever adds time."""
    inputs = [[np.ones(x.type.concrete, x.dtype.numpy)] * ranks for x in block.params]
    return 1e6 * min(
        backends.run(backends.Job(block, ranks, inputs, repeats=repeats), "mpi").seconds
    )


def measure(ranks: int, nodes: int) -> tuple[Device, list[Timing]]:
    if not 1 <= nodes <= ranks or ranks < 2:
        raise EqsatError("measuring needs at least two ranks, and at least one on each node")
    axes = ir.Mesh.of(x=ranks).all
    collectives: dict[Kind, ir.Collective] = {
        "all_reduce": ir.AllReduce(axes, ir.SUM),
        "all_gather": ir.AllGather(axes, 0),
        "reduce_scatter": ir.ReduceScatter(axes, ir.SUM, 0),
        "all_to_all": ir.AllToAll(axes, 0, 0),
    }
    timings = []
    for kind, op in [*collectives.items()] * _SWEEPS:
        for size in _SIZES:
            share = max(1, size // 4 // ranks)
            value = op(x := _parameter(share if kind == "all_gather" else share * ranks))
            transfer = Transfer.of(value.head)
            assert transfer is not None
            timings.append(
                Timing(Group(kind, ranks, nodes), transfer.bytes, _time(value, x, ranks))
            )
    return _device(ranks), timings


def _device(ranks: int) -> Device:
    """All ranks work at once, since they share the machine's memory when a program runs."""
    tiny, vector, matrix = _parameter(1), _parameter(_VECTOR), _parameter(_MATRIX, _MATRIX)
    chain = tiny
    for _ in range(_CHAIN):
        chain = chain + tiny
    launch, copy, exponential, product = (
        statistics.median(_time(value, x, ranks) for _ in range(_SWEEPS))
        for value, x in (
            (chain, tiny),
            (-vector, vector),
            (ir.Exponential()(vector), vector),
            (matrix @ matrix, matrix),
        )
    )
    tflops = 2 * _MATRIX**3 / product / FLOPS_PER_US
    figures = (
        launch / _CHAIN,
        2 * vector.type.bytes / copy / BYTES_PER_US,
        tflops,  # numpy widens narrow operands
        tflops,
        _VECTOR / exponential / FLOPS_PER_US,
    )
    return Device(*(float(f"{figure:.4g}") for figure in figures))


def _parameter(*shape: int) -> ir.Value:
    return ir.Param(0, ir.Type(shape, ir.F32))()


def _time(value: ir.Value, x: ir.Value, ranks: int) -> float:
    return time_us(ir.Block((x,), (value,)), ranks)
