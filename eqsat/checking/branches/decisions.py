"""The ops at which a program's inputs decide between branches.

A branch is a number: false (0) or true (1) for a test or a select, the operand that a maximum,
minimum or clamp gives, negative (0) or positive (1) for abs and sign, and the region of a case.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from eqsat import ir
from eqsat.checking.branches import ranges
from eqsat.checking.branches.ranges import Range
from eqsat.checking.widen import is_float, widen_array
from eqsat.ir import Array, Block, Value

TIE = -1  # beside its branches: the operands of a comparison are equal
_CLEARLY = 1e-4  # a clip that moves a float by a smaller share than this shows nothing

Path: TypeAlias = tuple[tuple[Value, int], ...]  # the ops around a block, and which region of each
Guard: TypeAlias = tuple[Value, bool]  # a select's condition, and what it must be


class Site(NamedTuple):
    path: Path
    value: Value


@dataclass(frozen=True)
class Decision:
    site: Site
    branches: frozenset[int]  # without those that no input can reach
    params: frozenset[int]  # the function's parameters that it depends on
    fixed: tuple[bool, ...]  # for each operand, whether it depends on none
    guards: frozenset[Guard]  # under which alone an element of it is used

    @property
    def op(self) -> ir.Op:
        return self.site.value.op


def is_test(value: Value) -> bool:
    return isinstance(value.op, ir.Compare | ir.IsFinite)


def has_condition(value: Value) -> bool:
    """Whether its first operand says which branch is taken."""
    counts = isinstance(value.op, ir.Convert) and value.args[0].dtype is ir.BOOL
    return counts or isinstance(value.op, ir.Select | ir.Case)


def gives_its_branch(value: Value) -> bool:
    return is_test(value) or (isinstance(value.op, ir.And | ir.Or) and value.dtype is ir.BOOL)


def find(block: Block) -> dict[Site, Decision]:
    """Masks that are constant, or follow the rank or a loop's counter, are no decisions."""
    found: dict[Site, Decision] = {}
    _visit(block, (), [frozenset({i}) for i in range(len(block.params))], found)
    return found


def unwatched(block: Block) -> dict[Block, str]:
    """The bodies that compare with a constant and are not run op by op, with their ops' names."""
    bodies = {}
    for value in ir.nested_values(block):
        if isinstance(value.op, ir.Fold):
            bodies[value.op.body] = value.op.name
        elif isinstance(value.op, ir.Opaque):
            bodies |= dict.fromkeys(value.op.regions, value.op.spelling)
    return {body: name for body, name in bodies.items() if any(map(_has_threshold, body.values))}


def _has_threshold(value: Value) -> bool:
    """Zero aside, which ordinary inputs lie on both sides of."""
    compares = isinstance(value.op, ir.Compare | ir.Maximum | ir.Minimum | ir.Clamp)
    return compares and any(constant(x) not in (None, 0) for x in value.args)


def constant(value: Value) -> float | None:
    """The number that all of its elements are."""
    while isinstance(value.op, ir.Broadcast | ir.Reshape | ir.Convert):
        value = value.args[0]
    number = ir.splat(value)
    return None if number is None else float(np.real(widen_array(number)))


def _visit(
    block: Block, path: Path, args: Sequence[frozenset[int]], found: dict[Site, Decision]
) -> list[frozenset[int]]:
    """Note a block's decisions, and give the function's parameters that each result depends on."""
    needs = {param: [x] for param, x in zip(block.params, args, strict=True)}
    bounds: dict[Value, Range] = {}
    guards = _guards(block)
    for value in block.values:
        operands = [bounds[x] for x in value.args]
        bounds[value] = ranges.of(value, operands)
        if value in needs:
            continue
        if isinstance(value.op, ir.Get):
            needs[value] = [needs[value.args[0]][value.op.index]]
            continue
        xs = [needs[x][0] for x in value.args]
        needs[value] = _depends(value, path, xs, found)
        deciding = frozenset[int]().union(*(xs[:1] if has_condition(value) else xs))
        if deciding and len(branches := _branches(value, operands, bounds[value])) > 1:
            site, fixed = Site(path, value), tuple(not x for x in xs)
            found[site] = Decision(site, branches, deciding, fixed, guards[value])
    return [needs[x][0] for x in block.results]


