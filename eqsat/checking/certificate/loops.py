"""The checkers of moves across a loop's boundary. Each gives what the loop's results become."""

from collections.abc import Iterable, Sequence

from eqsat import ir
from eqsat.checking.certificate.equations import Equations
from eqsat.checking.certificate.model import Move, demand, demand_sound
from eqsat.ir import Block, Value, While
from eqsat.ir.loops import counter, invariants
from eqsat.rewrite import accumulators


def sunk(move: Move, equations: Equations) -> list[Value]:
    """By induction, the old state is the new one with ``parts`` summed over ``axes``.

    The move's last loop is the new one, with any narrow accumulators in f32.
    """
    (old, new, *_), state, axes = move.values, move.params, move.axes
    (test, body), (new_test, new_body) = _regions(old), _regions(new)

    def summed(xs: Iterable[Value]) -> list[Value]:
        return [ir.all_reduce(x, axes) if i in move.parts else x for i, x in enumerate(xs)]

    (masks, decision), (new_masks, _) = _inside(old), _inside(new)
    demand(new_test == test, "the condition changed")
    demand(not decision & axes.mask, "ranks that sum may leave the loop at different times")
    tested = set(ir.walk(test.roots))
    demand(tested.isdisjoint(test.params[i] for i in move.parts), "the condition reads the sum")
    for i, (x, first, start) in enumerate(zip(state, old.args, new.args, strict=True)):
        varies = new_masks[i] if i in move.parts else new_masks[i] & masks[i]
        demand(x.op == ir.Param(i, first.type, x.varies), "the state is not arbitrary")
        demand(not varies & ~x.varies, "the state is not known to be replicated")
        if i not in move.parts:
            demand(start is first, "the loop starts from another state")
        elif start is not first or first is not ir.full(first.type, 0):
            demand(start is _on_first_rank(first, axes), "the terms do not sum to the first state")
            demand(not first.varies & axes.mask, "the first state is not known to be replicated")
            equations.allow(ir.SUM.exact(first.dtype), "adding zeros to the first state")
            harmless = accumulators.may_sum_first_state(old, i)
            demand_sound(harmless, "the sum would flush subnormals that the loop only moves")
    roots, effects = _applied(new_body, state), len(new_body.effects)
    goal = [*roots[:effects], *summed(roots[effects:])]
    with equations.within(old):
        equations.require_equal(move, _applied(body, summed(state)), goal)
    wide = accumulators.widened(new, move.parts)
    demand_sound(move.values[-1] is wide, "each rank would accumulate in fewer than 32 bits")
    return accumulators.totals(old, wide, move.parts, axes)


def hoisted(move: Move, equations: Equations) -> list[Value]:
    """The new parts of the state never change, and written out they give the old regions."""
    old, new = move.values
    count, fixed = len(old.args), invariants(_while(old))
    extra = new.args[count:]
    demand(new.args[:count] == old.args, "the loop starts from another state")
    # Negative numbers keep these apart from the parameters of the block around the loop.
    state = [x if i in fixed else ir.Param(-1 - i, x.type)() for i, x in enumerate(old.args)]
    for region, wider, more in zip(_regions(old), _regions(new), ((), extra), strict=True):
        same = _applied(wider, [*state, *extra]) == [*_applied(region, state), *more]
        demand(same, "the loop computes something else")
    outside = set(ir.walk(old.args))
    moved = [x for x in ir.walk(extra) if x not in outside]
    demand(not any(isinstance(x.op, ir.Nested | ir.Param) for x in moved), "a region cannot move")
    demand(not communicates(moved) & _inside(old)[1], "ranks may leave the loop at different times")
    return ir.parts(new)[:count]


def peeled(move: Move, equations: Equations) -> list[Value]:
    """The same loop for one trip fewer, and then its body."""
    (old,) = move.values
    (test, body), counted = _regions(old), counter(old)
    demand(counted and counted.trips and not _while(old).effectful, "its trips are not counted")
    assert counted
    index = test.params[counted.part]
    last = ir.full(index.type, counted.start + counted.step * (counted.trips - 1))
    shorter = While((Block(test.params, (ir.Compare("lt")(index, last),)), body))(*old.args)
    known = {i: old.args[i] for i in invariants(_while(old))} | {counted.part: last}
    return body.inline([known.get(i, x) for i, x in enumerate(ir.parts(shorter))])


def is_offered(before: Block, move: Move, equations: Equations) -> bool:
    """For a move with no checker of its own: whether its function gives the next block."""
    demand(move.kind in equations.moves, "there is no such move; give its file with --rules")
    loop_move, loop = equations.moves[move.kind], move.values[0]
    demand(isinstance(loop.op, While) and loop in before.users, "it is not at a loop")
    equations.allow(loop_move.exact, "it")
    return any(offer.block == move.after for offer in loop_move.offers(before, loop))


def communicates(values: Iterable[Value]) -> int:
    """The digits along which these ops, or any in their regions, exchange data."""
    mask, worklist = 0, list(values)
    while worklist:
        op = worklist.pop().op
        op = op.each if isinstance(op, ir.Batch) else op
        mask |= op.axes.mask if isinstance(op, ir.Collective) else 0
        worklist += [x for r in op.regions for x in r.values] if isinstance(op, ir.Nested) else ()
    return mask


def _on_first_rank(x: Value, axes: ir.Axes) -> Value:
    first = ir.RankTable(axes, tuple(int(i == 0) for i in range(axes.size)), ir.BOOL)()
    return ir.Select()(ir.broadcast(first, x.shape), x, ir.full(x.type, 0))


def _applied(region: Block, args: Sequence[Value]) -> list[Value]:
    return Block(region.params, region.roots).inline(args)


def _while(loop: Value) -> While:
    demand(isinstance(loop.op, While), "it is not at a loop")
    assert isinstance(loop.op, While)
    return loop.op


def _regions(loop: Value) -> tuple[Block, ...]:
    return _while(loop).regions


def _inside(loop: Value) -> tuple[list[int], int]:
    return _while(loop).inside([x.varies for x in loop.args])
