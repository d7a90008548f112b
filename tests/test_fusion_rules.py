"""Each rewrite of the Shard, XLA, linalg and IREE passes puts its two sides in one e-class."""

import pytest

from eqsat import ir
from eqsat.api.optimize import configure
from eqsat.ir import (
    all_gather,
    all_reduce,
    all_slice,
    broadcast,
    load,
    reduce,
    reduce_scatter,
    reshape,
    store,
    transpose,
)
from eqsat.search.egraph.saturate import saturate

MESH = ir.Mesh.of(x=2, y=4)
X, Y = MESH["x"], MESH["y"]
N = ir.symbol("n0", 8)
INDEX = ir.dtype("index")
exp = ir.Exponential()


def tensors(*shapes, dtype="f32"):
    return ir.parameters([ir.Type(shape, ir.dtype(dtype)) for shape in shapes])


def space(*terms):
    params = sorted((x for x in ir.walk(terms) if isinstance(x.op, ir.Param)), key=repr)
    function = ir.Function("f", MESH, ir.Block(tuple(params), terms))
    return saturate(function, configure())


def plain(term):
    """A term as the search loads it."""
    return ir.dissolve(ir.Block((), (term,))).results[0]


def endomorphism(reducer, dtype):
    x, y = tensors((8,), (8,), dtype=dtype)
    apart = reducer.op(all_reduce(x, Y, reducer), all_reduce(y, Y, reducer))
    return apart, all_reduce(reducer.op(x, y), Y, reducer)


def gathers(shape, dim, other, there):
    (x,) = tensors(shape)
    late = all_gather(reshape(x, other), Y, there)
    return late, reshape(all_gather(x, Y, dim), late.shape)


def pad(x, dim):
    edge = tuple(2 * (d == dim) for d in range(x.type.rank))
    return ir.Pad(edge, edge, (0,) * len(edge))(x, ir.full(ir.Type((), x.dtype), 0))


def either_side():
    a, b, c = tensors((N, 12), (N, 12), (12, N))
    v, fine = ir.Param(3, ir.Type((12,), ir.F32))(), ir.Param(4, ir.Type((N, 3, 4), ir.F32))()
    coarse, split = (N, 12), (N, 3, 4)
    la, lb, lc, turned = load(a), load(b), load(c), (1, 0)
    yield "reduce_scatter", all_slice(all_reduce(a, Y), Y, 1), reduce_scatter(a, Y, 1)
    for reducer in (ir.SUM, ir.MIN, ir.MAX):
        for dtype in ("f32", "i32", "ui32"):
            if reducer is ir.SUM or dtype != "f32":
                yield f"all_reduce {reducer} {dtype}", *endomorphism(reducer, dtype)
    yield (
        "all_gather elementwise",
        all_gather(a, Y, 0) + all_gather(b, Y, 0),
        all_gather(a + b, Y, 0),
    )
    yield "all_gather unit dimension", *gathers((8,), 0, (1, 8), 1)
    yield "all_gather leading unit", *gathers((8,), 0, (1, 8), 0)
    yield "all_gather general reshape", *gathers((6, 20), 1, (2, 3, 4, 5), 2)
    yield "producer", store(load(store(la + lb)) * lb), store((la + lb) * lb)
    yield (
        "transposed producer",
        store(transpose(load(store(la + lb)), turned) * lc),
        store((transpose(la, turned) + transpose(lb, turned)) * lc),
    )
    yield (
        "broadcast producer",
        store(broadcast(load(store(exp(load(v)))), coarse, (1,))),
        store(exp(broadcast(load(v), coarse, (1,)))),
    )
    shared = load(store(exp(la)))
    yield "several users", store(shared + load(store(-shared))), store(exp(la) + -exp(la))
    both = ir.parts(ir.Stores()(exp(la), exp(la) * lb))
    yield "several results", store(load(store(exp(la))) * lb), both[1]
    yield "into a reduction", store(reduce(shared, (1,))), store(reduce(exp(la), (1,)))
    yield "expansion", reshape(a * b, split), reshape(a, split) * reshape(b, split)
    yield "collapsing", reshape(exp(fine), coarse), exp(reshape(fine, coarse))
    yield (
        "one reshaped operand",
        reshape(fine, coarse) + b,
        reshape(fine + reshape(b, split), coarse),
    )
    yield (
        "reshaped transpose",
        transpose(reshape(fine, coarse), turned),
        reshape(transpose(fine, (1, 2, 0)), (12, N)),
    )
    yield (
        "reshaped broadcast",
        reshape(broadcast(v, coarse, (1,)), split),
        broadcast(reshape(v, (3, 4)), split, (1, 2)),
    )
    yield "reshaped matmul", reshape(c @ a, (3, 4, 12)), reshape(c, (3, 4, N)) @ a
    yield "pad through expansion", pad(reshape(a, split), 0), reshape(pad(a, 0), (N + 4, 3, 4))
    yield "pad through collapse", pad(reshape(fine, coarse), 0), reshape(pad(fine, 0), (N + 4, 12))
    p, q = ir.parameters([ir.Type((), ir.F32)] * 2)
    fold = ir.Fold((1,), ir.Block((p, q), (p * q + p + q,)))
    zero = ir.full(p.type, 0)
    yield "reduction region", fold(exp(a), zero), store(fold(load(store(exp(la))), zero))