def _depends(
    value: Value, path: Path, xs: list[frozenset[int]], found: dict[Site, Decision]
) -> list[frozenset[int]]:
    match op := value.op:
        case ir.Barrier() | ir.Batch():
            return xs
        case ir.While():
            while True:
                (going,) = _visit(op.regions[0], (*path, (value, 0)), xs, found)
                after = _visit(op.regions[1], (*path, (value, 1)), xs, found)
                state = [old | new | going for old, new in zip(xs, after, strict=True)]
                if state == xs:
                    return state
                xs = state
        case ir.Case():
            regions = enumerate(op.regions)
            results = [_visit(block, (*path, (value, i)), xs[1:], found) for i, block in regions]
            return [xs[0].union(*outcomes) for outcomes in zip(*results, strict=True)]
    return [frozenset[int]().union(*xs)] * max(1, len(value.type.parts))


def _branches(value: Value, xs: Sequence[Range], result: Range) -> frozenset[int]:
    op = value.op
    if isinstance(op, ir.Case):
        last = len(op.regions) - 1
        possible = [xs[0].low <= i <= xs[0].high for i in range(last)]
        possible.append(xs[0].low < 0 or xs[0].high >= last)
    elif has_condition(value) or gives_its_branch(value):
        low, high = xs[0] if has_condition(value) else result
        possible = [low == 0, high == 1]
    elif value.dtype is ir.BOOL or len(set(value.args)) < len(value.args):
        possible = []
    elif isinstance(op, ir.Maximum):
        possible = [xs[0].high > xs[1].low, xs[1].high > xs[0].low]
    elif isinstance(op, ir.Minimum):
        possible = [xs[0].low < xs[1].high, xs[1].low < xs[0].high]
    elif isinstance(op, ir.Clamp):
        possible = [xs[1].low < xs[0].high, True, xs[1].high > xs[2].low]
    elif isinstance(op, ir.Abs | ir.Sign):
        possible = [xs[0].low < 0, xs[0].high > 0]
    else:
        possible = []
    return frozenset(branch for branch, can in enumerate(possible) if can)


def _guards(block: Block) -> dict[Value, frozenset[Guard]]:
    guards = dict.fromkeys(block.roots, frozenset[Guard]())
    for value in reversed(block.values):
        own = guards.setdefault(value, frozenset())
        for slot, x in enumerate(value.args):
            here = own if isinstance(value.op, ir.Elementwise) else frozenset()
            if isinstance(value.op, ir.Select) and slot > 0:
                here |= {(value.args[0], slot == 1)}
            guards[x] = guards.get(x, here) & here
    return guards


def origins(condition: Value) -> set[Value]:
    """The tests that a condition or a case's index is made of, and any other value that it is."""
    found, seen, stack = set(), set(), [condition]
    while stack:
        if (value := stack.pop()) in seen:
            continue
        seen.add(value)
        passes_on = value.dtype is ir.BOOL or isinstance(value.op, ir.Convert | ir.Clamp)
        if is_test(value) or isinstance(value.op, ir.Param | ir.Get) or not passes_on:
            found.add(value)
        else:
            stack += value.args
    return {x for x in found if not isinstance(x.op, ir.Generated)}


def taken(value: Value, xs: Sequence[Array], result: Array) -> dict[int, Array]:
    """For each branch, the elements that take it."""
    op = value.op
    if isinstance(op, ir.Case):
        last = len(op.regions) - 1
        return {int(xs[0]) if 0 <= xs[0] < last else last: np.array(True)}
    if has_condition(value):
        return {0: ~xs[0], 1: xs[0]}
    if isinstance(op, ir.Compare):
        return {0: ~result, 1: result, TIE: xs[0] == xs[1]}
    if gives_its_branch(value):
        return {0: ~result, 1: result}
    if isinstance(op, ir.Maximum):
        return {0: _above(xs[0], xs[1]), 1: _above(xs[1], xs[0])}
    if isinstance(op, ir.Minimum):
        return {0: _above(xs[1], xs[0]), 1: _above(xs[0], xs[1])}
    if isinstance(op, ir.Clamp):
        return {0: _above(xs[0], xs[1]), 1: result == xs[1], 2: _above(xs[1], xs[2])}
    return {0: xs[0] < 0, 1: xs[0] > 0}


def _above(x: Array, y: Array) -> Array:
    if not is_float(x):
        return x > y
    x, y = widen_array(x), widen_array(y)
    return np.asarray(x - y > _CLEARLY * np.minimum(abs(x), abs(y)))
