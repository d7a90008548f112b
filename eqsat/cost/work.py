"""The two kinds of work that a cost model prices."""

import functools
import math
from typing import NamedTuple, TypeAlias

from eqsat.ir import AllGather, AllReduce, Axes, Batch, Collective, CollectivePermute, Head, Mesh


class Transfer(NamedTuple):
    """One launch of a collective."""

    op: Collective
    bytes: int  # the whole buffer on a rank: the result of an all_gather, the operand of the rest
    axis_names: tuple[str, ...] = ()  # the axes of the mesh along which any of it travels

    @staticmethod
    def of(head: Head, mesh: Mesh | None = None) -> "Transfer | None":
        """What an op sends, if it is a collective. One that a model will price needs its mesh."""
        op = head.op.each if isinstance(head.op, Batch) else head.op
        if not isinstance(op, Collective):
            return None
        size = head.type.bytes if isinstance(op, AllGather) else sum(x.bytes for x in head.operands)
        return Transfer(op, size, axis_names(op, mesh) if mesh else ())

    @property
    def axes(self) -> Axes:
        return self.op.axes

    @property
    def steps(self) -> int:
        """Rounds on a ring."""
        if isinstance(self.op, CollectivePermute):
            return 1
        return (self.axes.size - 1) * (2 if isinstance(self.op, AllReduce) else 1)

    @property
    def wire_bytes(self) -> float:
        """What each rank sends on a ring."""
        if isinstance(self.op, CollectivePermute):
            return self.bytes
        return self.bytes * self.steps / self.axes.size


@functools.lru_cache(maxsize=1024)
def axis_names(op: Collective, mesh: Mesh) -> tuple[str, ...]:
    """The axes along which a collective's senders and receivers differ, wholly or in part."""
    crossed = set(op.axes.digits)
    if isinstance(op, CollectivePermute):
        for i, digit in enumerate(op.axes.digits):
            step = math.prod(minor.size for minor in op.axes.digits[i + 1 :])
            if all(a // step % digit.size == b // step % digit.size for a, b in op.pairs):
                crossed.remove(digit)
    return tuple(name for name, axes in mesh.axes.items() if crossed.intersection(axes.digits))


class Kernel(NamedTuple):
    """One launch on a device."""

    bytes: float  # read from and written to memory
    flops: float = 0  # elementwise
    matrix_flops: float = 0
    matrix_bits: int = 16  # the width of the matrix operands
    launches: float = 1  # an op that shares a kernel is estimated at part of one


Work: TypeAlias = Transfer | Kernel
