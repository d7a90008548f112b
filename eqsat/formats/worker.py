"""A process of its own for XLA's parser and compiler, which abort on some inputs."""

import atexit
import contextlib
import os
import pickle
import subprocess
import sys
import threading
from typing import Any

from eqsat.errors import Unsupported

_FLAGS = "--xla_dump_large_constants=true"  # partitions are read from a dump
_lock = threading.Lock()
# Partitioning forks, which a process that has run a program cannot do, so each has its own lane.
_processes: "dict[str, subprocess.Popen[bytes]]" = {}


def call(function: str, *args: object, lane: str = "read") -> Any:
    """Call a function of ``eqsat.formats.xla``. Any failure is raised as ``Unsupported``."""
    with _lock:
        process = start(lane)
        assert process.stdin and process.stdout
        try:
            pickle.dump((function, args), process.stdin)
            process.stdin.flush()
            failure, result = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            _stop()
            raise Unsupported("XLA aborted") from None
        except BaseException:
            _stop()  # its answer would be taken for the next call's
            raise
    if failure is not None:
        raise Unsupported(failure)
    return result


def start(lane: str = "read") -> "subprocess.Popen[bytes]":
    """Start the worker if it is not running. Its imports then overlap with the caller's work."""
    if lane not in _processes:
        _processes[lane] = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ
            | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "XLA_FLAGS": _FLAGS},
        )
    return _processes[lane]


@atexit.register
def _stop() -> None:
    while _processes:
        with contextlib.suppress(OSError), _processes.popitem()[1] as process:
            process.kill()


def _serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    from eqsat.formats import xla

    with contextlib.suppress(EOFError):
        while True:
            function, args = pickle.load(sys.stdin.buffer)
            try:
                answer: tuple[str | None, Any] = None, getattr(xla, function)(*args)
            except Exception as problem:
                answer = str(problem), None
            pickle.dump(answer, answers)
            answers.flush()


if __name__ == "__main__":
    _serve()
