"""Each identity is found from a program that needs it, and each lookalike is left alone."""

import itertools
import random

import pytest
from programs import collectives, optimized, program

import eqsat
from eqsat import ir
from eqsat.ir import (
    MAX,
    all_gather,
    all_reduce,
    all_slice,
    all_to_all,
    broadcast,
    collective_permute,
    convert,
    reduce,
    reduce_scatter,
    reshape,
    slice_dim,
    transpose,
)

MESH = ir.Mesh.of(a=4, b=2)
A, B = MESH["a"], MESH["b"]
BF16, F16 = ir.dtype("bf16"), ir.dtype("f16")
X, SAME = "f32[16,32]", "f32[16,32] replicated(a, b)"
RING = tuple((i, (i + 1) % 4) for i in range(4))
ROWS = ir.Take((1,), (0,), (), (), (0,), 1, (1, 32))
LAST = ir.Take((2,), (1,), (0,), (0,), (1,), 2, (1, 1, 32))
SCATTER = ir.ScatterAdd((1,), (0,), (), (), (0,), 1, (64, 32))
CONV = ir.Convolution((0, 2, 1), (2, 1, 0), (0, 2, 1), (1,), ((1, 1),), (1,), (1,), 1, ir.F32)
ZERO = ir.full(ir.Type((), ir.F32), 0)
ORIGIN = ir.full(ir.Type((), ir.I32), 0)

MOVES = {
    "all_gather": lambda x: all_gather(x, A, 0),
    "all_reduce": lambda x: all_reduce(x, A),
    "reduce_scatter": lambda x: reduce_scatter(x, A, 0),
    "all_to_all": lambda x: all_to_all(x, A, 0, 2),
    "collective_permute": lambda x: collective_permute(x, A, RING),
}
SHRINKS = {
    "slice": lambda x, i: slice_dim(x, 1, 2, 4),
    "dynamic_slice": lambda x, i: ir.DynamicSlice(ir.replaced(x.shape, 1, 2))(x, ORIGIN, i, ORIGIN),
    "transpose": lambda x, i: slice_dim(transpose(x, (1, 0, 2)), 0, 0, 2),
    "sum": lambda x, i: reduce(x, (1,)),
}
GROWS = {
    "pad": lambda x: ir.Pad((0, 8, 0), (0, 16, 0), (0, 0, 0))(x, ZERO),
    "repeat": lambda x: reshape(broadcast(x, (8, 8, 4, 8), (0, 1, 3)), (8, 32, 8)),
    "scaled repeat": lambda x: 2 * reshape(broadcast(x, (8, 8, 4, 8), (0, 1, 3)), (8, 32, 8)),
}


def wire(body, *inputs, **options):
    result = optimized(program(MESH, *inputs)(body), **options)
    return result.after.wire_bytes / result.before.wire_bytes


@pytest.mark.parametrize(("move", "op"), list(itertools.product(MOVES, SHRINKS)))
def test_data_shrinks_before_it_moves(move, op):
    inputs = "f32[8,8,8]", "i32[] replicated(a, b)"
    assert wire(lambda x, i: SHRINKS[op](MOVES[move](x), i), *inputs) <= 1 / 4


@pytest.mark.parametrize(("move", "op"), list(itertools.product(MOVES, GROWS)))
def test_data_grows_after_it_moves(move, op):
    assert wire(lambda x: MOVES[move](GROWS[op](x)), "f32[8,8,8]") <= 1 / 4


@pytest.mark.parametrize("move", ["all_gather", "all_to_all", "collective_permute"])
def test_data_moves_in_its_narrower_type(move):
    assert wire(lambda x: convert(MOVES[move](x), BF16), "f32[8,8,8]") == 1 / 2
    assert wire(lambda x: MOVES[move](convert(x, ir.F32)), "bf16[8,8,8]") == 1 / 2


@pytest.mark.parametrize("move", MOVES)
def test_a_sum_of_like_collectives_is_one(move):
    def body(x, y, z):
        return MOVES[move](x) - 3 * MOVES[move](y) + MOVES[move](z)

    assert wire(body, *["f32[8,8,8]"] * 3) <= 1 / 3


