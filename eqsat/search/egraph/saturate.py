"""From a block to an e-graph of the programs that equal it."""

from collections.abc import Iterable
from dataclasses import dataclass

from eqsat import ir, tuning
from eqsat.ir import Function, Value, unknown
from eqsat.placement.groups import axis_groups
from eqsat.rewrite import Context, Given, Step, Written
from eqsat.rewrite.seeds import seeds_of
from eqsat.search.egraph.engine import Frozen
from eqsat.search.egraph.matcher import Matcher
from eqsat.search.egraph.runner import Runner
from eqsat.search.egraph.terms import restate
from eqsat.search.settings import Settings
from eqsat.search.stop import NODE_LIMIT, SATURATED, TRIGGER_LIMIT


@dataclass(frozen=True)
class Space:
    """A saturated e-graph. It can be kept, and extracted from under any cost model."""

    function: Function
    graph: Frozen
    context: Context
    steps: tuple[Step, ...]  # the equations in it that no rule made
    stop_reason: str
    fixed: tuple[Value, ...] = ()  # outside the focus, and so to be kept

    @property
    def size(self) -> int:
        return sum(map(len, self.graph.nodes))

    def equal(self, a: Value, b: Value) -> bool:
        """Whether two terms are in the e-graph, and in one class."""
        return (eclass := self.find(a)) is not None and eclass == self.find(b)

    def find(self, term: Value) -> int | None:
        """The class that holds a term."""
        classes = self.graph.class_of
        if term not in classes:
            table = {node: c for c, nodes in enumerate(self.graph.nodes) for node in nodes}
            for value in ir.walk([term]):
                children = tuple(classes.get(x, -1) for x in value.args)
                if (value.head, children) in table:
                    classes[value] = table[value.head, children]  # type: ignore[index]
        return classes.get(term)


def saturate(
    function: Function,
    settings: Settings,
    also: Iterable[Value] = (),
    *,
    place: bool = True,
    focus: frozenset[Value] | None = None,
) -> Space:
    """``also`` are further terms to start from. Without ``place``, no others are seeded.

    If ``focus`` is given, only those values are restated and seeded.
    """
    block = function.body
    with settings.phase("seed"):
        matcher = Matcher(settings, Context(axis_groups(function, block.values, settings.effort)))
        values = [v for v in block.values if focus is None or v in focus]
        if cut := len(values) > (most := round(max(1, settings.effort) * tuning.MOST_SEARCHED)):
            focus = frozenset(values := values[:most])
        fixed = tuple(v for v in block.values if focus is not None and v not in focus)
        terms = restate(values, fixed, matcher)
        given = Given(
            function,
            values,
            terms.given,
            terms.restates,
            axis_groups(function, terms.given, settings.effort),
            settings.effort,
            settings.allows(exact=False),
        )
        seeders = dict.fromkeys(rule.seeds for rule in settings.rules if place)
        sown = [seed for seeder in seeders if seeder for seed in seeds_of(seeder, given)]
        if written := [x.term for x in sown if isinstance(x, Written)]:
            terms = restate(ir.walk([*values, *written]), fixed, matcher)
        seeds = [*terms.seeds, *also, *(x for x in sown if isinstance(x, Value))]
        steps = [x for x in sown if isinstance(x, Step) and settings.makes(x.rule)]
    with settings.phase("saturate"):
        known = dict.fromkeys(block.values)
        for value in unknown([*terms.given, *seeds], known):
            known[value] = None
        # The rules are also offered the axes that only seeds use.
        context = Context(
            tuple(dict.fromkeys(given.groups + axis_groups(function, known, settings.effort)))
        )
        runner = Runner(
            matcher if context == matcher.context else Matcher(settings, context), settings
        )
        runner.egraph.add(known)
        for step in steps:
            runner.egraph.union(step.source, step.target)
        for instance in terms.instances:
            runner.install(instance, nearby=True)
        reason = runner.run(settings.effort * tuning.NODES + tuning.NODES_PER_TERM * len(known))
        if reason == SATURATED:
            reason = NODE_LIMIT if cut else TRIGGER_LIMIT
        return Space(function, runner.finish(), context, tuple(steps), reason, fixed)
