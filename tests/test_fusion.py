"""Which kernels extraction chooses, and what they cost."""

import itertools
from pathlib import Path

import pytest
from llvm_tools import agree, linalg_ops, mlir_opt, needs_mlir_opt

import eqsat
from eqsat import ir
from eqsat.api.models import cost_model
from eqsat.cost import price
from eqsat.formats.upstream.module import frame_for
from eqsat.ir import load, store
from eqsat.ir.nest import Nest
from eqsat.ir.outline import as_stored
from eqsat.report.kernels import kernels_of

EXAMPLES = Path(__file__).parent.parent / "examples"
MESH = ir.Mesh.of(x=4)
exp = ir.Exponential()


def tensors(*shapes):
    return ir.parameters([ir.Type(shape, ir.F32) for shape in shapes])


def unfused(params, *results, mesh=MESH):
    """A program of upstream MLIR with a kernel for each op that computes."""
    block = ir.Block(params, results)
    stored = {x for x in block.values if x.args and not isinstance(x.op, ir.Layout)}
    functions = (ir.Function("main", mesh, as_stored(block, stored)),)
    return ir.Program(functions, frame_for(functions))


def bodies(program):
    """The names of what each kernel computes."""
    return sorted(kernel.ops for kernel in kernels_of(program.main))


def test_a_residual_stack_stores_its_residual_instead_of_recomputing_it():
    x, *weights = params = tensors((2048, 512), *[(512, 512)] * 32)
    for w in weights:
        x = x + ir.all_reduce(exp(x) @ w, MESH["x"])
    result = eqsat.optimize(unfused(params, x))
    assert sum(ops.count("add") for ops in bodies(result.program)) == 32
    assert result.after == price(result.program.main, cost_model(), result.settings.target)
    assert result.after.time_us < result.before.time_us
    assert (result.before.kernels, result.after.kernels) == (96, 65)


def test_loads_and_stores_are_e_nodes_of_every_class():
    params = x, y = tensors((64, 64), (64, 64))
    graph = eqsat.optimize(unfused(params, exp(x) * y)).egraph()
    for eclass in (name for name, kind in graph.nodes(data="kind") if kind == "class"):
        assert {graph.nodes[node]["op"] for node in graph.predecessors(eclass)} > {"load", "store"}


def fusible_after_algebra():
    """Three kernels and two collectives, of which one of each will do."""
    params = x, y = tensors((512, 512), (512, 512))
    return unfused(params, ir.all_reduce(exp(x), MESH["x"]) + ir.all_reduce(-y, MESH["x"]))


def without(program, *names):
    result = eqsat.optimize(program, rules=eqsat.choose_rules(without=names))
    assert not {*result.rules, *(step.rule for step in result.steps)} & set(names)
    return result


def test_the_rules_that_made_a_kernel_are_credited():
    result = eqsat.optimize(fusible_after_algebra())
    assert [sorted(ops) for ops in bodies(result.program)] == [["add", "exponential", "negate"]]
    made = [result.rules[name] for name in ("outline_kernel", "read_memory", "fuse_kernels")]
    assert made == [1, 2, 2]


def test_without_fuse_kernels_each_op_has_a_kernel_of_its_own():
    result = without(fusible_after_algebra(), "fuse_kernels")
    assert bodies(result.program) == [("add",), ("exponential",), ("negate",)]
    assert result.after.collectives == 1


@pytest.mark.parametrize("name", ["outline_kernel", "read_memory", "fusion"])
def test_without_new_stores_or_loads_only_the_inputs_kernels_are_left_to_choose(name):
    assert not without(fusible_after_algebra(), name).changed
    params = (x,) = tensors((512, 512))
    program = unfused(params, ir.all_slice(ir.all_reduce(-exp(x), MESH["x"]), MESH["x"], 0))
    result = without(program, name)
    assert "shard.reduce_scatter" in str(result.program)
    assert bodies(result.program) == [("exponential",), ("negate",)]
    assert (result.steps[0].rule, result.steps[-1].rule) == ("dissolve_kernels", "restore_kernels")


