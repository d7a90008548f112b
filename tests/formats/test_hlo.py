import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import eqsat
from eqsat import EqsatError
from eqsat.formats.mlir.context import OLD_JAX

HLO = (Path(__file__).parents[2] / "examples/scaled_sums.hlo").read_text().replace("512,256", "4,2")
SUM = HLO[HLO.index("sum {") : HLO.index("ENTRY")]
NESTED = f"""HloModule nested, input_output_alias={{ {{1,0}}: (1, {{1}}, must-alias) }}, \
buffer_donor={{ (0, {{}}) }}, \
entry_computation_layout={{(f32[4,2]{{0,1}}, (s32[], f32[4,2]{{1,0:T(8,128)}}))\
->(s32[], (f32[4,2]{{0,1}}))}}, replica_count=2
{SUM}
ENTRY main {{
  x = f32[4,2]{{0,1}} parameter(0), parameter_replication={{true}}
  pair = (s32[], f32[4,2]) parameter(1)
  i = s32[] get-tuple-element(pair), index=0
  y = f32[4,2] get-tuple-element(pair), index=1
  xs = f32[4,2] all-reduce(x), replica_groups={{}}, to_apply=sum
  ys = f32[4,2] all-reduce(y), replica_groups={{}}, to_apply=sum
  total = f32[4,2] add(xs, ys)
  inner = (f32[4,2]) tuple(total)
  ROOT outer = (s32[], (f32[4,2])) tuple(i, inner)
}}
"""


def rewritten(program):
    """The text that the writer makes, even if nothing has changed."""
    return replace(program.frame, text=None).write(program.functions)


def test_hlo_is_optimized_and_written_as_hlo():
    text = str(eqsat.optimize(HLO, cost="bytes").program)
    assert text.startswith("HloModule scaled_sums") and "num_partitions=4" in text
    assert text.count(" all-reduce(") == 1 and "use_global_device_ids=true" in text
    assert eqsat.check(HLO, text).exit_code == 0


def test_the_entry_keeps_its_tuples_layouts_and_aliases():
    program = eqsat.load(NESTED)
    assert (program.main.donated, program.main.mesh.size) == ({0, 2}, 2)
    text = str(eqsat.optimize(program, cost="bytes").program)
    assert text.count(" all-reduce(") == 1 and "channel_id" not in text
    assert text.partition("\n")[0] == NESTED.partition("\n")[0]
    assert re.search(r"= \(s32\[\], f32\[4,2\]\S*\) parameter\(1\)", text)
    assert re.search(r"ROOT \S+ = \(s32\[\], \(f32\[4,2\]\S*\)\) tuple", text)
    assert "parameter_replication={true}" in text
    assert eqsat.check(program, text).exit_code == 0


def test_large_constants_are_written_whole_and_elided_ones_are_refused():
    text = "HloModule m\nENTRY e {{\n  ROOT c = s32[40] constant({{{}}})\n}}".format
    program = eqsat.load(text(", ".join(map(str, range(40)))))
    assert eqsat.load(rewritten(program)) == program
    with pytest.raises(EqsatError, match=r":3:1: .*xla_dump_large_constants"):
        eqsat.load(text("..."))


@pytest.mark.parametrize(
    ("old", "new", "note"),
    [
        ("num_partitions=4", "is_scheduled=true", "compiled it already"),
        ("(xs, ys)", "(xs, ys), control-predecessors={x}", "compiled it already"),
        ("(xs, ys)", "(xs, ys), sharding={devices=[4,1]<=[4]}", "partitioned"),
        ("num_partitions=4", "replica_count=2, num_partitions=2", "both replicas and partitions"),
    ],
)
def test_what_cannot_be_rewritten_safely_comes_back_as_it_was(old, new, note):
    result = eqsat.optimize(text := HLO.replace(old, new))
    assert str(result.program) == text and note in result.program.notes[0]


def test_a_module_on_which_xla_aborts_gives_an_error_and_the_next_is_read():
    with pytest.raises(EqsatError, match=r"^<text>: MLIR or XLA aborted on it"):
        eqsat.load("HloModule m\nENTRY e {\n a = f32[] parameter(1)\n}")
    assert eqsat.load(HLO).main.mesh.size == 4


def test_the_cases_of_xlas_pass_are_read_optimized_and_written(shared):
    paths = sorted((shared / "upstream/xla").glob("*.hlo"))
    assert len(paths) == 5
    for path in paths:
        text = rewritten(eqsat.optimize(path).program)
        assert "use_global_device_ids=true" in text
        assert eqsat.check(path, text).exit_code == 0


def test_a_dump_after_partitioning_gets_cheaper_and_keeps_its_header(shared):
    path = shared / "workloads/programs/auto_zero1_adam.small.hlo"
    result = eqsat.optimize(path)
    assert result.after.time_us < result.before.time_us
    assert any(at.file.endswith("layers.py") for at in result.input.main.locations.values())
    text = str(result.program)
    assert text.partition("\n")[0] == path.read_text().partition("\n")[0]
    assert eqsat.check(path, text).exit_code == 0


