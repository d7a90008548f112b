"""Moves across the boundary of a loop. Each keeps every rank in the same collectives."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from eqsat import ir
from eqsat.ir import Block, Function, Value, While
from eqsat.ir.loops import counter, invariants
from eqsat.search.history import Extracted, Hoisted, Peeled, Sunk
from eqsat.search.pending import Pending, as_terms
from eqsat.search.saturate import saturate
from eqsat.search.settings import Settings

_HOIST_ATTEMPTS = 3


def sink(function: Function, loop: Value, settings: Settings) -> Iterator[Sunk]:
    """Reduce an accumulator once after the loop, instead of each term in it."""
    op, block = _while(loop), function.body
    masks, decision = op.inside([x.varies for x in loop.args])
    condition, body = op.regions[0], op.regions[1].assuming(masks)
    reductions = {v.op: None for v in body.values if isinstance(v.op, ir.AllReduce)}
    isolated = _isolated(condition, body)
    for reduction in reductions:
        axes, reducer = reduction.axes, reduction.reducer
        parts = [i for i in isolated if not masks[i] & axes.mask]
        if decision & axes.mask or reducer is not ir.SUM:
            continue
        parts = [i for i in parts if reducer.accepts(body.params[i].dtype)]
        for _ in range(2):  # first to find the parts that can be deferred, then for just those
            local = {i: ir.Param(i, body.params[i].type, masks[i] | axes.mask)() for i in parts}
            changes = {body.params[i]: reduction(x) for i, x in local.items()}
            params = tuple(local.get(i, x) for i, x in enumerate(body.params))
            assumed = replace(body.rewritten(changes), params=params)
            pending = Pending(axes)
            pending.defer(assumed.values, {})
            parts = [i for i in parts if assumed.results[i] in pending.partials]
        if not parts:
            continue
        goals = {i: pending.reduced(assumed.results[i]) for i in parts}
        also = pending.terms(pending.partials)
        space = saturate(replace(function, body=assumed), settings, also, place=False)
        if not all(space.equal(assumed.results[i], goal) for i, goal in goals.items()):
            continue
        reduced = tuple(goals.get(i, x) for i, x in enumerate(assumed.results))
        proof = Extracted(assumed, replace(assumed, results=reduced), space)
        results = tuple(x.args[0] if i in goals else x for i, x in enumerate(reduced))
        inner = replace(assumed, results=results).assuming([ir.EVERYWHERE] * len(params))
        first = [as_terms(x, axes) if i in goals else x for i, x in enumerate(loop.args)]
        new = While((condition, inner))(*first)
        last = [reduction(x) if i in goals else x for i, x in enumerate(ir.parts(new))]
        yield Sunk(block, _replaced(block, loop, new, last), loop, axes, tuple(parts), proof)


def hoist(function: Function, loop: Value, settings: Settings) -> Iterator[Hoisted]:
    """Run the collectives that are the same in each iteration once; if not all, the smaller."""
    op, block = _while(loop), function.body
    condition, body = op.regions
    _, decision = op.inside([x.varies for x in loop.args])
    outside = {body.params[i]: loop.args[i] for i in invariants(op)}
    for value in body.values:
        stays = isinstance(value.op, ir.Param | ir.Nested) or _mask(value) & decision
        if not stays and all(x in outside for x in value.args):
            outside[value] = value.head(*[outside[x] for x in value.args])
    collectives = (v for v in outside if isinstance(v.op, ir.Collective))
    hoisted = sorted(collectives, key=lambda value: value.type.bytes)
    for _ in range(_HOIST_ATTEMPTS):
        if not hoisted:
            return
        extra = ir.parameters([x.type for x in (*loop.args, *hoisted)])[len(loop.args) :]
        inner = body.rewritten(dict(zip(hoisted, extra, strict=True)))
        regions = (
            replace(condition, params=condition.params + extra),
            Block(inner.params + extra, inner.results + extra, inner.effects),
        )
        new = While(regions)(*loop.args, *[outside[x] for x in hoisted])
        yield Hoisted(block, _replaced(block, loop, new, ir.parts(new)), loop, tuple(hoisted))
        hoisted = hoisted[: len(hoisted) // 2]


def peel(function: Function, loop: Value, settings: Settings) -> Iterator[Peeled]:
    """Take out the last iteration, if it has a collective whose result nothing uses."""
    op, block = _while(loop), function.body
    condition, body = op.regions
    counted = counter(loop)
    if counted is None or counted.trips < 2 or op.effectful:
        return
    used = [user.op.index for user in block.users[loop] if isinstance(user.op, ir.Get)]
    live = set(ir.walk(body.results[i] for i in used))
    if all(v in live for v in body.values if isinstance(v.op, ir.Collective | ir.Batch)):
        return
    count = condition.params[counted.part]
    limit = ir.full(count.type, counted.start + (counted.trips - 1) * counted.step)
    new = While((Block(condition.params, (ir.Compare("lt")(count, limit),)), body))(*loop.args)
    fixed = invariants(op)
    state = [loop.args[i] if i in fixed else x for i, x in enumerate(ir.parts(new))]
    state[counted.part] = limit
    yield Peeled(block, _replaced(block, loop, new, body.inline(state)), loop)


def _while(loop: Value) -> While:
    assert isinstance(loop.op, While)
    return loop.op


def _mask(value: Value) -> int:
    op = value.op.each if isinstance(value.op, ir.Batch) else value.op
    return op.axes.mask if isinstance(op, ir.Collective) else 0


def _isolated(condition: Block, body: Block) -> list[int]:
    """The parts of the state that change, and on which nothing but their own next value depends."""
    depends = {x: 1 << i for i, x in enumerate(body.params)}
    for value in body.values:
        if value not in depends:
            depends[value] = 0
            for x in value.args:
                depends[value] |= depends[x]
    seen = 0
    for i, root in enumerate(body.results + body.effects):
        seen |= depends[root] & ~(1 << i)
    tested = set(ir.walk(condition.roots))
    return [
        i
        for i, (param, result) in enumerate(zip(body.params, body.results, strict=True))
        if not seen >> i & 1 and param is not result and condition.params[i] not in tested
    ]


def _replaced(block: Block, loop: Value, new: Value, results: Sequence[Value]) -> Block:
    return block.rewritten({loop: new, **dict(zip(ir.parts(loop), results, strict=False))})
