"""One saturation, extracted from under many assumptions."""

import itertools
import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from eqsat.api.files import Source
from eqsat.api.models import (
    HardwareSource,
    ModelSource,
    cost_model,
    on_hardware,
    price_under,
)
from eqsat.api.optimize import Rules, configure
from eqsat.api.quantities import memory_bytes, sweep_range
from eqsat.api.result import Result
from eqsat.api.search import search_program
from eqsat.api.writing import write
from eqsat.cost import Cost, CostModel, Kernel, Transfer, Work, estimate
from eqsat.costmodels import MODELS, Measured, profiles
from eqsat.errors import EqsatError
from eqsat.garbage import without_cycle_collection
from eqsat.ir import Program, nested_values
from eqsat.report import comparison as report
from eqsat.report.plots import plotter
from eqsat.results.comparison import ComparedPrograms, Point, Sweep
from eqsat.results.coverage import require_read
from eqsat.search.clock import Clock
from eqsat.search.driver import tradeoffs
from eqsat.search.egraph.cache import EGraphs
from eqsat.search.settings import Settings
from eqsat.search.stop import TIME_LIMIT
from eqsat.tuning import CLEAR_GAIN

T = TypeVar("T")
_ALIKE = 0.05  # about the error of a fitted profile
_BISECTIONS = 8  # of the interval in which the best program changes


class Comparison(ComparedPrograms):
    """Each model's best program, priced under every model, as tables, JSON or a plot."""

    def as_dict(self) -> dict[str, Any]:
        """What ``--json`` prints."""
        return report.as_dict(self)

    def plot(self, path: str) -> None:
        """Draw the regrets, and any front or sweep, into a PNG, SVG or PDF file."""
        write(plotter(path)(self), path)

    def __str__(self) -> str:
        return report.text(self)

    def _repr_html_(self) -> str:
        return report.html(self)


@dataclass(frozen=True)
class Saturated:
    """A program with its e-graphs, which can be extracted from any number of times."""

    first: Result  # under the model that it was saturated with
    deadline: float = math.inf  # for extractions, on ``time.monotonic``

    def extract(
        self,
        cost: ModelSource = "ring",
        hardware: HardwareSource = None,
        memory_limit: float | str | None = None,
    ) -> Result:
        settings = self._settings(cost_model(cost, hardware))
        limited = replace(settings, memory_limit=memory_bytes(memory_limit))
        return Result.of(search_program(self.first.input, limited, self._egraphs))

    def pareto(
        self, cost: ModelSource = "ring", hardware: HardwareSource = None
    ) -> tuple[Point, ...]:
        """The programs that no other beats in both time and peak memory, fastest first."""
        program, model = self.first.input, cost_model(cost, hardware)
        programs = [program, self.first.program]
        for i, function in enumerate(program.functions):
            others = self.first.program.functions
            for new in tradeoffs(function, self._settings(model), self._egraphs):
                programs.append(program.with_functions(*others[:i], new, *others[i + 1 :]))
        front: list[Point] = []
        points = (Point(x, price_under(x, model)) for x in dict.fromkeys(programs))
        for point in sorted(points, key=lambda p: (p.cost.time_us, p.cost.peak_bytes)):
            if not front or point.cost.peak_bytes < front[-1].cost.peak_bytes * (1 - CLEAR_GAIN):
                front.append(point)
        return tuple(front)

    def sweep(
        self, what: str, cost: ModelSource = "ring", hardware: HardwareSource = None
    ) -> Sweep:
        """The best program as the links change. ``what`` is as in ``bandwidth=10..1000``."""
        model = cost_model(cost, hardware)
        base = model.hardware
        ranks = max((f.mesh.size for f in self.first.input.functions), default=1)
        link = base.node if ranks <= base.ranks_per_node else base.network
        parameter, factors = sweep_range(what, link.bandwidth_gb_s, link.launch_us)
        unit = link.bandwidth_gb_s if parameter == "bandwidth" else link.launch_us

        def under(factor: float) -> CostModel:
            return on_hardware(model, base.scaled(**{parameter: factor}))

        models = [under(factor) for factor in factors]
        found = self._candidates(models)
        costs = [tuple(price_under(x, m) for m in models) for x in found]
        winners = _steady(costs)
        shown = list(dict.fromkeys([0, *winners]))
        found, costs = [found[i] for i in shown], [costs[i] for i in shown]
        winners = [shown.index(i) for i in winners]
        crossings = []
        for (low, a), (high, b) in itertools.pairwise(zip(factors, winners, strict=True)):
            if a != b:
                for _ in range(_BISECTIONS):
                    between = under(middle := math.sqrt(low * high))
                    stays = _best((a, b), [price_under(found[i], between) for i in (a, b)]) == a
                    low, high = (middle, high) if stays else (low, middle)
                crossings.append((unit * math.sqrt(low * high), a, b))
        values = tuple(unit * factor for factor in factors)
        return Sweep(
            parameter, values, tuple(found), tuple(costs), tuple(winners), tuple(crossings)
        )

    def compare(
        self,
        cost: ModelSource | Sequence[ModelSource] | None = None,
        hardware: HardwareSource | Sequence[HardwareSource] = None,
        *,
        pareto: bool = False,
        sweep: str | None = None,
    ) -> Comparison:
        """Extract under each model on each hardware: by default, all the built-in models."""
        return self._compare(_models(cost, hardware), pareto, sweep)

    @without_cycle_collection()
    def _compare(self, models: dict[str, CostModel], pareto: bool, what: str | None) -> Comparison:
        given, leading = self.first.input, next(iter(models.values()))
        require_read(given, "it has no price")
        swept = self.sweep(what, leading) if what else None
        front = self.pareto(leading) if pareto else ()
        found = self._candidates(models.values())
        # Extraction sums estimates, so by a model's full price another's find may be the better.
        costs = {x: {name: price_under(x, m) for name, m in models.items()} for x in found}
        best = {name: _best(found, [costs[x][name] for x in found]) for name in models}
        shown = [*best.values(), *(point.program for point in front)]
        shown += swept.programs if swept else ()
        others = (x for x in dict.fromkeys(shown) if x != given)
        labels = {given: "input"} | {x: _letters(i) for i, x in enumerate(others)}
        return Comparison(
            models,
            given,
            {label: x for x, label in labels.items()},
            {labels[x]: costs[x] for x in (given, *best.values())},
            {name: labels[x] for name, x in best.items()},
            TIME_LIMIT if time.monotonic() > self.deadline else self.first.stop_reason,
            front,
            swept,
        )

    def _candidates(self, models: Iterable[CostModel]) -> list[Program]:
        """The input and each model's find. Models that weigh the work alike share an extraction."""
        first, found = self.first, [self.first.input, self.first.program]
        functions = [f for x in found for f in x.functions]
        ops = Counter((v.head, f.mesh) for f in functions for v in nested_values(f.body))
        work = [(piece, count) for op, count in ops.items() for piece in estimate(*op)]
        seen: list[tuple[bool, list[float]]] = []
        for model in (first.settings.model, *models):
            charges = [count * model.charge(piece) for piece, count in work]
            if any(lean == model.weighs_memory and _alike(work, charges, x) for lean, x in seen):
                continue
            if seen:
                # The memory that a choice takes is for the comparison to show, not to limit.
                settings = replace(self._settings(model), memory_limit=math.inf)
                found.append(search_program(first.input, settings, self._egraphs).program)
            seen.append((model.weighs_memory, charges))
        return list(dict.fromkeys(found))

    def _settings(self, model: CostModel) -> Settings:
        settings = self.first.settings
        return replace(settings, model=model, clock=Clock(self.deadline, settings.clock.progress))

    @property
    def _egraphs(self) -> EGraphs:
        return self.first.egraphs.for_extraction()


