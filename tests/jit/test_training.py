import os
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from flax import linen
from jax import P

import eqsat

pytestmark = pytest.mark.filterwarnings("error::eqsat.NotOptimizedWarning")
MESH = jax.sharding.Mesh(np.reshape(jax.devices(), (2, 4)), ("data", "model"))
X = jax.device_put(
    np.random.default_rng(0).normal(size=(64, 16)).astype("f4"), jax.NamedSharding(MESH, P("data"))
)


class Linen(linen.Module):
    @linen.compact
    def __call__(self, x):
        h = linen.LayerNorm()(x)
        for act in (linen.gelu, linen.tanh):
            x += linen.Dense(16)(act(linen.Dense(32)(h)))
        return x


def linen_model():
    return Linen().apply, Linen().init(jax.random.key(0), np.ones((1, 16), "f4"))


def nnx_model():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)  # it lags behind the newest JAX

    class Nnx(nnx.Module):
        def __init__(self, rngs):
            self.gate, self.up = (nnx.Linear(16, 32, rngs=rngs) for _ in range(2))
            self.left, self.right = (nnx.Linear(32, 16, rngs=rngs) for _ in range(2))

        def __call__(self, x):
            return self.left(nnx.gelu(self.gate(x))) + self.right(nnx.tanh(self.up(x)))

    graph, params = nnx.split(Nnx(nnx.Rngs(0)))
    return lambda params, x: nnx.merge(graph, params)(x), params


def tensor_parallel(x):
    return jax.NamedSharding(MESH, P(*("model" if n == 32 else None for n in x.shape)))


@pytest.mark.parametrize("model", [linen_model, nnx_model])
def test_twenty_steps_of_flax_and_optax_follow_the_loss_curve_of_jax_jit(model):
    apply, params = model()
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(1e-2))
    start = jax.tree.map(np.asarray, (params, optimizer.init(params)))
    layout = jax.tree.map(tensor_parallel, start)

    def step(state, x):
        params, moments = state
        loss, grads = jax.value_and_grad(lambda p: ((apply(p, x) - x * x) ** 2).mean())(params)
        updates, moments = optimizer.update(grads, moments, params)
        # Adam hides the scale of the gradients from the loss, so their norm is followed too.
        return (optax.apply_updates(params, updates), moments), (loss, optax.tree.norm(grads))

    def curve(step):
        state = jax.device_put(jax.tree.map(np.copy, start), layout)
        for _ in range(20):
            state, figures = step(state, X)
            yield list(map(float, figures))

    options = {"donate_argnums": 0, "out_shardings": (layout, None)}
    fast = eqsat.jit(step, cost="bytes", **options)
    got, wanted = list(curve(fast)), list(curve(jax.jit(step, **options)))
    np.testing.assert_allclose(got, wanted, rtol=1e-4)
    assert wanted[-1][0] < 0.7 * wanted[0][0]
    report = fast.report(jax.device_put(start, layout), X)
    assert report.after.wire_bytes < report.before.wire_bytes


def test_two_hosts_compile_the_same_optimized_program_and_agree():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    hosts = [
        subprocess.Popen(
            [sys.executable, Path(__file__).with_name("host.py"), address, str(index)],
            env=os.environ | {"JAX_NUM_CPU_DEVICES": "2", "PYTHONHASHSEED": str(index)},
            stdout=subprocess.PIPE,
            text=True,
        )
        for index in range(2)
    ]
    try:
        first, second = (host.communicate(timeout=180)[0].splitlines() for host in hosts)
    finally:
        for host in hosts:
            host.kill()
    assert [host.returncode for host in hosts] == [0, 0]
    assert first[-1] == second[-1]