GAINS = {
    "slice of all_reduce": (lambda x: all_slice(all_reduce(x, A), A, 1), [X], 1 / 2),
    "terms apart": (
        lambda x, y, s: (all_reduce(x, A) + s) - (s * s - all_reduce(y, A)),
        [X, X, SAME],
        1 / 2,
    ),
    "maxima": (
        lambda x, y: ir.Maximum()(all_reduce(x, A, MAX), all_reduce(y, A, MAX)),
        ["i32[16,32]"] * 2,
        1 / 2,
    ),
    "select": (
        lambda p, x, y: ir.Select()(p, all_reduce(x, A), all_reduce(y, A)),
        ["i1[16,32] replicated(a)", X, X],
        1 / 2,
    ),
    "mean after a residual": (lambda x, s: reduce(s + all_reduce(x, A), (0,)), [X, SAME], 1 / 16),
    "maximum of a gather": (lambda x: reduce(all_gather(x, A, 0), (0,), MAX), [X], 1 / 16),
    "lookup in a gather": (
        lambda x, i: ROWS(all_gather(x, A, 0), i),
        [X, "i32[2,1] replicated(a)"],
        1 / 8,
    ),
    "scatter_add after": (
        lambda i, x: all_reduce(SCATTER(i, x), A),
        ["i32[16,1] replicated(a)", X],
        1 / 4,
    ),
    "own rows of a scatter_add": (
        lambda i, x: reduce_scatter(SCATTER(i, x), A, 0),
        ["i32[2,1]", "f32[2,32]"],
        1 / 4,
    ),
    "convolution of a gathered batch": (
        lambda x, k: all_slice(CONV(all_gather(x, A, 0), k), A, 0),
        ["f32[2,8,4]", "f32[3,4,4] replicated(a)"],
        0,
    ),
    "activations instead of weights": (
        lambda x, w: x @ all_gather(w, A, 0),
        ["f32[2,64] replicated(a)", "f32[16,64]"],
        1 / 8,
    ),
    "weights instead of activations": (
        lambda x, w: reduce_scatter(
            ir.Tanh()(all_gather(x, A, 0) @ w) @ transpose(w, (1, 0)), A, 0
        ),
        ["f32[256,8]", "f32[8,4]"],
        1 / 16,
    ),
    "one position of a layer, found at run time": (
        lambda x, w, i: ir.DynamicSlice((1, 32))(ir.Tanh()(all_reduce(x @ w, A)), i, ORIGIN),
        [X, "f32[32,32]", "i32[] replicated(a)"],
        1 / 16,
    ),
    "one position of each sequence": (
        lambda x, w, i: LAST(ir.Tanh()(all_reduce(x @ w, A)), i),
        ["f32[2,16,32]", "f32[32,32]", "i32[2,1,1] replicated(a)"],
        1 / 16,
    ),
    "widened terms": (lambda x: reduce_scatter(convert(x, ir.F32), A, 0), ["bf16[16,32]"], 1 / 2),
    "two axes in turn": (lambda x: all_reduce(all_reduce(x, A), B), [X], 0.7),
    "a sub-axis of a gather": (
        lambda x: all_slice(all_gather(x, A, 0), MESH["a.0"], 0),
        [X],
        1 / 3,
    ),
    "replicas": (lambda s: all_gather(all_reduce(s, A), B, 0), [SAME], 0),
    "there and back": (lambda x: all_to_all(-all_to_all(x, A, 0, 1), A, 1, 0), [X], 0),
    "two permutes": (
        lambda x: collective_permute(collective_permute(x, A, RING), B, ((0, 1), (1, 0))),
        [X],
        1 / 2,
    ),
}


@pytest.mark.parametrize("name", GAINS)
def test_the_saving_is_found(name):
    body, inputs, share = GAINS[name]
    assert wire(body, *inputs) <= share


def test_work_that_every_rank_repeats_is_shared():
    @program(MESH, "bf16[2048,65536] replicated(a, b)", "bf16[65536,2048] replicated(a, b)")
    def repeated(x, w):
        return x @ w

    result = eqsat.optimize(repeated)
    assert result.after.time_us < result.before.time_us / 2


