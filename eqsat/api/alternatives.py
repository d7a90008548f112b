"""Exploring around a result: the runners-up, and what each family of rules earns."""

import numbers
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from eqsat import ir
from eqsat.api.models import price_under
from eqsat.api.search import search_program
from eqsat.cost import Cost, CostModel, Transfer, Work
from eqsat.errors import DoesNotFit, EqsatError
from eqsat.ir import Program
from eqsat.report.derivation import Derivation
from eqsat.results.coverage import require_read
from eqsat.results.optimization import Optimization
from eqsat.search.explain.changes import everywhere

_AVERSION = 1000  # times its price, for a collective that a runner-up is to do without
_SEARCHES_EACH = 2


class Alternative(NamedTuple):
    program: Program
    cost: Cost


def top(derivation: Derivation, count: int) -> list[Alternative]:
    """Search again with each dear collective ruled out in turn, and rank all that was seen."""
    if not isinstance(count, numbers.Integral) or count < 1:
        raise EqsatError(f"the number of programs must be a positive integer, not {count!r:.40}")
    result = derivation.result
    settings, egraphs = result.settings, result.egraphs.for_extraction()
    programs = [result.program, result.input, *(x.steps[-1].program for x in derivation.findings)]
    queue, tried = [(frozenset[Transfer](), result.program)], set[frozenset[Transfer]]()
    for avoided, program in queue:
        dearest = sorted(dict.fromkeys(_transfers(program)), key=settings.model.time, reverse=True)
        for more in (avoided | {transfer} for transfer in dearest[:count]):
            if more not in tried and len(tried) < _SEARCHES_EACH * (count - 1):
                tried.add(more)
                averse = replace(settings, model=_Averse(settings.model, more), memory_limit=None)
                programs.append(search_program(result.input, averse, egraphs).program)
                queue.append((more, programs[-1]))
    priced = [Alternative(x, price_under(x, settings.model)) for x in dict.fromkeys(programs)]
    distinct: dict[object, Alternative] = {}
    for found in sorted(priced, key=lambda found: found.cost.objective):
        sent = frozenset(
            Counter((x.op.name, x.axes, x.bytes) for x in _transfers(found.program)).items()
        )
        if found.cost.peak_bytes <= (settings.memory_limit or found.cost.peak_bytes):
            distinct.setdefault(
                (sent, (settings.target.expresses_kernels or not sent) and found.cost.kernels),
                found,
            )
    return list(distinct.values())[:count]


def ablation(result: Optimization) -> dict[str, Cost | None]:
    """The best cost without each family of rules or moves; None if then nothing fits in memory."""
    require_read(result.input, "no rule earns anything on it")
    settings, costs = result.settings, dict[str, Cost | None]()
    for family in dict.fromkeys(x.family for x in settings.rules_and_moves):
        rules = tuple(rule for rule in settings.rules if rule.family != family)
        moves = tuple(move for move in settings.moves if move.family != family)
        try:
            rest = replace(settings, rules=rules, moves=moves)
            costs[family] = search_program(result.input, rest).after
        except DoesNotFit:
            costs[family] = None
    return costs


def _transfers(program: Program) -> Iterator[Transfer]:
    """Each collective by itself: sharing a launch is no real difference."""
    for value, mesh in ((x, f.mesh) for f in program.functions for x, _ in everywhere(f.body)):
        batch = value.op if isinstance(value.op, ir.Batch) else None
        heads = [batch.each(x).head for x in value.args] if batch else [value.head]
        yield from filter(None, (Transfer.of(head, mesh) for head in heads))


class _Averse(CostModel):
    def __init__(self, model: CostModel, avoided: frozenset[Transfer]) -> None:
        self.model, self.avoided = model, avoided

    def time(self, work: Work) -> float:
        return self.model.time(work)

    def charge(self, work: Work) -> float:
        return self.model.charge(work) * (_AVERSION if work in self.avoided else 1)
