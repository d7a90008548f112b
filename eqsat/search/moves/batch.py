"""Giving independent collectives one launch, and choosing the algorithm for the small ones."""

from collections import Counter
from collections.abc import Hashable

from eqsat import ir
from eqsat.cost import Kernel, Transfer
from eqsat.cost.batches import batched, launch_of, schedule
from eqsat.cost.launches import COMBINED_BYTES
from eqsat.ir import Block, Head, Value
from eqsat.rewrite import Context, Instance, Step, Trigger
from eqsat.rewrite.equation import ground
from eqsat.search.history import Applied, Batched
from eqsat.search.settings import Settings


def batch(block: Block) -> Batched | None:
    after, groups = batched(block, {})
    return Batched(block, after, groups) if groups else None


def gather_small(block: Block, settings: Settings) -> Applied | None:
    """Turn each group of independent small collectives into gathers, if one gather beats them."""
    directions = [d for r in settings.rules for d in r.directions if d.trigger & Trigger.GROUPED]
    instances: dict[Head, Instance | None] = {}

    def axes_of(value: Value) -> Hashable:
        if value.head not in instances:
            found = (x for d in directions for x, _ in d.at(value, Context()))
            instances[value.head] = next(filter(settings.uses, found), None)
        assert isinstance(value.op, ir.Collective)
        return (
            value.op.axes if instances[value.head] and value.type.bytes < COMBINED_BYTES else None
        )

    charge, chosen = settings.model.charge, set[Value]()
    for group in schedule(block, axes_of)[1]:
        launches: Counter[tuple[ir.Op, Hashable]] = Counter()
        for value in group:
            launches[value.op, launch_of(value)] += value.type.bytes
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
