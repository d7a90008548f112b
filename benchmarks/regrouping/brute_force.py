"""Every term that the textbook identities reach from a term. It shares no code with the rules."""

import functools

from eqsat import ir

from .expressions import AXES, UNARY

T, ALL_REDUCE = UNARY["transpose"], UNARY["all_reduce"]


def equal_terms(term, most):
    """With one order for the operands of sums and products. None if there are over ``most``."""
    numbers = {}

    @functools.cache
    def ordered(value):
        operands = [ordered(x) for x in value.args]
        if isinstance(value.op, ir.Add | ir.Multiply):
            operands.sort(key=lambda x: numbers.setdefault(x, len(numbers)))
        return value.head(*operands)

    @functools.cache
    def neighbours(value):
        found = list(_at_the_top(value))
        for i, x in enumerate(value.args):
            found += [value.head(*value.args[:i], y, *value.args[i + 1 :]) for y in neighbours(x)]
        return list(dict.fromkeys(map(ordered, found)))

    terms = [ordered(term)]
    seen = set(terms)
    for known in terms:
        terms += (new := [x for x in neighbours(known) if x not in seen])
        seen.update(new)
        if len(terms) > most:
            return None
    return terms


def _at_the_top(value):
    if len(value.args) == 1:
        yield from _into_operands(value.op, value.args[0])
    elif len(value.args) == 2:
        yield from _regrouped(value.op, *value.args)
        yield from _out_of_operands(value.op, *value.args)


def _regrouped(op, a, b):
    if isinstance(op, ir.Dot):
        if isinstance(a.op, ir.Dot):
            yield a.args[0] @ (a.args[1] @ b)
        if isinstance(b.op, ir.Dot):
            yield (a @ b.args[0]) @ b.args[1]
    else:
        for inner, other in (a, b), (b, a):
            if inner.op == op:
                x, y = inner.args
                yield from (op(x, op(y, other)), op(y, op(x, other)))
    if isinstance(op, ir.Dot | ir.Multiply):
        if isinstance(a.op, ir.Add):
            yield op(a.args[0], b) + op(a.args[1], b)
        if isinstance(b.op, ir.Add):
            yield op(a, b.args[0]) + op(a, b.args[1])
    elif a.op == b.op and isinstance(a.op, ir.Dot | ir.Multiply):
        orders = [1, -1] if isinstance(a.op, ir.Multiply) else [1]
        for (x, v), (y, w) in ((a.args[::i], b.args[::j]) for i in orders for j in orders):
            if v is w:
                yield a.op(x + y, w)
            if x is y:
                yield a.op(x, v + w)


def _into_operands(op, x):
    """A transpose or a collective of a result, as the same op on transposed or moved operands."""
    if isinstance(op, ir.Transpose) and isinstance(x.op, ir.Transpose):
        yield x.args[0]
    if isinstance(op, ir.Transpose) and isinstance(x.op, ir.Dot):
        yield T(x.args[1]) @ T(x.args[0])
    if {type(op), type(x.op)} == {ir.Transpose, ir.AllReduce}:
        yield x.op(op(x.args[0]))
    if _crosses(op, x.op):
        yield x.op(op(x.args[0]), op(x.args[1]))
    if isinstance(op, ir.AllReduce) and isinstance(x.op, ir.Dot | ir.Multiply):
        a, b = x.args
        if _is_replicated(b):
            yield x.op(ALL_REDUCE(a), b)
        if _is_replicated(a):
            yield x.op(a, ALL_REDUCE(b))


def _out_of_operands(op, a, b):
    if a.op == b.op and len(a.args) == 1 and _crosses(a.op, op):
        yield a.op(op(a.args[0], b.args[0]))
    if isinstance(op, ir.Dot) and isinstance(a.op, ir.Transpose) and a.op == b.op:
        yield T(b.args[0] @ a.args[0])
    if isinstance(op, ir.Dot | ir.Multiply):
        if isinstance(a.op, ir.AllReduce) and _is_replicated(b):
            yield ALL_REDUCE(op(a.args[0], b))
        if isinstance(b.op, ir.AllReduce) and _is_replicated(a):
            yield ALL_REDUCE(op(a, b.args[0]))


def _crosses(unary, binary):
    only_moves = isinstance(unary, ir.Transpose | ir.AllGather)
    return isinstance(binary, ir.Add) or (only_moves and isinstance(binary, ir.Multiply))


def _is_replicated(value):
    return not value.varies & AXES.mask
