"""Equations between terms whose variables are ``Param`` values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from eqsat.ir import Axes, Param, Value
from eqsat.rewrite.facts import Fact, shows


class Replicated(NamedTuple):
    """A guard that holds if each of the variables is the same all along ``axes``."""

    variables: tuple[Value, ...]
    axes: Axes


def replicated(xs: Value | Sequence[Value], axes: Axes) -> Replicated:
    return Replicated(_several(xs), axes)


class Known(NamedTuple):
    """A guard that holds if the ops that make each of the variables show ``fact``."""

    variables: tuple[Value, ...]
    fact: Fact


def nonzero(xs: Value | Sequence[Value]) -> Known:
    return Known(_several(xs), Fact.NONZERO)


def finite(xs: Value | Sequence[Value]) -> Known:
    return Known(_several(xs), Fact.FINITE)


def few_terms(xs: Value | Sequence[Value]) -> Known:
    return Known(_several(xs), Fact.FEW_TERMS)


def _several(xs: Value | Sequence[Value]) -> tuple[Value, ...]:
    return (xs,) if isinstance(xs, Value) else tuple(xs)


Guard = bool | Replicated | Known


class Equal:
    """``lhs`` equals ``rhs`` on every rank if each guard in ``when`` holds.

    ``exact`` says whether it keeps every bit. ``worth`` is a trigger: where it is false the
    equation still holds, but is not worth a place in the e-graph.
    """

    def __init__(
        self,
        lhs: Value,
        rhs: Value,
        when: Guard | list[Guard] = True,
        *,
        exact: bool = True,
        worth: bool = True,
    ) -> None:
        self.lhs, self.rhs, self.exact, self.worth = lhs, rhs, exact, worth
        self.when = when if isinstance(when, list) else [when]
        self.arguments: tuple[object, ...] = ()  # that the rule's function was called with


@dataclass(frozen=True)
class Instance:
    """One direction of a rule for particular ops and types, with its guards on them met."""

    rule: str
    forward: bool
    source: Value
    target: Value
    uniform: tuple[tuple[Value, int], ...]  # variables, and the digits they must not vary along
    exact: bool
    worth: bool
    known: tuple[tuple[Value, Fact], ...] = ()  # variables, and what must be shown of each

    def bind(self, value: Value) -> dict[Value, Value] | None:
        """What the variables are if ``source`` is this very term. ``admits`` checks the guards."""
        bound: dict[Value, Value] = {}
        return bound if match(self.source, value, bound) else None

    def admits(self, bound: dict[Value, Value]) -> bool:
        varies = any(bound[variable].varies & mask for variable, mask in self.uniform)
        return not varies and all(shows(bound[variable], fact) for variable, fact in self.known)


class Step(NamedTuple):
    """An equation between two terms of a program, and the rule or move that justifies it."""

    rule: str
    forward: bool
    source: Value
    target: Value


def match(term: Value, value: Value, bound: dict[Value, Value]) -> bool:
    if isinstance(term.op, Param):
        return bound.setdefault(term, value) is value
    if term.head is not value.head:
        return False
    return all(match(t, v, bound) for t, v in zip(term.args, value.args, strict=True))


def ground(term: Value, bound: dict[Value, Value]) -> Value:
    """``term`` with its variables replaced."""
    if isinstance(term.op, Param):
        return bound[term]
    return term.head(*[ground(x, bound) for x in term.args])
