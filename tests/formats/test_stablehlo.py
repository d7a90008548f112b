import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax
from jax.sharding import AbstractMesh, AxisType, NamedSharding

import eqsat
from eqsat import ir
from eqsat.formats import worker
from eqsat.formats.mlir.context import parse
from eqsat.formats.stablehlo import groups, shardy


def mesh(**sizes):
    return AbstractMesh(tuple(sizes.values()), tuple(sizes), (AxisType.Auto,) * len(sizes))


LINE, GRID = mesh(x=8), mesh(a=2, b=4)


def rows(spec=P("x"), on=LINE, shape=(16, 8), **more):  # noqa: B008
    return jax.ShapeDtypeStruct(shape, jnp.float32, sharding=NamedSharding(on, spec, **more))


def lower(function, *args, **options):
    return jax.jit(function, **options).trace(*args).lower(lowering_platforms=("cpu",))


def each(function, ins=P("x"), outs=P("x"), on=LINE):  # noqa: B008
    return jax.shard_map(function, mesh=on, in_specs=ins, out_specs=outs, check_vma=False)


def wasteful(v, axis="x"):
    """An all_reduce of which each rank keeps a slice, so that there is something to gain."""
    whole = lax.psum(jnp.tile(v, (lax.axis_size(axis), 1)), axis)
    return lax.dynamic_slice_in_dim(whole, lax.axis_index(axis) * len(v), len(v))


def rewritten(program):
    """The text that the writer makes, even if nothing has changed."""
    return replace(program.frame, text=None).write(program.functions)


def interface(text):
    module = parse(text, "module")
    main = next(op for op in module.body if op.attributes["sym_name"].value == "main")
    notes = (map(str, shardy.attributes_of(main, side)) for side in ("arg", "res"))
    return str(main.attributes["function_type"]), *map(list, notes)


def on_xla(text, function):
    """Each device's results, from XLA running the text itself."""
    rng, ranks, inputs = np.random.default_rng(0), function.mesh.size, []
    for x, layout in zip(function.body.params, function.in_shardings, strict=True):
        axes = sum(layout, ir.Axes())
        blocks = rng.integers(0, 4, (axes.size, *x.shape)).astype(x.dtype.numpy)
        inputs.append([blocks[i] for i in axes.positions(ranks)])
    return worker.call("execute", text, ranks, 1, inputs, lane="run")


def assert_xla_agrees(program, text):
    for a, b in zip(*(on_xla(t, program.main) for t in (str(program), text)), strict=True):
        np.testing.assert_allclose(np.array(a, float), np.array(b, float), 1e-5, 1e-5)


def test_every_form_keeps_its_interface_and_its_ops(forms):
    for path in forms:
        program = eqsat.load(path)
        assert str(program) == path.read_text(), path.name
        text = rewritten(program)
        assert interface(text) == interface(str(program)), path.name
        again = eqsat.load(text)
        assert again.main.donated == program.main.donated
        assert again.main.in_shardings == program.main.in_shardings
        assert again.main.out_shardings == program.main.out_shardings
        if path.stem == "debug_print":
            assert text.count("has_side_effect = true") == 1 and "callback" in text
        else:
            assert eqsat.check(program, again).exit_code == 0, path.name


TABLE = np.arange(128.0).reshape(16, 8).tolist()
ODD = {
    "an unused argument": lambda: lower(
        each(lambda a, b: wasteful(a), (P("x"), P("x"))), rows(), rows(), keep_unused=True
    ),
    "an argument that is returned, and donated": lambda: lower(
        lambda a, b: (each(wasteful)(a), b), rows(), rows(), donate_argnums=1
    ),
    "an argument under two shardings": lambda: lower(
        lambda a: each(lambda p, q: wasteful(p) + q[:2], (P("x"), P()))(a, a), rows()
    ),
    "a PRNG key": lambda: lower(
        each(lambda k, a: wasteful(a + jax.random.bernoulli(k, 0.5, a.shape)), (P(), P("x"))),
        jax.random.key(0),
        rows(),
    ),
    "a large constant that XLA partitions": lambda: lower(
        lambda a: (a * jnp.asarray(TABLE)).sum(0), rows()
    ),
    "collectives that are batched": lambda: lower(
        each(lambda a: wasteful(a) + lax.psum(jnp.abs(a), "x") * lax.psum(a * a, "x")), rows()
    ),
    "complex numbers, a branch on the rank and an empty tensor": lambda: lower(
        each(
            lambda a: (
                wasteful(lax.switch(lax.axis_index("x") % 2, [jnp.sin, jnp.cos], a))
                + jnp.abs(lax.psum(lax.complex(a, a), "x"))
                + lax.psum(a[:0], "x").sum()
            )
        ),
        rows(),
    ),
}


@pytest.mark.parametrize("case", ODD)
def test_xla_runs_the_output_as_it_runs_the_input(case):
    program = eqsat.load(ODD[case]())
    text = rewritten(eqsat.optimize(program).program)
    assert interface(text) == interface(str(program))
    assert_xla_agrees(program, text)


