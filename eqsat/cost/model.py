"""The work that a program does, and the interface of a model that prices it."""

import functools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, NamedTuple, TypeAlias

from eqsat.cost.hardware import Hardware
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

    name: ClassVar[str] = "custom"  # of a subclass that gives none, the class's in lower case
    # How much extraction favours saving communication over saving kernel time, which it can only
    # guess before fusion. Whole programs are still ranked by ``objective``.
    transfer_bias: ClassVar[float] = 1
    unit: ClassVar[str] = "us"  # of ``figure``
    overlaps: ClassVar[bool] = False  # whether collectives run while kernels do
    weighs_memory: ClassVar[bool] = False  # whether ``objective`` may prefer a lower peak to time
    hardware: Hardware  # set by eqsat, if the model was made without any

    def __init__(self, hardware: Hardware | None = None) -> None:
        if hardware is not None:
            self.hardware = hardware

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" not in vars(cls):
            cls.name = cls.__name__.lower()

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


def models_in(namespace: Mapping[str, Any]) -> list[type[CostModel]]:
    """The cost models that a module defines, given its globals."""
    classes = [x for x in namespace.values() if isinstance(x, type) and issubclass(x, CostModel)]
    return [x for x in classes if x.__module__ == namespace["__name__"]]
