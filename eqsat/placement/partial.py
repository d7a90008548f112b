"""Partial values: where a reduction over ranks could happen instead, later or earlier.

Each value gets one local term that is ``Partial`` in it. Keeping every such term would multiply
them at each sum.
"""

from collections.abc import Container, Iterable, Iterator, Mapping
from typing import NamedTuple

from eqsat import ir
from eqsat.ir import Axes, Reducer, Value
from eqsat.placement.placements import Partial, is_zero, to_global, to_partial_sum
from eqsat.rewrite import Linear
from eqsat.rewrite.facts import Fact, shows
from eqsat.rewrite.floats import regroups


class PartialValue(NamedTuple):
    """A value before its reduction."""

    local: Value
    reducer: Reducer
    deferred: tuple[Value, ...] = ()  # the value's operands whose reductions wait for this one
    joined: tuple[Value, ...] = ()  # its replicated operands, each as a partial sum


class PartialValues:
    """``partials`` has each value up to which an all_reduce over ``axes`` can wait."""

    def __init__(self, axes: Axes, used_once: Container[Value] = ()) -> None:
        """A replicated operand may join the partial sum of one that is ``used_once``."""
        self.axes, self.used_once = axes.sorted(), used_once
        self.partials: dict[Value, PartialValue] = {}

    def defer(self, values: Iterable[Value], equal: Mapping[Value, Value]) -> None:
        """Carry reductions forward through these values, which come operands first."""
        partials = self.partials
        for value in values:
            op, replicated = value.op, not value.varies & self.axes.mask
            if isinstance(op, ir.AllReduce) and op.axes == self.axes:
                partials[value] = PartialValue(value.args[0], op.reducer)
            elif replicated and (partial := self._from_operands(value)):
                partials[value] = partial
            if value in partials and value in equal:
                local, reducer, *_ = partials[value]
                partials.setdefault(equal[value], PartialValue(local, reducer, (value,)))

    def later(self) -> list[Value]:
        """Deferred reductions that merge with another or move less, and those that lead to them."""
        useful: set[Value] = set()
        for value, partial in reversed(self.partials.items()):
            shrinks = any(value.type.bytes < x.type.bytes for x in partial.deferred)
            merges = len(partial.deferred) > 1 and not self.used_once
            if value in useful or shrinks or merges:
                useful.update([value, *partial.deferred])
        return self.terms([value for value in self.partials if value in useful])

    def terms(self, values: Iterable[Value]) -> list[Value]:
        """What the rules need in the e-graph to defer the reductions of these values."""
        found = []
        for value in values:
            total = self.reduced(value)
            found += [total, *map(total.op, self.partials[value].joined)]
        return found

    def reduced(self, value: Value) -> Value:
        """The value, with its reduction last."""
        partial = self.partials[value]
        return to_global(partial.local, self.axes, Partial(partial.reducer))

    def earlier(self) -> Iterator[tuple[Value, Value]]:
        """Each all_reduce, and the same with the reduction moved before the op that it is of."""
        seen: set[Value] = set()
        stack = [value for value, partial in self.partials.items() if not partial.deferred]
        while stack:
            total = stack.pop()
            reduction, (value,) = total.op, total.args
            assert isinstance(reduction, ir.AllReduce)
            if total in seen:
                continue
            seen.add(total)
            varying = {i for i, x in enumerate(value.args) if x.varies & self.axes.mask}
            for linear in self._linear_operands(value, reduction.reducer):
                if varying and varying <= set(linear):
                    args = [reduction(x) if i in linear else x for i, x in enumerate(value.args)]
                    stack += [args[i] for i in linear]
                    yield total, value.head(*args)
                    break

    def _linear_operands(self, value: Value, reducer: Reducer) -> Iterator[list[int]]:
        """Each set of operands whose reduction the value's op can cross."""
        for f in Linear.of(value.head, reducer, self.axes):
            if f.apart and f.allows(value.args):
                yield [i for i, reduced in enumerate(f.reducers) if reduced]

    def _from_operands(self, value: Value) -> PartialValue | None:
        """The value before the reduction of its largest partial operand, if its op allows that."""
        op, partials = value.op, self.partials
        if partials.keys().isdisjoint(value.args):
            return None
        largest = max((x for x in value.args if x in partials), key=lambda x: x.type.bytes)
        local, reducer, *_ = partials[largest]
        if isinstance(op, ir.Convert):
            widens = reducer is ir.SUM and largest.dtype.is_float and op.dtype.holds(largest.dtype)
            if widens and regroups(reducer, largest.dtype):
                return PartialValue(ir.Widen(op.dtype)(local), reducer, (largest,))
            return None
        may_join = reducer is ir.SUM and largest in self.used_once
        for linear in self._linear_operands(value, reducer):
            if any(x is largest and i not in linear for i, x in enumerate(value.args)):
                continue  # the reduced value is needed all the same
            operands, deferred, joined = list(value.args), [], []
            for i in linear:
                if (x := value.args[i]) in partials and partials[x].reducer is reducer:
                    operands[i] = partials[x].local
                    deferred.append(x)
                elif is_zero(x) or (may_join and _joins_unchanged(x, op)):
                    operands[i] = to_partial_sum(x, self.axes)
                    joined.append(operands[i])
                else:
                    break
            else:
                adds = isinstance(op, ir.Add | ir.Subtract) and len(deferred) > 1
                if adds and not all(shows(x, Fact.FEW_TERMS) for x in operands):
                    return None
                distinct = tuple(dict.fromkeys(deferred))
                return PartialValue(value.head(*operands), reducer, distinct, tuple(joined))
        return None


def _joins_unchanged(value: Value, user: ir.Op) -> bool:
    """Whether a replicated value can become a term of a sum, and lose nothing by it."""
    return isinstance(user, ir.Add | ir.Subtract) or shows(value, Fact.NONZERO)
