"""Which ops share a kernel, for formats that leave fusion to the compiler."""

from dataclasses import dataclass

from eqsat import ir
from eqsat.cost.model import Kernel
from eqsat.ir import Block, Head, Value

PARTIAL_READS = (ir.Slice, ir.DynamicSlice, ir.Take, ir.AllSlice)
_FREE = (ir.Param, ir.Get, ir.Barrier, ir.While, ir.Case, ir.Collective, ir.Batch)
_FUSES_PRODUCERS = (ir.Reduction, ir.DynamicUpdateSlice, ir.ScatterAdd)


@dataclass
class Fusion:
    """The ops of one kernel."""

    results: list[Value]
    reads: dict[Value, int]  # bytes of each stored value
    flops: int = 0

    @property
    def work(self) -> Kernel:
        head = self.results[0].head
        traffic = sum(self.reads.values()) + sum(written(x.head) for x in self.results)
        if isinstance(head.op, ir.Bilinear):
            return Kernel(traffic, 0, self.flops, head.operands[0].dtype.bits)
        return Kernel(traffic, self.flops)


def written(head: Head) -> int:
    """An update in place writes only its window."""
    return (head.operands[1] if isinstance(head.op, ir.DynamicUpdateSlice) else head.type).bytes


def is_free(value: Value) -> bool:
    """Whether a stored value needs no kernel of its own."""
    op = value.op
    if isinstance(op, ir.Constant):
        return not op.is_splat or value.type.elements == 1
    if isinstance(op, ir.Broadcast):
        return value.type.elements == value.args[0].type.elements
    return isinstance(op, (*_FREE, ir.Reshape, ir.Bitcast))


def fuse(block: Block) -> list[Fusion]:
    """Fuse producers into their consumers, recomputing one wherever that reads less."""
    stored = _stored(block)
    fusions: dict[object, Fusion] = {}
    for root in block.values:
        if root not in stored or is_free(root):
            continue
        fusion, seen, pending = Fusion([root], {}), {root}, [(root, 1.0)]
        while pending:
            value, share = pending.pop()
            op, args = value.op, value.args
            fusion.flops += int(share * op.flops(value.type, *value.head.operands))
            for i, x in enumerate(args[isinstance(op, ir.DynamicUpdateSlice) :]):
                part = share
                if i == 0 and isinstance(op, PARTIAL_READS):
                    part = min(1.0, share * value.type.elements / max(1, x.type.elements))
                if x in stored:
                    read = fusion.reads.get(x, 0) + int(part * x.type.bytes)
                    fusion.reads[x] = min(read, x.type.bytes)
                elif x not in seen:
                    seen.add(x)
                    pending.append((x, part))
        key = (root.op.body, root.args) if isinstance(root.op, ir.Fold) else root
        if fusions.setdefault(key, fusion) is not fusion:
            fusions[key].results.append(root)
    return list(fusions.values())


def _stored(block: Block) -> set[Value]:
    """The values that are written to memory."""
    inputs: dict[Value, int] = {}  # bytes read to recompute a value, at most its own
    for value in block.values:
        own = value.type.bytes
        inputs[value] = min(own, sum([inputs[x] for x in value.args])) if value.op.fusible else own
    stored = set(block.roots)
    kernels: dict[Value, set[Value]] = {value: set() for value in block.values}
    for value in reversed(block.values):
        op, into = value.op, kernels[value]
        if not op.fusible:
            stored.add(value)
        elif len(into) > 1 and not isinstance(op, ir.Layout | ir.Generated | ir.Ranked):
            reads = sum([inputs[x] for x in value.args])
            if len(into) * reads > reads + (len(into) + 1) * value.type.bytes or len(into) > 8:
                stored.add(value)
        if value in stored:
            into = {value}
            if is_free(value) or not (op.fusible or isinstance(op, _FUSES_PRODUCERS)):
                matrix = isinstance(op, ir.Bilinear)  # which reads its operands in any order
                for x in value.args:
                    stored.add(x.args[0] if matrix and isinstance(x.op, ir.Transpose) else x)
                continue
        for x in value.args:
            kernels[x] |= into
    return stored
