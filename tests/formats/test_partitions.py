"""A partition is used only if it means what the global program means."""

import functools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax
from jax.experimental.custom_partitioning import custom_partitioning

import eqsat
from eqsat import ir
from eqsat.formats.mlir.context import OLD_JAX
from eqsat.rewrite import partitions
from eqsat.rewrite.partitions import objection

pytestmark = pytest.mark.skipif(OLD_JAX, reason="this JAX has only XLA's partitioner")

MESH = ir.Mesh.of(x=4)
RNG = np.random.default_rng(0)
ROWS = RNG.permutation(16)[:8]


def put(x, *spec):
    grid = jax.sharding.Mesh(np.reshape(jax.devices(), (2, 4)), ("x", "y"))
    return jax.device_put(x, jax.NamedSharding(grid, P(*spec)))


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def noisy_top(x, key):
    """Shardy splits the sort by rows where XLA gathers them, so its partition is much cheaper."""
    return lax.top_k(x + jax.random.gumbel(key, x.shape), 2)[1]


def window(x, size, padding):
    return lax.reduce_window(x, -jnp.inf, lax.max, size, (1, 1), padding)


SPLIT = {
    "stablehlo.sort": [
        lambda x: jnp.argsort(x.round(), 1, stable=True),
        lambda x: jnp.sort(x, 0),
    ],
    "stablehlo.reduce_window": [
        lambda x: window(x, (3, 1), "SAME"),
        lambda x: window(x, (1, 16), [(0, 0), (15, 0)]),
    ],
    "stablehlo.scatter": [
        lambda x: x.at[ROWS].set(2 * x[:8]),
        lambda x: x.at[ROWS // 2 * 3].add(x[8:]),  # rows repeat, and some are out of range
        lambda x: x.at[ROWS, ROWS].multiply(x[0, :8], unique_indices=True),
    ],
}


@pytest.mark.parametrize("spelling", sorted(partitions._SAFE_TO_SPLIT))
def test_shardy_keeps_the_meaning_of_the_ops_that_it_may_split(spelling):
    compared = 0
    for function in SPLIT[spelling]:
        for spec in (("x", "y"), (("x", "y"), None), (None, "y")):
            x = put(normal(16, 16), *spec)
            program = eqsat.load(jax.jit(function).lower(x))
            other = (program.partitions or {}).get("Shardy")
            if other and not objection(other, program.main):
                found = eqsat.run(
                    str(program.with_functions(other)), [np.asarray(x)], backend="xla"
                )
                np.testing.assert_allclose(found[0], jax.jit(function)(x), 1e-6)
                compared += 1
    assert compared >= 3


@pytest.mark.parametrize(
    ("impl", "partitioner"), [("threefry2x32", "Shardy"), ("rbg", "XLA"), ("unsafe_rbg", "XLA")]
)
def test_random_numbers_are_those_of_jax_jit(impl, partitioner):
    args = put(normal(256, 512), ("x", "y")), jax.random.key(0, impl=impl)
    assert eqsat.optimize(jax.jit(noisy_top).lower(*args)).partitioner == partitioner
    np.testing.assert_array_equal(eqsat.jit(noisy_top)(*args), jax.jit(noisy_top)(*args))


def test_floats_that_shardy_shares_by_a_sum_keep_their_bits():
    def largest(x):
        return lax.top_k(x, 4)[0]

    subnormals = RNG.integers(1, 1 << 22, (64, 4096), np.int32).view(np.float32)
    line = jax.sharding.Mesh(jax.devices(), ("x",))
    x = jax.device_put(subnormals, jax.NamedSharding(line, P(None, "x")))
    whole = {"out_shardings": jax.NamedSharding(line, P())}
    text = jax.jit(largest, **whole).lower(x).as_text()
    result = eqsat.optimize(text, cost="bytes")
    assert result.partitioner == "Shardy"
    assert eqsat.replay(text, str(result.program), result.certificate())
    ours = np.asarray(eqsat.jit(largest, **whole, cost="bytes")(x))
    theirs = np.asarray(jax.jit(largest, **whole)(x))
    assert ours.tobytes() == theirs.tobytes() and ours.view(np.int32).all()


def test_a_certificate_that_starts_from_an_unsound_partition_is_refused(monkeypatch):
    args = put(normal(256, 512), ("x", "y")), jax.random.key(0, impl="rbg")
    text = jax.jit(noisy_top).lower(*args).as_text()
    with monkeypatch.context() as patch:
        patch.setattr(partitions, "_risk", lambda value: None)
        result = eqsat.optimize(text)
        certificate = result.certificate()
    verdict = eqsat.replay(text, str(result.program), certificate)
    assert result.partitioner == "Shardy" and not verdict
    assert "unsound" in str(verdict) and "rng_bit_generator" in str(verdict)


def reduced(dtype, reducer, term=lambda x: x):
    (x,) = params = ir.parameters([ir.Type((8,), ir.dtype(dtype))])
    total = ir.AllReduce(MESH.all, ir.Reducer(reducer))(term(x)) if reducer else x
    return ir.Function("main", MESH, ir.Block(params, (total,)))


def masked(x):
    return ir.Select()(ir.is_first_rank(x.shape, MESH.all), x, x - x)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (("f32", "maximum"), "drops NaN"),
        (("bf16", "minimum"), "drops NaN"),
        (("f16", "add"), "may overflow"),
        (("i32", "xor"), "no collective"),
        (("f32", "add", masked), "flushes subnormals"),
    ],
)
def test_a_partition_may_take_only_the_risks_that_xla_takes(arguments, reason):
    risky, plain = reduced(*arguments), reduced(arguments[0], None)
    assert reason in objection(risky, plain)
    assert objection(risky, risky) is None and objection(plain, risky) is None


