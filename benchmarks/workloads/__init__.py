"""The benchmark programs, all for eight devices.

Most are lowered from the JAX source here. Those in ``modules/`` are text: ``library_*`` came
from flax, optax and equinox used as documented, and ``report_*`` reproduce public reports of missed
optimizations, by tracker and number. The rules were written with all of these in view, except
``unseen_*``, which were written afterwards.
"""

import gzip
from pathlib import Path

from . import automatic, inference, solvers, training, unseen  # noqa: F401 - they fill REGISTRY
from .base import REGISTRY, lower

_STORED = {x.name.partition(".")[0]: x for x in (Path(__file__).parent / "modules").iterdir()}
NAMES = sorted([*REGISTRY, *_STORED])


def text(name, size="full"):
    """StableHLO. ``small`` runs in a second; ``full`` has Llama-3-8B-like sizes."""
    if name in REGISTRY:
        return lower(REGISTRY[name], size).as_text()
    data = _STORED[name].read_bytes()
    return (gzip.decompress(data) if _STORED[name].suffix == ".gz" else data).decode()
