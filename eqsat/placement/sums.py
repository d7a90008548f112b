"""Regrouping a long sum so that the terms that wait for the same reduction are together.

Associativity and commutativity would reach the same grouping, among exponentially many.
"""

import functools
from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from typing import NamedTuple

from eqsat import ir
from eqsat.ir import Reducer, Value
from eqsat.rewrite import Regrouping
from eqsat.rewrite.floats import regroups
from eqsat.rewrite.sums import summed_by


class Term(NamedTuple):
    value: Value
    negated: bool


def regroup(
    values: Sequence[Value], roots: Sequence[Value], partial: Container[Value]
) -> Iterator[Regrouping]:
    """For each sum among ``values`` with several partial terms apart, one with them together."""
    uses = Counter([*roots, *(x for value in values for x in value.args)])
    inner = {
        x
        for v in values
        if summed_by(v)
        for x in v.args
        if uses[x] == 1 and summed_by(x) is summed_by(v)
    }
    for value in values:
        if (reducer := summed_by(value)) and value not in inner and value not in partial:
            terms = _terms(value, lambda x: x in inner and x not in partial)
            waiting = [term for term in terms if term.value in partial]
            if 1 < len(waiting) < len(terms) and regroups(reducer, value.dtype):
                rest = _total([term for term in terms if term.value not in partial], reducer)
                total, negated = _total([rest, _total(waiting, reducer)], reducer)
                if not negated:
                    yield Regrouping(value, total)


def _terms(root: Value, opens: Callable[[Value], bool]) -> list[Term]:
    terms, stack = [], [(root, False)]
    while stack:
        value, negated = stack.pop()
        if value is root or opens(value):
            left, right = value.args
            stack += [(right, negated != isinstance(value.op, ir.Subtract)), (left, negated)]
        else:
            terms.append(Term(value, negated))
    return terms


def _total(terms: Sequence[Term], reducer: Reducer) -> Term:
    def join(a: Term, b: Term) -> Term:
        if a.negated == b.negated:
            return Term(reducer.op(a.value, b.value), a.negated)
        return Term(b.value - a.value if a.negated else a.value - b.value, False)

    return functools.reduce(join, terms)
