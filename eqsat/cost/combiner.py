"""Which independent collectives can share a launch, and the work of that launch.

Prices use this for a target that combines collectives, and the batching move for one that does not.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import TypeVar

from eqsat import ir
from eqsat.cost.work import Kernel, Transfer, Work
from eqsat.ir import Block, Mesh, Value

# XLA's combiners stop at so many bytes of results, and so many members. Past that a launch is a
# small part of the time, and sharing it would only hold memory.
COMBINED_BYTES = 30 << 20
_MAX_MEMBERS = 256

Node = TypeVar("Node")
Kind = Callable[[Value], Hashable]


def kind_of(value: Value) -> Hashable:
    """What collectives must have in common to share a launch, or None if this shares none.

    Their dimensions may differ, as they may for XLA.
    """
    op = value.op
    if isinstance(op, ir.AllToAll):
        return None
    if isinstance(op, ir.Reducing):
        return op.name, op.axes, op.reducer, value.dtype
    return (op.name, op.axes) if isinstance(op, ir.AllGather) else op


def members(value: Value) -> list[Value]:
    """The collectives that an op launches. One within a single rank is not launched."""
    found = [value.op.each(x) for x in value.args] if isinstance(value.op, ir.Batch) else [value]
    return [x for x in found if isinstance(x.op, ir.Collective) and x.op.axes]


def work(group: Sequence[Value], mesh: Mesh) -> list[Work]:
    """One launch of these collectives."""
    each = [transfer for x in group if (transfer := Transfer.of(x.head, mesh))]
    whole = each[0]._replace(bytes=sum(transfer.bytes for transfer in each))
    if len(group) > 1 and isinstance(whole.op, ir.AllReduce):
        return [whole, Kernel(2 * whole.bytes)]  # its operands are packed into one buffer
    return [whole]


def groups(block: Block, kind: Kind = kind_of, limit: int = COMBINED_BYTES) -> list[list[Value]]:
    """A block's small collectives, in groups that can each be one launch."""
    return independent({x: x.args for x in block.values}, lambda x: x, kind, limit)


def independent(
    needs: Mapping[Node, Sequence[Node]],
    value_of: Callable[[Node], Value],
    kind: Kind = kind_of,
    limit: int = COMBINED_BYTES,
) -> list[list[Node]]:
    """Groups of collectives of one kind in a graph, with ``limit`` bytes of results at most.

    ``needs`` has each node after its operands. All else runs first; when only collectives are
    ready, those of one kind run together. So merging each group makes no cycle.
    """
    position = {node: i for i, node in enumerate(needs)}
    users: dict[Node, list[Node]] = {node: [] for node in needs}
    followers = dict.fromkeys(needs, 0)  # the longest chain of collectives and loops after each
    keys: dict[Node, tuple[bool, Hashable]] = {}
    for node in reversed(position):
        value, chain = value_of(node), followers[node]
        small = isinstance(value.op, ir.Collective) and value.type.bytes < limit
        if small and (key := kind(value)) is not None:
            keys[node] = chain > 0, key  # those that none follows can wait for more company
        if isinstance(value.op, ir.Collective | ir.While):
            chain += 1
        for x in needs[node]:
            users[x].append(node)
            followers[x] = max(followers[x], chain)
    missing = {node: len(operands) for node, operands in needs.items()}
    ready = [node for node, count in missing.items() if not count]
    held: defaultdict[tuple[bool, Hashable], list[Node]] = defaultdict(list)
    found: list[list[Node]] = []

    def urgency(nodes: list[Node]) -> tuple[int, int]:
        return max([followers[x] for x in nodes]), sum([value_of(x).type.bytes for x in nodes])

    while ready or held:
        if not ready:
            first = max(held, key=lambda key: urgency(held[key]))
            ready = sorted(held.pop(first), key=position.__getitem__)
            found += _within(ready, [value_of(x).type.bytes for x in ready], limit)
        elif (node := ready.pop()) in keys:
            held[keys.pop(node)].append(node)
        else:
            for user in users[node]:
                missing[user] -= 1
                if not missing[user]:
                    ready.append(user)
    return found


def _within(nodes: list[Node], sizes: list[int], limit: int) -> Iterator[list[Node]]:
    start = total = 0
    for i, size in enumerate(sizes):
        if total + size > limit or i - start == _MAX_MEMBERS:
            yield nodes[start:i]
            start, total = i, 0
        total += size
    yield nodes[start:]
