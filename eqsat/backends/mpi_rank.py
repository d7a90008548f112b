"""What each MPI process does. Importing this initializes MPI."""

import contextlib
import faulthandler
import functools
import os
import sys
from collections.abc import Mapping
from multiprocessing.connection import Client
from typing import Any

import numpy as np
from mpi4py import MPI

from eqsat import ir
from eqsat.backends.interpreter import Held, Interpreter, T
from eqsat.backends.job import Job, Outcome
from eqsat.errors import EqsatError
from eqsat.ir import Array, Axes, DType, Reducer, Type

_WORLD = MPI.COMM_WORLD
_ARITHMETIC = {ir.SUM: MPI.SUM, ir.PRODUCT: MPI.PROD}
_BITWISE = {Reducer.AND: MPI.BAND, Reducer.OR: MPI.BOR, Reducer.XOR: MPI.BXOR}
_INTEGER = _ARITHMETIC | _BITWISE | {ir.MAX: MPI.MAX, ir.MIN: MPI.MIN}


def run(job: Job) -> Outcome:
    """Every process passes the same job, and gets every rank's results."""
    if _WORLD.size != job.ranks:
        raise EqsatError(f"the program is for {job.ranks} ranks, but the MPI job has {_WORLD.size}")
    return _Rank(job, [_WORLD.rank]).run()


class _Rank(Interpreter):
    def share(self, mine: Mapping[int, T]) -> dict[int, T]:
        return {rank: x for theirs in _WORLD.allgather(dict(mine)) for rank, x in theirs.items()}

    def exchange(self, op: ir.Collective, out: Type, x: Held) -> Held:
        group = _group(op.axes)  # all processes make it together, active or not
        return {rank: _exchange(op, group, out, mine) for rank, mine in x.items()}


@functools.cache
def _group(axes: Axes) -> MPI.Comm:
    ((row, position),) = np.argwhere(axes.groups(_WORLD.size) == _WORLD.rank).tolist()
    return _WORLD.Split(row, position)


def _exchange(op: ir.Collective, group: MPI.Comm, out: Type, x: Array) -> Array:
    def stacked(dim: int) -> Array:
        return np.stack(np.split(x, group.size, dim))

    match op:
        case ir.AllReduce() | ir.ReduceScatter():
            element, reduction = _reduction(op.reducer, out.dtype)
            total = np.empty(out.concrete, x.dtype)
            scatters = isinstance(op, ir.ReduceScatter)
            call = group.Reduce_scatter_block if scatters else group.Allreduce
            sent = stacked(*op.dims) if scatters else x
            call([_bytes(sent), element], [_bytes(total), element], reduction)
            return total
        case ir.AllGather():
            blocks = np.empty((group.size, *x.shape), x.dtype)
            group.Allgather(_bytes(x), _bytes(blocks))
            return np.concatenate(list(blocks), op.dim)
        case ir.AllToAll():
            sent = stacked(op.split_dim)
            group.Alltoall(_bytes(sent), _bytes(blocks := np.empty(sent.shape, x.dtype)))
            return np.concatenate(list(blocks), op.concat_dim)
        case ir.CollectivePermute():
            target = dict(op.pairs).get(group.rank, MPI.PROC_NULL)
            source = {b: a for a, b in op.pairs}.get(group.rank, MPI.PROC_NULL)
            received = np.zeros(x.shape, x.dtype)
            group.Sendrecv(_bytes(x), target, recvbuf=_bytes(received), source=source)
            return received
    raise EqsatError(f"MPI has no {op.name}")


def _bytes(x: Array) -> Array:
    """A view if ``x`` is contiguous. Python's buffers cannot describe bf16 or fp8."""
    return np.ascontiguousarray(x).reshape(-1).view(np.uint8)


@functools.cache
def _reduction(reducer: Reducer, dtype: DType) -> tuple[MPI.Datatype, MPI.Op]:
    """MPI lacks the narrow floats, and its MIN and MAX differ between ranks on NaN."""
    own = _INTEGER if dtype.is_integer else _ARITHMETIC if dtype.bits >= 32 else {}
    if reducer in own:
        return MPI.Datatype.fromcode(dtype.numpy.char), own[reducer]

    def combine(terms: Any, totals: Any, _: MPI.Datatype) -> None:
        a, b = (np.frombuffer(buffer, dtype.numpy) for buffer in (terms, totals))
        b[:] = reducer.op.evaluate(Type((), dtype), a, b)

    return MPI.BYTE.Create_contiguous(dtype.numpy.itemsize).Commit(), MPI.Op.Create(combine, True)


def _serve(address: str) -> None:
    with Client(address) as parent, contextlib.suppress(EOFError):
        parent.send((_WORLD.rank, _WORLD.size, os.getpid()))
        while True:
            job, timeout = parent.recv()
            # If the parent is killed meanwhile, nobody else would end a rank that hangs.
            faulthandler.dump_traceback_later(2 * timeout, exit=True)
            try:
                outcome = run(job)
                parent.send(None if _WORLD.rank else outcome)
            except EqsatError as problem:
                parent.send(problem)
            faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    _serve(sys.argv[1])
