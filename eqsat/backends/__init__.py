"""Ways to run a per-device function on all of its ranks.

Each of ``BACKENDS`` is a module here with ``run(job) -> Outcome``.
"""

import importlib

from eqsat.backends.job import Effect, Job, Outcome, PerRank
from eqsat.errors import EqsatError

__all__ = ["BACKENDS", "Effect", "Job", "Outcome", "PerRank", "require_known", "run"]

BACKENDS = ("numpy", "mpi", "xla")


def require_known(backend: str) -> None:
    if backend not in BACKENDS:
        raise EqsatError(f"no backend is called {backend!r}; there are {', '.join(BACKENDS)}")


def run(job: Job, backend: str = "numpy") -> Outcome:
    require_known(backend)
    outcome: Outcome = importlib.import_module(f"{__name__}.{backend}").run(job)
    return outcome
