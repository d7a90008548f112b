"""Which independent collectives can share a launch, and the price once a compiler sees that."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

from eqsat import ir
from eqsat.cost.launches import COMBINED_BYTES
from eqsat.cost.model import Cost, CostModel
from eqsat.cost.price import price as price_block
from eqsat.cost.price import trips
from eqsat.ir import Block, Value

_MAX_MEMBERS = 256

Group = tuple[Value, ...]

_COMBINED: WeakKeyDictionary[Block, tuple[Block | None, int]] = WeakKeyDictionary()


def price(function: ir.Function, model: CostModel, target: ir.Target) -> Cost:
    """If the target combines collectives, the price has its batches. Each member is counted."""
    block = function.body
    combined, saved = _combined(block) if target.combines_collectives else (block, 0)
    cost = price_block(combined, model, function.donated)
    return replace(cost, collectives=cost.collectives + saved)


def _combined(block: Block) -> tuple[Block, int]:
    """The block with batches in its regions too, and how many launches that saves."""
    if block not in _COMBINED:
        ops, saved = dict[Value, ir.Nested](), 0
        for value in block.values:
            if isinstance(op := value.op, ir.While | ir.Case):
                regions, each = zip(*map(_combined, op.regions), strict=True)
                if any(each):
                    ops[value] = op.with_regions(*regions)
                    saved += trips(value) * sum(each) if isinstance(op, ir.While) else max(each)
        new, found = batched(block, ops)
        saved += sum(len(group) - 1 for group in found)
        _COMBINED[block] = (new if saved else None), saved  # a key must not be held by its value
    return _COMBINED[block][0] or block, _COMBINED[block][1]


def batched(block: Block, ops: dict[Value, ir.Nested]) -> tuple[Block, tuple[Group, ...]]:
    """The block with one launch for each group and with ``ops`` put in, and the groups."""
    order, found = schedule(block, launch_of)
    group_of = {member: group for group in found if len(group) > 1 for member in group}
    if not group_of and not ops:
        return block, ()
    new: dict[Value, Value] = {}
    for value in order:
        if value not in group_of:
            new[value] = ops.get(value, value.head)(*[new[x] for x in value.args])
        elif value not in new:
            assert isinstance(value.op, ir.Collective)
            launch = ir.Batch(value.op)(*[new[member.args[0]] for member in group_of[value]])
            new.update(zip(group_of[value], ir.parts(launch), strict=True))
    return block.with_roots([new[x] for x in block.roots]), tuple(dict.fromkeys(group_of.values()))


def groups(block: Block) -> list[Group]:
    """The small all_reduces and all_gathers, in groups that can each be one launch."""
    return schedule(block, launch_of)[1]


def launch_of(value: Value) -> Hashable:
    """What collectives must have in common to share a launch, or None."""
    if isinstance(value.op, ir.AllReduce | ir.AllGather) and value.type.bytes < COMBINED_BYTES:
        return value.op, isinstance(value.op, ir.AllReduce) and value.dtype
    return None


def schedule(block: Block, kind: Callable[[Value], Hashable]) -> tuple[list[Value], list[Group]]:
    """Run all else first. When only values with a kind are ready, run those of one kind.

    Those that no further collective waits for can wait themselves, and gather company.
    """
    position = {value: i for i, value in enumerate(block.values)}
    awaited: set[Value] = set()
    for value in reversed(block.values):
        if value in awaited or isinstance(value.op, ir.Collective | ir.While):
            awaited.update(value.args)
    missing = {value: len(value.args) for value in block.values}
    ready = [value for value in reversed(block.values) if not value.args]
    held: defaultdict[tuple[bool, Hashable], list[Value]] = defaultdict(list)
    order, found = [], []

    def run(value: Value) -> None:
        order.append(value)
        for user in block.users[value]:
            missing[user] -= 1
            if not missing[user]:
                ready.append(user)

    while ready or held:
        while ready:
            value = ready.pop()
            if isinstance(value.op, ir.Collective) and (key := kind(value)) is not None:
                held[value not in awaited, key].append(value)
            else:
                run(value)
        if held:
            first = min(held, key=lambda key: (key[0], min(position[x] for x in held[key])))
            for group in _within_limits(sorted(held.pop(first), key=position.__getitem__)):
                found.append(group)
                for value in group:
                    run(value)
    return order, found


def _within_limits(values: Sequence[Value]) -> Iterator[Group]:
    start = size = 0
    for i, value in enumerate(values):
        if size + value.type.bytes > COMBINED_BYTES or i - start == _MAX_MEMBERS:
            yield tuple(values[start:i])
            start, size = i, 0
        size += value.type.bytes
    yield tuple(values[start:])
