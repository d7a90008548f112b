"""Where a reduction over ranks could happen instead: later, or earlier.

Each value gets one term for "itself before its reduction". Keeping every such term would multiply
them at each sum.
"""

from collections.abc import Container, Iterable, Iterator, Mapping
from typing import NamedTuple

from eqsat import ir
from eqsat.ir import Axes, Reducer, Value
from eqsat.rewrite import Linear
from eqsat.rewrite.facts import Fact, shows
from eqsat.rewrite.floats import regroups


class Partial(NamedTuple):
    """What gives a value once it is reduced."""

    term: Value
    reducer: Reducer
    operands: tuple[Value, ...]  # those of the value's operands whose reduction it defers
    joined: tuple[Value, ...] = ()  # terms of operands that had no reduction, and joined this one


class Pending:
    def __init__(self, axes: Axes, private: Container[Value] = ()) -> None:
        """A replicated value may join the sum of one that is ``private``: has no other user."""
        self.axes, self.private = axes.sorted(), private
        self.partials: dict[Value, Partial] = {}

    def defer(self, values: Iterable[Value], restates: Mapping[Value, Value]) -> None:
        """Carry reductions forward through these values, which come operands first."""
        partials, mask = self.partials, self.axes.mask
        for value in values:
            op = value.op
            if isinstance(op, ir.AllReduce) and op.axes == self.axes:
                partials[value] = Partial(value.args[0], op.reducer, ())
            elif not (value.varies & mask or partials.keys().isdisjoint(value.args)):
                partial = self._through(value)
                if partial:
                    partials[value] = partial
            if value in partials and value in restates:
                partials.setdefault(
                    restates[value], partials[value]._replace(operands=(value,), joined=())
                )

    def later(self) -> list[Value]:
        """Deferred reductions that merge with another or move less, and those that lead to them."""
        useful: set[Value] = set()
        for value, partial in reversed(self.partials.items()):
            shrinks = any(value.type.bytes < x.type.bytes for x in partial.operands)
            if value in useful or shrinks or (len(partial.operands) > 1 and not self.private):
                useful.add(value)
                useful.update(partial.operands)
        return self.terms([value for value in self.partials if value in useful])

    def terms(self, values: Iterable[Value]) -> list[Value]:
        """What the rules need in the e-graph to defer the reductions of these values."""
        found = []
        for value in values:
            total = self.reduced(value)
            found += [total, *map(total.op, self.partials[value].joined)]
        return found

    def reduced(self, value: Value) -> Value:
        partial = self.partials[value]
        return ir.all_reduce(partial.term, self.axes, partial.reducer)

    def earlier(self, reductions: Iterable[Value]) -> Iterator[tuple[Value, Value]]:
        """Each all_reduce, and the same with the reduction moved before the op that it is of."""
        seen: set[Value] = set()
        stack = list(reductions)
        while stack:
            total = stack.pop()
            reduction, (value,) = total.op, total.args
            assert isinstance(reduction, ir.AllReduce)
            if total in seen:
                continue
            seen.add(total)
            varying = {i for i, x in enumerate(value.args) if x.varies & self.axes.mask}
            for group in self._groups(value, reduction.reducer):
                if varying and varying <= set(group):
                    operands = [reduction(x) if i in group else x for i, x in enumerate(value.args)]
                    stack += [operands[i] for i in group]
                    yield total, value.head(*operands)
                    break

    def _groups(self, value: Value, reducer: Reducer) -> Iterator[list[int]]:
        """Each set of operands whose reduction the value's op can cross."""
        for f in Linear.of(value.head, reducer, self.axes):
            if f.apart and f.allows(value.args):
                yield [i for i, reduced in enumerate(f.reducers) if reduced]

    def _through(self, value: Value) -> Partial | None:
        op, partials = value.op, self.partials
        largest = max((x for x in value.args if x in partials), key=lambda x: x.type.bytes)
        reducer = partials[largest].reducer
        if isinstance(op, ir.Convert):
            widens = reducer is ir.SUM and largest.dtype.is_float and op.dtype.holds(largest.dtype)
            return (
                Partial(ir.Widen(op.dtype)(partials[largest].term), reducer, (largest,))
                if widens and regroups(reducer, largest.dtype)
                else None
            )
        for group in self._groups(value, reducer):
            fixed = [x for i, x in enumerate(value.args) if i not in group]
            if largest in fixed:
                continue  # the reduced value is needed all the same
            operands, deferred, joined = list(value.args), [], []
            for i in group:
                if (x := value.args[i]) in partials and partials[x].reducer is reducer:
                    operands[i] = partials[x].term
                    deferred.append(x)
                elif _is_zero(x) or (
                    reducer is ir.SUM and largest in self.private and _joins(x, op)
                ):
                    operands[i] = as_terms(x, self.axes)
                    joined.append(operands[i])
                else:
                    break
            else:
                adds = isinstance(op, ir.Add | ir.Subtract) and len(deferred) > 1
                if adds and not all(shows(x, Fact.FEW_TERMS) for x in operands):
                    return None
                deferred = list(dict.fromkeys(deferred))
                return Partial(value.head(*operands), reducer, tuple(deferred), tuple(joined))
        return None


def as_terms(total: Value, axes: Axes) -> Value:
    """Terms that sum over ``axes`` to a value that every rank holds."""
    if _is_zero(total):
        return total
    return ir.Select()(ir.is_first_rank(total.shape, axes), total, ir.full(total.type, 0))


def _joins(value: Value, user: ir.Op) -> bool:
    """Whether a replicated value can become a term of a sum, and lose nothing by it."""
    return isinstance(user, ir.Add | ir.Subtract) or shows(value, Fact.NONZERO)


def _is_zero(value: Value) -> bool:
    return isinstance(value.op, ir.Constant) and not any(value.op.data)
