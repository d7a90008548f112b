"""Cost models and hardware by name, and the price of a program under them."""

import contextlib
import copy
import inspect
import math
import os
import runpy
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import SupportsFloat, TypeAlias

from eqsat.api.calibrate import calibrate
from eqsat.api.files import Source, load
from eqsat.cost import Cost, CostModel, Kernel, Transfer, Work
from eqsat.cost import price as price_function
from eqsat.cost.model import models_in
from eqsat.costmodels import MODELS, Hardware, Measured, Ring, profiles
from eqsat.costmodels.profiles import HardwareSource as HardwareSource
from eqsat.errors import EqsatError, cause, raised_at
from eqsat.ir import AllReduce, Mesh, Program, Reducer
from eqsat.results.coverage import coverage, notes, require_read

ModelSource: TypeAlias = str | os.PathLike[str] | CostModel | type[CostModel]

_MEASURED = "measured:"


def price(program: Source, *, cost: ModelSource = "ring", hardware: HardwareSource = None) -> Cost:
    """What a program costs on each rank, as it stands. Times are modelled."""
    model = cost_model(cost, hardware)
    program = load(program)
    if coverage(program) == "part":
        warnings.warn("; ".join(notes(program)), stacklevel=2)
    return price_under(program, model)


def price_under(program: Program, model: CostModel) -> Cost:
    require_read(program, "it has no price")
    return Cost.total(price_function(f, model, program.frame.target) for f in program.functions)


def cost_model(cost: ModelSource = "ring", hardware: HardwareSource = None) -> CostModel:
    """A model from its name, ``measured:TIMINGS``, ``FILE.py``, ``FILE.py:CLASS`` or its class."""
    if isinstance(cost, CostModel):
        if not hasattr(cost, "hardware"):
            return _with_hardware(cost, profiles.load(hardware))
        if hardware is not None:
            raise EqsatError("a model object has its hardware already; pass its class instead")
        return cost
    if isinstance(cost, type) and issubclass(cost, CostModel):
        return _instance(cost, hardware)
    if not isinstance(cost, str | os.PathLike):
        raise EqsatError(f"a cost model must be a name, a path or a CostModel, not {cost!r:.60}")
    text = os.fspath(cost)
    if text in MODELS:
        return _instance(MODELS[text], hardware)
    if (path := model_file(text)) is None:
        raise EqsatError(
            f"no cost model is called {text!r}; did you mean {profiles.nearest(text, MODELS)}?"
            f" There are {', '.join(MODELS)}, or give a FILE.py"
        )
    if text.startswith(_MEASURED):
        return Measured(calibrate([path], base=hardware).hardware)
    return _from_file(path, text.removeprefix(path).removeprefix(":"), hardware)


def model_file(cost: str) -> str | None:
    """The file in ``measured:TIMINGS``, ``FILE.py`` or ``FILE.py:CLASS``."""
    if cost.startswith(_MEASURED):
        return cost.removeprefix(_MEASURED)
    path, suffix, name = cost.rpartition(".py")
    return path + suffix if suffix and name[:1] in ("", ":") else None


def on_hardware(model: CostModel, hardware: Hardware) -> CostModel:
    """The same model for other hardware."""
    kind = type(model)
    if _takes_hardware(kind) and len(inspect.signature(kind).parameters) == 1:
        return _instance(kind, hardware)  # which may work out constants from it
    return _with_hardware(model, hardware)


def _with_hardware(model: CostModel, hardware: Hardware) -> CostModel:
    model = copy.copy(model)
    object.__setattr__(model, "hardware", hardware)  # which a frozen dataclass allows too
    return model


def _instance(kind: type[CostModel], source: HardwareSource) -> CostModel:
    hardware = profiles.load(source)
    model = kind(hardware) if _takes_hardware(kind) else kind()
    if hasattr(model, "hardware") and (_takes_hardware(kind) or source is None):
        return model
    return _with_hardware(model, hardware)


def _takes_hardware(model: type[CostModel]) -> bool:
    """Whether hardware is the first argument of the class."""
    first = list(inspect.signature(model).parameters)[:1]
    return first == ["hardware"] or (bool(first) and issubclass(model, Ring))


def _from_file(path: str, name: str, hardware: HardwareSource) -> CostModel:
    if not Path(path).is_file():
        raise EqsatError(f"{path}: no such file")
    with _blaming(path):
        found = models_in(runpy.run_path(path, run_name=f"{Path(path).stem}_model"))
        chosen = [model for model in found if name in ("", model.__name__)]
        if len(chosen) != 1:
            names = ", ".join(model.__name__ for model in found)
            choice = f"write {path}:NAME with one of {names}"
            raise EqsatError(f"{path}: {choice if found else 'defines no subclass of CostModel'}")
        for method in ("time", "charge"):
            setattr(chosen[0], method, _guarded(getattr(chosen[0], method), path))
        for method in ("objective", "figure"):
            setattr(chosen[0], method, _numeric(getattr(chosen[0], method), path))
        model = _instance(chosen[0], hardware)
    for work in (Kernel(1), Transfer(AllReduce(Mesh.of(x=2).all, Reducer.SUM), 1, ("x",))):
        model.time(work)
        model.charge(work)
    return model


def _guarded(method: Callable[..., float], path: str) -> Callable[..., float]:
    """With a price that is negative or not finite, extraction would fail or never end."""

    def checked(model: CostModel, work: Work) -> float:
        with _blaming(path):
            if not 0 <= (found := method(model, work)) < math.inf:
                raise ValueError(
                    f"times and charges must be finite numbers, and not negative; one is {found}"
                )
        return found

    return checked


def _numeric(method: Callable[..., float], path: str) -> Callable[..., float]:
    """The search adds and compares objectives. One may be infinite, to rule a program out."""

    def checked(model: CostModel, cost: Cost) -> float:
        with _blaming(path):
            found = method(model, cost)
        if not isinstance(found, SupportsFloat) or math.isnan(found):
            raise EqsatError(f"{path}: {method.__name__} must give a number, not {found!r:.60}")
        return found

    return checked


@contextlib.contextmanager
def _blaming(path: str) -> Iterator[None]:
    """The user's own code can fail in any way. The error then names its line."""
    try:
        yield
    except EqsatError:
        raise
    except (Exception, SystemExit) as problem:
        raise EqsatError(f"{raised_at(problem, path)}: {cause(problem)}") from None
