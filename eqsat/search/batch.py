"""Giving independent collectives one launch, and choosing the algorithm for the small ones."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence

from eqsat import ir
from eqsat.cost import Kernel, Transfer
from eqsat.ir import Block, Head, Value
from eqsat.rewrite import Context, Instance, Step, Trigger
from eqsat.rewrite.equation import ground
from eqsat.search.history import Applied, Batched
from eqsat.search.settings import Settings

# Past this a launch is a small part of the time, and a batch would only hold memory. XLA's
# combiners stop at the same size.
_MAX_BYTES = 30 << 20
_MAX_MEMBERS = 256


Group = tuple[Value, ...]


def batch(block: Block) -> Batched | None:
    order, found = _schedule(block, _launch)
    group_of = {member: group for group in found if len(group) > 1 for member in group}
    if not group_of:
        return None
    new: dict[Value, Value] = {}
    for value in order:
        if value not in group_of:
            new[value] = value.head(*[new[x] for x in value.args])
        elif value not in new:
            assert isinstance(value.op, ir.Collective)
            launch = ir.Batch(value.op)(*[new[member.args[0]] for member in group_of[value]])
            new.update(zip(group_of[value], ir.parts(launch), strict=True))
    after = block.with_roots([new[x] for x in block.roots])
    return Batched(block, after, tuple(dict.fromkeys(group_of.values())))


def groups(block: Block) -> list[Group]:
    """The small all_reduces and all_gathers, in groups that can each be one launch."""
    return _schedule(block, _launch)[1]


def _launch(value: Value) -> Hashable:
    """What collectives must have in common to share a launch, or None."""
    if isinstance(value.op, ir.AllReduce | ir.AllGather) and value.type.bytes < _MAX_BYTES:
        return value.op, isinstance(value.op, ir.AllReduce) and value.dtype
    return None


def _schedule(block: Block, kind: Callable[[Value], Hashable]) -> tuple[list[Value], list[Group]]:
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
        if size + value.type.bytes > _MAX_BYTES or i - start == _MAX_MEMBERS:
            yield tuple(values[start:i])
            start, size = i, 0
        size += value.type.bytes
    yield tuple(values[start:])


def gather_small(block: Block, settings: Settings) -> Applied | None:
    """Turn each group of independent small collectives into gathers, if one gather beats them."""
    directions = [d for r in settings.rules for d in r.directions if d.trigger & Trigger.GROUPED]
    instances: dict[Head, Instance | None] = {}

    def axes_of(value: Value) -> Hashable:
        if value.head not in instances:
            found = (x for d in directions for x, _ in d.at(value, Context()))
            instances[value.head] = next((x for x in found if settings.allows(x.exact)), None)
        assert isinstance(value.op, ir.Collective)
        return value.op.axes if instances[value.head] and value.type.bytes < _MAX_BYTES else None

    charge, chosen = settings.model.charge, set[Value]()
    for group in _schedule(block, axes_of)[1]:
        launches: Counter[tuple[ir.Op, Hashable]] = Counter()
        for value in group:
            launches[value.op, _launch(value)] += value.type.bytes
        sent = [Transfer(op, n) for (op, _), n in launches.items() if isinstance(op, ir.Collective)]
        gathered = Transfer(ir.AllGather(sent[0].axes, 0), launches.total() * sent[0].axes.size)
        local = Kernel(gathered.bytes, launches=len(group) / 2)  # half share a user's kernel
        if charge(gathered) + charge(local) < sum(map(charge, sent)):
            chosen.update(group)
    if not chosen:
        return None
    new: dict[Value, Value] = {}
    steps = []
    for value in block.values:
        new[value] = source = value.head(*[new[x] for x in value.args])
        if value in chosen and (instance := instances[value.head]):
            bound = instance.bind(source)
            if bound is not None and instance.admits(bound):
                new[value] = ground(instance.target, bound)
                steps.append(Step(instance.rule, instance.forward, source, new[value]))
    return Applied(block, block.with_roots([new[x] for x in block.roots]), tuple(steps))
