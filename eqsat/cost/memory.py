"""Peak memory by liveness, in an order of execution that a compiler might choose."""

from collections import Counter

from eqsat import ir
from eqsat.cost.kernels import Fusion, fuse, is_free
from eqsat.ir import Block, Value


def peak_bytes(block: Block, fusions: list[Fusion], donated: frozenset[int]) -> int:
    """Arguments and results are held throughout, a result in a donated argument if one fits."""
    spare = Counter(block.params[i].type for i in donated)
    results = Counter(x.type for x in block.results) - spare
    held = sum(x.type.bytes for x in block.params) + sum(t.bytes * n for t, n in results.items())
    return held + _temporaries(block, fusions)


def _temporaries(block: Block, fusions: list[Fusion]) -> int:
    reads = {x: list(fusion.reads) for fusion in fusions for x in fusion.results}
    buffer: dict[Value, Value] = {}  # the value whose memory each stored value is in
    steps: dict[Value, list[Value]] = {}  # the buffers that each allocating value reads
    for value in block.values:
        op = value.op
        if value in reads or isinstance(op, ir.Collective | ir.Batch | ir.While | ir.Case):
            operands = [*reads.get(value, ()), *(x for x in value.args if x in buffer)]
            steps[value] = list(dict.fromkeys(buffer[x] for x in operands if x in buffer))
            buffer[value] = value
        elif isinstance(op, ir.Get) and isinstance(value.args[0].op, ir.Barrier):
            if (source := value.args[0].args[op.index]) in buffer:
                buffer[value] = buffer[source]
        elif value.args and value.args[0] in buffer and is_free(value):
            buffer[value] = buffer[value.args[0]]
    size = {x: x.type.bytes for x in steps} | {buffer[x]: 0 for x in block.results if x in buffer}
    users: dict[Value, list[Value]] = {x: [] for x in steps}
    for value, operands in steps.items():
        for x in operands:
            users[x].append(value)
    unread = {x: len(found) for x, found in users.items()}
    missing = {x: len(operands) for x, operands in steps.items()}
    done: set[Value] = set()
    live = peak = 0
    for first in steps:
        ready = [first]
        while ready:
            value = ready.pop()
            freed = sum(size[x] for x in steps[value] if unread[x] == 1)
            # Out of turn, run only what frees at least the memory that it takes.
            if value in done or missing[value] or (value is not first and freed < size[value]):
                continue
            done.add(value)
            regions = value.op.regions if isinstance(value.op, ir.While | ir.Case) else ()
            inner = max((_temporaries(r, fuse(r)) for r in regions), default=0)
            peak = max(peak, live + size[value] + inner)
            live += size[value] - freed
            for x in steps[value]:
                unread[x] -= 1
                ready += users[x] * (unread[x] == 1)
            for user in users[value]:
                missing[user] -= 1
                ready.append(user)
    return peak
