"""A superoptimizer for sharded tensor programs."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from eqsat.api.builder import build as build
    from eqsat.api.calibrate import calibrate as calibrate
    from eqsat.api.certificates import replay as replay
    from eqsat.api.compare import compare as compare
    from eqsat.api.compare import saturate as saturate
    from eqsat.api.execute import check as check
    from eqsat.api.execute import run as run
    from eqsat.api.explain import explain as explain
    from eqsat.api.files import convert as convert
    from eqsat.api.files import load as load
    from eqsat.api.files import save as save
    from eqsat.api.jit.decorator import jit as jit
    from eqsat.api.models import price as price
    from eqsat.api.optimize import optimize as optimize
    from eqsat.api.result import Result as Result
    from eqsat.api.rules import choose_rules as choose_rules
    from eqsat.api.rules import verify as verify
    from eqsat.api.vs_xla import vs_xla as vs_xla
    from eqsat.errors import EqsatError as EqsatError
    from eqsat.errors import NotOptimizedWarning as NotOptimizedWarning
    from eqsat.ir import Mesh as Mesh
    from eqsat.ir import Program as Program
    from eqsat.report.graphs import dot as dot
    from eqsat.report.graphs import graph as graph

__version__ = "0.1.0"

# Imported on first use, so that ``eqsat --help`` does not wait for numpy, egglog or JAX.
_HOMES = {
    "EqsatError": "errors",
    "NotOptimizedWarning": "errors",
    "jit": "api.jit.decorator",
    "vs_xla": "api.vs_xla",
    "Mesh": "ir",
    "Program": "ir",
    "build": "api.builder",
    "Result": "api.result",
    "check": "api.execute",
    "run": "api.execute",
    "explain": "api.explain",
    "choose_rules": "api.rules",
    "graph": "report.graphs",
    "dot": "report.graphs",
    "replay": "api.certificates",
    "verify": "api.rules",
    "convert": "api.files",
    "load": "api.files",
    "save": "api.files",
    "optimize": "api.optimize",
    "price": "api.models",
    "compare": "api.compare",
    "saturate": "api.compare",
    "calibrate": "api.calibrate",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'eqsat' has no attribute {name!r}")
    return getattr(importlib.import_module(f"eqsat.{_HOMES[name]}"), name)