def test_a_module_with_nothing_to_gain_comes_back_byte_for_byte():
    text = "// a note\n" + lower(each(lambda a: lax.psum(a, "x")), rows()).as_text()
    assert str(eqsat.optimize(text).program) == text


@pytest.mark.parametrize("wrap", [lambda f: each(f), lambda f: f], ids=["manual", "partitioned"])
def test_values_know_their_line_of_python_also_in_the_output(wrap):
    def step(a):
        return jnp.tanh(a)

    program = eqsat.load(lower(wrap(step), rows()))
    for read in (program, eqsat.load(rewritten(program))):
        at = read.main.locations[read.main.body.results[0]]
        assert (at.file, at.line) == (__file__, step.__code__.co_firstlineno + 1)


def test_offsets_from_a_table_of_a_table_are_a_slice_of_ones_own():
    def step(a):
        order, starts = jnp.asarray(list(range(8))), jnp.asarray(list(range(0, 16, 2)))
        return lax.dynamic_slice_in_dim(a, starts[order[lax.axis_index("x")]], 2)

    (result,) = eqsat.load(lower(each(step, P()), rows(P()))).main.body.results
    assert isinstance(result.op, ir.AllSlice)


def test_ordered_effects_keep_their_tokens_and_their_order():
    program = eqsat.load(Path(__file__).with_name("ordered_effects.mlir"))
    text = str(eqsat.optimize(program).program)
    assert "reduce_scatter" in text and "all_reduce" not in text
    assert interface(text) == interface(str(program)) and "!stablehlo.token" in interface(text)[0]
    calls = [line for line in text.split("\n") if "_callback(" in line]
    assert [re.search(r"tensor<4(\d)xf32>", line)[1] for line in calls] == ["1", "2"]


def test_an_effect_in_a_branch_that_cannot_be_modelled_happens_once():
    text = """func.func @main(%i: tensor<i32>, %a: tensor<2xf32>) -> tensor<?xf32> {
      %r = "stablehlo.case"(%i) ({
        stablehlo.custom_call @log(%a) {has_side_effect = true} : (tensor<2xf32>) -> ()
        stablehlo.return %a : tensor<2xf32>
      }) : (tensor<i32>) -> tensor<?xf32>
      return %r : tensor<?xf32> }"""
    assert rewritten(eqsat.load(text)).count("@log") == 1


def test_memory_kinds_are_kept():
    def step(a):
        return jax.device_put(each(wasteful)(jax.device_put(a, jax.memory.Space.Device)), host)

    host = jax.memory.Space.Host
    before = lower(step, rows(memory_kind="pinned_host")).as_text()
    after = str(eqsat.optimize(before).program)
    assert "reduce_scatter" in after and interface(after) == interface(before)
    assert after.count("pinned_host") == before.count("pinned_host") > 0


def test_each_region_of_a_module_with_several_meshes_is_optimized_on_its_own():
    second = each(lambda v: wasteful(v, "b"), P("a", "b"), P("a", "b"), GRID)
    result = eqsat.optimize(lower(lambda a: second(each(wasteful)(a)), rows()))
    assert [len(f.mesh.shape) for f in result.program.functions] == [1, 2]
    assert str(result.input).count("all_reduce") == 2 and "all_reduce" not in str(result.program)


def bare(attributes, op):
    return f"""module attributes {{{attributes}}} {{
      func.func @main(%a: tensor<2xf32>) -> tensor<2xf32> {{
        %b = "stablehlo.all_reduce"(%a) ({{ ^bb0(%p: tensor<f32>, %q: tensor<f32>):
          %r = stablehlo.add %p, %q : tensor<f32>
          stablehlo.return %r : tensor<f32>
        }}) {{{op}}} : (tensor<2xf32>) -> tensor<2xf32>
        return %b : tensor<2xf32> }} }}"""


PAIRS = "replica_groups = dense<[[0, 1], [2, 3]]> : tensor<2x2xi64>"
ALONE = "replica_groups = dense<0> : tensor<1x1xi64>"
CHANNEL = ", channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>"
GLOBAL = PAIRS + CHANNEL + ", use_global_device_ids"
REPLICAS, PARTITIONS = "mhlo.num_replicas = 4 : i32", "mhlo.num_partitions = 4 : i32"


def before_return(text, ops):
    return text.replace("return %b", f"{ops}\nreturn %b")


def test_a_collective_never_gets_the_channel_of_a_send():
    send = f"""%t = stablehlo.create_token : !stablehlo.token
      %u = "stablehlo.send"(%b, %t) {{is_host_transfer = true{CHANNEL.replace("e = 1>", "e = 2>")}}}
        : (tensor<2xf32>, !stablehlo.token) -> !stablehlo.token"""
    text = before_return(bare(PARTITIONS, GLOBAL.replace("handle = 1", "handle = 7")), send)
    assert re.findall(r"handle = (\d+)", rewritten(eqsat.load(text))) == ["2", "1"]


