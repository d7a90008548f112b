"""Small random loops of the kinds that programs have, with the cases that moves get wrong."""

import random
from collections.abc import Sequence

from eqsat import ir
from eqsat.ir import Block, Function, Type, Value

_MESH = ir.Mesh.of(a=2, b=2)
_ROWS = 4
_TRIPS = (0, 1, 2, 2, 3, 4, 4, 5, 6, 7, 8, 12, 16)
_DTYPES = (ir.F32, ir.F32, ir.F32, ir.I32)
_INDEX = Type((), ir.I32)


def sample_loop(rng: random.Random) -> Function:
    """A function that gives all the results of one loop, whose state has a counter and matrices."""
    matrices = [Type((_ROWS, _ROWS), rng.choice(_DTYPES))] * rng.randint(1, 4)
    varies = [rng.choice((0, _MESH["a"].mask, _MESH.all.mask, _MESH.all.mask)) for _ in matrices]
    params = tuple(ir.Param(i, type, varies[i])() for i, type in enumerate(matrices))
    first = [rng.choice((x, x, x, ir.full(x.type, 0))) for x in params]
    loop = _loop(rng, first, may_nest=True)
    return Function("main", _MESH, Block(params, tuple(ir.parts(loop))))


def _loop(rng: random.Random, matrices: Sequence[Value], may_nest: bool) -> Value:
    start, step = rng.choice((0, 0, 0, 1, -3)), rng.choice((1, 1, 1, 2, 3))
    limit = start + step * rng.choice(_TRIPS if may_nest else (2, 3)) - rng.randrange(step)
    place = rng.choice((0, 0, len(matrices)))
    first = [*matrices[:place], ir.full(_INDEX, start), *matrices[place:]]
    state = ir.parameters([x.type for x in first])
    count, tensors = state[place], [*state[:place], *state[place + 1 :]]
    bound, axes = ir.full(_INDEX, limit), [_MESH["a"], _MESH["b"]]
    match rng.randrange(8) if may_nest else None:
        case 0:  # ranks leave at different times, but those that communicate stay together
            bound, axes = bound + ir.axis_index(_MESH["b"]), [_MESH["a"]]
        case 1:  # the trips depend on the data
            total = ir.all_reduce(ir.reduce(tensors[0], (0, 1)), _MESH.all)
            bound = bound + ir.convert(ir.Compare("gt")(total, ir.full(total.type, 0)), ir.I32)
    updates = [_update(rng, x, tensors, count, rng.choice(axes)) for x in tensors]
    if may_nest and len(axes) > 1 and rng.random() < 0.15:
        updates = [x for x in ir.parts(_loop(rng, updates, may_nest=False)) if x.shape]
    condition = Block(state, (ir.Compare("lt")(count, bound),))
    body = Block(state, (*updates[:place], count + step, *updates[place:]))
    return ir.While((condition, body))(*first)


def _update(
    rng: random.Random, own: Value, tensors: Sequence[Value], count: Value, axes: ir.Axes
) -> Value:
    """The next value of one matrix of the state."""
    other, zero = rng.choice(tensors), ir.full(_INDEX, 0)
    squash = ir.Tanh() if own.dtype.is_float else ir.Negate()
    index = ir.broadcast(ir.convert(count, own.dtype), own.shape)
    row = ir.DynamicSlice((1, _ROWS))(other, count, zero)
    terms = (
        other,
        squash(other) * index,
        index,
        ir.all_reduce(squash(other), axes),
        ir.all_reduce(other, axes, ir.MAX),
        ir.all_slice(ir.all_gather(other, axes, 0), axes, 0) @ squash(own),
        ir.reduce_scatter(ir.all_gather(other, axes, 1), axes, 1),
        ir.all_to_all(other, axes, 0, 0),
        ir.collective_permute(other, axes, ((0, 1), (1, 0))),
    )
    term = rng.choice(terms)
    return rng.choice(
        (
            own,  # an invariant
            own,
            own + term,  # an accumulator
            own + term,
            squash(own + term),
            term,  # only the last iteration's counts
            ir.DynamicUpdateSlice()(own, squash(row), count, zero),  # a scan's stacked result
        )
    )
