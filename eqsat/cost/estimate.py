"""The work of one op, which is all that extraction can add up.

A compiler fuses most elementwise and layout ops, so the traffic of a kernel is charged to the ops
at its edges: to those that read a stored tensor, and to those that need an operand stored.
"""

from collections.abc import Sequence

from eqsat import ir
from eqsat.cost.model import Kernel, Transfer, Work
from eqsat.ir import Head

_LINK = 0.05  # of a kernel, for an op inside one: fusion sometimes fails, and ties must break
_PARTIAL_READS = (ir.Slice, ir.DynamicSlice, ir.Take, ir.AllSlice)
_FUSE_PRODUCERS = (ir.Reduction, ir.DynamicUpdateSlice, ir.ScatterAdd)


def is_view(head: Head) -> bool:
    """Whether an op can leave its operand where it is in memory, and only rename its indices."""
    if isinstance(head.op, ir.Broadcast):
        return head.type.elements == head.operands[0].elements
    return isinstance(head.op, ir.Reshape | ir.Transpose | ir.Bitcast)


def estimate(
    head: Head, mesh: ir.Mesh, fused: Sequence[bool] = (), result_fused: bool = False
) -> list[Work]:
    """``fused`` says of each operand whether fusible ops compute it, so that it is not in memory.

    ``result_fused`` says that the op's users take its result to be so, although it may not be.
    """
    op, out = head.op, head.type.bytes
    if isinstance(op, ir.Param | ir.Generated | ir.Get | ir.RankTable | ir.Reshape):
        return []
    if is_view(head):
        return [Kernel(0, launches=_LINK)] * isinstance(op, ir.Transpose)
    operands = list(zip(head.operands, fused or [False] * len(head.operands), strict=True))
    read = sum(x.bytes for x, computed in operands if not computed)
    unstored = [x.bytes for x, computed in operands if computed]
    flops = op.flops(head.type, *head.operands)
    if op.fusible:
        if isinstance(op, _PARTIAL_READS):
            # Of a fused operand, too, unless the compiler can see which part to compute.
            return [Kernel(0 if unstored and isinstance(op, ir.Slice) else out, launches=_LINK)]
        return [
            Kernel(
                read + _LINK * 2 * out * (not isinstance(op, ir.Broadcast)), flops, launches=_LINK
            )
        ]
    if isinstance(op, ir.DynamicUpdateSlice):
        return [Kernel(2 * head.operands[1].bytes)]
    if isinstance(op, _FUSE_PRODUCERS):  # whose kernel reads their inputs once more
        return [Kernel(read + sum(unstored) / 4 + out, flops)]
    work: list[Work] = [Kernel(size) for size in unstored]
    if transfer := Transfer.of(head, mesh):
        return [transfer, *work, Kernel(out * result_fused / 2, launches=_LINK)]
    if isinstance(op, ir.Bilinear):
        return [Kernel(read + sum(unstored) + out, 0, flops, head.operands[0].dtype.bits), *work]
    if isinstance(op, ir.Barrier | ir.While | ir.Case):
        return work
    return [Kernel(read + sum(unstored) + out, flops), *work]
