"""The work of an op seen alone, which is all that extraction can add up."""

from eqsat import ir
from eqsat.cost.kernels import PARTIAL_READS, written
from eqsat.cost.model import Kernel, Transfer, Work
from eqsat.ir import Head

# Most elementwise and layout ops end up inside another op's kernel. Each is charged this share of
# a kernel of its own, about what a chain of average length leaves to each link.
_FUSED_SHARE = 0.15


def estimate(head: Head) -> list[Work]:
    op, out = head.op, head.type
    read = sum(x.bytes for x in head.operands)
    if transfer := Transfer.of(head):
        # A collective ends one kernel and starts another, and both go through memory.
        return [transfer, Kernel((read + out.bytes) / 2, launches=0.5)]
    flops = op.flops(out, *head.operands)
    if isinstance(op, ir.Bilinear):
        return [Kernel(read + out.bytes, 0, flops, head.operands[0].dtype.bits)]
    if isinstance(op, ir.Param | ir.Generated | ir.Get | ir.Barrier | ir.Reshape | ir.RankTable):
        return []
    if isinstance(op, ir.Broadcast):
        return [Kernel(_FUSED_SHARE * read, launches=_FUSED_SHARE / 4)]
    if isinstance(op, PARTIAL_READS):
        return [Kernel(out.bytes, launches=_FUSED_SHARE)]
    if op.fusible:
        return [Kernel(_FUSED_SHARE * 2 * out.bytes, flops, launches=_FUSED_SHARE)]
    if isinstance(op, ir.DynamicUpdateSlice):
        return [Kernel(2 * written(head))]
    return [Kernel(read + out.bytes, flops)]
