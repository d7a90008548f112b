"""What a compiler can do with each op when it forms kernels. It follows XLA's GPU pipeline.

Whether an op can be computed inside another's kernel at all is ``Op.fusible``.
"""

from eqsat import ir
from eqsat.ir import Head, Type

# Not computed by a kernel of their own.
NO_KERNEL = (ir.Param, ir.Get, ir.While, ir.Case, ir.Collective, ir.Batch, ir.Retype, ir.Load)
# Read no more of their first operand than they give.
PARTIAL_READS = (ir.Slice, ir.DynamicSlice, ir.Take, ir.AllSlice)
# End a kernel, which also computes their fusible operands.
FUSES_OPERANDS = (ir.Reduction, ir.DynamicUpdateSlice, ir.ScatterAdd)
# Done by a matrix product as it reads an operand.
PROLOGUE = (ir.Transpose, ir.Reshape, ir.Slice, ir.Broadcast, ir.Convert, ir.Constant)
# Done by a matrix product before it writes its result.
EPILOGUE = (*PROLOGUE, ir.Add, ir.Subtract, ir.Multiply, ir.Negate, ir.Maximum, ir.Select)
# Read an element only where they write one, so a kernel of these can overwrite its operand.
IN_PLACE = (ir.Elementwise, ir.Generated, ir.Shaped, ir.Reduce, ir.RankTable, ir.Memory, ir.Stores)
# May leave their operand's bytes as they are.
_VIEWS = (ir.Reshape, ir.Bitcast, ir.Broadcast, ir.Transpose)


def is_view(head: Head) -> bool:
    """Whether an op's result is its operand's bytes under another type."""
    op = head.op
    if not isinstance(op, _VIEWS) or head.type.bytes != head.operands[0].bytes:
        return False
    if isinstance(op, ir.Transpose):
        moved = [d for d in op.permutation if head.operands[0].shape[d] != 1]
        return moved == sorted(moved)
    return True


def is_prologue(head: Head) -> bool:
    """A matrix product rearranges and widens its operands as it reads them, and narrows none."""
    if isinstance(head.op, ir.Convert):
        return head.type.bytes >= head.operands[0].bytes
    return isinstance(head.op, PROLOGUE) and bool(head.operands)


def can_finish(product: Type, result: Type) -> bool:
    """Whether an epilogue can turn a matrix product of one type into a result of the other."""
    return product.elements == result.elements and product.bytes >= result.bytes


def needs_kernel(head: Head) -> bool:
    """Whether it takes a kernel to put an op's result in memory."""
    op = head.op
    if isinstance(op, ir.Empty) or (isinstance(op, ir.Extent) and not head.type.shape):
        return False
    if isinstance(op, ir.Opaque) and not op.effectful and not op.regions:
        return not all(x.foreign and not x.foreign.startswith("tensor") for x in op.results)
    if isinstance(op, ir.Constant):
        return op.is_splat and head.type.elements != 1
    return not (isinstance(op, NO_KERNEL) or type(op) is ir.Barrier or is_view(head))


def written_bytes(head: Head) -> int:
    """An update in place writes only its window."""
    return (head.operands[1] if isinstance(head.op, ir.DynamicUpdateSlice) else head.type).bytes
