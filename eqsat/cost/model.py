"""A program's price, and the interface of a model that gives it."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar

from eqsat.cost.hardware import Hardware
from eqsat.cost.schedule import Schedule
from eqsat.cost.work import Work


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
    schedule: Schedule = field(default=Schedule(), repr=False, compare=False)

    @staticmethod
    def total(costs: Iterable["Cost"]) -> "Cost":
        """Functions that run one after another."""
        costs = list(costs)
        summed = ("time_us", "comm_us", "wire_bytes", "collectives", "kernels", "objective")
        return Cost(
            **{name: sum(getattr(cost, name) for cost in costs) for name in summed},
            peak_bytes=max((cost.peak_bytes for cost in costs), default=0),
            schedule=functools.reduce(Schedule.then, (cost.schedule for cost in costs), Schedule()),
        )

    def as_dict(self) -> dict[str, float]:
        return {f.name: round(getattr(self, f.name), 3) for f in fields(self) if f.repr}


class CostModel:
    """Gives the time of each piece of work, and says what extraction should minimize."""

    name: ClassVar[str] = "custom"  # of a subclass that gives none, the class's in lower case
    # How much extraction favours saving communication over saving kernel time, which it can only
    # guess before fusion. Whole programs are still ranked by ``objective``.
    transfer_bias: ClassVar[float] = 1
    unit: ClassVar[str] = "us"  # of ``figure``
    overlaps: ClassVar[bool] = False  # whether ``time_us`` is the schedule's, and not a plain sum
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
