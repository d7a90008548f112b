"""Kernels, peak memory and loops, on programs small enough to work out by hand."""

import pytest

import eqsat
from eqsat import cost, ir
from eqsat.cost import CostModel, Kernel, Transfer
from eqsat.cost.kernels import fuse

MESH = eqsat.Mesh.of(x=8)
X = MESH["x"]
MIB = 1 << 20
SQUARE = ir.Type((512, 512), ir.F32)  # one MiB
exp = ir.Exponential()


class Unit(CostModel):
    """A kernel takes 1 and a collective 10."""

    def time(self, work):
        return 10 if isinstance(work, Transfer) else 1


class Overlapped(Unit):
    overlaps = True


def block(body, count=2, type=SQUARE):
    params = ir.parameters([type] * count)
    results = body(*params)
    return ir.Block(params, results if isinstance(results, tuple) else (results,))


def price(body, model, donated=frozenset(), target=None):
    function = ir.Function("main", MESH, body, donated=donated)
    return cost.price(function, model, target or ir.Target())


def kernels(body, count=2):
    return [fusion.work for fusion in fuse(block(body, count))[1]]


def peak(body, count=2, donated=()):
    return price(block(body, count), Unit(), frozenset(donated)).peak_bytes / MIB


def spread(rows):
    return ir.broadcast(rows, SQUARE.shape, (0,))


def test_an_elementwise_chain_reads_each_input_once():
    (kernel,) = kernels(lambda a, b: exp(a) * b + a)
    assert kernel.bytes == 3 * MIB


def test_a_softmax_over_short_rows_is_one_pass():
    def softmax(a):
        e = exp(a - spread(ir.reduce(a, (1,), ir.MAX)))
        return e / spread(ir.reduce(e, (1,)))

    assert [kernel.bytes for kernel in kernels(softmax, 1)] == [2 * MIB]


def test_a_column_sum_has_to_finish_before_it_is_broadcast():
    assert len(kernels(lambda a: a / ir.broadcast(ir.reduce(a, (0,)), a.shape, (1,)), 1)) == 2


def test_results_of_the_same_inputs_share_a_kernel():
    assert [kernel.bytes for kernel in kernels(lambda a, b: (a + b, a * b))] == [4 * MIB]


def test_siblings_with_a_collective_between_them_do_not_merge():
    assert len(kernels(lambda a, b: a * ir.all_reduce(a + b, X))) == 2


def test_a_product_absorbs_a_transposed_operand_and_an_added_result():
    (kernel,) = kernels(lambda a, b, c: a @ ir.transpose(b, (1, 0)) + c, 3)
    assert (kernel.bytes, kernel.matrix_flops) == (4 * MIB, 2 * 512**3)


def test_a_product_does_not_absorb_an_exponential():
    assert len(kernels(lambda a, b: exp(a @ b))) == 2


def test_a_slice_reads_only_its_part_and_a_reshape_nothing():
    assert kernels(lambda a: ir.reshape(a, (512 * 512,)), 1) == []
    assert kernels(lambda a: ir.slice_dim(a, 0, 0, 128), 1) == [Kernel(MIB // 2)]


def test_explicit_kernels_are_priced_as_written():
    def split(a):
        return ir.store(-ir.load(ir.store(exp(ir.load(a)))))

    assert [kernel.bytes for kernel in kernels(split, 1)] == [2 * MIB, 2 * MIB]


def test_peak_counts_arguments_results_and_live_temporaries():
    assert peak(lambda a, b: a + b) == 3
    assert peak(lambda a, b: a @ b @ b) == 4
    assert peak(lambda a, b: a @ b @ b @ b @ b @ b) == 5


def test_a_donated_argument_holds_a_result():
    assert peak(lambda a, b: a + b, donated=[0]) == 2


def test_a_gather_is_held_whole():
    assert peak(lambda a, b: ir.reduce(ir.all_gather(a, X, 0) @ b, (0, 1))) == pytest.approx(18)


@pytest.mark.parametrize(("donated", "copies"), [((), 1), ((0,), 0)])
def test_updating_an_argument_copies_it_unless_it_is_donated(donated, copies):
    def update(a, b):
        zero = ir.Constant.full(ir.Type((), ir.I32), 0)
        return ir.DynamicUpdateSlice()(a, ir.slice_dim(b, 0, 0, 1), zero, zero)

    assert price(block(update), Unit(), frozenset(donated)).kernels == 1 + copies


def test_a_loop_pays_for_each_trip_and_holds_its_state_once():
    def loop(a, w):
        i, x, fixed = state = ir.parameters([ir.Type((), ir.I32), SQUARE, SQUARE])
        going = ir.Block(state, (ir.Compare("lt")(i, ir.Constant.full(i.type, 5)),))
        body = ir.Block(state, (i + 1, ir.all_reduce(x @ fixed, X), fixed))
        return exp(ir.Get(1)(ir.While((going, body))(ir.Constant.full(i.type, 0), exp(a), w)))

    cost = price(block(loop), Unit())
    assert (cost.collectives, cost.comm_us, cost.wire_bytes) == (5, 50, 5 * 1.75 * MIB)
    assert cost.peak_bytes // MIB == 3 + 1 + 1  # a, w and the result; the state; the product


def test_loops_that_nest_beyond_any_count_have_a_finite_price():
    def nested(x, depth=20):
        if depth == 0:
            return ir.all_reduce(x, X)
        i, y = state = ir.parameters([ir.Type((), ir.dtype("i64")), SQUARE])
        going = ir.Block(state, (ir.Compare("lt")(i, ir.Constant.full(i.type, 1 << 62)),))
        body = ir.Block(state, (i + 1, nested(y, depth - 1)))
        return ir.Get(1)(ir.While((going, body))(ir.Constant.full(i.type, 0), x))

    assert 1e30 < price(block(lambda a, w: nested(a)), Unit()).comm_us < float("inf")


def test_independent_small_scatters_share_a_launch_and_dependent_ones_do_not():
    def scatter(x):
        return ir.reduce_scatter(x, X, 0)

    together = price(block(lambda a, b: (scatter(a), scatter(b))), Unit())
    assert (together.collectives, together.wire_bytes) == (1, 2 * MIB * 7 / 8)
    assert price(block(lambda a, b: scatter(scatter(a))), Unit()).collectives == 2


def test_overlap_hides_only_independent_kernels():
    apart = block(lambda a, b: (ir.all_reduce(a, X), b @ b @ b))
    chained = block(lambda a, b: ir.all_reduce(a, X) @ b @ b)
    assert [price(x, Unit()).time_us for x in (apart, chained)] == [12, 12]
    assert [price(x, Overlapped()).time_us for x in (apart, chained)] == [10, 12]


def test_a_very_deep_program_is_priced_without_recursion():
    def deep(a, b):
        for _ in range(3000):
            a = ir.all_reduce(a @ b, X)
        return a

    assert price(block(deep), Unit()).time_us == 3000 * 11
