"""Results keep NaN, infinities, subnormals and narrow sums where programs really run: on XLA."""

import ml_dtypes
import numpy as np
import pytest
from programs import collectives, loop, program

import eqsat
from eqsat import ir
from eqsat.ir import MAX, MIN, all_gather, all_reduce, collective_permute, reduce

MESH = ir.Mesh.of(d=8)
D = MESH["d"]
ROWS = ir.Take((1,), (0,), (), (), (0,), 1, (1, 32))
ORIGIN = ir.full(ir.Type((), ir.I32), 0)
BF16 = ir.dtype("bf16")
FLOATS = "f64", "f32", "bf16", "f16"
X, SAME = "f32[16,32]", "f32[16,32] replicated"


def optimized(body, *types, **options):
    return eqsat.optimize(program(MESH, *types)(body), **{"cost": "bytes", **options})


def on_xla(result, *inputs):
    """The first result before and after. Each input has the ranks along its first dimension."""
    held = [*map(list, inputs), [np.zeros(16384, np.float32)] * 8]
    both = result.input, str(result.program)
    return [np.stack(eqsat.run(x, held, backend="xla")[0]) for x in both]


def sums(program):
    """The reductions over ranks, those in loops marked with a star."""
    return [
        x.replace("reduce_scatter", "all_reduce") for x in collectives(program) if "reduce" in x
    ]


def special(dtype, *shape):
    numpy = ir.dtype(dtype).numpy
    least = float(ml_dtypes.finfo(numpy).smallest_subnormal)
    options = [np.nan, np.inf, -np.inf, 0.0, -0.0, least, -5 * least, *np.linspace(-2, 2, 60)]
    return np.random.default_rng(0).choice(options, (8, *shape)).astype(numpy)


def same_everywhere(x):
    return np.stack([x] * 8)


@pytest.mark.parametrize("reducer", [MAX, MIN], ids=str)
@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_an_extreme_of_a_gather_moves_less_and_keeps_nan(reducer, dtype):
    result = optimized(
        lambda x: reduce(all_gather(x, D, 0), (0,), reducer), f"{dtype}[4,64]", numerics="exact"
    )
    before, after = on_xla(result, special(dtype, 4, 64))
    assert result.after.wire_bytes <= result.before.wire_bytes / 4
    assert np.isnan(before).any()
    np.testing.assert_array_equal(after.astype(float), before.astype(float))


@pytest.mark.parametrize(
    "body",
    [
        lambda x, y: ir.Maximum()(all_reduce(x, D, MAX), all_reduce(y, D, MAX)),
        lambda x, y: reduce(all_reduce(x, D, MIN), (0,), MIN),
        lambda x, y: all_reduce(all_gather(x, D, 0), D, MAX),
    ],
    ids=["merged", "shrunk", "of replicas"],
)
def test_a_float_extreme_over_ranks_drops_the_same_nans_as_before(body):
    inputs = special("f32", 2, 16, 32)
    np.testing.assert_array_equal(*on_xla(optimized(body, X, X), inputs[:, 0], inputs[:, 1]))


@pytest.mark.parametrize("dtype", [*FLOATS, "f8E5M2"])
def test_a_lookup_in_a_gathered_table_moves_less_and_keeps_every_bit(dtype):
    def look(table, rows):
        return ROWS(all_gather(table, D, 0), rows)

    result = optimized(look, f"{dtype}[64,32]", "i32[16,1] replicated")
    rows = same_everywhere(np.arange(-5, 555, 35, dtype=np.int32)[:, None])
    before, after = on_xla(result, special(dtype, 64, 32), rows)
    assert result.after.objective < result.before.objective / 2
    assert_same_bits(before, after)


def test_small_permutes_that_share_a_gather_keep_every_bit():
    def shifts(x):
        rings = (tuple((i, (i + k) % 8) for i in range(7)) for k in (1, 2, 3, 4))
        return ir.concatenate([collective_permute(x, D, ring) for ring in rings], 0)

    result = optimized(shifts, "f32[64]", cost="ring")
    assert "collective_permute" not in collectives(result.program)
    assert_same_bits(*on_xla(result, special("f32", 64)))