def test_the_first_line_may_be_missing():
    body = HLO[HLO.index("sum {") :].replace("replica_groups={}", "replica_groups={{0,1,2,3}}")
    for text in (body, f"// saved by hand\n\n{body}"):
        result = eqsat.optimize(text, cost="bytes")
        assert result.input.frame.format == "hlo"
        assert str(result.program).count(" all-reduce(") == 1


SHARDED = "sharding={devices=[4,1]<=[4]}"
IN_TUPLE = "sharding={{replicated}, {devices=[2,1,2]<=[4] last_tile_dim_replicate}}"


@pytest.mark.parametrize("sharding", [SHARDED, "sharding={replicated}"])
def test_partitioned_hlo_is_optimized_and_keeps_the_shardings_of_its_parameters(sharding):
    given = HLO.replace("parameter(1)\n  xs", f"parameter(1), {sharding}\n  xs")
    text = str(eqsat.optimize(given, cost="bytes").program)
    assert text.count(" all-reduce(") == 1 and text.count("sharding=") == 1
    assert f"parameter(1), {sharding}" in text
    assert eqsat.load(text).whole and eqsat.check(given, text).exit_code == 0


def test_a_parameter_that_is_a_tuple_keeps_its_shardings():
    given = NESTED.replace("parameter(1)\n  i", f"parameter(1), {IN_TUPLE}\n  i")
    given = given.replace("replica_count=2", "num_partitions=4").replace(
        "replica_groups={}", "channel_id=1, replica_groups={{0,1,2,3}}, use_global_device_ids=true"
    )
    text = str(eqsat.optimize(given, cost="bytes").program)
    assert text.count(" all-reduce(") == 1 and f"parameter(1), {IN_TUPLE}" in text


def test_a_global_program_with_shardings_only_on_its_parameters_is_not_taken_for_partitioned():
    text = f"""HloModule m, num_partitions=4
ENTRY main {{
  x = f32[8,2] parameter(0), {SHARDED}
  ROOT y = f32[8,2] negate(x)
}}
"""
    program = eqsat.load(text)
    assert not program.functions and "partitioned" in program.notes[0]


def test_a_train_step_among_xlas_benchmarks_is_read(shared):
    program = eqsat.load(shared / "upstream/xla_benchmarks/hlo_llama31_405b_bf16_16x8.hlo")
    assert program.whole and eqsat.price(program).collectives > 0


@pytest.mark.parametrize(
    ("op", "attribute"),
    [
        (
            "dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
            "algorithm=dot_f32_f32_f32",
        ),
        pytest.param(
            "convolution(x, x), dim_labels=bf_io->bf",
            "algorithm=dot_f32_f32_f32",
            marks=pytest.mark.skipif(OLD_JAX, reason="this XLA has none for a convolution"),
        ),
        ("erf(x)", "result_accuracy={mode=highest}"),
        ("tanh(x)", "result_accuracy={mode=highest}"),
        ('custom-call(x, x), custom_call_target="conv"', "window={size=3}"),
    ],
)
def test_attributes_that_decide_an_ops_result_are_kept_beside_a_rewrite(op, attribute):
    text = HLO.replace("4,2", "4,4").replace(
        "ROOT total", f"z = f32[4,4] {op}, {attribute}\n total"
    )
    text = text.rstrip().removesuffix("}") + "ROOT both = f32[4,4] add(total, z)\n}"
    result = eqsat.optimize(text, cost="bytes")
    assert attribute in str(result.program)
    assert result.changed or "XLA drops" in result.notes[0]


DUMP = """import jax, jax.numpy as jnp, numpy as np
from jax import P, lax
jax.config.update("jax_num_cpu_devices", 8)
mesh = jax.sharding.Mesh(np.reshape(jax.devices(), (2, 4)), ("x", "y"))
def automatic(x):
    return x.sum(0) + jnp.tanh(x).sum(0)
def manual(x):
    sums = lambda x: (lax.psum(x, "x") + lax.psum(jnp.tanh(x), "x")).T
    return jax.shard_map(sums, mesh=mesh, in_specs=P("x", "y"), out_specs=P("y"))(x)
x = jax.ShapeDtypeStruct((16, 16), "float32", sharding=jax.NamedSharding(mesh, P("x", "y")))
for function in (automatic, manual):
    jax.jit(function).lower(x).compile()
"""


def test_the_manuals_dumps_are_optimized_after_partitioning_and_left_alone_before(tmp_path):
    flags = f"--xla_dump_to={tmp_path} --xla_dump_hlo_pass_re=spmd --xla_dump_large_constants=true"
    subprocess.run([sys.executable, "-c", DUMP], env=os.environ | {"XLA_FLAGS": flags}, check=True)
    for name in ("automatic", "manual"):
        (after,) = tmp_path.glob(f"*jit_{name}.*after_spmd-partitioning*.txt")
        result = eqsat.optimize(after, cost="bytes")
        assert result.read == "all" and result.before.wire_bytes == 2 * result.after.wire_bytes > 0
        for stage in ("before_optimizations", "before_spmd-partitioning"):
            (before,) = tmp_path.glob(f"*jit_{name}.*{stage}.txt")
            assert "not partitioned it yet" in eqsat.load(before).notes[0]
