"""Finding out on a few layers of a large program where the search is worth its time.

This only steers the seeds, so a poor sample loses a saving and nothing else.
"""

import math
from collections import Counter, deque
from dataclasses import dataclass

from eqsat import ir, tuning
from eqsat.ir import Block, Function, Value


@dataclass(frozen=True)
class Sample:
    function: Function
    block: Block  # that it was taken from
    originals: dict[Value, Value]
    kinds: dict[Value, int]  # equal for values that repeat each other

    def focus(self, improved: Block) -> frozenset[Value]:
        """The values that repeat one which the search changed in the sample, and those nearby."""
        gone = Counter(map(_shape, self.function.body.values))
        gone.subtract(map(_shape, improved.values))
        touched = {x for v, x in self.originals.items() if gone[_shape(v)] > 0}
        # A change among fusible ops alone is one that a compiler would make, or undo.
        stack, changed = [x for x in touched if not x.op.fusible], set()
        while stack:
            changed.add(self.kinds[value := stack.pop()])
            touched.discard(value)
            stack += touched.intersection(_neighbours(self.block, value))
        found = {value for value, kind in self.kinds.items() if kind in changed}
        return frozenset(_around(self.block, found))


def sample(function: Function, effort: float) -> Sample | None:
    """The first few repeats of each part of a function, if that is much less than all of it."""
    block = function.body
    if len(block.values) <= tuning.SAMPLED_FROM * effort:
        return None
    kinds = _kinds(block)
    counts = Counter(kinds.values())
    # The number of layers is how often the typical value repeats, or a multiple of that.
    repeats = sorted(counts[kind] for kind in kinds.values())
    layers = repeats[int(len(repeats) * tuning.TYPICAL_REPEAT)]
    share = tuning.SAMPLED_LAYERS * effort / layers
    if share > tuning.MOST_SAMPLED_SHARE:
        return None
    quota = {kind: n if n < layers / 2 else math.ceil(n * share) for kind, n in counts.items()}
    kept = set()
    for value in _by_distance(block):
        if quota[kinds[value]] > 0:
            quota[kinds[value]] -= 1
            kept.add(value)
    # The ends of the first and last layers are like no others, and need their surroundings.
    kept |= _around(block, {v for v, kind in kinds.items() if counts[kind] < layers / 2})
    return Sample(*_cut(function, kept), kinds)


def _kinds(block: Block) -> dict[Value, int]:
    """Number the values by their outlines and by those around them, as Weisfeiler-Leman does."""
    numbers: dict[object, int] = {}
    kinds = {value: numbers.setdefault(_outline(value), len(numbers)) for value in block.values}
    for _ in range(tuning.REPEAT_RADIUS):
        numbers, old, kinds = {}, kinds, {}
        for value, users in block.users.items():
            key = old[value], frozenset([old[x] for x in users]), *[old[x] for x in value.args]
            kinds[value] = numbers.setdefault(key, len(numbers))
    return kinds


def _outline(value: Value) -> object:
    """Without exact sizes: what pays in one layer is worth a search in one of about its size."""
    op, magnitude = value.op, value.type.bytes.bit_length()
    exact = isinstance(op, ir.Collective | ir.Nested | ir.Dot)
    return op if exact else op.name, len(value.shape), magnitude, value.varies


def _neighbours(block: Block, value: Value) -> list[Value]:
    users = block.users[value]
    return [] if len(users) > tuning.HUB_USERS or not value.shape else [*value.args, *users]


def _around(block: Block, values: set[Value]) -> set[Value]:
    for _ in range(tuning.FOCUS_MARGIN):
        values = values.union([x for value in values for x in _neighbours(block, value)])
    return values


def _by_distance(block: Block) -> list[Value]:
    """Breadth first from the far end, which keeps a layer with its gradient and its update."""
    seen: dict[Value, None] = {}
    for start in block.values[len(block.params) :]:
        queue = deque([start])
        while queue:
            if (value := queue.popleft()) not in seen:
                seen[value] = None
                queue += _neighbours(block, value)
    return list(seen)


def _cut(function: Function, kept: set[Value]) -> tuple[Function, Block, dict[Value, Value]]:
    """A function of the kept values, whose parameters and results are where they meet the rest."""
    block, new, params, layouts = function.body, dict[Value, Value](), list[Value](), []
    given = dict(zip(block.params, function.in_shardings or (), strict=False))
    inner = [value for value in block.values if value in kept and value.args]
    for value in inner:
        for x in value.args:
            if x not in new and (x.args or isinstance(x.op, ir.Param)):
                new[x] = ir.Param(len(params), x.type, x.varies)()
                params.append(new[x])
                layouts.append(given.get(x, ()))
        new[value] = value.head(*[new.get(x, x) for x in value.args])
    roots = set(block.roots)
    results = tuple(new[v] for v in inner if v in roots or not kept.issuperset(block.users[v]))
    cut = Function(function.name, function.mesh, Block(tuple(params), results), tuple(layouts))
    return cut, block, {new[value]: value for value in inner}


def _shape(value: Value) -> tuple[ir.Head, ...]:
    """What stays the same of a value when only something far beneath it changes."""
    return value.head, *[x.head for x in value.args]
