"""The built-in cost models. A subclass of ``CostModel`` in any file here is one of them."""

import importlib
import pkgutil

from eqsat.cost.hardware import Hardware
from eqsat.cost.model import CostModel, models_in
from eqsat.costmodels.counts import Bytes, Latency, Memory
from eqsat.costmodels.measured import Measured
from eqsat.costmodels.overlap import Overlap
from eqsat.costmodels.ring import Ring

__all__ = ["MODELS", "Bytes", "Hardware", "Latency", "Measured", "Memory", "Overlap", "Ring"]


def _discovered() -> dict[str, type[CostModel]]:
    """By name, the default first."""
    found: dict[str, type[CostModel]] = {Ring.name: Ring}
    for file in pkgutil.iter_modules(__path__, f"{__name__}."):
        for model in models_in(vars(importlib.import_module(file.name))):
            if found.setdefault(model.name, model) is not model:
                raise ValueError(f"{file.name}: there is a cost model called {model.name} already")
    return found


MODELS = _discovered()
