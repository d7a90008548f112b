"""JAX's transformations, alone and in pairs, treat ``eqsat.jit`` as they treat ``jax.jit``."""

import functools
import importlib.util
import itertools
import random
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax
from jax.ad_checkpoint import checkpoint_name
from jax.experimental import checkify, jet
from jax.extend.core import jaxpr_as_fun

import eqsat

pytestmark = pytest.mark.filterwarnings("ignore::eqsat.NotOptimizedWarning")
MESH = jax.sharding.Mesh(np.reshape(jax.devices(), (2, 4)), ("data", "model"))
X = np.linspace(0.1, 0.9, 8, dtype="f4")
SERIAL_NUMBERS = re.compile(r"\d+:i32\[\]| at 0x\w+")  # checkify's error codes, and addresses
fast_jit = functools.partial(eqsat.jit, cost="bytes")


def through_custom_jvp(f):
    g = jax.custom_jvp(f)
    g.defjvp(lambda xs, ts: (f(*xs), f(*xs) * ts[0]))
    return g


def through_custom_vjp(f):
    g = jax.custom_vjp(f)
    g.defvjp(lambda x: (f(x), x), lambda x, ct: (f(x) * ct,))
    return g


def through_custom_vmap(f):
    g = jax.custom_batching.custom_vmap(f)
    g.def_vmap(lambda size, batched, xs: (2 * jax.vmap(f)(xs), True))
    return g


def through_checkify(f):
    def checked(x):
        error, y = checkify.checkify(f, checkify.float_checks)(x)
        return y + sum(jax.tree.leaves(error._pred))

    return checked


def through_ref(f):
    def stateful(x):
        ref = jax.new_ref(x)
        ref[...] = f(ref[...])
        return ref[...]

    return stateful


def through_export(f):
    def exported(x):
        type = jax.ShapeDtypeStruct(x.shape, x.dtype)
        return jax.export.export(jax.jit(f))(type).call(x)

    return exported


def mapped(f, **options):
    return lambda x: jax.vmap(f, **options)(jnp.stack([x, x / 2])).sum(0)


# Each turns a function from vectors to vectors into another, so that any two compose.
TRANSFORMATIONS = {
    "jvp": lambda f: lambda x: jax.jvp(f, (x,), (x,))[1],
    "vjp": lambda f: lambda x: jax.vjp(f, x)[1](x)[0],
    "grad": lambda f: jax.grad(lambda x: f(x).sum()),
    "jacfwd": lambda f: lambda x: jax.jacfwd(f)(x)[0],
    "jacrev": lambda f: lambda x: jax.jacrev(f)(x)[0],
    "linearize": lambda f: lambda x: jax.linearize(f, x)[1](x),
    "transpose": lambda f: lambda x: jax.linear_transpose(jax.linearize(f, x)[1], x)(x)[0],
    "vmap": lambda f: mapped(f, axis_name="batch"),
    "spmd vmap": lambda f: mapped(f, spmd_axis_name="data"),
    "jit": jax.jit,
    "checkpoint": lambda f: jax.checkpoint(
        f, policy=jax.checkpoint_policies.save_only_these_names("kept")
    ),
    "scan": lambda f: lambda x: lax.scan(lambda c, _: (f(c), None), x, length=2)[0],
    "cond": lambda f: lambda x: lax.cond(x[0] > 0, f, lambda x: x, x),
    "while": lambda f: (
        lambda x: lax.while_loop(lambda c: c[0], lambda c: (False, f(c[1])), (True, x))[1]
    ),
    "shard_map": lambda f: jax.shard_map(
        f, mesh=MESH, in_specs=P("data"), out_specs=P("data"), axis_names={"data"}
    ),
    "custom_jvp": through_custom_jvp,
    "custom_vjp": through_custom_vjp,
    "custom_vmap": through_custom_vmap,
    "checkify": through_checkify,
    "jet": lambda f: lambda x: jet.jet(f, (x,), ((x, x),))[1][1],
    "interpreter": lambda f: lambda x: jaxpr_as_fun(jax.make_jaxpr(f)(x))(x)[0],
    "ref": through_ref,
    "export": through_export,
}
if importlib.util.find_spec("scipy"):  # the oldest JAX brings it; the newest does not
    TRANSFORMATIONS["sparsify"] = importlib.import_module("jax.experimental.sparse").sparsify


def small(jit):
    """One of its results has a symbolic zero for a tangent, where an array would give NaN."""
    inner = jit(lambda x: (lax.exp(x), np.float32(0)))

    def function(x):
        y, zero = inner(x)
        return lax.add(y, lax.sqrt(zero))

    return function