def one_side():
    """The second side has lost what the first has."""
    (a,), (fine,) = tensors((N, 12)), tensors((N, 3, 4))
    none, seven = ir.Axes(), ir.full(ir.Type((), ir.F32), 7)
    yield "grid_shape", ir.RankTable(Y, (4,) * 4, INDEX)(), ir.full(ir.Type((), INDEX), 4)
    yield "empty all_reduce", all_reduce(a, none), a
    yield "empty all_gather", all_gather(a, none, 0), a
    yield "empty all_slice", all_slice(a, none, 0), a
    yield "empty reduce_scatter", reduce_scatter(a, none, 0), a
    yield "empty all_to_all", ir.all_to_all(a, none, 0, 1), a
    yield "slice of gather", all_slice(all_gather(a, Y, 1), Y, 1), a
    yield "collapsed loops", reduce(reshape(fine, (N, 12)), (1,)), reduce(fine, (1, 2))
    yield "splat", a * broadcast(ir.full(ir.Type((12,), ir.F32), 7), a.shape, (1,)), a * 7
    yield "fill", store(load(a) + load(store(broadcast(load(seven), a.shape)))), store(load(a) + 7)
    rows, columns = (ir.Iota(ir.Type((N, 4), INDEX), d)() for d in (0, 1))
    flat = ir.Iota(ir.Type((N * 4,), INDEX), 0)()
    yield "index expanded", reshape(flat, (N, 4)), rows * 4 + columns
    yield "index collapsed", reshape(columns, (N * 4,)), ir.Remainder()(flat, ir.full(flat.type, 4))
    yield "index transposed", transpose(rows, (1, 0)), ir.Iota(ir.Type((4, N), INDEX), 1)()


def named(cases):
    return [pytest.param(a, b, id=name) for name, a, b in cases]


@pytest.mark.parametrize(("a", "b"), named(either_side()))
def test_either_side_finds_the_other(a, b):
    a, b = plain(a), plain(b)
    assert space(a).equal(a, b)
    assert space(b).equal(a, b)


@pytest.mark.parametrize(("a", "b"), named(one_side()))
def test_both_sides_join_when_both_are_loaded(a, b):
    a, b = plain(a), plain(b)
    assert space(a).equal(a, b)
    assert space(b, a).equal(a, b)


def test_the_rules_join_kernels_that_are_loaded_as_they_are_written():
    x, y = map(load, tensors((4, 4), (4, 4)))
    split, fused = store(load(store(x + y)) * y), store((x + y) * y)
    assert space(split).equal(split, fused)
    assert space(fused, split).equal(split, fused)


def unequal():
    (a,), (fine,), (x, y) = tensors((6, 20)), tensors((2, 3, 4)), tensors((8,), (8,))
    for reducer in (ir.MIN, ir.MAX):  # the collective drops a NaN, and with it the other operand
        yield f"float {reducer}", *endomorphism(reducer, "f32")
    yield "other axes", all_reduce(x, X) + all_reduce(y, Y), all_reduce(x + y, Y)
    yield (
        "other reducer",
        all_reduce(x, Y, ir.MAX) + all_reduce(y, Y, ir.MAX),
        all_reduce(x + y, Y, ir.MAX),
    )
    late = all_gather(reshape(a, (2, 3, 20)), Y, 1)
    yield "unlike prefixes", late, reshape(all_gather(a, Y, 1), late.shape)
    flat = pad(reshape(fine, (2, 12)), 1)
    yield (
        "pad of a merged dimension",
        flat,
        reshape(ir.Pad((0, 0, 0), (0, 1, 0), (0, 0, 0))(fine, flat.args[1]), (2, 16)),
    )


@pytest.mark.parametrize(("a", "b"), named(unequal()))
def test_what_differs_stays_apart(a, b):
    assert not space(a, b).equal(a, b)