@pytest.mark.parametrize(
    ("attributes", "op", "group"),
    [
        (REPLICAS, PAIRS, 2),
        (REPLICAS, PAIRS + CHANNEL, 2),
        (PARTITIONS, GLOBAL, 2),
        (PARTITIONS, ALONE + CHANNEL, 4),
        (PARTITIONS, ALONE, 1),
        ("", PAIRS, 2),
        ("", PAIRS + CHANNEL, None),  # pairs of replicas, each with who knows how many partitions
    ],
)
def test_groups_mean_what_the_specification_says(attributes, op, group):
    program = eqsat.load(bare(attributes, op))
    (result,) = program.main.body.results
    assert (result.op.axes.size if isinstance(result.op, ir.AllReduce) else None) == group
    assert eqsat.load(rewritten(program)).main.body == program.main.body


@pytest.mark.parametrize(
    ("text", "note"),
    [
        (bare(f"{REPLICAS}, {PARTITIONS}", PAIRS), "both replicas and partitions"),
        (bare("", "replica_groups = dense<> : tensor<0x0xi64>"), "how many devices"),
        (before_return(bare("", GLOBAL), "%i = stablehlo.replica_id : tensor<ui32>"), "replicas"),
        (
            before_return(bare("", PAIRS), "%i = stablehlo.partition_id : tensor<ui32>"),
            "partitions",
        ),
        (f"module {{ {bare('', PAIRS)} }}", "inner modules"),
        (
            lower(each(wasteful), rows())
            .as_text()
            .replace("8]>", "8], device_ids=[1,0,2,3,4,5,6,7]>"),
            "device order",
        ),
    ],
    ids=[
        "replicas and partitions",
        "no count",
        "replica id",
        "partition id",
        "nested",
        "device order",
    ],
)
def test_a_module_whose_ranks_eqsat_cannot_number_is_left_as_it_is(text, note):
    program = eqsat.optimize(text).program
    assert str(program) == text and note in program.notes[0]


SUMS = """eqsat 1 mesh(x={0}, y={1})
sharded def main(a: f32[{2}/x/y, 2]) -> f32[{2}, 2] {{
  b = all_reduce(a, axes=x) + all_reduce(a, axes=y.1)
  return all_gather(b, axes=[y, x], dim=0) }}"""


def test_groups_of_a_large_mesh_are_written_as_axes(monkeypatch):
    large = eqsat.convert(SUMS.format(64, 64, 4096), "stablehlo")
    assert len(str(large)) < 4000 and eqsat.load(str(large)) == large
    small = eqsat.load(str(eqsat.convert(SUMS.format(2, 4, 8), "stablehlo")))
    monkeypatch.setattr(groups, "_MOST_LISTED", 0)
    text = rewritten(small)
    assert "replica_group_mesh_axes" in text
    assert_xla_agrees(small, text)


def test_a_constant_that_is_a_resource_keeps_its_elements():
    blob = '"0x040000000000803F00000040"'
    text = f"""func.func @main() -> tensor<2xf32> {{
      %c = stablehlo.constant dense_resource<w> : tensor<2xf32>
      return %c : tensor<2xf32> }}\n{{-# dialect_resources: {{ builtin: {{ w: {blob} }} }} #-}}"""
    assert blob in rewritten(eqsat.load(text))


def test_an_export_with_a_symbolic_batch_is_read_with_one_size():
    (batch,) = jax.export.symbolic_shape("b")
    x = jax.ShapeDtypeStruct((batch, 8), jnp.float32)
    program = eqsat.load(jax.export.export(jax.jit(lambda a, b: jnp.tanh(a + 1) * b))(x, x))
    assert len({v.shape for v in program.main.body.params + program.main.body.results}) == 1
    assert rewritten(program).count("shape_assertion") == str(program).count("@shape_assertion")


def test_reading_a_module_imports_no_jax_and_leaves_its_dialects_whole():
    script = """import importlib, sys, eqsat
eqsat.load("module {}")
assert "jax" not in sys.modules
for dialect, library in dict(sdy="sdy", stablehlo="stablehlo", chlo="chlo", mhlo="mlirHlo").items():
    python = importlib.import_module(f"jaxlib.mlir.dialects.{dialect}")
    native = importlib.import_module(f"jaxlib.mlir._mlir_libs._{library}")
    assert all(name[0] == "_" or hasattr(python, name) for name in dir(native)), dialect
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_module_that_names_no_ranks_has_as_many_as_its_gather_joins():
    text = """func.func @main(%x: tensor<2x2xui4>) -> tensor<2x8xui4> {
      %0 = "stablehlo.all_gather"(%x) {all_gather_dim = 1 : i64,
        replica_groups = dense<> : tensor<0x0xi64>} : (tensor<2x2xui4>) -> tensor<2x8xui4>
      return %0 : tensor<2x8xui4>
    }"""
    assert eqsat.load(text).main.mesh.size == 4
