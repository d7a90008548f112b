"""The work of one op, which is all that extraction can add up.

A compiler fuses most elementwise and layout ops, so the traffic of a kernel is charged to the ops
at its edges: to those that read a stored tensor, and to those that need an operand stored.
"""

from collections.abc import Sequence

from eqsat import ir, tuning
from eqsat.cost import traits
from eqsat.cost.work import Kernel, Transfer, Work
from eqsat.ir import Head, Mesh


def passes_through(head: Head) -> bool:
    """Whether an op moves nothing itself. A transpose is expected to join a neighbour's kernel."""
    return traits.is_view(head) or isinstance(head.op, ir.Transpose)


def estimate(head: Head, mesh: Mesh, fused: Sequence[bool] = ()) -> list[Work]:
    """``fused`` says of each operand whether fusible ops compute it, so that it is not stored."""
    op, out = head.op, traits.written_bytes(head)
    if isinstance(op, ir.Param | ir.Generated | ir.Get | ir.RankTable) or traits.is_view(head):
        return []
    if passes_through(head):
        return [Kernel(0, launches=tuning.UNFUSED)]
    operands = list(zip(head.operands, fused or [False] * len(head.operands), strict=True))
    read = sum(x.bytes for x, computed in operands if not computed)
    unstored = [x.bytes for x, computed in operands if computed]
    flops = op.flops(head.type, *head.operands)
    if isinstance(op, traits.PARTIAL_READS):
        # Of a fused operand, too, unless the compiler can see which part to compute.
        return [
            Kernel(0 if unstored and isinstance(op, ir.Slice) else out, launches=tuning.UNFUSED)
        ]
    if op.fusible:
        spilled = 0 if isinstance(op, ir.Broadcast) else 2 * out  # written and read, if unfused
        return [Kernel(read + tuning.UNFUSED * spilled, flops, launches=tuning.UNFUSED)]
    if isinstance(op, ir.DynamicUpdateSlice):
        return [Kernel(2 * out)]
    if isinstance(op, traits.FUSES_OPERANDS):
        return [Kernel(read + tuning.READ_AGAIN * sum(unstored) + out, flops)]
    stores: list[Work] = [Kernel(size) for size in unstored]
    if transfer := Transfer.of(head, mesh):
        return [transfer, *stores, Kernel(0, launches=tuning.UNFUSED)]
    if isinstance(op, ir.Barrier | ir.While | ir.Case):
        return stores
    traffic = read + sum(unstored) + out
    if isinstance(op, ir.Bilinear):
        return [Kernel(traffic, 0, flops, head.operands[0].dtype.bits), *stores]
    return [Kernel(traffic, flops), *stores]
