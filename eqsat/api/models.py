"""Cost models by name."""

from eqsat.cost import CostModel
from eqsat.costmodels import MODELS
from eqsat.errors import EqsatError


def cost_model(cost: str | CostModel = "ring", hardware: str | None = None) -> CostModel:
    if isinstance(cost, CostModel):
        return cost
    if cost not in MODELS:
        raise EqsatError(f"no cost model is called {cost!r}; there are {', '.join(MODELS)}")
    return MODELS[cost]()
