"""Simulates every rank in one process."""

from collections.abc import Mapping

import numpy as np

from eqsat import ir
from eqsat.backends.interpreter import Held, Interpreter, T
from eqsat.backends.job import Job, Outcome


class Simulator(Interpreter):
    def __init__(self, job: Job) -> None:
        super().__init__(job, range(job.ranks))

    def exchange(self, op: ir.Collective, out: ir.Type, x: Held) -> Held:
        received: Held = {}
        for group in op.axes.groups(self.job.ranks).tolist():
            if group[0] in x:
                results = op.exchange(out, [x[rank] for rank in group])
                received.update(zip(group, map(np.asarray, results), strict=True))
        return received

    def share(self, mine: Mapping[int, T]) -> dict[int, T]:
        return dict(mine)


def run(job: Job) -> Outcome:
    return Simulator(job).run()
