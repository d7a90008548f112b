"""One expression, optimized from several groupings and by brute force."""

from dataclasses import replace
from typing import NamedTuple

import eqsat
from eqsat import ir, tuning
from eqsat.cost import price
from eqsat.costmodels import Ring
from eqsat.formats.eqs import EqsFrame

from .brute_force import equal_terms
from .expressions import draw, written

MOST_TERMS = 1500  # that brute force prices
AMPLE_MEMORY = "1000GiB"


class _ForXla(EqsFrame):
    """Priced and searched as StableHLO is, without the time that writing and reading that takes."""

    target = ir.XLA


FRAMES = {"xla": _ForXla(), "eqs": EqsFrame()}


class Trial(NamedTuple):
    results: list  # one for each distinct grouping
    optimum: float | None  # None if there are too many terms

    @property
    def costs(self):
        return [result.after.time_us for result in self.results]

    @property
    def depends_on_grouping(self):
        return is_clearly_dearer(max(self.costs), min(self.costs))

    @property
    def misses_optimum(self):
        return self.optimum is not None and is_clearly_dearer(max(self.costs), self.optimum)


def is_clearly_dearer(cost, other):
    """The search keeps its input unless it gains this much."""
    return cost * (1 - tuning.CLEAR_GAIN) > other


def trial(seed, target, groupings=3, memory_limit=AMPLE_MEMORY):
    """With no ``memory_limit`` the bound follows the input's peak, and so the grouping."""
    expression, types = draw(seed)
    programs = dict.fromkeys(written(expression, types, i) for i in range(groupings))
    programs = [replace(program, frame=FRAMES[target]) for program in programs]
    results = [eqsat.optimize(program, memory_limit=memory_limit) for program in programs]
    function, model = programs[0].main, Ring()
    terms = equal_terms(function.body.results[0], MOST_TERMS) or []
    functions = (function.with_body(function.body.with_roots([term])) for term in terms)
    costs = (price(x, model, FRAMES[target].target).time_us for x in functions)
    return Trial(results, min(costs, default=None))
