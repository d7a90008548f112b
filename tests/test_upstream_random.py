"""Random programs, written one op to a kernel, optimized, and run by mlir-runner."""

import random
from contextlib import suppress

from llvm_tools import agree, linalg_ops, needs_mlir_opt

from eqsat import ir
from eqsat.errors import IllTyped
from eqsat.formats.upstream.module import frame_for
from eqsat.ir.outline import as_stored

pytestmark = needs_mlir_opt
N, M = ir.symbol("n0", 8), ir.symbol("n1", 8)


def regrouped(rng, shape):
    shape = list(shape)
    d = rng.randrange(len(shape) + 1)
    if rng.random() < 0.5 and d + 1 < len(shape):
        shape[d : d + 2] = [shape[d] * shape[d + 1]]
    elif d < len(shape):
        part = rng.choice([1, 2, 3])
        shape[d : d + 1] = rng.sample([part, ir.divide(shape[d], part)], 2)
    return tuple(shape)


def step(rng, values):
    x = rng.choice(values[-3:])
    y = rng.choice([y for y in values if y.type is x.type])
    rank, d = x.type.rank, rng.randrange(max(1, x.type.rank))
    order = tuple(rng.sample(range(rank), rank))
    edge = tuple(int(e == d) for e in range(rank))
    one = ir.full(ir.Type((), x.dtype), 1)
    a, b = ir.parameters([one.type] * 2)
    unsigned, signed = ir.Bitcast(ir.dtype("ui64")), ir.Bitcast(x.dtype)
    return rng.choice(
        [
            lambda: signed(unsigned(x) / 3),
            lambda: signed(ir.reduce(unsigned(x), (d,), ir.MIN)),
            lambda: signed(ir.concatenate([unsigned(x) / 2, unsigned(y)], d)),
            lambda: (
                x + ir.broadcast(signed(unsigned(ir.reduce(y, tuple(range(rank)))) / 5), x.shape)
            ),
            lambda: x + y,
            lambda: x * y,
            lambda: y - x * 2,
            lambda: ir.Select()(ir.Compare("lt")(x, y), y + 1, x),
            lambda: x + ir.Iota(x.type, d)(),
            lambda: ir.transpose(x, order),
            lambda: ir.reshape(x, regrouped(rng, x.shape)),
            lambda: ir.reshape(x, x.shape[::-1]),
            lambda: ir.broadcast(x, (rng.choice([2, 3]), *x.shape), tuple(range(1, rank + 1))),
            lambda: ir.broadcast(
                ir.reduce(x, (d,), ir.MAX), x.shape, (*range(d), *range(d + 1, rank))
            ),
            lambda: ir.reduce(x, (d,)),
            lambda: ir.reduce(x, (d,)) + ir.reduce(y * y, (d,)),
            lambda: ir.Fold((d,), ir.Block((a, b), (ir.Select()(ir.Compare("lt")(a, b), b, a),)))(
                x, one
            ),
            lambda: ir.Dot(order[1:], order[1:], (), (), x.dtype)(x, y),
            lambda: ir.Pad(edge, edge, (0,) * rank)(x, one),
            lambda: ir.concatenate([x, y], d),
            lambda: ir.slice_dim(x, d, 1, x.shape[d]),
        ]
    )()


def random_module(seed):
    rng = random.Random(seed)
    shape = rng.choice([(4, 6), (6, 6), (2, 1, 6), (N, 6), (N, M), (N, N, 2)])
    params = ir.parameters([ir.Type(shape, ir.dtype("i64"))] * 2)
    values = list(params)
    while len(values) < 10:
        with suppress(IllTyped, IndexError):
            if 0 < (made := step(rng, values)).type.elements < 5000:
                values.append(ir.Remainder()(made, ir.full(made.type, 1009)) if seed % 2 else made)
    block = ir.Block(params, (values[-1], rng.choice(values[2:])))
    apart = as_stored(block, values)
    functions = (ir.Function("f", ir.Mesh(), apart),)
    return frame_for(functions).write(functions)


def test_random_programs_compute_the_same_with_fewer_kernels():
    texts = [random_module(seed) for seed in range(12)]
    outputs = agree(texts, dims={"n0": 3, "n1": 5, "n2": 3, "n3": 5})
    assert sum(map(linalg_ops, outputs)) < sum(map(linalg_ops, texts))
