"""Follows a chain of moves, checking each. It uses neither the e-graph nor the solver."""

from collections import Counter
from collections.abc import Container, Sequence

from eqsat import ir
from eqsat.checking.certificate import loops
from eqsat.checking.certificate.equations import Equations
from eqsat.checking.certificate.model import Move, Rejected, demand
from eqsat.errors import IllTyped
from eqsat.ir import Block, Value

_LOOPS = {
    "sink_reduction": loops.sunk,
    "hoist_collective": loops.hoisted,
    "peel_iteration": loops.peeled,
}
RESERVED_KINDS = ("rewrite", "inside", "partition")  # no move of a user may have these names


def replay(block: Block, moves: Sequence[Move], equations: Equations) -> Block:
    """The last block. Raises ``Rejected`` unless it equals the first."""
    for number, move in enumerate(moves, 1):
        try:
            _check(block, move, equations)
        except (Rejected, IllTyped, IndexError, ValueError) as why:
            said = why if isinstance(why, Rejected | IllTyped) else "it is malformed"
            raise Rejected(f"move {number} ({move.kind[:80]}): {said}") from None
        block = move.after
    return block


def _check(before: Block, move: Move, equations: Equations) -> None:
    after = move.after
    same = after.params == before.params and len(after.effects) == len(before.effects)
    demand(same, "it changes the parameters or the effects")
    demand(_effects(after) == _effects(before), "it repeats, adds or drops an effect")
    match move.kind:
        case "rewrite":
            return equations.require_equal(move, before.roots, after.roots)
        case "fuse_kernels":
            same = ir.dissolve(before) == ir.dissolve(after)
        case "batch_collectives":
            same = separate(before) == separate(after)
        case "gather_again":
            same = separate(before) == separate(after, set(move.values))
        case "inside":
            same = after == before.rewritten({move.values[0]: _inside(move, equations)})
        case kind if kind in _LOOPS:
            results = _LOOPS[kind](move, equations)
            changes = dict(zip(ir.parts(move.values[0]), results, strict=True))
            same = after == before.rewritten({move.values[0]: move.values[-1], **changes})
        case _:
            same = loops.is_offered(before, move, equations)
    demand(same, "it does not give the program that follows it")
    return None


def _effects(block: Block) -> Counter[int]:
    return Counter(x.op.effect for x in block.values if isinstance(x.op, ir.Opaque) and x.op.effect)


def separate(block: Block, barriers: Container[Value] = ()) -> Block:
    """The block with each batch as its own collectives, and without these barriers."""
    new: dict[Value, Value] = {}
    for value in block.values:
        new[value] = _unpacked(value.head(*[new[x] for x in value.args]))
        if isinstance(value.op, ir.Get):
            whole = new[value.args[0]]
            if isinstance(whole.op, ir.Batch):
                new[value] = whole.op.each(whole.args[value.op.index])
            elif isinstance(whole.op, ir.Barrier) and value.args[0] in barriers:
                new[value] = whole.args[value.op.index]
    return block.with_roots([new[x] for x in block.roots])


def _unpacked(value: Value) -> Value:
    """An all_reduce works on each element alone, so it does not matter how they were laid out."""
    if not isinstance(value.op, ir.Slice | ir.Reshape):
        return value
    (reduced,) = value.args
    if not isinstance(reduced.op, ir.AllReduce):
        return value
    (packed,) = reduced.args
    if isinstance(value.op, ir.Reshape):
        undone = isinstance(packed.op, ir.Reshape) and packed.args[0].type is value.type
        return reduced.op(packed.args[0]) if undone else value
    if packed.op == ir.Concatenate(0) and packed.type.rank == 1 and packed.type.is_static:
        start = 0
        for x in packed.args:
            if value.op == ir.Slice((start,), (start + x.type.elements,), (1,)):
                return reduced.op(x)
            start += x.type.elements
    return value


def _inside(move: Move, equations: Equations) -> Value:
    """The op, with one region replaced by one that is equal for all that the op passes to it."""
    (at,), (index,) = move.values, move.parts
    demand(isinstance(op := at.op, ir.Nested), "the op has no regions")
    assert isinstance(op, ir.Nested)
    regions, masks = list(op.regions), [x.varies for x in at.args]
    unknown = [ir.EVERYWHERE] * len(regions[index].params)
    if isinstance(op, ir.While):
        masks, decision = op.inside(masks)
    elif isinstance(op, ir.Case):
        masks, decision = [mask | masks[0] for mask in masks[1:]], masks[0]
    else:
        masks, decision = unknown, ir.EVERYWHERE
    with equations.within(at):
        new = replay(regions[index].assuming(masks), move.inner, equations)
    apart = loops.communicates(regions[index].values + new.values) & decision
    demand(not apart, "ranks that communicate in the region may not all enter it")
    regions[index] = new.assuming(unknown)
    return op.with_regions(*regions)(*at.args)