def test_a_kernel_can_read_an_op_with_very_many_operands():
    params = tensors(*[(64,)] * 20)
    result = eqsat.optimize(unfused(params, -exp(ir.concatenate(params, 0))))
    assert ("exponential", "negate") in bodies(result.program)


@needs_mlir_opt
def test_results_of_different_shapes_and_as_many_elements_share_a_kernel():
    params = x, y = tensors((4, 6), (2, 12))
    text = str(unfused(params, exp(x), ir.transpose(-y, (1, 0)), mesh=ir.Mesh()))
    (output,) = agree([text])
    assert linalg_ops(output) == 1


def test_an_op_in_two_kernels_is_paid_for_twice():
    params = x, y = tensors((1024, 1024), (1024, 1024))
    shared = load(x) * load(y)
    block = ir.Block(params, (store(exp(shared)), store(-shared)))
    found = kernels_of(ir.Function("f", MESH, block))
    assert [kernel.bytes for kernel in found] == [3 * x.type.bytes] * 2


def test_an_op_under_a_broadcast_is_paid_for_in_every_iteration():
    (x,) = tensors((16,))
    assert Nest.of(store(ir.broadcast(exp(load(x)), (16, 100), (0,)))).flops == 1600


def test_a_cheap_producer_is_recomputed_by_kernels_that_cannot_merge():
    params = (x,) = tensors((4096, 4096))
    result = eqsat.optimize(unfused(params, ir.reduce(-x, (0,)), ir.reduce(-x, (1,), ir.MAX)))
    assert bodies(result.program) == [("negate", "reduce")] * 2


def test_a_producer_with_several_users_gives_one_kernel_with_several_results():
    params = x, y = tensors((64, 64), (64, 64))
    result = eqsat.optimize(unfused(params, exp(x), exp(x) * y))
    assert [len(kernel.results) for kernel in kernels_of(result.program.main)] == [2]


@pytest.mark.parametrize(("shape", "kernels"), [((2, 3, 4), 1), ((24,), 1), ((4, 6), 2)])
def test_a_reshape_is_an_index_map_exactly_if_the_loops_can_be_split_to_fit(shape, kernels):
    params = x, y = tensors((4, 6), shape[::-1])
    turned = ir.transpose(y, tuple(range(len(shape)))[::-1])
    result = eqsat.optimize(
        unfused(params, ir.reshape(exp(ir.transpose(x, (1, 0))), shape) + turned)
    )
    assert result.after.kernels == kernels


def test_algebra_is_chosen_for_the_kernels_that_it_allows():
    # Seen alone, the negation is as cheap on either side of the sum.
    params = (x,) = tensors((64, 64))
    result = eqsat.optimize(unfused(params, -ir.all_reduce(exp(x), MESH["x"])))
    assert bodies(result.program) == [("exponential", "negate")]


def test_exact_numerics_keeps_a_term_out_of_a_sums_accumulator():
    params = x, y = tensors((8, 8), (8,))
    program = unfused(params, y + ir.reduce(x, (1,)))
    assert eqsat.optimize(program).after.kernels == 1
    assert eqsat.optimize(program, numerics="exact").after.kernels == 2


@needs_mlir_opt
def test_a_product_with_a_producer_fused_in_keeps_every_bit():
    params = x, y = tensors((8, 24), (24, 8))
    program = unfused(params, exp(x) @ y)
    result = eqsat.optimize(program, numerics="exact")
    assert result.after.kernels == 1
    assert eqsat.check(program, str(result.program), numerics="exact")


def test_kernels_survive_eqs_and_dissolve_in_stablehlo():
    params = x, y = tensors((8, 8), (8, 8))
    fused = eqsat.optimize(unfused(params, exp(x), exp(x) * y, ir.reduce(x * y, (0,)))).program
    again = eqsat.load(str(eqsat.convert(fused, "eqs")))
    assert again.main.body == fused.main.body
    plain = eqsat.load(str(eqsat.convert(again, "stablehlo")))
    assert plain.main.body == ir.dissolve(fused.main.body)
    assert eqsat.check(again, plain)


