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
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec, TypeVar

from eqsat.errors import EqsatError, Unsupported

_FLAGS = "--xla_dump_large_constants=true"  # partitions are read from a dump
_ABORTED = "MLIR or XLA aborted on it"
_KILLED = "the process that runs MLIR and XLA was killed, perhaps for lack of memory"
_PICKLE_DEPTH = 5000  # for regions that nest as deeply as is allowed
# Partitioning forks, which a process that has run a program cannot do, so each has its own lane.
_READING = "read"

_lock = threading.Lock()
_processes: "dict[str, subprocess.Popen[bytes]]" = {}
_serving = False  # whether this process is a worker

P = ParamSpec("P")
T = TypeVar("T")


class Aborted(Unsupported):
    """Native code ended the process that it ran in."""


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


def start(lane: str = _READING) -> "subprocess.Popen[bytes]":
    """Start the worker if it is not running. Its imports then overlap with the caller's work."""
    if lane in _processes and _processes[lane].poll() is not None:  # as after Ctrl-C in a notebook
        _stop(lane)
    if lane not in _processes:
        _processes[lane] = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ
            | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "XLA_FLAGS": _FLAGS},
        )
    return _processes[lane]


class _Answer(NamedTuple):
    result: Any
    failure: Exception | None = None


def _ask(lane: str, job: Callable[[], Any]) -> Any:
    request = pickle.dumps(job)
    with _lock:
        process = start(lane)
        assert process.stdin and process.stdout
        try:
            process.stdin.write(request)
            process.stdin.flush()
            answer: _Answer = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            killed = process.wait() == -signal.SIGKILL
            _stop(lane)
            # An abort follows from the input, so all hosts of a job meet it. A kill does not.
            raise ChildProcessError(_KILLED) if killed else Aborted(_ABORTED) from None
        except BaseException:
            _stop(lane)  # its answer would be taken for the next call's
            raise
    if answer.failure is not None:
        raise answer.failure
    return answer.result


def _stop(lane: str) -> None:
    with contextlib.suppress(OSError), _processes.pop(lane) as process:
        process.kill()


@atexit.register
def _stop_all() -> None:
    for lane in list(_processes):
        _stop(lane)


def _forget_workers() -> None:
    """A forked caller would otherwise share its parent's pipes, and get the parent's answers."""
    global _lock
    _lock = threading.Lock()
    while _processes:
        _, process = _processes.popitem()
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
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    sys.setrecursionlimit(_PICKLE_DEPTH)
    gc.set_threshold(100_000)  # programs are many objects and few cycles
    importlib.import_module("eqsat.formats.stablehlo.module")  # while the caller is busy too
    with contextlib.suppress(EOFError):
        while True:
            answers.write(pickle.dumps(_attempt(pickle.load(sys.stdin.buffer))))
            answers.flush()
