"""Kernels, peak memory and loops, on programs small enough to work out by hand."""

from random import Random

import pytest

import eqsat
from eqsat import cost, ir
from eqsat.cost import CostModel, Kernel, Region, Transfer
from eqsat.cost.kernels import fuse
from eqsat.costmodels import Ring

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
    (region,) = (x.work for x in cost.schedule.steps if isinstance(x.work, Region))
    assert (region.trips, cost.schedule.exposed_us) == (5, 5 * region.schedule.exposed_us)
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


@pytest.mark.parametrize(
    "send",
    [
        ir.AllReduce(X, ir.SUM),
        ir.AllGather(X, 0),
        ir.ReduceScatter(X, ir.SUM, 0),
        ir.CollectivePermute(X, ((0, 1),)),
    ],
    ids=lambda op: op.name,
)
def test_only_independent_collectives_share_a_launch_and_only_if_the_target_combines(send):
    apart = block(lambda a, b: (send(a), send(b)), type=ir.Type((64,), ir.F32))
    chained = block(lambda a, b: send(send(a)), type=ir.Type((64,), ir.F32))
    alone, combined = (price(apart, Unit(), target=x) for x in (ir.Target(), ir.XLA))
    assert (alone.comm_us, combined.comm_us) == (20, 10)
    assert (alone.collectives, alone.wire_bytes) == (combined.collectives, combined.wire_bytes)
    assert price(chained, Unit(), target=ir.XLA).comm_us == 20


def test_the_schedule_has_each_launch_with_its_times_and_what_it_waits_for():
    schedule = price(block(lambda a, b: ir.all_reduce(a, X) @ (b @ b)), Unit()).schedule
    steps = [(x.values[0].op.name, x.waits_for, x.start_us, x.end_us) for x in schedule.steps]
    assert steps == [("all_reduce", (), 0, 10), ("dot", (), 0, 1), ("dot", (0, 1), 10, 11)]
    assert (schedule.end_us, schedule.exposed_us) == (11, 9)


def test_the_price_does_not_depend_on_the_order_of_commutative_operands():
    def term(shape, flip, size):
        """The same random term for one ``shape`` seed, with operands swapped as ``flip`` says."""
        if size == 1:
            x, w = pairs[shape.randrange(len(pairs))]
            return x @ w if shape.random() < 0.6 else pairs[0][shape.randrange(2)]
        left = shape.randrange(1, size)
        a, b = term(shape, flip, left), term(shape, flip, size - left)
        both = shape.choice([ir.Add(), ir.Multiply()])(*flip.sample([a, b], 2))
        unary = [exp, ir.Transpose((1, 0)), ir.AllReduce(X, ir.SUM), ir.AllReduce(X, ir.MAX)]
        return shape.choice(unary)(both) if shape.random() < 0.4 else both

    shapes = [shape for k in (2048, 64, 16384) for shape in ((2048, k), (k, 2048))]
    params = ir.parameters([ir.Type(shape, ir.F32) for shape in shapes])
    pairs = list(zip(params[::2], params[1::2], strict=True))
    model = Ring()
    for seed in range(150):
        terms = [term(Random(seed), Random(flip), 6) for flip in range(3)]
        # Swapping can make two equal subterms one, which is another program.
        blocks = {
            ir.Block(params, (x,)) for x in terms if len(ir.walk([x])) == len(ir.walk(terms[:1]))
        }
        assert len({price(x, model, target=ir.XLA).time_us for x in blocks}) == 1, seed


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