ARGMAX = """
func.func @main(%x: tensor<4x8xf32>) -> (tensor<4xf32>, tensor<4xi32>) {
  %e = stablehlo.exponential %x : tensor<4x8xf32>
  %i = stablehlo.iota dim = 1 : tensor<4x8xi32>
  %low = stablehlo.constant dense<-1.0> : tensor<f32>
  %first = stablehlo.constant dense<0> : tensor<i32>
  %r:2 = stablehlo.reduce(%e init: %low), (%i init: %first) across dimensions = [1]
    : (tensor<4x8xf32>, tensor<4x8xi32>, tensor<f32>, tensor<i32>) -> (tensor<4xf32>, tensor<4xi32>)
    reducer(%a: tensor<f32>, %b: tensor<f32>) (%j: tensor<i32>, %k: tensor<i32>) {
    %later = stablehlo.compare GT, %b, %a : (tensor<f32>, tensor<f32>) -> tensor<i1>
    %top = stablehlo.select %later, %b, %a : tensor<i1>, tensor<f32>
    %at = stablehlo.select %later, %k, %j : tensor<i1>, tensor<i32>
    stablehlo.return %top, %at : tensor<f32>, tensor<i32>
  }
  return %r#0, %r#1 : tensor<4xf32>, tensor<4xi32>
}
"""
REGION = "reduce (compare, select) of f32[4,8], i32[4,8] over [1] from -1, 0, workload [4]"


def test_the_report_shows_a_reduction_region_in_stablehlo():
    assert REGION in str(eqsat.optimize(ARGMAX))


@needs_mlir_opt
def test_a_variadic_reduction_and_its_producers_are_one_linalg_op():
    text = str(eqsat.convert(eqsat.load(ARGMAX), "mlir"))
    assert text.count("linalg.generic") == 1
    assert REGION in str(eqsat.optimize(text))
    assert eqsat.check(ARGMAX, text)


@needs_mlir_opt
def test_irees_reductions_become_regions(shared):
    path = shared / "upstream" / "iree" / "identify_reduction_regions.stablehlo.mlir"
    program = eqsat.load(path, split_input_file=True)
    result = eqsat.optimize(program)
    regions = [r for f in result.program.functions for k in kernels_of(f) for r in k.regions]
    found = [(r.initial_values, r.dimensions, r.workload) for r in regions]
    assert found == [(("0",), (1,), (4,)), (("0", "1"), (1,), (4,))]
    written = str(eqsat.convert(result.program, "mlir"))
    assert written.count("linalg.generic") == 2
    assert eqsat.check(program, eqsat.load(written, split_input_file=True))


@needs_mlir_opt
@pytest.mark.parametrize(
    ("name", "collectives", "ops"),
    [
        ("shard_weighted_sum", 1, 1),
        ("shard_narrow_gather", 1, 1),
        ("shard_sliced_activation", 1, 1),
        ("linalg_moments", 0, 3),
        ("linalg_costly_producer", 0, 2),
    ],
)
def test_saturation_beats_the_greedy_passes_in_any_order(name, collectives, ops):
    text = (EXAMPLES / f"{name}.mlir").read_text()
    result = eqsat.optimize(text)
    assert (result.after.collectives, linalg_ops(str(result.program))) == (collectives, ops)
    passes = ("--linalg-fuse-elementwise-ops", "--test-grid-simplifications")
    orders = [order * 2 for n in (1, 2) for order in itertools.permutations(passes, n)]
    greedy = {mlir_opt(text, *order, "--canonicalize", "--cse") for order in orders}
    best = min(eqsat.price(other).time_us for other in [text, *greedy])
    assert result.after.time_us < 0.95 * best
