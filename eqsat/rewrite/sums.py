"""Sums of many terms, and when two of them differ only in their grouping and order."""

from collections import Counter

from eqsat import ir
from eqsat.ir import Reducer, Value


def is_regrouping(source: Value, target: Value) -> bool:
    """Whether two sums add and subtract the same terms equally often. Nothing cancels."""
    reducer = summed_by(source)
    same = reducer is not None and summed_by(target) is reducer
    return same and _terms(source) == _terms(target)


def cancels(value: Value) -> bool:
    """Whether it is a float sum that both adds and subtracts some term.

    Such a sum may be there to measure a rounding, as in Kahan's summation. Regrouped, it is zero.
    """
    if summed_by(value) is not ir.SUM or not value.dtype.is_float:
        return False
    counts = _terms(value)
    return any(counts[term, False] and counts[term, True] for term, _ in counts)


def _terms(total: Value) -> Counter[tuple[Value, bool]]:
    """Counts from the top down, so that a shared partial sum is opened once."""
    reducer, waiting, stack = summed_by(total), Counter[Value](), [total]
    while stack:
        operands = [x for x in stack.pop().args if summed_by(x) is reducer]
        stack += dict.fromkeys(x for x in operands if x not in waiting)
        waiting.update(operands)
    counts, ready = Counter({(total, False): 1}), [total]
    for value in ready:
        added, subtracted = (counts.pop((value, negated), 0) for negated in (False, True))
        for place, x in enumerate(value.args):
            flips = place == 1 and isinstance(value.op, ir.Subtract)
            counts[x, flips] += added
            counts[x, not flips] += subtracted
            waiting[x] -= 1
            if not waiting[x]:
                ready.append(x)
    return counts


def summed_by(value: Value) -> Reducer | None:
    """The reducer of the sum that a value is. A maximum counts as a sum, but no product does."""
    if isinstance(value.op, ir.Combining):
        return None if value.op.reducer is ir.PRODUCT else value.op.reducer
    return ir.SUM if isinstance(value.op, ir.Subtract) else None
