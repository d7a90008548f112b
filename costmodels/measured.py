"""Collectives looked up in a table of timings."""

import math

import numpy as np

from eqsat.cost.hardware import Hardware, Sweep
from eqsat.costmodels.ring import Ring
from eqsat.errors import EqsatError


class Measured(Ring):
    """Least time, interpolating the timings in a calibrated profile. Ring fills what they lack."""

    name = "measured"

    def __init__(self, hardware: Hardware | None = None) -> None:
        super().__init__(hardware)
        if not self.hardware.has_timings:
            raise EqsatError(
                f"the profile {self.hardware.name} holds no timings to interpolate: use"
                " measured:FILE with a CSV or nccl-tests output, or a profile from eqsat calibrate"
            )

    def sweep_time(self, sweep: Sweep, sent: float, stretch: float) -> float:
        if not sweep.timings:
            return sweep.time(sent, stretch)
        sizes, times = np.log(sorted(sweep.timings)).T
        size = math.log(max(1, sent / sweep.group.share))
        # Flat below the table, and at its last bandwidth above.
        time = math.exp(np.interp(size, sizes, times) + max(0, size - sizes[-1]))
        return time * sweep.time(sent, stretch) / sweep.time(sent)
