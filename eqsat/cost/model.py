"""The work that a program does, and the interface of a model that prices it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from typing import ClassVar, NamedTuple, TypeAlias

from eqsat.ir import AllGather, AllReduce, Axes, Batch, Collective, CollectivePermute, Head


class Transfer(NamedTuple):
    """One launch of a collective."""

    op: Collective
    bytes: int  # the whole buffer on a rank: the result of an all_gather, the operand of the rest

    @staticmethod
    def of(head: Head) -> "Transfer | None":
        op = head.op.each if isinstance(head.op, Batch) else head.op
        if not isinstance(op, Collective):
            return None
        sent = sum(x.bytes for x in head.operands)
        return Transfer(op, head.type.bytes if isinstance(op, AllGather) else sent)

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


class Kernel(NamedTuple):
    """One launch on a device."""

    bytes: float  # read from and written to memory
    flops: float = 0  # elementwise
    matrix_flops: float = 0
    matrix_bits: int = 16  # the width of the matrix operands
    launches: float = 1  # an op that shares a kernel is estimated at part of one


Work: TypeAlias = Transfer | Kernel


@dataclass(frozen=True)
class Cost:
    """A program's price on one rank. Times are modelled."""

    time_us: float = 0
    comm_us: float = 0
    wire_bytes: int = 0
    collectives: int = 0
    kernels: int = 0
    peak_bytes: int = 0
    objective: float = field(default=0, repr=False)  # what the model minimizes

    @staticmethod
    def total(costs: Iterable["Cost"]) -> "Cost":
        """Functions that run one after another."""
        costs = list(costs)
        sums = {f.name: sum(getattr(cost, f.name) for cost in costs) for f in fields(Cost)}
        return replace(Cost(**sums), peak_bytes=max((c.peak_bytes for c in costs), default=0))

    def as_dict(self) -> dict[str, float]:
        return {f.name: round(getattr(self, f.name), 3) for f in fields(self) if f.repr}


class CostModel:
    """Gives the time of each piece of work, and says what extraction should minimize."""

    name: ClassVar[str] = "custom"
    # How much extraction favours saving communication over saving kernel time, which it can only
    # guess before fusion. Whole programs are still ranked by ``objective``.
    transfer_bias: ClassVar[float] = 1
    unit: ClassVar[str] = "us"  # of ``figure``
    overlaps: ClassVar[bool] = False  # whether collectives run while kernels do
    weighs_memory: ClassVar[bool] = False  # whether ``objective`` may prefer a lower peak to time

    def time(self, work: Work) -> float:
        """Microseconds."""
        raise NotImplementedError("a cost model must define time(work)")

    def charge(self, work: Work) -> float:
        """What extraction sums over the work of a program."""
        return self.time(work)

    def objective(self, cost: Cost) -> float:
        """What ranks whole programs. On entry, ``cost.objective`` is the sum of the charges."""
        return cost.objective

    def figure(self, cost: Cost) -> float:
        """The objective as reports show it, without whatever only breaks ties."""
        return cost.objective