def sharded(jit):
    """It has an all-reduce to save, an integer result, a weak scalar and a closed-over tracer."""

    @functools.partial(jax.shard_map, mesh=MESH, in_specs=P("model"), out_specs=P("model"))
    def mix(x):
        kept = checkpoint_name(jnp.tanh(x), "kept")
        return x * (lax.psum(kept, "model") + lax.psum(x * x, "model"))

    def function(x):
        y, place, fixed = jit(lambda s: (s * mix(x), x.argmax(), 0 * lax.stop_gradient(x)))(0.1)
        return y + place / 8 + jnp.sqrt(fixed)

    return function


def outcome(function):
    """JAX refuses some pairs, and must then refuse them for eqsat alike."""
    try:
        return function()
    except Exception as problem:
        return type(problem)


def assert_agree(names, example):
    def run(jit):
        function = example(jit)
        for name in reversed(names):
            function = TRANSFORMATIONS[name](function)
        return function(jax.device_put(X, jax.NamedSharding(MESH, P())))

    got, wanted = outcome(lambda: run(fast_jit)), outcome(lambda: run(jax.jit))
    if isinstance(got, type) or isinstance(wanted, type):
        assert got is wanted
        return False
    assert jax.typeof(got) == jax.typeof(wanted)
    np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-6)
    return True


@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_a_transformation_gives_what_it_gives_for_jax_jit(name):
    assert assert_agree([name], small)


@pytest.mark.parametrize("outer", TRANSFORMATIONS)
def test_every_pair_traces_to_the_jaxpr_that_it_does_for_jax_jit(outer):
    def traced(inner, example):
        function = TRANSFORMATIONS[outer](TRANSFORMATIONS[inner](example))
        return outcome(lambda: SERIAL_NUMBERS.sub("", str(jax.make_jaxpr(function)(X))))

    fast, plain = small(fast_jit), small(jax.jit)
    got, wanted = ({name: traced(name, f) for name in TRANSFORMATIONS} for f in (fast, plain))
    assert got == wanted
    assert any(isinstance(jaxpr, str) for jaxpr in wanted.values())


def test_a_zero_tangent_stays_symbolic_where_an_array_would_give_nan():
    def energy(jit, w):
        y, squared = jit(lambda w, p: (2 * w, (p[:, None] - p) ** 2))(w, jnp.arange(3.0))
        return (y * jnp.exp(-jnp.sqrt(squared))).sum() ** 2

    for derivative in (jax.jacfwd, jax.hessian):
        got, wanted = (derivative(energy, 1)(jit, 1.0) for jit in (fast_jit, jax.jit))
        np.testing.assert_allclose(got, wanted, rtol=1e-5)


def test_a_result_without_a_gradient_may_enter_a_while_loop():
    def loss(x):
        y, s = fast_jit(lambda x: (2 * x, 3 * lax.stop_gradient(x)))(x)
        return y * lax.while_loop(lambda c: c < 100, lambda c: 2 * c, s)

    assert jax.grad(loss)(1.0) == 384


def test_checkify_finds_a_nan_also_in_a_function_that_was_traced_before():
    traced = jaxpr_as_fun(jax.make_jaxpr(fast_jit(jnp.log))(X))
    for function in (fast_jit(jnp.log), traced):
        error, _ = checkify.checkify(function, checkify.nan_checks)(-X)
        assert "nan generated by primitive: log" in error.get()


def test_the_axis_name_of_vmap_is_visible_inside():
    centred = fast_jit(lambda x: x - lax.pmean(x, "batch"))
    np.testing.assert_allclose(jax.vmap(centred, axis_name="batch")(X), X - X.mean(), atol=1e-6)


def test_the_policy_of_checkpoint_sees_the_names_inside():
    def saved(jit):
        inner = jit(lambda x: jnp.sin(checkpoint_name(jnp.sin(x), "kept")))
        return jax.tree.leaves(jax.vjp(TRANSFORMATIONS["checkpoint"](inner), X)[1])

    np.testing.assert_allclose(saved(fast_jit), saved(jax.jit), rtol=1e-6)
    assert any(np.allclose(residual, np.sin(X)) for residual in saved(fast_jit))


def test_the_methods_of_a_transformed_function_are_not_those_of_the_original():
    gradient = jax.jit(jax.grad(fast_jit(lambda x: x * x)))
    assert gradient.lower(3.0).compile()(3.0) == jax.export.export(gradient)(3.0).call(3.0) == 6


PAIRS = list(itertools.product(TRANSFORMATIONS, repeat=2))


@pytest.mark.parametrize("pair", random.Random(0).sample(PAIRS, 4), ids=" of ".join)
def test_a_pair_runs_a_sharded_function_as_it_does_for_jax_jit(pair):
    assert_agree(pair, sharded)