@pytest.mark.parametrize("arguments", [("f32", "add"), ("i32", "maximum"), ("i32", "add", masked)])
def test_a_partition_may_add_harmless_reductions(arguments):
    assert objection(reduced(*arguments), reduced(arguments[0], None)) is None


def accumulating(dtype, term):
    """A loop that adds ``term(x)`` to a total."""
    tensor, index = ir.Type((8,), ir.dtype(dtype)), ir.Type((), ir.I32)
    i, total, x = state = ir.parameters([index, tensor, tensor])
    condition = ir.Block(state, (ir.Compare("lt")(i, ir.full(index, 1000)),))
    loop = ir.While((condition, ir.Block(state, (i + 1, total + term(x), x))))
    (given,) = params = ir.parameters([tensor])
    _, result, _ = ir.parts(loop(ir.full(index, 0), ir.full(tensor, 0), given))
    return ir.Function("main", MESH, ir.Block(params, (result,)))


def test_a_partition_may_not_add_a_running_sum_that_xla_would_sink_in_16_bits():
    summed = functools.partial(ir.all_reduce, axes=MESH.all)
    narrow, wide = accumulating("bf16", summed), accumulating("f32", summed)
    assert "sink in 16 bits" in objection(narrow, accumulating("bf16", lambda x: x))
    assert objection(narrow, narrow) is None
    assert objection(wide, accumulating("f32", lambda x: x)) is None


@pytest.mark.parametrize("shape", [(16, 16), (4, 16, 16)], ids=["matrices", "a batch"])
def test_the_algorithm_of_a_product_is_never_lost_in_partitioning(shape):
    product = functools.partial(jnp.matmul, precision=lax.DotAlgorithmPreset.BF16_BF16_F32_X3)
    x = put(normal(*shape), "x", "y")
    program = eqsat.load(jax.jit(product).lower(x, x))
    written = replace(program.frame, text=None).write(program.functions)
    assert "num_primitive_operations = 3" in written and program.whole == (len(shape) == 3)


def test_an_op_that_the_callers_python_partitions_is_left_to_jax():
    doubled = custom_partitioning(lambda x: 2 * x)
    doubled.def_partition(
        partition=lambda mesh, xs, _: (mesh, lambda x: 2 * x, xs[0].sharding, (xs[0].sharding,)),
        sharding_rule="i j -> i j",
    )
    program = eqsat.load(jax.jit(doubled).lower(put(normal(16, 16), "x")))
    assert not program.functions and "callbacks" in program.notes[0]
