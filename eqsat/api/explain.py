"""``explain``: the way from a program to its optimum, or to another program."""

from typing import Any

from eqsat import ir
from eqsat.api.files import Source, load
from eqsat.api.optimize import configure, optimize
from eqsat.api.result import Result
from eqsat.api.search import for_target
from eqsat.cost import Cost
from eqsat.ir import Function
from eqsat.results.coverage import require_read
from eqsat.search.egraph.saturate import saturate
from eqsat.search.history import Extracted, Fused, Stage
from eqsat.search.settings import Settings
from eqsat.search.state import Outcome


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
    return Result(
        program=first.with_functions(*(x.function for x in outcomes)),
        before=Cost.total(x.before for x in outcomes),
        after=Cost.total(x.after for x in outcomes),
        stop_reason="found the second program",
        proven_optimal=False,
        seconds=dict(settings.clock.seconds),
        partitioner=None,
        partitioned=None,
        input=first,
        settings=settings,
        outcomes=tuple(outcomes),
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
    before, after = (settings.price(a.with_body(f.body)) for f in (a, b))
    return Outcome(a.with_body(b.body), before, after, tuple(stages), (space,))
