"""Saturation of a small function with every rule in both directions, whatever its triggers.

That never ends, so instances are admitted in order of how much they can make the e-graph grow, and
each lot runs until nothing changes. Wherever the budget then ends, the e-graph holds all that the
earlier lots reach, and is the same for every way of writing the function that those equate.
"""

import enum
import functools
from collections import Counter, defaultdict

from eqsat import ir, tuning
from eqsat.ir import Function, Head, Value
from eqsat.placement.groups import axis_groups
from eqsat.rewrite import Context, Direction, Instance, Trigger
from eqsat.search.egraph.engine import Frozen
from eqsat.search.egraph.matcher import Matcher
from eqsat.search.egraph.runner import Runner
from eqsat.search.egraph.saturate import Space
from eqsat.search.settings import Settings
from eqsat.search.stop import EXPANSION_LIMIT, SATURATED, TIME_LIMIT, TRIGGER_LIMIT


class Growth(enum.IntEnum):
    """What an instance's target has that its source lacks."""

    NONE = 0  # (x + y) + z to x + (y + z)
    MORE_OPS = 1  # all_reduce(x + y) to all_reduce(x) + all_reduce(y)
    REPEATED_OPERAND = 2  # (x + y) @ w to x @ w + y @ w
    OTHER_OPS = 3  # x to all_gather(all_slice(x)), which has no end

    @classmethod
    def of(cls, instance: Instance) -> "Growth":
        source, target = _ops(instance.source), _ops(instance.target)
        if target.total() <= source.total():
            return cls.NONE
        # Transposes come and go with the way that a product is written, and have an end.
        if not target.keys() <= source.keys() | {ir.Transpose}:
            return cls.OTHER_OPS
        if _operands(instance.target) > _operands(instance.source):
            return cls.REPEATED_OPERAND
        return cls.MORE_OPS


def _ops(term: Value) -> Counter[type[ir.Op]]:
    return Counter(type(x.op) for x in ir.walk([term]) if not isinstance(x.op, ir.Param))


def _operands(term: Value) -> int:
    return sum(isinstance(x.op, ir.Param) for value in ir.walk([term]) for x in value.args)


def saturate_freely(function: Function, settings: Settings, share: float = 1) -> Space:
    """``share`` scales the budget. Classes are numbered by what they hold, not by their history."""
    context = Context(axis_groups(function, function.body.values, settings.effort))
    with settings.phase("saturate"):
        matcher = Matcher(settings, context, freely=True)
        runner = _FreeRunner(matcher, settings)
        runner.egraph.add(function.body.values)
        reason = runner.run_in_lots(share)
        if reason == SATURATED and matcher.held_back:
            reason = TRIGGER_LIMIT
        graph = runner.finish()
        terms = shallowest_terms(graph)
        graph.class_of.update({term: c for c, term in terms.items()})
        graph.renumber(list(terms), _spelling)
        return Space(function, graph, context, (), reason)


class _FreeRunner(Runner):
    def __init__(self, matcher: Matcher, settings: Settings) -> None:
        super().__init__(matcher, settings)
        self._admitted = Growth.NONE
        self._waiting: defaultdict[Growth, list[Instance]] = defaultdict(list)

    def run_in_lots(self, share: float) -> str:
        effort = min(self._settings.effort, tuning.MOST_FREE_EFFORT)
        nodes = effort * max(tuning.FREE_NODES_AT_LEAST, share * tuning.FREE_NODES)
        instances = effort * tuning.FIRST_LOT_INSTANCES
        while (reason := self.run(nodes, instances)) == SATURATED:
            if self._name_new_classes():
                continue
            if not self._waiting:
                return SATURATED
            self._admitted = min(self._waiting)
            instances = effort * tuning.FREE_INSTANCES
            if self._admitted is Growth.OTHER_OPS:
                if len(self._installed) + len(self._waiting[self._admitted]) > share * instances:
                    return EXPANSION_LIMIT
                room = effort * tuning.FREE_EXPANSION
                nodes, instances = self.egraph.size + room, len(self._installed) + room
            for instance in self._waiting.pop(self._admitted):
                self.install(instance, nearby=False)
        ran_out = reason != TIME_LIMIT and self._admitted is Growth.OTHER_OPS
        return EXPANSION_LIMIT if ran_out else reason

    def _name_new_classes(self) -> bool:
        """Give a term to each class that has none, since guards on values are read from terms."""
        graph = self.egraph.freeze()
        if len(set(graph.class_of.values())) == len(graph.nodes):
            return False
        self.egraph.add(shallowest_terms(graph).values())
        return True

    def _consider(self, direction: Direction, instance: Instance) -> bool:
        if direction.trigger & Trigger.LAST:
            return super()._consider(direction, instance)
        if ir.Widen in _ops(instance.target):
            # A narrow sum and a wide one of the same terms would meet in their widened form, and
            # the narrow one could then stand for both.
            self._matcher.held_back = True
            return False
        growth = Growth.of(instance)
        if growth <= self._admitted:
            return self.install(instance, nearby=False)
        self._waiting[growth].append(instance)
        return False


def shallowest_terms(graph: Frozen) -> dict[int, Value]:
    """A term for each class, operands first. Neither they nor their order depend on numbering."""
    terms: dict[int, Value] = {}
    rank: dict[int, int] = {}
    spelling = functools.cache(_spelling)
    while len(terms) < len(graph.nodes):
        ready = [
            (spelling(node.head), [rank[x] for x in node.children], c, node)
            for c, nodes in enumerate(graph.nodes)
            if c not in terms
            for node in nodes
            if all(x in terms for x in node.children)
        ]
        for _, _, c, (head, children) in sorted(ready, key=lambda entry: entry[:2]):
            if c not in terms:
                terms[c], rank[c] = head(*[terms[x] for x in children]), len(rank)
    return terms


def _spelling(head: Head) -> str:
    """Orders heads. Axes in the mesh's order come first, since seeds look for those."""
    out_of_order = isinstance(head.op, ir.OnAxes) and head.op.axes != head.op.axes.sorted()
    return repr((out_of_order, head, head.operands))
