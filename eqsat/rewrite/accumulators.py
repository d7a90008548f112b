"""Which parts of a loop's state can be summed over ranks after the loop, and in what type."""

from collections.abc import Iterable

from eqsat import ir
from eqsat.ir import F32, Block, Value, While
from eqsat.ir.loops import counter
from eqsat.rewrite.facts import MOST_NARROW_TERMS, Fact, shows
from eqsat.rewrite.floats import computes, is_narrow, regroups


def isolated(condition: Block, body: Block) -> list[int]:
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


def sunk_by_xla(op: ir.Op) -> dict[int, Value]:
    """The parts of a loop's state to which it only adds an all_reduce, each with that all_reduce.

    XLA's GPU pipeline moves those out of the loop by itself.
    """
    if not isinstance(op, While):
        return {}
    body, found = op.regions[1], {}
    for i in isolated(*op.regions):
        param, result = body.params[i], body.results[i]
        if result.op == ir.Add() and param in result.args:
            term = result.args[result.args[0] is param]
            while isinstance(term.op, ir.Reshape | ir.Transpose | ir.Convert | ir.Slice):
                term = term.args[0]
            if isinstance(term.op, ir.Get) and isinstance(batch := term.args[0].op, ir.Batch):
                term = batch.each(term.args[0].args[term.op.index])
            if isinstance(term.op, ir.AllReduce):
                found[i] = term
    return found


def sunk_narrowly_by_xla(loop: Value) -> set[int]:
    """Those of them that each rank then adds up in 16 bits: half the bytes, and a larger error."""
    return {i for i in sunk_by_xla(loop.op) if is_narrow(loop.args[i].dtype)}


def adds_few_terms(loop: Value, part: int) -> bool:
    """Whether the loop is so short that a rank may add up this part in its own narrow type."""
    counted = counter(loop)
    short = counted is not None and counted.trips <= MOST_NARROW_TERMS
    return short and regroups(ir.SUM, loop.args[part].dtype)


def may_sum_first_state(loop: Value, part: int) -> bool:
    """Whether a sum with zeros is harmless. It would flush subnormals that the loop only moves."""
    assert isinstance(loop.op, While)
    first, counted = loop.args[part], counter(loop)
    if first is ir.full(first.type, 0) or shows(first, Fact.NONZERO):
        return True
    return bool(counted and counted.trips) and computes(loop.op.regions[1].results[part].op)


def is_narrow_accumulator(body: Block, part: int) -> bool:
    """Whether each iteration computes on this part, and rounds it to fewer than 32 bits."""
    rounds = any(computes(x.op) or isinstance(x.op, ir.Nested) for x in _path(body, part))
    return rounds and is_narrow(body.params[part].dtype)


def widened(loop: Value, parts: Iterable[int]) -> Value:
    """The loop with the narrow accumulators among ``parts`` in f32. May raise ``IllTyped``.

    One rank's sum can grow far past the sum of all ranks, until it rounds its terms away.
    """
    assert isinstance(loop.op, While)
    (condition, body), first = loop.op.regions, list(loop.args)
    params, results = list(body.params), list(body.results)
    tested = list(condition.params)
    for i in (i for i in parts if is_narrow_accumulator(body, i)):
        first[i] = ir.convert(first[i], F32)
        params[i] = tested[i] = ir.Param(i, first[i].type)()
        wide = {body.params[i]: params[i]}
        for value in _path(body, i):
            wide[value] = value.op(*(wide.get(x) or _in_f32(x) for x in value.args))
            ir.require(wide[value].dtype is F32, "it cannot accumulate in f32")
        results[i] = wide[results[i]]
    regions = (
        Block(tuple(tested), condition.results, condition.effects),
        Block(tuple(params), tuple(results), body.effects),
    )
    for region in regions:
        found = {x for x in region.values if isinstance(x.op, ir.Param)}
        ir.require(found == set(region.params), "something else reads the accumulator")
    return While(regions)(*first)


def totals(old: Value, new: Value, parts: Iterable[int], axes: ir.Axes) -> list[Value]:
    """The results of the ``old`` loop, from a ``new`` one that leaves ``parts`` unsummed."""
    results = ir.parts(new)
    for i in parts:
        total, dtype = ir.all_reduce(results[i], axes), old.args[i].dtype
        results[i] = total if total.dtype is dtype else ir.convert(total, dtype)
    return results


def _path(body: Block, part: int) -> list[Value]:
    """The values between a parameter and its next value."""
    reached = {body.params[part]: None}
    for value in ir.walk([body.results[part]]):
        if any(x in reached for x in value.args):
            reached[value] = None
    return list(reached)[1:]


def _in_f32(x: Value) -> Value:
    return ir.convert(x, F32) if x.dtype.is_float else x
