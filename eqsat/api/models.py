"""Cost models and hardware by name, and the price of a program under them."""

import contextlib
import inspect
import math
import os
import runpy
import traceback
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeAlias

from eqsat.api.files import Source, load
from eqsat.cost import Cost, CostModel, Kernel, Transfer, Work
from eqsat.cost.batches import price_in_format
from eqsat.costmodels import MODELS, Hardware, Measured, Ring, profiles
from eqsat.costmodels.ring import DEFAULT_HARDWARE
from eqsat.errors import EqsatError
from eqsat.ir import AllReduce, Mesh, Program, Reducer
from eqsat.results.coverage import coverage, notes, require_read

ModelSource: TypeAlias = str | os.PathLike[str] | CostModel | type[CostModel]
HardwareSource: TypeAlias = str | os.PathLike[str] | Hardware | None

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
    combines = program.frame.target.combines_collectives
    return Cost.total(
        price_in_format(f.body, model, f.donated, combines) for f in program.functions
    )


def load_hardware(hardware: HardwareSource) -> Hardware:
    """A built-in profile by its name, or one from a TOML file."""
    if isinstance(hardware, Hardware):
        return hardware
    return profiles.load(DEFAULT_HARDWARE if hardware is None else hardware)


def cost_model(cost: ModelSource = "ring", hardware: HardwareSource = None) -> CostModel:
    """A model from its name, ``measured:TIMINGS``, ``FILE.py``, ``FILE.py:CLASS`` or its class."""
    if isinstance(cost, CostModel):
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
        from eqsat.api.calibrate import calibrate

        return Measured(calibrate([path], base=hardware).hardware)
    return _from_file(path, text.removeprefix(path).removeprefix(":"), hardware)


def model_file(cost: str) -> str | None:
    """The file in ``measured:TIMINGS``, ``FILE.py`` or ``FILE.py:CLASS``."""
    if cost.startswith(_MEASURED):
        return cost.removeprefix(_MEASURED)
    path, suffix, name = cost.rpartition(".py")
    return path + suffix if suffix and name[:1] in ("", ":") else None


def _instance(model: type[CostModel], hardware: HardwareSource) -> CostModel:
    if issubclass(model, Ring):
        return model(load_hardware(hardware))
    if hardware is not None:
        raise EqsatError(f"{model.__name__} takes no hardware: only a subclass of Ring does")
    return model()


def _from_file(path: str, name: str, hardware: HardwareSource) -> CostModel:
    if not Path(path).is_file():
        raise EqsatError(f"{path}: no such file")
    module = f"{Path(path).stem}_model"
    with _blaming(path):
        found = [
            x
            for x in runpy.run_path(path, run_name=module).values()
            if inspect.isclass(x) and issubclass(x, CostModel) and x.__module__ == module
        ]
        chosen = [model for model in found if name in ("", model.__name__)]
        if len(chosen) != 1:
            names = ", ".join(model.__name__ for model in found)
            choice = f"write {path}:NAME with one of {names}"
            raise EqsatError(f"{path}: {choice if found else 'defines no subclass of CostModel'}")
        model = _instance(chosen[0], hardware)
    for method in ("time", "charge"):  # set in a way that a frozen dataclass allows too
        object.__setattr__(model, method, _guarded(getattr(model, method), path))
    for work in (Kernel(1), Transfer(AllReduce(Mesh.of(x=2).all, Reducer.SUM), 1)):
        model.time(work)
        model.charge(work)
    return model


def _guarded(price: Callable[[Work], float], path: str) -> Callable[[Work], float]:
    """With a price that is negative or not finite, extraction would fail or never end."""

    def checked(work: Work) -> float:
        with _blaming(path):
            if not 0 <= (found := price(work)) < math.inf:
                raise ValueError(
                    f"times and charges must be finite numbers, and not negative; one is {found}"
                )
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
        lines = [
            f.lineno for f in traceback.extract_tb(problem.__traceback__) if f.filename == path
        ]
        place = f"{path}:{lines[-1]}" if lines else path
        raise EqsatError(f"{place}: {type(problem).__name__}: {problem}") from None
