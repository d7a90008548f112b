"""What can be known about a ``while`` without running it."""

from typing import NamedTuple

import numpy as np

from eqsat.ir.ops.control import While
from eqsat.ir.ops.elementwise import Add, Compare
from eqsat.ir.ops.leaves import splat
from eqsat.ir.value import Value


class Counter(NamedTuple):
    """The part of a loop's state that counts its iterations."""

    part: int
    start: int
    step: int
    trips: int


def invariants(loop: While) -> list[int]:
    """The parts of the state that no iteration changes."""
    body = loop.regions[1]
    return [i for i, (p, r) in enumerate(zip(body.params, body.results, strict=True)) if p is r]


def counter(loop: Value) -> Counter | None:
    """The counter of a loop that runs while ``i < limit``, adding a constant to ``i``."""
    assert isinstance(loop.op, While)
    condition, body = loop.op.regions
    (test,) = condition.results
    if test.op != Compare("lt") or test.args[0] not in condition.params:
        return None
    index = condition.params.index(test.args[0])
    update = body.results[index]
    if not (update.dtype.is_integer and update.op == Add() and body.params[index] in update.args):
        return None
    fixed = {b.params[i]: loop.args[i] for i in invariants(loop.op) for b in (condition, body)}
    increment = update.args[1] if update.args[0] is body.params[index] else update.args[0]
    known = [splat(fixed.get(x, x)) for x in (increment, test.args[1])] + [splat(loop.args[index])]
    numbers = [int(number) for number in known if number is not None]
    if len(numbers) < len(known):
        return None
    step, limit, start = numbers
    if step <= 0 or limit + step - 1 > np.iinfo(update.dtype.numpy).max:
        return None
    return Counter(index, start, step, max(0, -((start - limit) // step)))
