"""Regrouping a long sum so that the terms that wait for the same reduction are together.

Associativity and commutativity would reach the same grouping, among exponentially many.
"""

import functools
from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence

from eqsat import ir
from eqsat.ir import Reducer, Value
from eqsat.rewrite import Step
from eqsat.rewrite.floats import regroups

REGROUP = "regroup_sum"

Term = tuple[Value, bool]  # and whether it is subtracted


def regroup(
    values: Sequence[Value], roots: Sequence[Value], pending: Container[Value]
) -> Iterator[Step]:
    """For each sum among ``values`` with several pending terms apart, one with them together."""
    uses = Counter([*roots, *(x for value in values for x in value.args)])
    inner = {
        x
        for v in values
        if _reducer(v)
        for x in v.args
        if uses[x] == 1 and _reducer(x) is _reducer(v)
    }
    for value in values:
        if (reducer := _reducer(value)) and value not in inner and value not in pending:
            terms = _terms(value, lambda x: x in inner and x not in pending)
            waiting = [term for term in terms if term[0] in pending]
            if 1 < len(waiting) < len(terms) and regroups(reducer, value.dtype):
                rest = _total([term for term in terms if term[0] not in pending], reducer)
                total, negated = _total([rest, _total(waiting, reducer)], reducer)
                if not negated:
                    yield Step(REGROUP, True, value, total)


def _reducer(value: Value) -> Reducer | None:
    if isinstance(value.op, ir.Combining):
        return None if value.op.reducer is ir.PRODUCT else value.op.reducer
    return ir.SUM if isinstance(value.op, ir.Subtract) else None


def _terms(root: Value, opens: Callable[[Value], bool]) -> list[Term]:
    terms, stack = [], [(root, False)]
    while stack:
        value, negated = stack.pop()
        if value is root or opens(value):
            left, right = value.args
            stack += [(right, negated != isinstance(value.op, ir.Subtract)), (left, negated)]
        else:
            terms.append((value, negated))
    return terms


def _total(terms: Sequence[Term], reducer: Reducer) -> Term:
    def join(a: Term, b: Term) -> Term:
        if a[1] == b[1]:
            return reducer.op(a[0], b[0]), a[1]
        return (b[0] - a[0] if a[1] else a[0] - b[0]), False

    return functools.reduce(join, terms)
