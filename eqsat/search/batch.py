"""Giving independent collectives one launch, and choosing the algorithm for the small ones."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from eqsat import ir
from eqsat.cost import Kernel, Transfer
from eqsat.ir import Block, Value
from eqsat.rewrite import Context, Step
from eqsat.rewrite.equation import ground
from eqsat.search.history import Applied, Batched
from eqsat.search.settings import Settings

# Past this a launch is a small part of the time, and a batch would only hold memory. XLA's
# combiners stop at the same size.
_MAX_BYTES = 30 << 20
_MAX_MEMBERS = 256


def batch(block: Block) -> Batched | None:
    found = [group for group in groups(block) if len(group) > 1]
    if not found:
        return None
    group_of = {member: group for group in found for member in group}
    new: dict[Value, Value] = {}
    for value in _schedule(block)[0]:
        if value in new:
            continue
        if group := group_of.get(value):
            assert isinstance(value.op, ir.Collective)
            launch = ir.Batch(value.op)(*[new[member.args[0]] for member in group])
            new.update(zip(group, ir.parts(launch), strict=True))
        else:
            new[value] = value.head(*[new[x] for x in value.args])
    return Batched(block, block.with_roots([new[x] for x in block.roots]), tuple(found))


def groups(block: Block) -> list[tuple[Value, ...]]:
    """The small all_reduces and all_gathers, in groups that can each be one launch."""
    return _schedule(block)[1]


def _schedule(block: Block) -> tuple[list[Value], list[tuple[Value, ...]]]:
    """Run all else first. When only small collectives are ready, run those of the earliest kind."""
    position = {value: i for i, value in enumerate(block.values)}
    missing = {value: len(value.args) for value in block.values}
    ready = [value for value in reversed(block.values) if not value.args]
    held: defaultdict[object, list[Value]] = defaultdict(list)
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
            if isinstance(value.op, ir.AllReduce | ir.AllGather) and value.type.bytes < _MAX_BYTES:
                held[value.op, isinstance(value.op, ir.AllReduce) and value.dtype].append(value)
            else:
                run(value)
        if held:
            kind = min(held, key=lambda kind: min(position[value] for value in held[kind]))
            for group in _within_limits(sorted(held.pop(kind), key=position.__getitem__)):
                found.append(group)
                for value in group:
                    run(value)
    return order, found


def _within_limits(values: Sequence[Value]) -> Iterator[tuple[Value, ...]]:
    start = size = 0
    for i, value in enumerate(values):
        if size + value.type.bytes > _MAX_BYTES or i - start == _MAX_MEMBERS:
            yield tuple(values[start:i])
            start, size = i, 0
        size += value.type.bytes
    yield tuple(values[start:])


def gather_small_reductions(block: Block, settings: Settings) -> Applied | None:
    """Apply ``reduce_after_gather`` to each whole group of all_reduces for which it pays."""
    directions = [r.directions[0] for r in settings.rules if r.name == "reduce_after_gather"]
    charge, chosen = settings.model.charge, set[Value]()
    for group in groups(block) if directions else ():
        op, size = group[0].op, sum(value.type.bytes for value in group)
        if isinstance(op, ir.AllReduce) and settings.allows(op.reducer.exact(group[0].dtype)):
            gathered = Transfer(ir.AllGather(op.axes, 0), size * op.axes.size)
            local = Kernel(gathered.bytes, launches=len(group) / 2)  # half share a user's kernel
            if charge(gathered) + charge(local) < charge(Transfer(op, size)):
                chosen.update(group)
    if not chosen:
        return None
    new: dict[Value, Value] = {}
    steps = []
    for value in block.values:
        new[value] = source = value.head(*[new[x] for x in value.args])
        if value in chosen:
            instance, bound = next(directions[0].at(source, Context()))
            new[value] = ground(instance.target, bound)
            steps.append(Step(instance.rule, True, source, new[value]))
    return Applied(block, block.with_roots([new[x] for x in block.roots]), tuple(steps))