def assert_same_bits(before, after):
    numbers = ~np.isnan(before)  # XLA moves narrow floats in a wider type, which changes a payload
    assert np.array_equal(numbers, ~np.isnan(after))
    assert before[numbers].tobytes() == after[numbers].tobytes()


@pytest.mark.parametrize(
    ("scaled", "moves"),
    [
        (lambda total, w: total / w, False),
        (lambda total, w: total / ir.Abs()(w), False),
        (lambda total, w: total / (w + 1), False),
        (lambda total, w: total * (ir.full(w.type, 1) / w), False),
        (lambda total, w: total * ir.Rsqrt()(w * w), False),
        (lambda total, w: total / 8, True),
        (lambda total, w: total / ir.Maximum()(w, ir.full(w.type, 1)), True),
        (lambda total, w: total / (ir.Sqrt()(w * w) + 1e-6), True),
        (lambda total, w: total * ir.Rsqrt()(w * w + 1e-6), True),
    ],
)
def test_a_division_crosses_a_sum_only_if_the_divisor_cannot_be_zero(scaled, moves):
    result = optimized(lambda x, y, w: scaled(all_reduce(x, D), w) + all_reduce(y, D), X, X, SAME)
    assert len(sums(result.program)) == (1 if moves else 2)


def through_bits(x):
    return ir.Bitcast(ir.F32)(ir.Bitcast(ir.I32)(x))


@pytest.mark.parametrize(
    ("factor", "left"),
    [
        (lambda w: ir.Rsqrt()(w) @ ir.transpose(w, (1, 0)) @ w, 2),
        (lambda w: through_bits(ir.Rsqrt()(w)), 2),
        (lambda w: loop(3, lambda a, b: (b, ir.Rsqrt()(a)), w, w)[0], 2),
        (lambda w: ir.Exponential()(w) / ir.Exponential()(-w) @ ir.transpose(w, (1, 0)) @ w, 1),
    ],
    ids=["product", "bitcast", "other part of a loop", "softmax"],
)
def test_a_pole_keeps_a_factor_outside_a_sum_through_other_ops(factor, left):
    result = optimized(lambda x, y, w: all_reduce(x, D) * factor(w) + all_reduce(y, D), X, X, SAME)
    assert len(sums(result.program)) == left


def test_a_pole_reaches_a_factor_through_other_parts_of_a_loops_state():
    def step(total, x, w, next_w):
        return total + all_reduce(x, D) * w, x * x, next_w, ir.Rsqrt()(next_w)

    result = optimized(lambda x, w: loop(4, step, ir.full(x.type, 0), x, w, w)[0], X, SAME)
    assert sums(result.program) == ["all_reduce*"]


def test_a_factor_that_enters_a_loop_infinite_stays_outside_its_sums():
    def step(s, x, w):
        return ir.Tanh()(all_reduce(x + s, D) * w + all_reduce(x * s, D)), x, w

    def count(factor):
        result = optimized(lambda x, w: loop(3, step, w, x, factor(w))[0], X, SAME)
        return len(sums(result.program))

    assert (count(ir.Tanh()), count(lambda w: ir.full(w.type, 1) / w)) == (1, 2)


def test_a_factor_that_becomes_infinite_in_a_loop_stays_outside_its_sums():
    def step(s, x, w):
        return ir.Tanh()(all_reduce(x + s, D) * w + all_reduce(x * s, D)), x, ir.Log()(w)

    result = optimized(lambda x, w: loop(3, step, w, x, w)[0], X, SAME)
    assert len(sums(result.program)) == 2


@pytest.mark.parametrize(("op", "left"), [(ir.Tanh(), 1), (ir.Rsqrt(), 2)], ids=["tanh", "rsqrt"])
def test_a_factor_that_leaves_a_loop_infinite_stays_outside_a_sum(op, left):
    def body(x, y, w):
        return all_reduce(x, D) * loop(3, lambda w: (op(w),), w)[0] + all_reduce(y, D)

    assert len(sums(optimized(body, X, X, SAME).program)) == left


