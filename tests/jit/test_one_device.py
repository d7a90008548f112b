"""A mesh of one device, as on a machine with one GPU. XLA runs no partitioner there."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax
from jax.sharding import AxisType

import eqsat

pytestmark = pytest.mark.filterwarnings("error")


def constrained(x, w, v):
    return lax.with_sharding_constraint(x @ w, P("data", "model")) @ v


def resharded(x, w, v):
    return jnp.sort(jax.sharding.reshard(x @ w, P("data")) @ v)


def manual(x, w, v):
    specs = {"in_specs": (P("data", "model"), P("model"), P()), "out_specs": P("data")}
    return jax.shard_map(lambda x, w, v: lax.psum(x @ w @ v, "model"), **specs)(x, w, v)


def assert_reassociated(optimized, function, axis_type=AxisType.Auto):
    """``x @ w @ v`` has become ``x @ (w @ v)``, and gives the same on small integers."""
    mesh = jax.make_mesh((1, 1), ("data", "model"), (axis_type,) * 2, devices=jax.devices()[:1])
    x, w = np.random.default_rng(0).integers(-1, 2, (2, 512, 512)).astype("f4")
    with jax.set_mesh(mesh):
        args = jax.device_put((x, w, w[:, :2]), (P("data"), P(), P()))
        assert "-> tensor<512x512xf32>" not in optimized.lower(*args).as_text()
        found, expected = optimized(*args), jax.jit(function)(*args)
    np.testing.assert_array_equal(found, expected)
    assert found.sharding.is_equivalent_to(expected.sharding, 2)


@pytest.mark.parametrize(
    ("function", "axis_type"),
    [(constrained, AxisType.Auto), (resharded, AxisType.Explicit), (manual, AxisType.Auto)],
)
def test_a_program_on_a_mesh_of_one_device_is_optimized(function, axis_type):
    assert_reassociated(eqsat.jit(function), function, axis_type)


def test_a_shard_map_over_one_device_is_optimized_inside_jax_jit():
    assert_reassociated(jax.jit(eqsat.jit(manual)), manual)
