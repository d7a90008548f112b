"""Models that minimize something other than time. Time breaks their ties."""

from eqsat.cost import Cost, Kernel, Transfer, Work
from eqsat.costmodels.ring import Ring

_BYTES_PER_US = 1e-3  # a millisecond weighs as much as one byte
_ROUNDS_PER_US = 1e-5  # and a tenth of a second as much as one round


class Bytes(Ring):
    """Fewest bytes on the wire."""

    name = "bytes"
    transfer_bias = 1
    unit = "bytes"

    def charge(self, work: Work) -> float:
        sent = work.wire_bytes if isinstance(work, Transfer) else 0
        return sent + _BYTES_PER_US * self.time(work)

    def figure(self, cost: Cost) -> float:
        return cost.wire_bytes


class Latency(Ring):
    """Fewest rounds of messages."""

    name = "latency"
    transfer_bias = 1
    unit = "rounds"

    def charge(self, work: Work) -> float:
        rounds = work.steps if isinstance(work, Transfer) else 0
        return rounds + _ROUNDS_PER_US * self.time(work)

    def figure(self, cost: Cost) -> float:
        return round(cost.objective - _ROUNDS_PER_US * cost.time_us)


class Memory(Ring):
    """Least peak memory."""

    name = "memory"
    transfer_bias = 1
    unit = "bytes"
    weighs_memory = True

    def charge(self, work: Work) -> float:
        """A peak is no sum, so extraction minimizes the bytes that pass through memory instead."""
        return (work.bytes if isinstance(work, Kernel) else 0) + _BYTES_PER_US * self.time(work)

    def objective(self, cost: Cost) -> float:
        return cost.peak_bytes + _BYTES_PER_US * cost.time_us

    def figure(self, cost: Cost) -> float:
        return cost.peak_bytes
