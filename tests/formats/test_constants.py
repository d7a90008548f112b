"""Every bit of a constant, and every attribute of an op, survives reading and writing."""

import re
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import P, lax

import eqsat
from eqsat import ir
from eqsat.formats import eqs, worker
from eqsat.formats.mlir.context import OLD_JAX

FAULTS = Path(__file__).with_name("faults")
DTYPES = [d for d in ir.DTYPES.values() if d.kind != "complex" and d.name != "index"]
MESH = ir.Mesh.of(x=8)


def edges(dtype):
    """Elements that a double, or a few decimal digits, would not hold."""
    if dtype is ir.BOOL:
        return np.array([True, False, True])
    top = 1 << dtype.bits - 1
    bits = [0, 1, top - 1, top, top + 1, 2 * top - 1, 0x9E3779B97F4A7C15 % (2 * top)]
    if dtype.is_float:
        fraction = ml_dtypes.finfo(dtype.numpy).nmant
        infinity = top - (1 << fraction)
        bits += [infinity, infinity + 1, top + infinity + 1, infinity - 1, (1 << fraction) - 1]
    return np.array(bits, f"u{dtype.numpy.itemsize}").view(dtype.numpy)


def constants(dtype):
    """Each format has spellings of its own for scalars, splats, short lists and long ones."""
    elements = edges(dtype)
    arrays = [elements, np.tile(elements, (40, 1))]
    for i in range(len(elements)):
        arrays += [elements[i : i + 1].reshape(()), elements[i : i + 1].repeat(3)]
    return tuple(ir.Constant.of(ir.Type(x.shape, dtype), x) for x in arrays)


def program(results, **signature):
    function = ir.Function("main", MESH, ir.Block((), tuple(results)), **signature)
    return eqsat.Program((function,), eqs.EqsFrame())


def rewritten(program):
    return replace(program.frame, text=None).write(program.functions)


def data(values):
    return [(x.type, x.op.data.hex()) for x in values]


@pytest.mark.parametrize("format", ["eqs", "stablehlo", "mhlo", "hlo"])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_constants_come_back_bit_for_bit(dtype, format):
    text = str(eqsat.convert(program(constants(dtype)), format))
    assert data(eqsat.load(text).main.body.results) == data(constants(dtype))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_constants_pass_through_the_partitioners_bit_for_bit(dtype):
    text = str(eqsat.convert(program(constants(dtype)), "stablehlo"))
    sharded = '%a: tensor<8xf32> {sdy.sharding = #sdy.sharding<@m, [{"x"}]>}'
    text = text.replace("func.func @main()", f'sdy.mesh @m = <["x"=8]> func.func @main({sharded})')
    read = eqsat.load(text)
    if OLD_JAX and dtype.name in ("bf16", "f32", "f64"):
        assert not read.functions and "subnormal" in read.notes[0]
        return
    for function in (read.main, *read.partitions.values()):
        assert data(function.body.results) == data(constants(dtype))


@pytest.mark.parametrize("format", ["eqs", "stablehlo", "mhlo", "hlo"])
@pytest.mark.parametrize("dtype", ["ui64", "i64"])
def test_a_table_of_ranks_keeps_all_64_bits(dtype, format):
    dtype = ir.dtype(dtype)
    entries = np.resize(edges(dtype), 8)
    table = ir.RankTable(MESH.all, tuple(map(int, entries)), dtype)()
    (held,) = eqsat.run(str(eqsat.convert(program([table]), format)), [])
    assert [int(x) for x in held] == entries.tolist()


def test_seeds_made_of_the_rank_are_the_ones_that_jax_computes():
    def body(a):
        seed = lax.axis_index("x").astype(jnp.uint64) * jnp.uint64(0x9E3779B97F4A7C15)
        return lax.psum(a, "x") + lax.psum(jnp.tanh(a), "x"), seed[None]

    mesh = jax.sharding.Mesh(jax.devices(), ("x",))
    step = jax.shard_map(body, mesh=mesh, in_specs=P("x"), out_specs=(P(), P("x")))
    with jax.enable_x64():
        x = jnp.ones((64, 1024), jnp.float32, device=jax.NamedSharding(mesh, P("x")))
        fast = eqsat.jit(step)
        assert fast.report(x).changed
        assert fast(x)[1].tolist() == [i * 0x9E3779B97F4A7C15 % 2**64 for i in range(8)]


def test_arithmetic_on_bare_integers_is_exact():
    (result,) = eqsat.run(f"eqsat 1 def f() {{ return i64[]({2**53} + 3 * 3) }}", [])
    assert result == 2**53 + 9