REGROUPED = {
    "split": lambda x, y: reduce(all_gather(x, D, 0), (0,)),
    "contracted": lambda x, y: all_gather(x, D, 1) @ all_gather(y, D, 0),
    "merged": lambda x, y: all_reduce(x, D) + all_reduce(y, D),
    "sunk": lambda x, y: loop(4, lambda s, x: (s - all_reduce(x, D), x * x), ir.full(x.type, 0), x)[
        0
    ],
}


@pytest.mark.parametrize("name", REGROUPED)
@pytest.mark.parametrize(("dtype", "changes"), [("bf16", True), ("f16", False), ("f8E5M2", False)])
def test_a_sum_that_overflows_easily_keeps_its_grouping(name, dtype, changes):
    result = optimized(REGROUPED[name], *[f"{dtype}[32,32]"] * 2)
    assert (sums(result.program) != sums(result.input)) == changes


def test_a_product_in_f16_is_not_split_into_parts_that_overflow():
    result = optimized(REGROUPED["contracted"], "f16[8,128]", "f16[128,8]")
    w = np.repeat(np.float16([30, -30]), 4)[:, None, None] * np.ones((8, 128, 8), np.float16)
    _, after = on_xla(result, np.full((8, 8, 128), 30, np.float16), w)
    assert not after.any()


def accumulated_in_a_loop(xs):
    def step(i, total, xs):
        return i + 1, total - all_reduce(-ir.DynamicSlice((1, 256))(xs, i, ORIGIN), D), xs

    return loop(64, step, ORIGIN, ir.full(ir.Type((1, 256), xs.dtype), 0), xs)[1]


def accumulated_in_a_row(xs):
    first, *rest = (all_reduce(ir.slice_dim(xs, 0, i, i + 1), D) for i in range(64))
    return sum(rest, first)


def accumulated_by_a_scatter(xs):
    scatter = ir.ScatterAdd((1,), (0,), (), (), (0,), 1, (1, 256))
    return scatter(ir.full(ir.Type((64, 1), ir.I32), 0), all_reduce(xs, D))


@pytest.mark.parametrize(
    "body", [accumulated_in_a_loop, accumulated_in_a_row, accumulated_by_a_scatter]
)
def test_a_long_sum_in_bf16_of_terms_that_cancel_between_ranks_stays_accurate(body):
    noise = np.random.default_rng(0).normal(size=(8, 64, 256)) / 4
    xs = (noise + np.resize([1, -1], 8)[:, None, None]).astype(ml_dtypes.bfloat16)
    truth = xs.astype(float).sum((0, 1))
    result = optimized(body, "bf16[64,256]")
    before, after = (abs(x.astype(float) - truth).mean() for x in on_xla(result, xs))
    assert after <= 2 * before


def test_a_sum_that_leaves_a_bf16_loop_accumulates_in_f32():
    result = optimized(accumulated_in_a_loop, "bf16[64,256]")
    (total,) = (x for x in result.program.main.body.values if isinstance(x.op, ir.Reducing))
    assert total.dtype is ir.F32 and sums(result.program) == ["all_reduce"]
    assert eqsat.replay(result.input, str(result.program), result.certificate())


def carried(program):
    """The types of the matrices in the state of the program's loop."""
    (repeated,) = (x for x in program.main.body.values if isinstance(x.op, ir.While))
    return [x.dtype for x in repeated.args if x.shape]


@pytest.mark.parametrize(
    ("trips", "left", "dtype"), [(5, "all_reduce*", BF16), (6, "all_reduce", ir.F32)]
)
def test_a_new_sum_in_a_bf16_loop_is_left_for_xla_to_sink_only_if_it_is_short(trips, left, dtype):
    def step(total, x):
        whole = all_gather(x, D, 0)
        return total + ir.transpose(whole, (1, 0)) @ whole, ir.Tanh()(x)

    zeros = ir.full(ir.Type((32, 32), BF16), 0)
    result = optimized(lambda x: loop(trips, step, zeros, x)[0], "bf16[512,32]")
    assert sums(result.program) == [left] and carried(result.program)[0] is dtype
    assert eqsat.replay(result.input, str(result.program), result.certificate())


