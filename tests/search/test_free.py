"""Small functions and pieces, on which every rule runs freely."""

import pytest

import eqsat
from eqsat import ir
from eqsat.api.optimize import configure
from eqsat.cost import CostModel, Transfer
from eqsat.search.egraph.free import saturate_freely
from regrouping.trial import trial

SQUARE = "f32[4096,4096]"
ONE, FOUR = ir.Mesh(), ir.Mesh.of(a=4)


def for_xla(mesh, types, body):
    return eqsat.convert(eqsat.build(mesh, *types)(body), "stablehlo")


def products(program):
    return sum(isinstance(x.op, ir.Dot) for x in program.main.body.values)


@pytest.mark.parametrize("format", ["eqs", "stablehlo"])
@pytest.mark.parametrize("mesh", [ONE, FOUR], ids=["one device", "four"])
def test_a_term_between_two_products_does_not_keep_them_apart(mesh, format):
    build = eqsat.build(mesh, *[SQUARE] * 4)
    apart = eqsat.convert(build(lambda x, y, w, c: (x @ w + c) + y @ w), format)
    together = eqsat.convert(build(lambda x, y, w, c: (x + y) @ w + c), format)
    result = eqsat.optimize(apart)
    assert result.after.time_us == pytest.approx(eqsat.optimize(together).after.time_us)
    assert eqsat.replay(apart, result.program, result.certificate())


@pytest.mark.parametrize("target", ["xla", "eqs"])
@pytest.mark.parametrize("seed", [6, 10, 13, 45, 199])
def test_the_cost_is_the_same_for_each_grouping_and_no_more_than_brute_force_finds(seed, target):
    found = trial(seed, target, groupings=2)
    assert len(found.results) == 2 and found.optimum is not None
    assert not found.depends_on_grouping and not found.misses_optimum
    for result in found.results:
        assert eqsat.replay(result.input, result.program, result.certificate())


def stack(activation, layers=6):
    def body(x, y, w, c):
        for _ in range(layers):
            x = ir.Tanh()((x @ activation(w) + c) + y @ activation(w))
            y = ir.Tanh()(x)
        return x

    return for_xla(ONE, [SQUARE] * 4, body)


def test_a_piece_is_saturated_once_and_changed_wherever_it_stands():
    result = eqsat.optimize(program := stack(ir.Tanh()))
    assert (products(program), products(result.program)) == (12, 6)
    free = [x for x in result.egraphs.spaces.values() if x.function.name == "piece"]
    assert len(free) == 1
    assert result.rules["distribute_dot"] == 6
    assert eqsat.replay(program, result.program, result.certificate())


def test_a_piece_stays_where_its_real_operands_fail_a_guard():
    result = eqsat.optimize(stack(ir.Rsqrt()))  # a factor that may be infinite
    assert products(result.program) == 12


def test_exact_numerics_regroup_no_float_sum():
    program = for_xla(ONE, [SQUARE] * 4, lambda x, y, w, c: (x @ w + c) + y @ w)
    assert not eqsat.optimize(program, numerics="exact").changed


@pytest.mark.parametrize(
    ("mesh", "count", "options", "reason"),
    [
        (ONE, 4, {}, "saturated"),
        (FOUR, 4, {}, "expansion limit"),
        (ONE, 8, {"effort": 0.2}, "node limit"),
        (ONE, 9, {}, "trigger limit"),
    ],
)
def test_the_stop_reason_says_what_was_held_back(mesh, count, options, reason):
    program = for_xla(mesh, ["f32[64,64]"] * count, lambda *xs: sum(xs[1:], xs[0]))
    result = eqsat.optimize(program, **options)
    assert result.stop_reason == reason and f"stopped: {reason}" in str(result)


def test_a_chain_is_regrouped_however_its_products_contract():
    def body(a, b, v):
        return ir.Dot((1,), (1,), (), (), ir.F32)(ir.Dot((0,), (0,), (), (), ir.F32)(a, b), v)

    program = for_xla(ONE, ["f32[512,512]", "f32[512,512]", "f32[2,512]"], body)
    result = eqsat.optimize(program)
    made = [x for x in result.program.main.body.values if isinstance(x.op, ir.Dot)]
    assert [x.type.elements for x in made] == [1024, 1024]
    assert eqsat.check(program, result.program)


def test_scatters_merge_across_a_term_between_them():
    def body(x, y, c):
        return (ir.reduce_scatter(x, FOUR["a"], 0) + c) - ir.reduce_scatter(y, FOUR["a"], 0)

    program = eqsat.build(FOUR, "f32[4096,4096]", "f32[4096,4096]", "f32[1024,4096]")(body)
    assert eqsat.optimize(program, memory_limit="8GiB").after.collectives == 1


def test_a_function_without_results_stays_as_it_is():
    assert not eqsat.optimize(for_xla(FOUR, [SQUARE], lambda x: ())).changed


def test_no_sum_of_booleans_over_ranks_is_introduced():
    def body(x):
        return ir.reduce(ir.all_gather(ir.reshape(x, (1, 4096)), FOUR["a"], 0), (0,))

    result = eqsat.optimize(for_xla(FOUR, ["i1[4096]"], body), cost="bytes")
    assert not any(isinstance(x.op, ir.Reducing) for x in result.program.main.body.values)


class DearAllReduce(CostModel):
    name = "dear all_reduce"

    def time(self, work):
        if not isinstance(work, Transfer):
            return 1
        return 100 if isinstance(work.op, ir.AllReduce) else 0


def test_no_collective_cuts_or_joins_a_dimension_of_size_zero():
    program = for_xla(FOUR, ["bf16[0,0]"], lambda x: ir.all_reduce(x, FOUR["a"], ir.MAX))
    assert not eqsat.optimize(program, cost=DearAllReduce()).changed


def test_an_instance_shows_the_reshape_from_which_a_checker_finds_it_again():
    program = eqsat.build(ONE, "f32[4096]")(lambda x: ir.reduce(ir.reshape(x, x.shape), (0,)))
    space = saturate_freely(program.main, configure())
    for instance, *_ in space.graph.installed:
        if instance.rule.startswith("reshape_"):
            assert any(isinstance(x.op, ir.Reshape) for x in ir.walk([instance.source]))


def test_an_operand_that_an_op_uses_twice_is_computed_once_whatever_the_grouping():
    assert not trial(227, "xla").depends_on_grouping


def test_a_wide_sum_is_not_replaced_by_a_narrow_one_of_the_same_terms():
    mesh = ir.Mesh.of(d=8, o=2)

    def both(x):
        wide = ir.all_reduce(ir.convert(ir.all_reduce(x, mesh["o"]), ir.F32), mesh["d"])
        return wide, ir.convert(ir.all_reduce(x, mesh.all), ir.F32)

    result = eqsat.optimize(for_xla(mesh, ["bf16[2048,2048]"], both), memory_limit="8GiB")
    wide = ir.walk(result.program.main.body.results[:1])
    over_d = [x for x in wide if isinstance(x.op, ir.Reducing) and x.op.axes.mask & mesh["d"].mask]
    assert {x.dtype for x in over_d} <= {ir.F32}


def test_a_sum_that_has_no_part_in_the_gain_keeps_its_grouping():
    def body(x, y, a, b, c):
        return ir.all_reduce(x, FOUR["a"]) - ir.all_reduce(y, FOUR["a"]), c + (b + (a + a * a))

    program = for_xla(FOUR, ["f32[512,512]"] * 5, body)
    result = eqsat.optimize(program)
    assert result.after.collectives == 1
    assert result.program.main.body.results[1] is program.main.body.results[1]