@pytest.mark.parametrize(
    ("name", "kept"),
    [
        ("nan_payload", r"dense<0xFF800123>"),
        ("bool_add_const", r"stablehlo\.add \S+ \S+ : tensor<i1>"),
        ("quantized", r"stablehlo\.add .*!quant\.uniform<i8:f32, [\d.E+-]+:3>"),
        pytest.param(
            "weak_compare",
            "WEAKORDER",
            marks=pytest.mark.skipif(OLD_JAX, reason="this StableHLO has no weak order"),
        ),
    ],
)
def test_what_stands_beside_a_rewrite_is_kept(name, kept):
    result = eqsat.optimize(FAULTS / f"{name}.mlir")
    assert result.changed and re.search(kept, str(result.program))


def one_op(op, result="tensor<2xf32>", operand="tensor<2xf32>"):
    return f"""func.func @main(%a: {operand}) -> {result} {{
      %z = stablehlo.constant dense<-0.0> : tensor<f32>
      %r = {op}
      return %r : {result} }}"""


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        (one_op("stablehlo.add %a, %a {saturating} : tensor<2xf32>"), "saturating"),
        (
            one_op("stablehlo.reverse %a, dims = [0] {cyclic = 1} : tensor<2xf32>"),
            "cyclic",
        ),
        (
            one_op(
                "stablehlo.compare LT, %a, %a, UNSIGNED"
                " : (tensor<2xi32>, tensor<2xi32>) -> tensor<2xi1>",
                "tensor<2xi1>",
                "tensor<2xi32>",
            ),
            "UNSIGNED",
        ),
        (
            one_op(
                "stablehlo.reduce(%a init: %z) applies stablehlo.add across dimensions = [0]"
                " : (tensor<2xf32>, tensor<f32>) -> tensor<f32>",
                "tensor<f32>",
            ),
            "-0.0",
        ),
    ],
    ids=["elementwise", "layout", "another order", "a sum from minus zero"],
)
def test_what_the_reader_does_not_model_is_written_as_it_was(text, kept):
    assert kept in rewritten(eqsat.load(text))


def test_a_tensor_with_a_scale_for_each_row_is_never_cut_or_gathered_otherwise():
    scaled = "tensor<2x!quant.uniform<i8:f32:0, {0.5, 0.25}>>"
    text = one_op(f"stablehlo.uniform_quantize %a : (tensor<2xf32>) -> {scaled}", scaled)
    (result,) = eqsat.load(text).main.body.results
    assert not result.type.is_tensor


def test_a_sum_of_truths_from_another_format_is_true_on_xla():
    text = "eqsat 1 def f() { return i1[](1) + i1[](1) }"
    assert eqsat.run(text, [], backend="xla") == eqsat.run(text, []) == [True]


@pytest.mark.parametrize(
    ("source", "bits", "target"),
    [("f32", "0x7FFFFFFF", "bf16"), ("f16", "0x7C15", "f32"), ("f8E4M3FN", "0xFF", "f16")],
)
def test_a_converted_nan_has_the_payload_that_xla_gives_it(source, bits, target):
    text = f"""func.func @main() -> tensor<{target}> {{
      %c = stablehlo.constant dense<{bits}> : tensor<{source}>
      %r = stablehlo.convert %c : (tensor<{source}>) -> tensor<{target}>
      return %r : tensor<{target}> }}"""
    expected, found = (
        worker.call("execute", x, 1, 1, [], lane="run")[0][0].tobytes()
        for x in (text, rewritten(eqsat.load(text)))
    )
    assert found == expected


def test_a_complex_constant_keeps_minus_zero_beside_a_nan_through_hlo():
    elements = "dense<[(0x7FC00123,-0.000000e+00), (-0.000000e+00,1.401300e-45)]>"
    kind = "tensor<2xcomplex<f32>>"
    text = one_op(f"stablehlo.constant {elements} : {kind}", kind)
    hlo = str(eqsat.convert(text, "hlo"))
    if OLD_JAX:
        with pytest.raises(eqsat.EqsatError, match="would misread"):
            eqsat.load(hlo)
    else:
        assert elements in str(eqsat.convert(hlo, "stablehlo"))


def test_a_constant_whose_elements_follow_the_module_is_not_converted_without_them():
    text = one_op("stablehlo.constant dense_resource<w> : tensor<2xf32>")
    text += '\n{-# dialect_resources: { builtin: { w: "0x040000000000803F0000803F" } } #-}'
    with pytest.raises(eqsat.EqsatError, match="dense_resource"):
        eqsat.convert(text, "eqs")