@pytest.mark.parametrize(("repeats_work", "dtype"), [(False, BF16), (True, ir.F32)])
def test_a_bf16_sum_that_xla_sinks_is_widened_only_for_a_better_loop_body(repeats_work, dtype):
    mesh = ir.Mesh.of(a=4, b=2)

    def step(total, x):
        rows = all_gather(x, mesh["a"], 0) if repeats_work else x
        y = ir.Tanh()(rows)
        return total + all_reduce(ir.transpose(y, (1, 0)) @ y, mesh["b"]), x * x

    zeros = ir.full(ir.Type((4096, 4096), BF16), 0)
    given = program(mesh, "bf16[4096,4096]")(lambda x: loop(6, step, zeros, x)[0])
    result = eqsat.optimize(given, memory_limit="8GiB")
    assert carried(result.program)[0] is dtype


def test_sparse_bf16_updates_are_gathered_and_added_in_f32():
    scatter = ir.ScatterAdd((1,), (0,), (), (), (0,), 1, (4096, 8))
    result = optimized(
        lambda rows, xs: all_reduce(scatter(rows, xs), D),
        "i32[128,1]",
        "bf16[128,8]",
        memory_limit="1GiB",
    )
    _, after = on_xla(
        result, np.zeros((8, 128, 1), np.int32), np.ones((8, 128, 8), ml_dtypes.bfloat16)
    )
    assert not sums(result.program)
    assert (after[:, 0] == 1024).all()  # a sum of ones in bf16 stops at 256
    assert eqsat.replay(result.input, str(result.program), result.certificate())


NODES = ir.Mesh.of(near=2, far=4, single=1)
WIDE_SUMS = {
    "after a narrow sum": lambda x: all_reduce(x, NODES["near"]),
    "after a sum of one term": lambda x: all_reduce(x, NODES["single"]),
    "after a product": lambda x: all_gather(x, NODES["near"], 1) @ all_gather(x, NODES["near"], 0),
}


@pytest.mark.parametrize("name", WIDE_SUMS)
@pytest.mark.parametrize("result_type", [ir.F32, BF16], ids=str)
def test_a_sum_in_f32_is_not_folded_into_one_in_bf16(name, result_type):
    def body(x):
        total = all_reduce(ir.convert(WIDE_SUMS[name](x), ir.F32), NODES["far"])
        return total if result_type is ir.F32 else ir.convert(total, result_type)

    result = eqsat.optimize(program(NODES, "bf16[64,64]")(body), cost="bytes")
    narrow = [
        x.op.axes
        for x in result.program.main.body.values
        if isinstance(x.op, ir.Reducing) and x.dtype is BF16
    ]
    assert all(axes.disjoint(NODES["far"]) for axes in narrow)


def compensated(total, term, a, b):
    """A step of Kahan's summation, beside two sums that can merge."""
    new = total + term
    return (new - total) - term, new, all_reduce(a, D) + all_reduce(b, D)


def compensated_before_a_product(total, term, a, b):
    new = total + term
    return ((new - total) - term) @ b, new @ b


def compensated_in_a_piece(total, term, a, b):
    new = total + term
    lost = ((new @ b - total @ b) + a) - term @ b
    return lost, new, sum([ir.Tanh()(a * n) for n in range(2, 8)], a)


@pytest.mark.parametrize("format", ["stablehlo", "eqs"])
@pytest.mark.parametrize(
    "body", [compensated, compensated_before_a_product, compensated_in_a_piece]
)
def test_a_sum_that_measures_a_rounding_is_not_regrouped_to_zero(body, format):
    given = eqsat.convert(program(MESH, *["f32[512,512]"] * 4)(body), format)
    result = eqsat.optimize(given, memory_limit="1GiB")
    total, term, a = (np.full((512, 512), x, np.float32) for x in (2**30, 1, 0))
    inputs = [[x] * 8 for x in (total, term, a, np.eye(512, dtype=np.float32), np.zeros(16384))]
    assert len(sums(result.program)) < 2
    assert (np.stack(eqsat.run(result.program, inputs)[0]) == -1).all()
