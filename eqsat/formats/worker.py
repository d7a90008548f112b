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

_lock = threading.Lock()
_process: "subprocess.Popen[bytes] | None" = None


def call(function: str, *args: object) -> Any:
    """Call a function of ``eqsat.formats.xla``. Any failure is raised as ``Unsupported``."""
    with _lock:
        process = start()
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


def start() -> "subprocess.Popen[bytes]":
    """Start the worker if it is not running. Its imports then overlap with the caller's work."""
    global _process
    if _process is None:
        _process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ
            | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "XLA_FLAGS": ""},
        )
    return _process


@atexit.register
def _stop() -> None:
    global _process
    if _process is not None:
        with contextlib.suppress(OSError), _process:
            _process.kill()
        _process = None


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
