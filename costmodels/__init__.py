"""The built-in cost models."""

from eqsat.cost import CostModel
from eqsat.costmodels.ring import Bytes, Ring

MODELS: dict[str, type[CostModel]] = {model.name: model for model in (Ring, Bytes)}
