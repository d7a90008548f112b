"""Exploring around a result: the runners-up, what rules earn, and the way between two programs."""

import numbers
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from eqsat import ir
from eqsat.api.files import Source, load
from eqsat.api.models import price_under
from eqsat.api.optimize import Result, configure, for_target, optimize, search_program
from eqsat.cost import Cost, CostModel, Transfer, Work
from eqsat.errors import DoesNotFit, EqsatError
from eqsat.ir import Function, Program
from eqsat.report.coverage import require_read
from eqsat.search.driver import Outcome
from eqsat.search.egraph.saturate import saturate
from eqsat.search.explain.changes import everywhere
from eqsat.search.history import Extracted, Fused, Stage
from eqsat.search.settings import Settings

_AVERSION = 1000  # times its price, for a collective that a runner-up is to do without
_SEARCHES_EACH = 2


class Alternative(NamedTuple):
    program: Program
    cost: Cost


def explain(program: Source, other: Source | None = None, **options: Any) -> Result | None:
    """``optimize``, whose result explains itself; or a result that leads to ``other``.

    None means that no sequence was found, and not that the two programs differ.
    """
    if other is None:
        return optimize(program, **options)
    first, second = load(program), load(other)
    settings = for_target(configure(**options), first)
    for side in (first, second):
        require_read(side, "no sequence of rewrites can be sought")
    if len(first.functions) != len(second.functions) or not (first.whole and second.whole):
        return None
    pairs = zip(first.functions, second.functions, strict=True)
    outcomes = [found for pair in pairs if (found := _connect(*pair, settings))]
    if len(outcomes) < len(first.functions):
        return None
    reached = first.with_functions(*(x.function for x in outcomes))
    before, after = Cost.total(x.before for x in outcomes), Cost.total(x.after for x in outcomes)
    reason, seconds = "found the second program", dict[str, float](settings.seconds)
    return Result(
        reached,
        before,
        after,
        reason,
        False,
        {},
        seconds,
        None,
        None,
        first,
        settings,
        (*outcomes,),
    )


def _connect(a: Function, b: Function, settings: Settings) -> Outcome | None:
    """Saturate both as one program, so that each has its restatements and seeds."""
    start, end = ir.dissolve(a.body), ir.dissolve(b.body)
    signatures = [
        (f.mesh.size, f.body.params, len(f.body.results), f.out_shardings) for f in (a, b)
    ]
    if signatures[0] != signatures[1] or len(start.effects) != len(end.effects):
        return None
    space = saturate(a.with_body(start.with_roots(start.roots + end.roots)), settings)
    if not all(map(space.equal, start.roots, end.roots)):
        return None
    stages: list[Stage] = [Fused(a.body, start), Extracted(start, end, space), Fused(end, b.body)]
    stages = [stage for stage in stages if stage.before != stage.after]
    before, after = (settings.price(f.body, a.donated) for f in (a, b))
    return Outcome(a.with_body(b.body), before, after, stages, spaces=[space])


def top(result: Result, count: int) -> list[Alternative]:
    """Search again with each dear collective ruled out in turn, and rank all that was seen."""
    if not isinstance(count, numbers.Integral) or count < 1:
        raise EqsatError(f"the number of programs must be a positive integer, not {count!r:.40}")
    settings = replace(result.settings, saturate_again=False)
    programs = [result.program, result.input, *(x.steps[-1].program for x in result.findings)]
    pending, tried = [(frozenset[Transfer](), result.program)], set[frozenset[Transfer]]()
    for avoided, program in pending:
        dearest = sorted(dict.fromkeys(_transfers(program)), key=settings.model.time, reverse=True)
        for more in (avoided | {transfer} for transfer in dearest[:count]):
            if more not in tried and len(tried) < _SEARCHES_EACH * (count - 1):
                tried.add(more)
                averse = replace(settings, model=_Averse(settings.model, more), memory_limit=None)
                programs.append(search_program(result.input, averse).program)
                pending.append((more, programs[-1]))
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


def ablation(result: Result) -> dict[str, Cost | None]:
    """The best cost without each family of rules; None if then nothing fits the memory limit."""
    require_read(result.input, "no rule earns anything on it")
    settings, costs = result.settings, dict[str, Cost | None]()
    for family in dict.fromkeys(rule.family for rule in settings.rules):
        rest = tuple(rule for rule in settings.rules if rule.family != family)
        try:
            costs[family] = search_program(
                result.input, replace(settings, rules=rest, spaces={})
            ).after
        except DoesNotFit:
            costs[family] = None
    return costs


def _transfers(program: Program) -> Iterator[Transfer]:
    """Each collective by itself: sharing a launch is no real difference."""
    for value, _ in (x for f in program.functions for x in everywhere(f.body)):
        batch = value.op if isinstance(value.op, ir.Batch) else None
        heads = [batch.each(x).head for x in value.args] if batch else [value.head]
        yield from filter(None, map(Transfer.of, heads))


class _Averse(CostModel):
    def __init__(self, model: CostModel, avoided: frozenset[Transfer]) -> None:
        self.model, self.avoided = model, avoided

    def time(self, work: Work) -> float:
        return self.model.time(work)

    def charge(self, work: Work) -> float:
        return self.model.charge(work) * (_AVERSION if work in self.avoided else 1)
