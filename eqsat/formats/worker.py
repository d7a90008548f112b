"""A process of its own for MLIR's and XLA's native code, which aborts on some inputs.

A function that touches a module is marked ``isolated``. Its arguments and results are pickled, so
they are text, numbers and programs, and never MLIR's own objects.
"""

import atexit
import contextlib
import functools
import gc
import importlib
import os
import pickle
import select
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple, ParamSpec, TypeVar

from eqsat.errors import EqsatError, Unsupported

_FLAGS = "--xla_dump_large_constants=true"  # partitions are read from a dump
_ABORTED = "MLIR or XLA aborted on it"
_PROCESS = "the process that runs MLIR and XLA"
_KILLED = f"{_PROCESS} was killed, perhaps for lack of memory"
_SENT_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_READY = b"eqsat's worker is ready\n"
_PICKLE_DEPTH = 5000  # for regions that nest as deeply as is allowed
# Partitioning forks, which a process that has run a program cannot do, so each has its own lane.
_READING = "read"

_lock = threading.RLock()
_workers: "dict[str, _Worker]" = {}
_chores: list[Callable[[], object]] = []  # for the caller, while a worker is busy
_serving = False  # whether this process is a worker

P = ParamSpec("P")
T = TypeVar("T")


class Aborted(Unsupported):
    """Native code ended the process that it ran in."""


class _Answer(NamedTuple):
    result: Any
    failure: Exception | None = None


class _Worker(subprocess.Popen[bytes]):
    """A process that imports what the caller would, and runs ``_serve``."""

    def __init__(self) -> None:
        # Python cannot start with a relative entry here if the working directory is gone.
        paths = [path for path in sys.path if isinstance(path, str) and os.path.exists(path)]  # noqa: PTH110 - false for ""
        paths.append(str(Path(__file__).parents[2]))  # the caller may have found eqsat through ""
        super().__init__(
            [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(paths), "XLA_FLAGS": _FLAGS},
        )
        self._ready = False

    def ask(self, request: bytes) -> _Answer:
        assert self.stdin and self.stdout
        if not self._ready:
            self._await_start(self.stdout)
        try:
            self.stdin.write(request)
            self.stdin.flush()
        except OSError:
            raise self._why_it_ended() from None
        while _chores and not _is_readable(self.stdout):
            _chores.pop(0)()
        try:
            answer: _Answer = pickle.load(self.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            raise self._why_it_ended() from None
        return answer

    def _why_it_ended(self) -> Exception:
        """An abort follows from the input, so all hosts of a job meet it. A kill does not."""
        killed = -self.wait() in _SENT_FROM_OUTSIDE
        return ChildProcessError(_KILLED) if killed else Aborted(_ABORTED)

    def _await_start(self, output: IO[bytes]) -> None:
        """Skip whatever Python and its site print as they start."""
        last = ""
        for line in output:
            if line.endswith(_READY):
                self._ready = True
                return
            last = line.decode(errors="replace").strip()
        raise ChildProcessError(f"{_PROCESS} could not start: {last or 'it was killed'}")


def _is_readable(pipe: IO[bytes]) -> bool:
    readable, _, _ = select.select([pipe], [], [], 0)
    return bool(readable)


def isolated(function: Callable[P, T]) -> Callable[P, T]:
    """The function, run in the worker. Where that process would end, ``Aborted`` is raised."""

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        if _serving:
            return function(*args, **kwargs)
        result: T = _ask(_READING, functools.partial(run, *args, **kwargs))
        return result

    return run


def call(function: str, *args: object, lane: str = _READING) -> Any:
    """Call a function of ``eqsat.formats.xla``. Any failure is raised as ``Unsupported``."""
    job = functools.partial(_call_xla, function, *args)
    return job() if _serving else _ask(lane, job)


def start(lane: str = _READING) -> _Worker:
    """Start the worker if it is not running. Its imports then overlap with the caller's work."""
    with _lock:
        if lane in _workers and _workers[lane].poll() is not None:  # as after Ctrl-C in a notebook
            _stop(lane)
        if lane not in _workers:
            _workers[lane] = _Worker()
        return _workers[lane]


@contextlib.contextmanager
def meanwhile(chores: Iterable[Callable[[], object]]) -> Iterator[None]:
    """Do ``chores``, in order, only for as long as this block would wait for a worker."""
    _chores.extend(chores)
    try:
        yield
    finally:
        _chores.clear()


def _ask(lane: str, job: Callable[[], Any]) -> Any:
    request = pickle.dumps(job)
    with _lock:
        worker = start(lane)
        try:
            answer = worker.ask(request)
        except BaseException:
            _stop(lane)  # it has ended, or its answer would be taken for the next call's
            raise
    if answer.failure is not None:
        raise answer.failure
    return answer.result


def _stop(lane: str) -> None:
    with contextlib.suppress(OSError), _workers.pop(lane) as process:
        process.kill()


@atexit.register
def _stop_all() -> None:
    for lane in list(_workers):
        _stop(lane)


def _forget_workers() -> None:
    """A forked caller would otherwise share its parent's pipes, and get the parent's answers."""
    global _lock
    _lock = threading.RLock()
    while _workers:
        _, process = _workers.popitem()
        process.poll()  # finds that it is no child of this process, and so stops expecting one
        for pipe in filter(None, (process.stdin, process.stdout)):
            pipe.raw.close()  # type: ignore[attr-defined]  # without flushing the parent's bytes


os.register_at_fork(after_in_child=_forget_workers)


def _call_xla(function: str, *args: object) -> Any:
    xla = importlib.import_module("eqsat.formats.xla")
    try:
        return getattr(xla, function)(*args)
    except Exception as problem:
        raise Unsupported(str(problem)) from None


def _attempt(job: Callable[[], Any]) -> _Answer:
    try:
        return _Answer(job())
    except (EqsatError, OSError, MemoryError) as problem:
        return _Answer(None, problem)
    except Exception as problem:  # a fault of eqsat's, which may hold objects that do not pickle
        failure = RuntimeError(f"{type(problem).__name__}: {problem}")
        failure.add_note(traceback.format_exc())
        return _Answer(None, failure)


def _serve() -> None:
    global _serving
    _serving = True
    sys.setrecursionlimit(_PICKLE_DEPTH)
    gc.set_threshold(100_000)  # programs are many objects and few cycles
    importlib.import_module("eqsat.formats.stablehlo.module")  # while the caller is busy too
    answers = os.fdopen(os.dup(1), "wb")
    for stream in (1, 2):  # native code logs to both
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    answers.write(_READY)
    answers.flush()
    with contextlib.suppress(EOFError):
        while True:
            answers.write(pickle.dumps(_attempt(pickle.load(sys.stdin.buffer))))
            answers.flush()
