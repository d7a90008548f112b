"""Sinking a reduction out of a loop, which an e-graph of one iteration proves by induction."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import replace

from eqsat import ir
from eqsat.cost.price import trips
from eqsat.errors import IllTyped
from eqsat.ir import Axes, Block, Function, Value, While
from eqsat.placement.partial import PartialValues
from eqsat.placement.placements import to_partial_sum
from eqsat.rewrite import accumulators
from eqsat.rewrite.move import ever_fewer
from eqsat.search.egraph.saturate import saturate
from eqsat.search.history import Extracted, Sunk
from eqsat.search.settings import Settings


def offers(
    function: Function, loop: Value, settings: Settings, leave: Container[int] = ()
) -> Iterator[Sunk]:
    """Reduce accumulators once after the loop, not each term in it; if not all, the smaller.

    The parts of the state in ``leave`` stay as they are.
    """
    if not settings.makes(Sunk.rule):
        return
    op = loop.op
    assert isinstance(op, While)
    block, settings = function.body, settings.inside(loop)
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
        assumed, deferred = _deferring(body, candidates, axes)
        summed = {x for x, partial in deferred.partials.items() if partial.reducer is ir.SUM}
        found = [i for i in candidates if assumed.results[i] in summed]
        for parts in ever_fewer(found, lambda i: body.params[i].type.bytes):
            assumed, deferred = _deferring(body, parts, axes)
            goals = {i: deferred.reduced(assumed.results[i]) for i in parts}
            also = deferred.terms(deferred.partials)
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
            totals = accumulators.totals(loop, wide, parts, axes)
            after = block.rewritten({loop: wide, **dict(zip(ir.parts(loop), totals, strict=True))})
            yield Sunk(block, after, loop, axes, tuple(sorted(parts)), proof, new, wide)


def _deferring(body: Block, parts: Sequence[int], axes: Axes) -> tuple[Block, PartialValues]:
    """The body if those parts of the state came in unreduced, and the reductions that can wait."""
    params = list(body.params)
    for i in parts:
        params[i] = ir.Param(i, params[i].type, params[i].varies | axes.mask)()
    changes = {body.params[i]: ir.all_reduce(params[i], axes) for i in parts}
    assumed, deferred = replace(body.rewritten(changes), params=tuple(params)), PartialValues(axes)
    deferred.defer(assumed.values, {})
    return assumed, deferred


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
