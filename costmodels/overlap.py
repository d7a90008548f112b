"""Communication hidden behind computation."""

from eqsat.cost import Cost
from eqsat.costmodels.ring import Ring


class Overlap(Ring):
    """Shortest critical path, with collectives and kernels on separate streams.

    That is no sum, so extraction proposes programs by their serial time, and this ranks them.
    """

    name = "overlap"
    overlaps = True

    def objective(self, cost: Cost) -> float:
        return cost.time_us
