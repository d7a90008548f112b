import pytest
from programs import collectives, loop, optimized, program

import eqsat
from eqsat import ir
from eqsat.ir import all_gather, all_reduce, all_slice, collective_permute, convert, reduce

MESH = ir.Mesh.of(a=4, b=2)
A = MESH["a"]
X, SAME = "f32[8,8]", "f32[8,8] replicated(a, b)"
RING = tuple((i, (i + 1) % 4) for i in range(4))
tanh = ir.Tanh()


def accumulate(update, trips=5, inputs=(X, SAME)):
    @program(MESH, *inputs)
    def accumulated(x, first):
        return loop(trips, lambda x, total: (tanh(x), update(total, x)), x, first)[1]

    return collectives(optimized(accumulated).program)


def test_an_accumulated_reduction_sinks_out_of_its_loop():
    assert accumulate(lambda total, x: total + all_reduce(x, A) / 4) == ["all_reduce"]


def test_it_sinks_through_a_decay_and_a_convert():
    def update(total, x):
        return 0.9 * total + convert(all_reduce(x, A), ir.F32)

    assert accumulate(update, inputs=("bf16[8,8]", SAME)) == ["all_reduce"]


@pytest.mark.parametrize("kind", [ir.MAX, ir.MIN, ir.PRODUCT])
def test_only_a_sum_sinks(kind):
    assert accumulate(lambda _, x: all_reduce(x, A, kind)) == ["all_reduce*"]


def test_exact_numerics_add_no_zeros_to_a_first_state():
    given = program(MESH, X, SAME)(
        lambda x, first: loop(5, lambda x, _: (tanh(x), all_reduce(x, A)), x, first)[1]
    )
    assert "sink_reduction" in optimized(given).rules
    assert "sink_reduction" not in optimized(given, numerics="exact").rules


def test_reductions_over_different_axes_both_sink():
    def step(x, s, t):
        return tanh(x), s + all_reduce(x, A), t + all_reduce(x, MESH["b"])

    given = program(MESH, X, SAME)(lambda x, s: loop(5, step, x, s, s)[1:])
    assert collectives(optimized(given).program) == ["all_reduce"] * 2


@pytest.mark.parametrize(
    "update",
    [
        lambda total, x: tanh(total) + all_reduce(x, A),
        lambda total, x: total + all_reduce(x * total, A),
        lambda total, x: total * x + all_reduce(x, A),
    ],
    ids=["nonlinear", "feeds its terms", "varying decay"],
)
def test_a_reduction_stays_if_the_loop_needs_its_running_total(update):
    assert all(name.endswith("*") for name in accumulate(update))


def test_a_reduction_stays_if_the_condition_reads_its_total():
    def small(x, total):
        return ir.Compare("lt")(reduce(total, (0, 1)), ir.full(ir.Type((), ir.F32), 1e3))

    def update(total, x):
        return total + all_reduce(x * x + 1, MESH.all)

    assert all(name.endswith("*") for name in accumulate(update, small))


def layers(size):
    @program(MESH, f"f32[{size},{size}]", f"f32[{size // 4},{size}]")
    def stack(x, w):
        return loop(6, lambda x, w: (tanh(x @ all_gather(w, A, 0)), w), x, w)[0]

    return stack


def test_an_invariant_collective_is_hoisted():
    assert collectives(optimized(layers(16)).program) == ["all_gather"]


def test_collectives_stay_in_a_loop_if_hoisting_them_takes_too_much_memory():
    def step(x, *ws):
        for w in ws:
            x = tanh(x @ all_gather(w, A, 0))
        return x, *ws

    given = program(MESH, "f32[2048,4096]", *["f32[1024,4096]"] * 8)
    result = eqsat.optimize(given(lambda *state: loop(6, step, *state)[0]))
    assert "all_gather*" in collectives(result.program)
    assert result.after.peak_bytes <= 1.15 * result.before.peak_bytes


def test_the_last_iteration_is_peeled_if_its_collective_is_dead():
    def step(total, x):
        return tanh(total) + x, collective_permute(x, A, RING)

    result = optimized(program(MESH, X, X)(lambda s, x: loop(4, step, s, x)[0]))
    assert result.after.wire_bytes == 3 / 4 * result.before.wire_bytes


def test_the_search_runs_inside_a_loop():
    def step(x):
        return (tanh(all_reduce(x, A) + all_reduce(tanh(x), A)),)

    given = program(MESH, X)(lambda x: loop(3, step, x))
    assert collectives(optimized(given).program) == ["all_reduce*"]


def branch(index):
    @program(MESH, X, index)
    def branching(x, i):
        (p,) = ir.parameters([x.type])
        cheap = ir.Block((p,), (all_slice(p, A, 0),))
        dear = ir.Block((p,), (all_slice(all_reduce(p, A), A, 0),))
        return ir.parts(ir.Case((cheap, dear))(i, x))

    return branching


@pytest.mark.parametrize("index", ["i32[] replicated(a, b)", "i32[] replicated(a)"])
def test_the_search_runs_inside_a_branch_that_a_group_takes_together(index):
    assert collectives(optimized(branch(index)).program) == ["reduce_scatter*"]


def test_a_branch_that_ranks_may_take_differently_is_left_alone():
    assert not eqsat.optimize(branch("i32[]"), cost="bytes").changed


def test_no_collective_enters_a_branch_that_ranks_may_take_differently():
    @program(MESH, "bf16[8192,8192] replicated(a, b)", "i32[] replicated(b)")
    def branching(x, i):
        (p,) = ir.parameters([x.type])
        return ir.parts(ir.Case((ir.Block((p,), (p,)), ir.Block((p,), (p @ p,))))(i, x))

    (case,) = [x for x in eqsat.optimize(branching).program.main.body.values if x.type.parts]
    moved = [
        x.op.axes for r in case.op.regions for x in r.values if isinstance(x.op, ir.Collective)
    ]
    assert all(axes.disjoint(A) for axes in moved)


def test_no_collective_leaves_a_loop_that_ranks_may_leave_apart():
    @program(MESH, X, X, "f32[]")
    def uneven(x, w, left):
        def going(x, w, left):
            return ir.Compare("gt")(left, ir.full(left.type, 0))

        return loop(going, lambda x, w, left: (x * all_reduce(w, A), w, left - 1), x, w, left)[0]

    assert not eqsat.optimize(uneven, cost="bytes").changed


def test_accumulations_too_large_to_sink_stay_in_the_form_that_xla_sinks():
    def step(x, *totals):
        terms = (ir.transpose(x, (1, 0)) @ (x + i) for i in range(len(totals)))
        summed = (all_reduce(convert(term, ir.F32), A) for term in terms)
        return tanh(x), *(total + term for total, term in zip(totals, summed, strict=True))

    zeros = ir.full(ir.Type((2048, 2048), ir.F32), 0)
    given = program(MESH, "bf16[8,2048]")(lambda x: loop(5, step, x, *[zeros] * 8)[1:])
    moved = collectives(eqsat.optimize(given, cost="bytes").program)
    assert "all_reduce*" in moved and set(moved) <= {"all_reduce", "all_reduce*"}
