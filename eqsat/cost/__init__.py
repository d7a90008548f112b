"""What a cost model is, and how a program is priced under one.

``traits`` says what a compiler can do with each op. From that, ``kernels`` divides a block into
kernels, and ``estimate`` gives one op's part in them. ``launches`` adds the collectives, which
``combiner`` groups; ``memory`` orders the launches, and ``price`` times them as a ``schedule``.
"""

from eqsat.cost.estimate import estimate
from eqsat.cost.model import Cost, CostModel
from eqsat.cost.price import price
from eqsat.cost.schedule import Region, Schedule, Step
from eqsat.cost.work import Kernel, Transfer, Work

__all__ = [
    "Cost",
    "CostModel",
    "Kernel",
    "Region",
    "Schedule",
    "Step",
    "Transfer",
    "Work",
    "estimate",
    "price",
]
