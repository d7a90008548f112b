"""One MPI process for each rank: those of the job that this process is in, or a job of its own."""

import atexit
import contextlib
import io
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
from importlib.util import find_spec
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from eqsat.backends.job import Job, Outcome
from eqsat.errors import EqsatError, Unsupported
from eqsat.ir import Block, Op, Value

MAX_RANKS = 64  # that eqsat starts by itself, all on this machine
TIMEOUT = 120.0  # seconds for one run, after which a rank is taken to hang
_STARTUP = 120.0
_LAUNCHERS = ("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK", "SLURM_STEP_NUM_TASKS")
_INSTALL = 'the mpi backend needs mpi4py and an MPI: pip install ".[mpi]"'

_lock = threading.Lock()
_worlds: dict[int, "World"] = {}  # kept between runs, since starting takes seconds


def run(job: Job) -> Outcome:
    if not find_spec("mpi4py"):
        raise EqsatError(_INSTALL)
    if any(name in os.environ for name in _LAUNCHERS):
        from eqsat.backends import mpi_rank

        return mpi_rank.run(job)
    with _lock:
        try:
            return world(job.ranks).run(job)
        except BaseException:
            stop()  # the other ranks may be waiting in a collective
            raise


def world(ranks: int) -> "World":
    if ranks not in _worlds:
        stop()
        _worlds[ranks] = World(ranks)
        _worlds[ranks].connect()
    return _worlds[ranks]


@atexit.register
def stop() -> None:
    """End the processes that eqsat has started."""
    while _worlds:
        _worlds.popitem()[1].stop()


class World:
    """An ``mpiexec``. Idle ranks wait on a socket, because waiting in MPI would spin."""

    def __init__(self, ranks: int) -> None:
        search = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
        if (mpiexec := shutil.which("mpiexec", path=search)) is None:
            raise EqsatError(_INSTALL)
        if ranks > MAX_RANKS:
            raise Unsupported(f"eqsat starts at most {MAX_RANKS} ranks; run it under your mpiexec")
        self.ranks, self.pids = ranks, dict[int, int]()
        self.connections: dict[Connection, int] = {}
        self.resources = contextlib.ExitStack()
        folder = Path(self.resources.enter_context(tempfile.TemporaryDirectory(prefix="eqsat-")))
        self.listener = self.resources.enter_context(socket.socket(socket.AF_UNIX))
        self.listener.bind(address := str(folder / "ranks"))
        self.listener.listen(ranks)
        self.log = folder / "log"
        environment = {
            "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1",  # there may be more ranks than cores
            "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",  # Open MPI's spelling
            "OMP_NUM_THREADS": "1",
            **os.environ,
            "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        }
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                [
                    mpiexec,
                    "-n",
                    str(ranks),
                    sys.executable,
                    "-P",
                    "-m",
                    f"{__name__}_rank",
                    address,
                ],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment,
                start_new_session=True,
            )

    def connect(self) -> None:
        deadline = time.monotonic() + _STARTUP
        while len(self.pids) < self.ranks:
            if wait([self.listener], 0.1):
                connection = Connection(self.listener.accept()[0].detach())
                rank, size, pid = self.resources.enter_context(connection).recv()
                self.connections[connection], self.pids[rank] = rank, pid
                if size != self.ranks:
                    raise Unsupported("mpiexec and mpi4py are from different MPIs")
            elif self.process.poll() is not None or time.monotonic() > deadline:
                raise Unsupported(f"mpiexec did not start {self.ranks} ranks{self.last_words()}")

    def run(self, job: Job) -> Outcome:
        _Pickler(message := io.BytesIO()).dump((job, TIMEOUT))
        deadline, unanswered = time.monotonic() + TIMEOUT, dict(self.connections)
        answers: dict[int, Any] = {}
        try:
            for connection in unanswered:
                # A rank that has stopped would block the send of more than a socket holds.
                sender = threading.Thread(target=_send, args=(connection, message.getvalue()))
                sender.daemon = True
                sender.start()
            while unanswered:
                if not wait(list(unanswered), max(0, deadline - time.monotonic())):
                    raise Unsupported(f"an MPI rank hangs: no result after {TIMEOUT:g} s")
                connection = next(x for x in unanswered if x.poll())
                answers[unanswered.pop(connection)] = answer = connection.recv()
                if isinstance(answer, EqsatError):
                    raise answer
        except (EOFError, OSError):
            raise Unsupported(f"an MPI rank died{self.last_words()}") from None
        outcome: Outcome = answers[0]
        return outcome

    def last_words(self) -> str:
        lines = [x for x in self.log.read_text(errors="replace").splitlines() if x.strip()]
        causes = [line for line in lines if "Error" in line or "error" in line]
        return f": {causes[-1].strip()[:200]}" if causes else ""

    def stop(self) -> None:
        if self.process.poll() is None:
            for pid in self.pids.values():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            self.process.terminate()  # it passes that on to ranks that have not connected
        try:
            self.process.wait(5)
        except subprocess.TimeoutExpired:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
        self.resources.close()


def _send(connection: Connection, message: bytes) -> None:
    with contextlib.suppress(OSError):  # the receiving side reports a rank's death
        connection.send_bytes(message)


class _Pickler(pickle.Pickler):
    """Blocks as flat lists: pickle recurses, and values have to be interned again."""

    def reducer_override(self, block: Any) -> Any:
        if not isinstance(block, Block):
            return NotImplemented
        number = {value: i for i, value in enumerate(block.values)}
        rows = [(value.op, [number[x] for x in value.args]) for value in block.values]
        lists = [[number[x] for x in xs] for xs in (block.params, block.results, block.effects)]
        return _unflatten, (rows, lists)


def _unflatten(rows: list[tuple[Op, list[int]]], lists: list[list[int]]) -> Block:
    values: list[Value] = []
    for op, operands in rows:
        values.append(op(*[values[i] for i in operands]))
    return Block(*(tuple(values[i] for i in indices) for indices in lists))
