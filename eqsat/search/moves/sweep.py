"""Applying rules directly, without an e-graph."""

from collections.abc import Callable, Iterable

from eqsat.ir import Block, Value
from eqsat.rewrite import Instance, Step
from eqsat.rewrite.equation import ground
from eqsat.search.history import Applied


def sweep(block: Block, instances: Callable[[Value, Value], Iterable[Instance]]) -> Applied:
    """Rewrite each value, operands first, by the first instance that matches and whose guards hold.

    ``instances`` is given a value as it was, and as it is now that its operands are rewritten.
    """
    new: dict[Value, Value] = {}
    steps = []
    for value in block.values:
        new[value] = source = value.head(*[new[x] for x in value.args])
        for instance in instances(value, source):
            bound = instance.bind(source)
            if bound is not None and instance.admits(bound):
                new[value] = ground(instance.target, bound)
                steps.append(Step(instance.rule, instance.forward, source, new[value]))
                break
    return Applied(block, block.with_roots([new[x] for x in block.roots]), tuple(steps))
