"""Which terms to offer the rules whose other side could be anything.

``x = all_gather(all_slice(x))`` holds of every replicated value, its own slices included, and
running it freely never ends. It is seeded once, for the values of the program and the whole tensors
that they are slices of, along one group of axes at a time. The e-graph is then linear in the
program. A seed is only a term, so none of this bears on soundness.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from eqsat import ir
from eqsat.ir import Axes, Block, Value, unknown
from eqsat.placement.lift import Lift
from eqsat.placement.pending import Pending
from eqsat.placement.sums import regroup
from eqsat.rewrite import Chosen, Given, Picked, Step
from eqsat.rewrite.families import ignores
from eqsat.rewrite.picks import chosen_dim

Place = tuple[Value, int]  # a dimension of a value


@dataclass
class Seeds:
    terms: list[Value] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)  # equations that no rule would reach


def placements(given: Given) -> Iterator[Value | Step]:
    """Other places for the collectives over each group of axes."""
    for axes in given.groups:
        seeds = _along(given, axes)
        yield from seeds.terms
        yield from seeds.steps


def _hints(function: ir.Function, axes: Axes) -> dict[Value, int]:
    """The dimension of each parameter that is split over ``axes``."""
    pairs = zip(function.body.params, function.in_shardings or (), strict=False)
    return {x: d for x, layout in pairs for d, split in enumerate(layout) if not axes - split}


def _along(given: Given, axes: Axes) -> Seeds:
    block, hints = given.function.body, _hints(given.function, axes)
    seeds, mask = Seeds(), axes.mask
    communicates = any(
        isinstance(v.op, ir.Collective) and v.op.axes.mask == mask for v in given.terms
    )
    lift = Lift(given if communicates else replace(given, terms=()), axes, hints)

    # The values that every rank of a group would hold alike.
    known, values, same = {*block.values, *given.terms}, list(given.terms), dict(given.restates)

    def include(*roots: Value) -> list[Value]:
        start = len(values)
        for value in unknown(roots, known):
            known.add(value)
            values.append(value)
        return values[start:]

    include(*lift.whole.values(), *lift.totals.values())
    pending = Pending(axes)
    pending.defer(values, same)
    roots = [*block.roots, *(lift.whole[x] for x in block.roots if x in lift.whole)]
    shared = [v for v in values if not v.varies & mask]
    for step in regroup(shared, roots, pending.partials):
        if given.reassociates or ir.SUM.exact(step.source.dtype):
            seeds.steps.append(step)
            same[step.target] = step.source
            pending.defer(include(step.target), {})
    joining = Pending(axes, {x for x in given.terms if len(block.users.get(x, ())) == 1})
    joining.defer(given.terms, given.restates)
    seeds.terms += [*pending.later(), *joining.later()]
    reductions = [v for v, partial in pending.partials.items() if not partial.operands]
    for total, moved in pending.earlier(reductions):
        include(moved)
        same[moved] = total
    for value in values:
        if isinstance(value.op, ir.AllReduce) and value.args[0] in lift.totals:
            same[lift.totals[value.args[0]]] = value

    shared = [v for v in values if not v.varies & mask and v.type.is_tensor]
    colours = _Colours(shared, same, axes)
    active = {colours[place] for place in _sharded(values, lift, axes)}
    joints = _joints(shared, values, block, lift)
    for value in shared:
        for dim, size in enumerate(value.shape):
            if (
                isinstance(size, int)
                and size
                and size % axes.size == 0
                and colours[value, dim] in active
            ):
                shard = ir.all_slice(value, axes, dim)
                seeds.terms.append(ir.all_gather(shard, axes, dim) if value in joints else shard)
    seeds.terms += values[len(given.terms) :]
    return seeds


class _Colours:
    """Dimensions that ops carry into one another have one colour, and are sliced together."""

    def __init__(self, values: Sequence[Value], same: Mapping[Value, Value], axes: Axes) -> None:
        self._parent: dict[Place, Place] = {}
        for value in values:
            for factor in value.head.factors if ignores(value.op, axes) else ():
                pairs = zip((value, *value.args), (factor.result, *factor.operands), strict=True)
                self._join([(x, d) for x, d in pairs if d is not None and x.shape[d] != 1])
        for a, b in same.items():
            for dim in range(a.type.rank):
                self._join([(a, dim), (b, dim)])

    def __getitem__(self, place: Place) -> Place:
        parent, root = self._parent, place
        while root in parent:
            root = parent[root]
        while place in parent and parent[place] != root:
            parent[place], place = root, parent[place]
        return root

    def _join(self, places: list[Place]) -> None:
        roots = [self[place] for place in places]
        for root in roots[:-1]:
            if root != roots[-1]:
                self._parent[root] = roots[-1]


def _sharded(values: Sequence[Value], lift: Lift, axes: Axes) -> Iterator[Place]:
    """Dimensions along which something is sharded already, or would gain by it."""
    yield from ((whole, lift.dim[value]) for value, whole in lift.whole.items())
    for value in values:
        op = value.op
        if isinstance(op, ir.OnAxes) and op.axes.mask == axes.mask:
            if isinstance(op, ir.AllSlice):
                yield value.args[0], op.dim
            elif isinstance(op, ir.AllGather):
                yield value, op.dim
            elif isinstance(op, ir.AllReduce):
                yield from ((value, dim) for dim in range(value.type.rank))
        elif isinstance(op, ir.Bilinear) and not value.varies & axes.mask:
            yield from ((value, dim) for dim in range(value.type.rank))


def _joints(
    shared: Sequence[Value], values: Sequence[Value], block: Block, lift: Lift
) -> set[Value]:
    """Where a collective may go: anywhere but inside a chain of elementwise ops of one size."""
    uses = Counter([*block.roots, *(x for value in values for x in value.args)])
    for value, whole in lift.whole.items():
        uses[whole] += sum(user not in lift.whole for user in block.users.get(value, ()))
    uses.update(lift.whole[x] for x in block.roots if x in lift.whole)
    inside = {
        x
        for value in shared
        if isinstance(value.op, ir.Elementwise)
        for x in value.args
        if uses[x] == 1 and x.op.fusible and value.type.bytes <= x.type.bytes
    }
    return {v for v in shared if v not in inside and not isinstance(v.op, ir.Generated)}


def picks(given: Given) -> list[Value]:
    """Slices and takes, moved up through each value of which they keep all that is used."""
    block, values = given.function.body, given.values
    wanted: dict[Value, list[Value]] = defaultdict(list, {x: [x] for x in block.roots})
    seeds = []
    for value in reversed(values):
        uses, parts = wanted.pop(value, []), list(value.args)
        if len(uses) >= len(block.users[value]) and len(set(uses)) == 1 and uses[0] is not value:
            parts = _parts(value, uses[0])
            seeds += [uses[0], *parts]
        picking = isinstance(value.op, ir.Slice) or chosen_dim(value.head) is not None
        if picking and parts == list(value.args) and value.type.bytes < parts[0].type.bytes:
            parts[0] = value
        for operand, part in zip(value.args, parts, strict=True):
            wanted[operand].append(part)
    return seeds


def _parts(value: Value, pick: Value) -> list[Value]:
    """What a pick from a value needs of each of its operands."""
    if isinstance(pick.op, ir.Slice):
        picked = Picked.of(value.head, pick.head)
        return picked.each(value.args) if picked else list(value.args)
    chosen = Chosen.of(value.head, pick.head)
    return chosen.each(value.args, pick.args[1:]) if chosen else list(value.args)
