"""What a rewrite of upstream MLIR must not lose: bits, attributes, and being able to bufferize."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from llvm_tools import agree, bufferizes, execute, generic, linalg_ops, mlir_opt, needs_mlir_opt

import eqsat
from eqsat import ir
from eqsat.formats.upstream.module import frame_for

pytestmark = needs_mlir_opt
INPUTS = Path(__file__).parent / "upstream"


def rewritten(text):
    """Another name has each function written afresh, even if nothing in it has changed."""
    program = eqsat.optimize(text).program
    return str(program.with_functions(*(replace(f, name="") for f in program.functions)))


def written(*results, params=(), mesh=None):
    functions = (ir.Function("main", mesh or ir.Mesh(), ir.Block(params, results)),)
    return frame_for(functions).write(functions)


def constants(text):
    return {x.op.data for x in eqsat.load(text).main.body.values if isinstance(x.op, ir.Constant)}


BITS = {  # signalling and negative NaNs with payloads, -0.0, the least subnormal, and extremes
    "f64": [0x7FF0000000000001, 0xFFF8000000000123, 1 << 63, 1],
    "f8E4M3FN": [0x7F, 0xFF, 0x80, 1],
    "i64": [(1 << 63) - 1, 1 << 63, (1 << 53) + 1, (1 << 64) - 1],
    "i8": [0x7F, 0x80, 0xFF, 1],
}


@pytest.mark.parametrize("type", BITS)
def test_scalar_splat_and_dense_constants_keep_every_bit(type):
    spelled = [f"0x{bits:X}" for bits in BITS[type]]
    values = [(x, type) for x in spelled] + [(f"dense<{x}>", f"tensor<3x{type}>") for x in spelled]
    for times in (1, 40):  # MLIR prints a long one as a string of bytes
        values.append((f"dense<[{', '.join(spelled * times)}]>", f"tensor<{4 * times}x{type}>"))
    lines = "".join(f"%c{i} = arith.constant {x} : {t}\n" for i, (x, t) in enumerate(values))
    names, types = ", ".join(f"%c{i}" for i in range(10)), ", ".join(t for _, t in values)
    text = f"func.func @main() -> ({types}) {{\n{lines}return {names} : {types}\n}}"
    before, after = mlir_opt(text), rewritten(text)
    pattern = r"arith\.constant (.*)"
    assert set(re.findall(pattern, after)) == set(re.findall(pattern, before))


@pytest.mark.parametrize("size", [3, 8, 200])
def test_a_tensor_of_booleans_keeps_its_elements(size):
    flags = np.arange(size) % 3 == 0
    type, listed = f"tensor<{size}xi1>", str(flags.tolist()).lower()
    text = f"""func.func @main() -> {type} {{
      %c = arith.constant dense<{listed}> : {type}
      return %c : {type}
    }}"""
    assert eqsat.run(text, [])[0].tolist() == flags.tolist()
    assert mlir_opt(rewritten(text)) == mlir_opt(text)
    beside = f"{text}\n{(INPUTS / 'unbufferizable.mlir').read_text()}"  # only that one changes
    assert re.search("dense<.*", mlir_opt(text))[0] in str(eqsat.optimize(beside).program)


@pytest.mark.parametrize(
    ("dtype", "table"),
    [("ui64", (2**64 - 1, 2**63 + 1)), ("i64", (-(2**63), 2**53 + 1)), ("f32", (2**63, 3))],
)
def test_a_rank_table_keeps_every_bit(dtype, table):
    mesh, dtype = ir.Mesh.of(x=2), ir.dtype(dtype)
    text = written(ir.RankTable(mesh.all, table, dtype)(), mesh=mesh)
    assert np.array(table, dtype.numpy).tobytes() in constants(text)


def test_a_sum_that_starts_from_negative_zero_still_does():
    add = "%y = arith.addf %a, %b : f32"
    text = f"""func.func @main() -> f32 {{
      %x = arith.constant dense<0.0> : tensor<4xf32>
      %n = arith.negf %x : tensor<4xf32>
      %z = arith.constant dense<-0.0> : tensor<f32>
      {generic("%s", ["%n: tensor<4xf32>"], "%z: tensor<f32>", "i->", add, "i")}
      %t = tensor.extract %s[] : tensor<f32>
      %one = arith.constant 1.0 : f32
      %r = arith.divf %one, %t : f32
      return %r : f32
    }}"""
    assert float(execute(rewritten(text), "f32")) == float(execute(text, "f32")) == -np.inf


CHAIN = """func.func @main(%x: tensor<4xf32>) -> tensor<2x2xf32> {
  %e = tensor.empty() : tensor<4xf32>
  %a = math.exp %x MATH : tensor<4xf32>
  %b = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>],
      iterator_types = ["parallel"] GENERIC} ins(%a : tensor<4xf32>) outs(%e : tensor<4xf32>) {
    ^bb0(%u: f32, %o: f32):
      %c = arith.constant CONSTANT 2.0 : f32
      %v = arith.mulf %u, %c ARITH : f32
      linalg.yield %v : f32
  } -> tensor<4xf32>
  %r = tensor.expand_shape %b [[0, 1]] output_shape [2, 2] TENSOR
    : tensor<4xf32> into tensor<2x2xf32>
  return %r : tensor<2x2xf32>
}"""


@pytest.mark.parametrize(
    ("place", "attribute"),
    [
        *((place, '{mine = "kept"}') for place in ("MATH", "CONSTANT", "ARITH", "TENSOR")),
        ("GENERIC", ', library_call = "kept"'),
    ],
)
def test_an_attribute_that_the_reader_does_not_know_is_kept(place, attribute):
    text = re.sub("MATH|GENERIC|CONSTANT|ARITH|TENSOR", "", CHAIN.replace(place, attribute))
    assert rewritten(text).count('"kept"') == 1


@pytest.mark.parametrize(("op", "best"), [("maxnumf", np.fmax), ("minnumf", np.fmin)])
def test_a_reduction_that_ignores_nan_fuses_with_its_producer(op, best):
    text = (INPUTS / "maxnum_rows.mlir").read_text().replace("maxnumf", op)
    result = eqsat.optimize(text)
    (output,) = agree([text], [str(result.program)])
    assert result.after.kernels == 1 and linalg_ops(output) == 2  # the fill, and one loop nest
    assert re.findall(r"arith\.(?!constant)\w+", output) == [f"arith.{op}"]
    x = np.arange(-8, 16, dtype=np.float32).reshape(4, 6)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(eqsat.run(output, [x])[0], best.reduce(np.log(x), 1), 1e-6)
    assert eqsat.check(text, output) and eqsat.replay(text, output, result.certificate())


@pytest.mark.parametrize("op", ["maxnumf", "minnumf"])
def test_such_a_reduction_may_start_from_a_tensor(op):
    text = f"""func.func @main(%x: tensor<4x6xf32>, %z: tensor<6xf32>) -> tensor<6xf32> {{
      %p = math.sqrt %x : tensor<4x6xf32>
      %y = linalg.reduce {{ arith.{op} }} ins(%p : tensor<4x6xf32>) outs(%z : tensor<6xf32>)
        dimensions = [0]
      return %y : tensor<6xf32>
    }}"""
    result = eqsat.optimize(text)
    (output,) = agree([text], [str(result.program)])
    assert linalg_ops(output) == 1 and "sqrt %in" in output and output.count(op) == 1
    assert eqsat.check(text, output) and eqsat.replay(text, output, result.certificate())


def test_destinations_that_a_module_keeps_apart_are_not_shared():
    type = "tensor<4xf32>"
    lines = "".join(
        f"""%e{i} = tensor.empty() : {type}
        %a{i} = math.exp %x{i} : {type}
        %b{i} = math.sqrt %a{i} : {type}
        %r{i} = bufferization.materialize_in_destination %b{i} in %e{i}
          : ({type}, {type}) -> {type}
        """
        for i in range(2)
    )
    text = f"""func.func @main(%x0: {type}, %x1: {type}) -> ({type}, {type}) {{
      {lines} return %r0, %r1 : {type}, {type}
    }}"""
    assert bufferizes(text) and bufferizes(str(eqsat.optimize(text).program))


def test_unsigned_arithmetic_on_scalars_bufferizes_and_needs_no_cast():
    text = (INPUTS / "unbufferizable.mlir").read_text()
    (output,) = agree([text])
    assert linalg_ops(output) == 1 and "cast" not in output


@pytest.mark.parametrize(
    "body",
    [
        "bitcast(x, dtype=i32)",
        "reshape(bitcast(x, dtype=i32), shape=[8])",
        "transpose(u, permutation=[1, 0]), exponential(x)",
        "bitcast(u, dtype=i32), u",
        "reduce(u * u, dims=[0]), reduce(u, dims=[1], reducer=maximum)",
        "concatenate(u, ui32[2, 4](1, 2, 3, 4, 5, 6, 7, 4000000000), dim=0)",
        "u @ transpose(u, permutation=[1, 0])",
    ],
)
def test_bitcasts_and_unsigned_tensors_bufferize(body):
    text = f"eqsat 1 def main(x: f32[2, 4], u: ui32[2, 4]) {{ return {body} }}"
    converted = str(eqsat.convert(text, "mlir"))
    for module in (converted, rewritten(converted)):
        assert bufferizes(module)
        assert eqsat.check(text, module)
