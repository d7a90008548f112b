"""Moves across the boundary of a loop. Each keeps every rank in the same collectives."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from eqsat import ir
from eqsat.ir import Block, Value, While
from eqsat.ir.loops import counter, invariants
from eqsat.rewrite.move import ever_fewer, loop_move


@loop_move(keeps_effects=True)
def hoist_collective(loop: Value) -> Iterator[Sequence[Value]]:
    """A collective that is the same in every iteration runs once, before the loop."""
    op = loop.op
    assert isinstance(op, While)
    condition, body = op.regions
    _, decision = op.inside([x.varies for x in loop.args])
    outside = {body.params[i]: loop.args[i] for i in invariants(op)}
    for value in body.values:
        stays = isinstance(value.op, ir.Param | ir.Nested) or _communicates(value) & decision
        if not stays and all(x in outside for x in value.args):
            outside[value] = value.head(*[outside[x] for x in value.args])
    collectives = [x for x in outside if isinstance(x.op, ir.Collective) and loop.args]
    for hoisted in ever_fewer(collectives, lambda value: value.type.bytes):
        extra = ir.parameters([x.type for x in (*loop.args, *hoisted)])[len(loop.args) :]
        inner = body.rewritten(dict(zip(hoisted, extra, strict=True)))
        regions = (
            replace(condition, params=condition.params + extra),
            Block(inner.params + extra, inner.results + extra, inner.effects),
        )
        new = While(regions)(*loop.args, *[outside[x] for x in hoisted])
        yield ir.parts(new)[: len(loop.args)]


def _ends_with_unused_collective(loop: Value, block: Block) -> bool:
    assert isinstance(loop.op, While)
    body = loop.op.regions[1]
    used = [user.op.index for user in block.users[loop] if isinstance(user.op, ir.Get)]
    live = set(ir.walk(body.results[i] for i in used))
    return any(_communicates(x) for x in body.values if x not in live)


@loop_move(worth=_ends_with_unused_collective)
def peel_iteration(loop: Value) -> Iterator[Sequence[Value]]:
    """The last iteration follows the loop, so that a collective whose result is unused can go."""
    op = loop.op
    assert isinstance(op, While)
    condition, body = op.regions
    counted = counter(loop)
    if counted is None or counted.trips < 2:
        return
    count = condition.params[counted.part]
    limit = ir.full(count.type, counted.start + (counted.trips - 1) * counted.step)
    new = While((Block(condition.params, (ir.Compare("lt")(count, limit),)), body))(*loop.args)
    fixed = invariants(op)
    state = [loop.args[i] if i in fixed else x for i, x in enumerate(ir.parts(new))]
    state[counted.part] = limit
    yield body.inline(state)


def _communicates(value: Value) -> int:
    """The digits along which an op exchanges data."""
    op = value.op.each if isinstance(value.op, ir.Batch) else value.op
    return op.axes.mask if isinstance(op, ir.Collective) else 0
