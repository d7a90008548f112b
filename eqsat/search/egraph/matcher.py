"""Finds the instances of rules that a program, or an e-graph, gives occasion for."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from eqsat.ir import Head, Op, Value
from eqsat.rewrite import Context, Direction, Instance, Trigger
from eqsat.rewrite.equation import ground
from eqsat.rewrite.pattern import operand_of
from eqsat.search.egraph.engine import Edge
from eqsat.search.settings import Settings

_ON_TERMS = Trigger.WRITTEN | Trigger.RESTATED
_ON_EGRAPH = Trigger.NEARBY | Trigger.ALWAYS | Trigger.LAST


class Matcher:
    """Asks each rule about each combination of heads once. Repeated layers cost nothing more."""

    def __init__(self, settings: Settings, context: Context, freely: bool = False) -> None:
        """``freely`` matches every direction in the e-graph, whatever its trigger."""
        self.settings, self.context = settings, context
        self.held_back = False  # whether an instance matched that is marked as not worth running
        directions = [d for rule in settings.rules for d in rule.directions]
        self._on_terms = _by_root(d for d in directions if d.trigger & _ON_TERMS)
        on_egraph = [d for d in directions if freely or d.trigger & _ON_EGRAPH]
        self._on_egraph = _by_root(on_egraph)
        self._plausible: dict[tuple[type[Op], ...], list[Direction]] = {}
        self._answers: dict[tuple[Direction, tuple[Head, ...]], list[Instance]] = {}
        self._below: defaultdict[tuple[Head, int], list[Head]] = defaultdict(list)
        self._above: defaultdict[Head, list[Head]] = defaultdict(list)
        self._offered: set[tuple[Direction, tuple[Head, ...]]] = set()
        self._patterns = [d.pattern for d in on_egraph if d.pattern]
        self._depth = max((pattern.depth for pattern in self._patterns), default=1)

    def watched(self) -> list[tuple[type[Op], type[Op]]]:
        """The kinds of parent and child that are adjacent in some pattern."""
        pairs = set()
        worklist = list(self._patterns)
        while worklist:
            pattern = worklist.pop()
            worklist += pattern.inner
            pairs |= {(a, b) for p in pattern.inner for a in pattern.classes for b in p.classes}
        return sorted(pairs, key=lambda pair: (pair[0].name, pair[1].name))

    def in_term(self, value: Value) -> Iterator[tuple[Direction, Instance, Value]]:
        """Each way to rewrite this very term, with what it becomes."""
        kinds = (type(value.op), *[type(x.op) for x in value.args])
        if (plausible := self._plausible.get(kinds)) is None:
            rooted = self._on_terms.get(kinds[0], ())
            plausible = self._plausible[kinds] = [d for d in rooted if _may_match(d, kinds[1:])]
        for direction in plausible:
            for heads in direction.matches(value, operand_of):
                for instance in self._ask(direction, heads):
                    bound = instance.bind(value)
                    if bound is not None and instance.admits(bound):
                        yield direction, instance, ground(instance.target, bound)

    def in_egraph(
        self, heads: list[Head], edges: list[Edge], only: Trigger | None = None
    ) -> Iterator[tuple[Direction, Instance]]:
        """The instances that an e-graph's new heads and edges give occasion for.

        With ``only``, directions that lack that trigger are not asked.
        """
        for parent, operand, child in edges:
            self._below[parent, operand].append(child)
            self._above[child].append(parent)
        roots = dict.fromkeys([*heads, *(edge.parent for edge in edges)])
        for _ in range(self._depth - 2):
            roots |= dict.fromkeys(parent for head in roots for parent in self._above[head])
        for root in roots:
            for direction in self._on_egraph.get(type(root.op), ()):
                if only and not direction.trigger & only:
                    continue
                for match in direction.matches(root, lambda head, i: self._below[head, i]):
                    if (direction, match) not in self._offered:
                        self._offered.add((direction, match))
                        yield from ((direction, x) for x in self._ask(direction, match))

    def _ask(self, direction: Direction, heads: tuple[Head, ...]) -> list[Instance]:
        if (answer := self._answers.get((direction, heads))) is None:
            instances = direction.instances(heads, self.context)
            self.held_back |= not all(instance.worth for instance in instances)
            answer = list(filter(self.settings.uses, instances))
            self._answers[direction, heads] = answer
        return answer


def _by_root(directions: Iterable[Direction]) -> dict[type[Op], list[Direction]]:
    """For each kind of op, the directions whose source may start with it."""
    found = defaultdict(list)
    for direction in directions:
        if direction.pattern:
            for kind in direction.pattern.classes:
                found[kind].append(direction)
        elif direction.variable:
            for kind in Op.classes.values():
                found[kind].append(direction)
    return found


def _may_match(direction: Direction, operands: tuple[type[Op], ...]) -> bool:
    inner = direction.pattern.inner if direction.pattern else []
    return all(not pattern.classes.isdisjoint(operands) for pattern in inner)
