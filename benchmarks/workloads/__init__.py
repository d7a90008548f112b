"""The benchmark programs, all for eight devices.

Most are lowered from the JAX source here. Those in ``modules/`` are text: ``library_*`` came
from flax, optax and equinox used as documented, and ``report_*`` reproduce public reports of missed
optimizations, by tracker and number. The rules were written with these in view. ``extra_*`` came
later, on other meshes and in other spellings, and the search was mended where they showed a gap.
"""

import gzip
from pathlib import Path

from . import automatic, extra, inference, solvers, training  # noqa: F401 - they fill REGISTRY
from .base import REGISTRY, lower

_STORED = {x.name.partition(".")[0]: x for x in (Path(__file__).parent / "modules").iterdir()}
NAMES = sorted([*REGISTRY, *_STORED])


def text(name, size="full"):
    """StableHLO. ``small`` runs in a second; ``full`` has Llama-3-8B-like sizes."""
    if name in REGISTRY:
        return lower(REGISTRY[name], size).as_text()
    data = _STORED[name].read_bytes()
    return (gzip.decompress(data) if _STORED[name].suffix == ".gz" else data).decode()
