"""What a cost model is, and how a program is priced under one."""

from eqsat.cost.batches import price
from eqsat.cost.estimate import estimate
from eqsat.cost.model import Cost, CostModel, Kernel, Transfer, Work

__all__ = ["Cost", "CostModel", "Kernel", "Transfer", "Work", "estimate", "price"]
