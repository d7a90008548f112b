"""What the benchmarks share: choosing programs, XLA's H100 compile, and clocks."""

import fnmatch
import functools
import os
import subprocess
import sys
import time
from typing import NamedTuple

import eqsat
from benchmarks import workloads
from eqsat.api.models import cost_model
from eqsat.api.vs_xla import compiled

# A new process inherits its parent's peak memory, so a small one starts it and reports on it.
_WATCHER = """
import os, subprocess, sys, time
start = time.perf_counter()
child = subprocess.Popen(sys.argv[1:])
_, status, usage = os.wait4(child.pid, 0)
print(f"\\n{time.perf_counter() - start} {usage.ru_maxrss}")
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Process(NamedTuple):
    seconds: float
    megabytes: float  # of the largest single process
    output: str


def select(patterns):
    chosen = [fnmatch.filter(workloads.NAMES, pattern) for pattern in patterns or ["*"]]
    if not all(chosen):
        sys.exit(f"a pattern matches no program; there are {', '.join(workloads.NAMES)}")
    return sorted({name for names in chosen for name in names})


def compile_for_h100(program):
    return compiled(eqsat.load(program), _warm_compiler())


@functools.cache
def _warm_compiler():
    """The model to price with. A first compile also loads libraries, which is not to be timed."""
    model = cost_model("ring", "h100")
    if "H100" not in compiled(eqsat.load(workloads.text("tp_mlp")), model).target:
        sys.exit('this needs XLA\'s GPU compiler, but no GPU: run pip install ".[h100]"')
    return model


def timed(function, *args, **kwargs):
    """Seconds, and the result."""
    start = time.perf_counter()
    result = function(*args, **kwargs)
    return time.perf_counter() - start, result


def command(*arguments, exits=(0,)):
    """Run ``eqsat`` as a process of its own."""
    line = [
        sys.executable,
        "-c",
        _WATCHER,
        sys.executable,
        "-m",
        "eqsat",
        *map(os.fspath, arguments),
    ]
    done = subprocess.run(line, capture_output=True, text=True)
    if done.returncode not in exits:
        sys.exit(f"eqsat {arguments[0]} exited with {done.returncode}: {done.stderr}")
    output, _, figures = done.stdout.rstrip().rpartition("\n")
    seconds, kilobytes = map(float, figures.split())
    return Process(seconds, kilobytes / 1000, output)
