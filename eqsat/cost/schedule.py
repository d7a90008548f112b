"""When each launch of a program runs, if kernels and collectives each have a stream."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from eqsat.cost.work import Kernel, Transfer, Work
from eqsat.ir import Value

_MOST_RUNS = 1 << 128  # of one step. The trips of nested loops multiply, and must fit in a float.


class Region(NamedTuple):
    """A loop, or the dearest arm of a branch, which has one trip. It takes both streams."""

    trips: int
    schedule: "Schedule"  # of one trip, with times from its start


class Step(NamedTuple):
    """One launch, loop or branch."""

    work: Work | Region
    waits_for: tuple[int, ...]  # the positions of the steps whose results it needs
    values: tuple[Value, ...]  # the ops whose results it gives
    start_us: float
    end_us: float


@dataclass(frozen=True)
class Schedule:
    """The steps of a block in the order in which they are issued. Times are modelled."""

    steps: tuple[Step, ...] = ()
    end_us: float = 0

    @staticmethod
    def timed(
        steps: Iterable[tuple[Work | Region, tuple[int, ...], tuple[Value, ...]]],
        time: Callable[[Work], float],
    ) -> "Schedule":
        """Start each step once its stream is free and what it waits for has ended."""
        done: list[Step] = []
        kernels = transfers = 0.0  # when each stream is next free
        for work, waits_for, values in steps:
            start = max([done[i].end_us for i in waits_for], default=0)
            if isinstance(work, Kernel):
                start = max(start, kernels)
                end = kernels = start + time(work)
            elif isinstance(work, Transfer):
                start = max(start, transfers)
                end = transfers = start + time(work)
            else:
                start = max(kernels, transfers)
                end = kernels = transfers = start + work.trips * work.schedule.end_us
            done.append(Step(work, waits_for, values, start, end))
        return Schedule(tuple(done), max(kernels, transfers))

    @property
    def exposed_us(self) -> float:
        """The time in which collectives run and no kernel does."""
        kernels = [(step, n) for step, n in self.launches() if isinstance(step.work, Kernel)]
        return max(0, self.end_us - sum(n * (step.end_us - step.start_us) for step, n in kernels))

    def launches(self, runs: int = 1) -> Iterator[tuple[Step, int]]:
        """Each kernel and collective, those in loops and branches too, and how often it runs."""
        for step in self.steps:
            if isinstance(step.work, Region):
                yield from step.work.schedule.launches(min(runs * step.work.trips, _MOST_RUNS))
            else:
                yield step, runs

    def then(self, later: "Schedule") -> "Schedule":
        """Both, one after the other."""
        if not self.steps:
            return later
        count, delay = len(self.steps), self.end_us
        moved = (
            Step(work, tuple(i + count for i in waits_for), values, start + delay, end + delay)
            for work, waits_for, values, start, end in later.steps
        )
        return Schedule((*self.steps, *moved), delay + later.end_us)
