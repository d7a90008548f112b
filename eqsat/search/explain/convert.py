"""Walks a proof's links to give a value another op at its top, one rule at a time."""

from collections.abc import Generator
from typing import Any, NamedTuple, TypeAlias

from eqsat.ir import Value
from eqsat.search.explain.closure import Closure, Reason


class Around(NamedTuple):
    """A term with one operand left open, and what is around that."""

    term: Value
    place: int
    outer: "Around | None"


class Event(NamedTuple):
    """One use of a rule, somewhere inside the value being converted."""

    rule: str
    forward: bool
    source: Value
    target: Value
    operands: tuple[Value, ...]  # what the rule's variables stood for
    around: Around | None

    @property
    def whole(self) -> Value:
        """The value being converted, as it is afterwards."""
        value, around = self.target, self.around
        while around:
            value, around = _with(around.term, around.place, value), around.outer
        return value


# Conversions nest as deep as the program, so each yields those that it needs instead of calling.
Task: TypeAlias = Generator[Any, Value, Value]


class Converter:
    """Operands keep whatever form they have until a rule has to see another.

    That leaves the rest of the program as it is. A conversion that was made once is made again
    without an event.
    """

    def __init__(self, closure: Closure, terms: dict[Value, Value]) -> None:
        self.closure = closure
        self._terms = dict(terms)  # for each value, the closure's term that has its op
        self._made: dict[tuple[Value, Value], Value] = {}
        self._events: list[Event] = []

    def __call__(self, value: Value, like: Value) -> tuple[Value, list[Event]]:
        """An equal value with the op of ``like``, on operands that equal its operands."""
        self._events = []
        tasks: list[Task] = []
        answer: Any = None
        if not self.alike(value, like):
            tasks.append(self._convert(value, self._term(like), None))
        while tasks:
            try:
                tasks.append(tasks[-1].send(answer))
                answer = None
            except StopIteration as done:
                answer = value = done.value
                tasks.pop()
        return value, self._events

    def key(self, value: Value) -> object:
        return self.closure.key(value.head, self._term(value).args)

    def alike(self, a: Value, b: Value) -> bool:
        return a is b or (a.head is b.head and self.key(a) == self.key(b))

    def root(self, value: Value) -> Value:
        return self.closure.root[self._term(value)]

    def _term(self, value: Value) -> Value:
        return self._terms.get(value, value)

    def _convert(self, start: Value, goal: Value, around: Around | None) -> Task:
        if (start, goal) in self._made:
            return self._made[start, goal]
        self._made[start, goal] = goal  # which is right too, should this come to need itself
        value, term, seen = start, self._term(start), set[Value]()
        while term is not goal:
            if term in seen:
                return goal
            seen.add(term)
            links = self.closure.path(term, goal)
            turns = [(x.reason, *_ends(x.reason, x.other)) for x in links if x.reason]
            if not turns:
                break
            # A rule that starts from a bare variable takes the value in any form.
            bare = [turn for turn in turns if turn[1] in turn[0].variables]
            reason, source, target, forward = bare[-1] if bare else turns[0]
            bound: dict[Value, Value] = {}
            before = yield self._shape(value, source, reason, bound, around)
            operands = tuple(x for part, x in bound.items() if part in reason.variables)
            value = self._build(target, reason, bound)
            self._events.append(Event(reason.step.rule, forward, before, value, operands, around))
            term = self._term(value) if target in reason.variables else reason.at[target]
        self._made[start, goal] = value
        return value

    def _shape(
        self,
        value: Value,
        part: Value,
        reason: Reason,
        bound: dict[Value, Value],
        around: Around | None,
    ) -> Task:
        """Convert operands until the value matches this part of a pattern."""
        for place, inner in enumerate(() if part in reason.variables else part.args):
            operand = value.args[place]
            if inner in bound or inner in reason.variables:
                operand = bound.setdefault(inner, operand)
            else:
                within = Around(value, place, around)
                operand = yield self._convert(operand, reason.at[inner], within)
                operand = yield self._shape(operand, inner, reason, bound, within)
            value = _with(value, place, operand)
        if part not in reason.variables:
            self._terms.setdefault(value, reason.at[part])
        bound[part] = value
        return value

    def _build(self, target: Value, reason: Reason, bound: dict[Value, Value]) -> Value:
        for part, term in reason.at.items():
            if part in reason.variables:
                bound.setdefault(part, term)
            elif part not in bound:
                bound[part] = value = part.head(*[bound[x] for x in part.args])
                self._terms.setdefault(value, value if value in self.closure.root else term)
        return bound[target]


def _ends(reason: Reason, towards: Value) -> tuple[Value, Value, bool]:
    """The patterns that a link leads from and to, and whether that is the rule's left to right."""
    _, forward, source, target = reason.step
    if reason.at[target] is towards:
        return source, target, forward
    return target, source, not forward


def _with(term: Value, place: int, operand: Value) -> Value:
    return term.head(*term.args[:place], operand, *term.args[place + 1 :])
