"""Gathering a tensor again for a late user, instead of holding it since an early one."""

import bisect
import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from eqsat import ir
from eqsat.ir import Block, Value
from eqsat.search.history import Regathered
from eqsat.search.state import Candidate, Search

_VIEWS = (ir.Convert, ir.Transpose, ir.Reshape)


class Use(NamedTuple):
    """Operand ``gathered`` of ``user`` could be gathered anew once operand ``trigger`` exists."""

    user: Value
    gathered: int
    trigger: int


def fewest_within(search: Search, start: Candidate, limit: float) -> Candidate:
    """``start`` with the fewest new gathers that meet the limit, or that come closest to it."""
    uses = _allowed_uses(search, start)

    @functools.cache
    def peak(count: int) -> int:
        return search.cost_of(_with_gathers(search, start, uses[:count]).function).peak_bytes

    if peak(0) <= limit:
        return start
    goal = max(limit, min(peak(0), peak(len(uses))))
    count = 0
    if peak(0) > goal:
        count = bisect.bisect(range(len(uses)), False, key=lambda count: peak(count) <= goal)
    return _with_gathers(search, start, uses[:count])


def in_steps(search: Search, start: Candidate, steps: int) -> Iterator[Candidate]:
    """``start`` with ever more new gathers, from none to all."""
    uses = _allowed_uses(search, start)
    for count in sorted({math.ceil(len(uses) * i / steps) for i in range(steps + 1)}):
        yield _with_gathers(search, start, uses[:count])


def _allowed_uses(search: Search, start: Candidate) -> list[Use]:
    settings = search.settings
    allowed = settings.target.expresses_barriers and settings.makes(Regathered.rule)
    return late_uses(start.block) if allowed else []


def _with_gathers(search: Search, start: Candidate, uses: Sequence[Use]) -> Candidate:
    with search.settings.phase("regather"):
        return start.then(regather(start.block, uses))


def late_uses(block: Block) -> list[Use]:
    """Those that free the most memory for the longest come first."""
    depth: dict[Value, int] = {}  # products and loops before each value: a rough clock
    gather: dict[Value, Value] = {}  # of which each value is a view
    uses: dict[Value, list[tuple[int, Value, int]]] = {}
    for value in block.values:
        op, args = value.op, value.args
        now = max([depth[x] for x in args], default=0)
        depth[value] = now + 1 if isinstance(op, ir.Bilinear | ir.While) else now
        if isinstance(op, _VIEWS) and args[0] in gather:
            gather[value] = gather[args[0]]
            continue
        for i, x in enumerate(args):
            if x in gather:
                uses.setdefault(gather[x], []).append((now, value, i))
        if isinstance(op, ir.AllGather):
            gather[value] = value
    found = []
    for source, users in uses.items():
        previous = min(time for time, _, _ in users)
        for time, user, i in sorted(users, key=lambda use: use[0]):
            trigger = max(range(len(user.args)), key=lambda k: depth[user.args[k]])
            if time > previous and trigger != i and user.args[trigger].type.is_tensor:
                found.append((source.type.bytes * (time - previous), Use(user, i, trigger)))
            previous = time
    return [use for _, use in sorted(found, key=lambda pair: -pair[0])]


def regather(block: Block, uses: Sequence[Use]) -> Regathered:
    """A barrier ties each new gather to its trigger, so no compiler merges it with the old one."""
    uses_of: dict[Value, list[Use]] = {}
    for use in uses:
        uses_of.setdefault(use.user, []).append(use)
    new: dict[Value, Value] = {}
    barriers = []
    for value in block.values:
        args = [new[x] for x in value.args]
        for _, i, trigger in uses_of.get(value, ()):
            chain = [value.args[i]]
            while not isinstance(chain[-1].op, ir.AllGather):
                chain.append(chain[-1].args[0])
            barriers.append(ir.Barrier()(new[chain[-1].args[0]], args[trigger]))
            args[i], args[trigger] = ir.parts(barriers[-1])
            for step in reversed(chain):
                args[i] = step.head(args[i])
        new[value] = value.head(*args)
    return Regathered(block, block.with_roots([new[x] for x in block.roots]), tuple(barriers))
