"""No input ends the caller's process."""

import functools
import os
import pickle
import re
import select
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P

import eqsat
from eqsat import ir
from eqsat.formats import worker
from eqsat.formats.mlir.context import OLD_JAX

GRID = jax.sharding.Mesh(np.reshape(jax.devices(), (2, 4)), ("x", "y"))
X = jax.device_put(jnp.arange(2048.0).reshape(64, 32), jax.NamedSharding(GRID, P("x", "y")))


def thin_slice(x):
    return 2 * x[:, :1][:, ::2]


def command(*args):
    return subprocess.run(
        [sys.executable, "-m", "eqsat", *map(str, args)], capture_output=True, text=True
    )


@pytest.mark.skipif(OLD_JAX, reason="this JAX has only XLA's partitioner")
def test_jit_runs_unchanged_and_warns_where_shardy_aborts():
    with pytest.warns(eqsat.NotOptimizedWarning, match="Shardy aborts"):
        np.testing.assert_array_equal(eqsat.jit(thin_slice)(X), thin_slice(X))


def test_an_op_of_an_unknown_dialect_in_a_global_program_is_kept(tmp_path):
    text = jax.jit(lambda x: jnp.tanh(x).sum(0)).lower(X).as_text()
    tanh = "stablehlo.tanh %arg0 : tensor<64x32xf32>"
    text = text.replace(tanh, '"vendor.op"(%arg0) : (tensor<64x32xf32>) -> tensor<64x32xf32>')
    (tmp_path / "in.mlir").write_text(text)
    done = command("optimize", tmp_path / "in.mlir", "-o", tmp_path / "out.mlir")
    assert done.returncode == 0 and "left as it is" in done.stdout
    assert "vendor.op" in text and (tmp_path / "out.mlir").read_text() == text


def test_chores_are_done_only_until_the_worker_answers(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    done = []

    def let_the_worker_answer():
        pipe.write_text("answer")
        select.select([worker.start().stdout], [], [])

    with worker.meanwhile([lambda: done.append("without a wait")]):
        pass
    with worker.meanwhile([let_the_worker_answer, lambda: done.append("after the answer")]):
        assert worker._ask("read", pipe.read_text) == "answer"
    assert not done


@pytest.mark.parametrize(
    ("number", "error"),
    [
        (signal.SIGABRT, worker.Aborted),
        (signal.SIGSEGV, worker.Aborted),
        (signal.SIGKILL, ChildProcessError),  # not the input's doing, so hosts may disagree
        (signal.SIGTERM, ChildProcessError),
    ],
)
def test_the_call_after_a_crash_gets_a_new_worker(number, error):
    before = worker._ask("test", os.getpid)
    with pytest.raises(error):
        worker._ask("test", functools.partial(signal.raise_signal, number))
    assert worker._ask("test", os.getpid) not in (before, os.getpid())


def test_a_forked_caller_gets_a_worker_of_its_own():
    script = """
import os
from eqsat.formats import worker
first = worker._ask("read", os.getpid)
if os.fork() == 0:
    os._exit(worker._ask("read", os.getpid) == first)
assert os.wait()[1] == 0 and worker._ask("read", os.getpid) == first
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_threads_that_start_the_worker_at_once_share_one():
    with ThreadPoolExecutor(4) as pool:
        started = set(pool.map(worker.start, ["threads"] * 4))
    worker._stop("threads")
    assert len(started) == 1


def test_the_worker_starts_whatever_surrounds_the_caller(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('welcome', end='', flush=True)")
    monkeypatch.setattr(sys, "path", [str(tmp_path), tmp_path, "relative", *sys.path])
    (gone := tmp_path / "gone").mkdir()
    monkeypatch.chdir(gone)
    gone.rmdir()
    assert worker._ask("surrounded", os.getppid) == os.getpid()
    worker._stop("surrounded")


def test_a_worker_that_cannot_start_says_why_and_does_not_blame_the_input(tmp_path, monkeypatch):
    (tmp_path / "numpy.py").write_text("raise ImportError('a broken installation')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ChildProcessError, match=r"could not start.*a broken installation"):
        worker._ask("broken", os.getpid)


def test_a_deep_program_passes_between_processes():
    (x,) = params = ir.parameters([ir.Type((4,), ir.dtype("f32"))])
    for _ in range(20_000):
        x = -x
    block = ir.Block(params, (x,))
    assert pickle.loads(pickle.dumps(block)) == block


def test_functions_that_an_opaque_op_calls_outlive_the_partitioned_module():
    text = jax.jit(lambda x: jax.jit(jnp.cumsum)(x) + 1).lower(X).as_text()
    note = '{mhlo.frontend_attributes = {inlineable = "false"}}'  # so that it stays a call
    program = eqsat.load(re.sub(r"call @\w+\(%arg0\)", rf"\g<0> {note}", text, count=1))
    assert program.partitions is not None
    written = replace(program.frame, text=None).write(program.functions)
    (called,) = re.findall(r"call (@[\w.]+)", written)
    assert f"func.func private {called}(" in written
    (found,) = eqsat.run(written, [np.asarray(X)], backend="xla")
    np.testing.assert_allclose(found, np.cumsum(X) + 1, 1e-6)


def test_an_exception_in_the_parser_is_an_error_that_names_the_file():
    dims = "#stablehlo.conv<[b, f, 99999999999]x[i, o, 0]->[b, f, 0]>"
    with pytest.raises(eqsat.EqsatError, match=r"^<text>:"):
        eqsat.load(f"module attributes {{a.dims = {dims}}} {{}}")
