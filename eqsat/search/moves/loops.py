"""Moves across the boundary of a loop. Each keeps every rank in the same collectives."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from eqsat import ir
from eqsat.cost.price import trips
from eqsat.errors import IllTyped
from eqsat.ir import Axes, Block, Function, Value, While
from eqsat.ir.loops import counter, invariants
from eqsat.placement.partial import PartialValues
from eqsat.placement.placements import to_partial_sum
from eqsat.rewrite import accumulators
from eqsat.search.egraph.saturate import saturate
from eqsat.search.history import Extracted, Hoisted, Peeled, Sunk
from eqsat.search.settings import Settings

_ATTEMPTS = 3

T = TypeVar("T")


def sink(
    function: Function, loop: Value, settings: Settings, leave: Container[int] = ()
) -> Iterator[Sunk]:
    """Reduce accumulators once after the loop, not each term in it; if not all, the smaller.

    The parts of the state in ``leave`` stay as they are.
    """
    op, block, settings = _while(loop), function.body, settings.inside(loop)
    masks, decision = op.inside([x.varies for x in loop.args])
    condition, body = op.regions[0], op.regions[1].assuming(masks)
    sums = {v.op.axes: None for v in body.values if isinstance(v.op, ir.AllReduce)}
    isolated = [
        i
        for i in accumulators.isolated(condition, body)
        if i not in leave
        and ir.SUM.accepts(body.params[i].dtype)
        and accumulators.may_sum_first_state(loop, i)
    ]
    for axes in sums:
        candidates = [i for i in isolated if not (masks[i] | decision) & axes.mask]
        if not settings.allows(exact=False):  # adding the other ranks' zeros loses a zero's sign
            same = {x for x in loop.args if ir.SUM.exact(x.dtype) or to_partial_sum(x, axes) is x}
            candidates = [i for i in candidates if loop.args[i] in same]
        assumed, pending = _deferring(body, candidates, axes)
        summed = {x for x, partial in pending.partials.items() if partial.reducer is ir.SUM}
        found = [i for i in candidates if assumed.results[i] in summed]
        for parts in _fewer(found, lambda i: body.params[i].type.bytes):
            assumed, pending = _deferring(body, parts, axes)
            goals = {i: pending.reduced(assumed.results[i]) for i in parts}
            also = pending.terms(pending.partials)
            space = saturate(replace(function, body=assumed), settings, also, place=False)
            if not all(space.equal(assumed.results[i], goal) for i, goal in goals.items()):
                break
            reduced = tuple(goals.get(i, x) for i, x in enumerate(assumed.results))
            proof = Extracted(assumed, replace(assumed, results=reduced), space)
            results = tuple(x.args[0] if i in goals else x for i, x in enumerate(reduced))
            inner = replace(assumed, results=results).assuming([ir.EVERYWHERE] * len(masks))
            first = [to_partial_sum(x, axes) if i in goals else x for i, x in enumerate(loop.args)]
            new = While((condition, inner))(*first)
            try:
                wide = accumulators.widened(new, parts)
            except IllTyped:
                continue
            after = _replaced(block, loop, wide, accumulators.totals(loop, wide, parts, axes))
            yield Sunk(block, after, loop, axes, tuple(sorted(parts)), proof, new)


def _deferring(body: Block, parts: Sequence[int], axes: Axes) -> tuple[Block, PartialValues]:
    """The body if those parts of the state came in unreduced, and the reductions that can wait."""
    params = list(body.params)
    for i in parts:
        params[i] = ir.Param(i, params[i].type, params[i].varies | axes.mask)()
    changes = {body.params[i]: ir.all_reduce(params[i], axes) for i in parts}
    assumed, pending = replace(body.rewritten(changes), params=tuple(params)), PartialValues(axes)
    pending.defer(assumed.values, {})
    return assumed, pending


def _fewer(things: Iterable[T], size: Callable[[T], int]) -> Iterator[list[T]]:
    """All of them, and then less and less of their size, for when memory is short."""
    kept = sorted(things, key=size)
    for _ in range(_ATTEMPTS):
        if kept:
            yield list(kept)
        most = 0.7 * sum(map(size, kept))
        while kept and sum(map(size, kept)) >= most:
            kept.pop()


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
    for hoisted in _fewer(collectives, lambda value: value.type.bytes):
        extra = ir.parameters([x.type for x in (*loop.args, *hoisted)])[len(loop.args) :]
        inner = body.rewritten(dict(zip(hoisted, extra, strict=True)))
        regions = (
            replace(condition, params=condition.params + extra),
            Block(inner.params + extra, inner.results + extra, inner.effects),
        )
        new = While(regions)(*loop.args, *[outside[x] for x in hoisted])
        yield Hoisted(block, _replaced(block, loop, new, ir.parts(new)), loop, tuple(hoisted))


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


def saved_by_xla(function: Function, settings: Settings) -> float:
    """How much of a function's price XLA saves by moving all_reduces out of its loops."""
    saved = 0.0
    for loop in function.body.values:
        for total in accumulators.sunk_by_xla(loop.op).values():
            terms = ir.parameters([total.type])
            once = settings.price(
                Function("once", function.mesh, Block(terms, (total.op(*terms),)))
            )
            saved += (trips(loop) - 1) * once.objective
    return saved


def _while(loop: Value) -> While:
    assert isinstance(loop.op, While)
    return loop.op


def _mask(value: Value) -> int:
    op = value.op.each if isinstance(value.op, ir.Batch) else value.op
    return op.axes.mask if isinstance(op, ir.Collective) else 0


def _replaced(block: Block, loop: Value, new: Value, results: Sequence[Value]) -> Block:
    return block.rewritten({loop: new, **dict(zip(ir.parts(loop), results, strict=False))})