def saturate(
    program: Source,
    *,
    cost: ModelSource = "ring",
    hardware: HardwareSource = None,
    numerics: str = "reassociate",
    rules: Rules = None,
    effort: float = 1,
    time_limit: float | None = None,
    progress: Callable[[str], None] | None = None,
) -> Saturated:
    """Search once, as ``optimize`` does, and keep the e-graphs."""
    model = cost_model(cost, hardware)
    settings = configure(model, None, numerics, rules, effort, time_limit, progress)
    return Saturated(Result.of(search_program(program, settings)))


def compare(
    program: Source,
    cost: ModelSource | Sequence[ModelSource] | None = None,
    hardware: HardwareSource | Sequence[HardwareSource] = None,
    *,
    pareto: bool = False,
    sweep: str | None = None,
    **search: Any,
) -> Comparison:
    """``saturate(program, **search).compare(...)``, saturating under the first model."""
    models = _models(cost, hardware)
    if sweep:
        sweep_range(sweep, 1, 1)  # refuse a bad one before the search
    saturated = saturate(program, cost=next(iter(models.values())), **search)
    limited = replace(saturated, deadline=saturated.first.settings.clock.deadline)
    return limited._compare(models, pareto, sweep)


def _models(
    cost: ModelSource | Sequence[ModelSource] | None,
    hardware: HardwareSource | Sequence[HardwareSource],
) -> dict[str, CostModel]:
    machines = [None if x is None else profiles.load(x) for x in _listed(hardware)]
    models: dict[str, CostModel] = {}
    for machine in machines:
        timed = machine is not None and machine.has_timings
        usual = [name for name, model in MODELS.items() if timed or model is not Measured]
        for source in _listed(usual if cost is None else cost):
            model = cost_model(source, machine)
            name = f"{model.name}@{machine.name}" if machine and len(machines) > 1 else model.name
            numbered = (f"{name}#{n}" for n in itertools.count(2))
            models[next(x for x in itertools.chain([name], numbered) if x not in models)] = model
    if not models:
        raise EqsatError("there is nothing to compare: give at least one model and one hardware")
    return models


def _alike(work: Sequence[tuple[Work, int]], a: Sequence[float], b: Sequence[float]) -> bool:
    """Whether two lists of charges agree, on the collectives and on the kernels."""
    for kind in (Transfer, Kernel):
        pairs = [(x, y) for (piece, _), x, y in zip(work, a, b, strict=True) if type(piece) is kind]
        if sum(abs(x - y) for x, y in pairs) > _ALIKE * sum(x for x, _ in pairs):
            return False
    return True


def _listed(given: object) -> Sequence[Any]:
    return given if isinstance(given, list | tuple) else [given]


def _best(candidates: Iterable[T], costs: Iterable[Cost]) -> T:
    return min(zip(candidates, costs, strict=True), key=lambda pair: pair[1].objective)[0]


def _steady(costs: Sequence[Sequence[Cost]]) -> list[int]:
    """A best row for each column, changing only when the last has become clearly worse."""
    columns = [[cost.objective for cost in column] for column in zip(*costs, strict=True)]
    good = [{i for i, x in enumerate(c) if x * (1 - CLEAR_GAIN) <= min(c)} for c in columns]
    winners: list[int] = []
    while len(winners) < len(good):
        rest = good[len(winners) :]
        runs = {i: len(list(itertools.takewhile({i}.issubset, rest))) for i in sorted(rest[0])}
        longest = max(runs, key=runs.__getitem__)
        winners += [longest] * runs[longest]
    return winners


def _letters(index: int) -> str:
    return chr(ord("A") + index % 26) + (str(index // 26) if index >= 26 else "")
