import itertools
import os
import random
import signal
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import numpy as np
import pytest

import eqsat
from eqsat import backends, ir
from eqsat.backends import Job, mpi
from eqsat.checking.programs import random_function
from eqsat.checking.sampler import Sampler, Scope
from eqsat.checking.tolerance import differing

SUM = "eqsat 1\nmesh(x=2)\ndef main(x: f32[]) { return all_reduce(x, axes=x) }"


@pytest.fixture(autouse=True, scope="module")
def stopped():
    yield
    mpi.stop()


def assert_as_numpy(block, ranks, inputs):
    job = Job(block, ranks, inputs)
    outcomes = (backends.run(job, backend).results for backend in ("numpy", "mpi"))
    for value, expected, found in zip(block.results, *outcomes, strict=True):
        assert not differing(np.stack(expected), np.stack(found), exact=True).any(), value


def running(pids):
    def runs(pid):
        try:
            return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
        except OSError:
            return False

    for _ in range(100):
        if not (pids := list(filter(runs, pids))):
            break
        time.sleep(0.05)
    return pids


@pytest.mark.parametrize("ranks", [8, 4, 2])
def test_collectives_and_control_flow_agree_with_numpy(ranks):
    mesh = ir.Mesh.of(x=ranks)
    s = Sampler(Scope(mesh, ir.I32, 2, 2), random.Random(0))
    dtypes = [t for t in ir.DTYPES.values() if t.kind != "complex"]
    params = ir.parameters([ir.Type((ranks, 8), dtype) for dtype in dtypes])
    results = []
    for x, reducer in itertools.product(params, ir.Reducer):
        # MPI may combine in any order, which a float sum of more than two would show.
        axes = s.axes() if reducer.exact(x.dtype) else ir.Axes(mesh.all.digits[-1:])
        if reducer.accepts(x.dtype):
            results += [ir.all_reduce(x, axes, reducer), ir.reduce_scatter(x, axes, 1, reducer)]
    for x in params:
        results += [ir.all_gather(x, s.axes(), 1), ir.all_to_all(x, s.axes(), 0, 1)]
        results += [ir.collective_permute(x, mesh.all, ((0, ranks - 1), (1, 0)))]
        results += [ir.all_reduce(ir.slice_dim(x, 0, 0, 0), mesh.all)]
    inputs = [[s.elements(x.type, extreme=True) for _ in range(ranks)] for x in params]
    assert_as_numpy(ir.Block(params, tuple(results)), ranks, inputs)

    kinds = set()
    for seed in range(400):
        f = random_function(seed, ())
        nested = {type(x.op) for x in f.body.values if isinstance(x.op, ir.Nested)}
        if f.mesh.size == ranks and nested - kinds and f.body.params[0].dtype.is_integer:
            kinds |= nested
            inputs = [[s.elements(x.type, False)] * ranks for x in f.body.params]
            assert_as_numpy(f.body, ranks, inputs)
        if len(kinds) == 2:
            break
    assert kinds == {ir.While, ir.Case}


def test_check_finds_a_difference():
    assert (
        eqsat.check(SUM, SUM.replace("axes=x", "axes=x, reducer=maximum"), backend="mpi").rank == 0
    )


@pytest.mark.parametrize(
    ("how", "complaint"), [(signal.SIGKILL, "died"), (signal.SIGSTOP, "hangs")]
)
def test_a_lost_rank_is_an_error_and_leaves_no_process(monkeypatch, how, complaint):
    world = mpi.world(2)
    os.kill(world.pids[1], how)
    monkeypatch.setattr(mpi, "TIMEOUT", 1 if complaint == "hangs" else 60)
    with pytest.raises(eqsat.EqsatError, match=complaint):
        eqsat.run(SUM, [[1, 2]], backend="mpi")
    assert not running([*world.pids.values(), world.process.pid])


def test_it_joins_the_users_own_mpiexec():
    script = f"import eqsat; print(*eqsat.run({SUM!r}, [[1, 2]], backend='mpi')[0], end=';')"
    mpiexec = Path(sysconfig.get_path("scripts"), "mpiexec")
    command = [mpiexec, "-n", "2", sys.executable, "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    assert done.stdout.count("3.0") == 4
