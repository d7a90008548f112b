"""The built-in cost models."""

from eqsat.costmodels.counts import Bytes, Latency, Memory
from eqsat.costmodels.machine import Hardware
from eqsat.costmodels.measured import Measured
from eqsat.costmodels.overlap import Overlap
from eqsat.costmodels.ring import Ring

__all__ = ["MODELS", "Bytes", "Hardware", "Latency", "Measured", "Memory", "Overlap", "Ring"]

MODELS: dict[str, type[Ring]] = {
    model.name: model for model in (Ring, Bytes, Latency, Memory, Measured, Overlap)
}