TRAPS = {
    "a reduction is not narrowed": (lambda x: convert(all_reduce(x, A), BF16), [X]),
    "a widened sum is not narrowed again": (
        lambda x: all_reduce(convert(x, ir.F32), MESH.all),
        ["bf16[1,1]"],
    ),
    "a scaling stays before a sum in f16": (
        lambda x, y: all_reduce(x / 4, A) * 2 + all_reduce(y / 4, A) * 3,
        ["f16[16,32]"] * 2,
    ),
    "a factor that varies": (lambda x, y: reduce(all_reduce(x, A) * y, (0,)), [X, X]),
    "a sum of maxima": (lambda x, y: all_reduce(x, A, MAX) + all_reduce(y, A, MAX), [X, X]),
    "different axes": (lambda x, y: all_reduce(x, A) + all_reduce(y, B), [X, X]),
    "slices that vary": (lambda x: all_gather(all_slice(x, A, 0), A, 0), [X]),
    "padding of ones": (
        lambda x: all_reduce(ir.Pad((0, 0), (16, 0), (0, 0))(x, ir.full(ZERO.type, 1)), A),
        [X],
    ),
    "indices that vary": (lambda x, i: ROWS(all_reduce(x, A), i), [X, "i32[16,1]"]),
    "a position that varies": (
        lambda x, i: ir.DynamicSlice((1, 32))(ir.Tanh()(all_reduce(x, A)), i, ORIGIN),
        [X, "i32[]"],
    ),
    "zeros from a partial permute": (
        lambda x: reduce(ir.Exponential()(collective_permute(x, A, RING[:3])), (0,)),
        [X],
    ),
}


@pytest.mark.parametrize("name", TRAPS)
def test_the_tempting_rewrite_is_not_taken(name):
    body, inputs = TRAPS[name]
    result = optimized(given := program(MESH, *inputs)(body))

    def sums(found):
        values = found.main.body.values
        return [x.dtype.bits for x in values if isinstance(x.op, ir.Reducing | ir.Reduce)]

    assert min(sums(result.program), default=64) >= min(sums(given), default=64)
    assert len(collectives(result.program)) >= len(collectives(given))


def test_exact_numerics_keep_the_order_of_float_sums_only():
    def body(x, y):
        return all_reduce(x, A) + all_reduce(y, A)

    for dtype, count in (("f32", 2), ("i32", 1)):
        given = program(MESH, *[f"{dtype}[16,32]"] * 2)(body)
        moved = collectives(optimized(given, numerics="exact").program)
        assert sum("reduce" in name for name in moved) == count


def layouts(names):
    for dims in itertools.product([None, 0, 1], repeat=len(names)):
        each = [[n for n, dim in zip(names, dims, strict=True) if dim == d] for d in (0, 1)]
        yield from itertools.product(*map(itertools.permutations, each))


@pytest.mark.parametrize("mesh", [MESH, ir.Mesh.of(a=2, b=2, c=2)], ids=["4x2", "2x2x2"])
def test_a_reshard_never_holds_more_than_its_ends(mesh):
    pairs = list(itertools.permutations(layouts(list(mesh.axes)), 2))
    for source, target in random.Random(0).sample(pairs, 12):
        shape = ",".join(str(16 // mesh[names].size) for names in source)
        unused = [name for name in mesh.axes if name not in sum(source, ())]

        @program(mesh, f"f32[{shape}]" + f" replicated({', '.join(unused)})" * bool(unused))
        def resharded(x, source=source, target=target):
            for op, layout in ((all_gather, source), (all_slice, target)):
                for dim, names in enumerate(layout):
                    x = op(x, mesh[names], dim) if names else x
            return x

        body = optimized(resharded).program.main.body
        ends = max(x.type.bytes for x in body.params[:1] + body.results)
        assert all(x.type.bytes <= ends for x in body.values if x.args), (source, target)


def test_independent_small_collectives_share_a_launch():
    @eqsat.build(MESH, *["f32[64,1024]"] * 3)
    def three(x, y, z):
        return [all_reduce(t, MESH.all) for t in (x, y, z)]

    result = eqsat.optimize(three)
    assert (result.before.collectives, result.after.collectives) == (3, 1)
    assert eqsat.check(three, result.program)


def test_a_rule_that_only_removes_ops_is_reported():
    given = program(MESH, SAME)(lambda x: ir.Tanh()(all_gather(all_slice(x, A, 0), A, 0)))
    assert "gather_of_slice" in optimized(given).rules
