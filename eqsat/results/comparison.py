"""The programs that several cost models prefer, each priced under all of them."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from eqsat.cost import Cost, CostModel
from eqsat.ir import Program


class Point(NamedTuple):
    program: Program
    cost: Cost


class Sweep(NamedTuple):
    """``programs[winners[i]]`` is best at ``values[i]``; ``costs[p][i]`` is a program's there."""

    parameter: Literal["bandwidth", "latency"]
    values: tuple[float, ...]  # in GB/s or microseconds, of the slowest link that the mesh uses
    programs: tuple[Program, ...]
    costs: tuple[tuple[Cost, ...], ...]
    winners: tuple[int, ...]
    crossings: tuple[tuple[float, int, int], ...]  # a value, and the winners below and above it


@dataclass(frozen=True)
class ComparedPrograms:
    """Each model's best program, priced under every model."""

    models: dict[str, CostModel]
    input: Program
    programs: dict[str, Program]  # all that it mentions, by label: "input", "A", "B" and so on
    costs: dict[str, dict[str, Cost]]  # of the input and each winner, under each model
    winners: dict[str, str]  # a label for each model
    stop_reason: str
    front: tuple[Point, ...] = ()  # under the first model, like the sweep
    sweep: Sweep | None = None

    def label(self, program: Program) -> str:
        return next(label for label, other in self.programs.items() if other == program)

    def regret(self, label: str, model: str) -> float:
        """How much dearer a program is under a model than that model's winner, as a fraction."""
        figure = self.models[model].figure
        own, best = (figure(self.costs[x][model]) for x in (label, self.winners[model]))
        return 0 if own <= best else own / best - 1 if best else math.inf
