"""What a cost model is, and how a program is priced under one."""

from eqsat.cost.estimate import estimate
from eqsat.cost.model import Cost, CostModel, Kernel, Transfer, Work
from eqsat.cost.price import price

__all__ = ["Cost", "CostModel", "Kernel", "Transfer", "Work", "estimate", "price"]
