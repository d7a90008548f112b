"""Checks that equations are instances of rules, and that they make terms equal."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from eqsat import rewrite
from eqsat.checking.certificate.model import Equation, Move, Rejected, demand, demand_sound
from eqsat.checking.statement import statement
from eqsat.ir import Head, Value
from eqsat.rewrite import Context, Instance, LoopMove, Numerics, Rule
from eqsat.rewrite.equation import match
from eqsat.rewrite.facts import Fact, facts, hides_infinite_factor
from eqsat.rewrite.floats import regroups
from eqsat.rewrite.move import REGROUP_SUM
from eqsat.rewrite.pattern import operand_of
from eqsat.rewrite.sums import is_regrouping, summed_by

_DOUBTS = {
    Fact.NONZERO: "may be zero or subnormal",
    Fact.FINITE: "may be infinite",
    Fact.FEW_TERMS: "is a long sum in 16 bits already",
}


class Equations:
    def __init__(self, rules: Sequence[Rule | rewrite.Move], numerics: Numerics) -> None:
        self.rules = {x.name: x for x in rules if isinstance(x, Rule)}
        self.moves = {x.name: x for x in rules if isinstance(x, LoopMove)}
        self.numerics = numerics
        self.count = 0
        self._scalings = 0  # equations that took a factor to be finite
        self._derived: defaultdict[tuple[str, bool, Head], list[Instance]] = defaultdict(list)

    def allow(self, exact: bool, what: str) -> None:
        lenient = self.numerics is Numerics.REASSOCIATE
        demand(exact or lenient, f"{what} may change bits, which exact numerics forbids")

    @contextlib.contextmanager
    def within(self, at: Value) -> Iterator[None]:
        """For equations in the regions of ``at``, which take their parameters to be finite."""
        before = self._scalings
        yield
        if self._scalings > before:
            demand_sound(not hides_infinite_factor(at), "a factor from outside may be infinite")

    def require_equal(self, move: Move, first: Sequence[Value], second: Sequence[Value]) -> None:
        known = _Classes()
        for number, equation in enumerate(move.equations, 1):
            known.add([equation.source, equation.target, *equation.witnesses])
            try:
                self._justify(equation, Context(move.groups), known)
            except Rejected as why:
                raise Rejected(f"equation {number} ({equation.rule[:80]}): {why}") from None
            known.union(equation.source, equation.target)
        self.count += len(move.equations)
        known.add([*first, *second])
        demand(
            list(map(known.find, first)) == list(map(known.find, second)),
            "its equations do not join the results before it to those after it",
        )

    def _justify(self, equation: Equation, context: Context, known: "_Classes") -> None:
        _, _, source, target, _ = equation
        if equation.rule == REGROUP_SUM.name:
            reducer = summed_by(source)
            demand(is_regrouping(source, target), "the two sums have different terms")
            assert reducer is not None
            demand_sound(regroups(reducer, source.dtype), "a partial sum may overflow")
            return self.allow(reducer.exact(source.dtype), "it")
        demand(equation.rule in self.rules, "there is no such rule; give its file with --rules")
        why, unsound = "the rule does not rewrite the one term to the other", None
        # Equality is symmetric, and one side may show too little for the rule to be found from it.
        turned = equation._replace(forward=not equation.forward, source=target, target=source)
        for way, instance in (
            (x, i) for x in (equation, turned) for i in self._instances(x, context)
        ):
            bound: dict[Value, Value] = {}
            if match(instance.source, way.source, bound) and match(
                instance.target, way.target, bound
            ):
                doubts = [fact for x, fact in instance.known if not known.facts(bound[x]) & fact]
                if any(known.varies(bound[x]) & mask for x, mask in instance.uniform):
                    why = "an operand is not known to be replicated"
                elif doubts:
                    unsound = f"an operand {_DOUBTS[doubts[0]]}"
                else:
                    self._scalings += any(fact is Fact.FINITE for _, fact in instance.known)
                    return self.allow(instance.exact, "it")
        failed = (guard for x in (equation, turned) for guard in self._failed_guards(x, context))
        unsound = unsound or next((f"its guard `{guard}` fails" for guard in failed), None)
        demand_sound(unsound is None, str(unsound))
        raise Rejected(why)

    def _failed_guards(self, equation: Equation, context: Context) -> Iterator[str]:
        """Those that keep the rule's function from giving this very equation."""
        rule = self.rules[equation.rule]
        direction = rule.directions[not equation.forward]
        pattern, terms = direction.pattern, (equation.source, equation.target)
        for heads in pattern.matches(equation.source, operand_of) if pattern else ():
            for equal in direction.equations(heads, context):
                sides = (equal.lhs, equal.rhs) if equation.forward else (equal.rhs, equal.lhs)
                bound: dict[Value, Value] = {}
                if all(match(side, term, bound) for side, term in zip(sides, terms, strict=True)):
                    yield from (statement(rule).guard(i) for i, x in enumerate(equal.when) if not x)

    def _instances(self, equation: Equation, context: Context) -> Iterator[Instance]:
        """What the rule's own function gives for such a term. Layers repeat, so they are kept."""
        derived = self._derived[equation.rule, equation.forward, equation.source.head]
        yield from derived
        direction = self.rules[equation.rule].directions[not equation.forward]
        for instance, _ in direction.at(equation.source, context):
            derived.append(instance)
            yield instance


class _Classes:
    """A congruence closure.

    A class varies along a digit only if each of its terms may, and has the facts that any shows.
    """

    def __init__(self) -> None:
        self._parent: dict[Value, Value] = {}
        self._varies: dict[Value, int] = {}
        self._facts: dict[Value, int] = {}
        self._users: dict[Value, list[Value]] = {}
        self._table: dict[tuple[Head, tuple[Value, ...]], Value] = {}

    def find(self, value: Value) -> Value:
        while (parent := self._parent[value]) is not value:
            value = parent
        return value

    def varies(self, value: Value) -> int:
        return self._varies[self.find(value)]

    def facts(self, value: Value) -> int:
        return self._facts[self.find(value)]

    def add(self, terms: Iterable[Value]) -> None:
        stack = list(terms)
        while stack:
            if missing := [x for x in stack[-1].args if x not in self._parent]:
                stack += missing
            elif (term := stack.pop()) not in self._parent:
                self._parent[term], self._varies[term], self._users[term] = term, term.varies, []
                self._facts[term] = facts(term)
                for x in term.args:
                    self._users[self.find(x)].append(term)
                self.union(term, self._twin(term))

    def union(self, a: Value, b: Value) -> None:
        worklist = [(a, b)]
        while worklist:
            a, b = map(self.find, worklist.pop())
            if a is not b:
                a, b = (b, a) if len(self._users[a]) > len(self._users[b]) else (a, b)
                self._parent[a] = b
                self._varies[b] &= self._varies[a]
                self._facts[b] |= self._facts[a]
                self._users[b] += self._users[a]
                worklist += [(user, self._twin(user)) for user in self._users.pop(a)]

    def _twin(self, term: Value) -> Value:
        return self._table.setdefault((term.head, tuple(map(self.find, term.args))), term)
