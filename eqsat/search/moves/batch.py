"""Giving independent collectives one launch, and choosing the algorithm for the small ones."""

from collections.abc import Callable, Hashable, Iterator, Sequence

from eqsat import ir
from eqsat.cost import Kernel, Transfer, combiner
from eqsat.cost.work import axis_names
from eqsat.ir import Block, Function, Head, Value
from eqsat.ir.order import depth_first
from eqsat.rewrite import Context, Instance, Trigger
from eqsat.search.history import Applied, Batched
from eqsat.search.moves.sweep import sweep
from eqsat.search.settings import Settings
from eqsat.search.state import Candidate, Search
from eqsat.tuning import OWN_KERNELS

_Launch = Callable[[ir.Collective, list[Value]], Sequence[Value]]  # the result for each operand


def propose(search: Search) -> Iterator[Candidate]:
    """Batches of the collectives as they are, and of gathers in place of the small ones."""
    start, settings = search.best, search.settings
    if not settings.makes(Batched.rule):
        return
    if not settings.target.expresses_batches:
        joined = _batches(start.block, _static_all_reduce, _on_concatenation)
        yield from search.until_accepted(start.then(x) for x in joined)
        return
    with settings.phase("batch"):
        gathered = _gather_small(start.function, settings)
    starts = [start]
    if gathered:
        starts.append(start.then(gathered, min_gain=0))
        yield starts[-1]
    if not settings.target.combines_collectives:
        for each in starts:
            batches = _batches(each.block, _same_op, _as_batch)
            yield from search.until_accepted(each.then(x, min_gain=0) for x in batches)


def _batches(block: Block, key: Callable[[Value], Hashable], launch: _Launch) -> Iterator[Batched]:
    """The block with its collectives in few launches, and then in ever more.

    All the operands and results of a launch are in memory at once, so few launches may not fit.
    """
    limit = combiner.COMBINED_BYTES
    while groups := [x for x in combiner.groups(block, key, limit) if len(x) > 1]:
        yield Batched(block, _batched(block, groups, launch), tuple(map(tuple, groups)))
        limit = max(sum(x.type.bytes for x in group) for group in groups) // 2


def _same_op(value: Value) -> Hashable:
    """A ``Batch`` holds one op, where a compiler also combines those on different dimensions."""
    kind = combiner.kind_of(value)
    return None if kind is None else (kind, value.op)


def _static_all_reduce(value: Value) -> Hashable:
    fits = isinstance(value.op, ir.AllReduce) and value.type.is_static and value.type.elements > 0
    return _same_op(value) if fits else None


def _as_batch(op: ir.Collective, operands: list[Value]) -> Sequence[Value]:
    return ir.parts(ir.Batch(op)(*operands))


def _on_concatenation(op: ir.Collective, operands: list[Value]) -> Sequence[Value]:
    """One all_reduce of the operands end to end, for a target that cannot express a batch."""
    flat = [x if x.type.rank == 1 else ir.reshape(x, (x.type.elements,)) for x in operands]
    whole, results, start = op(ir.concatenate(flat, 0)), [], 0
    for x in operands:
        piece = ir.slice_dim(whole, 0, start, start + x.type.elements)
        start += x.type.elements
        results.append(piece if x.type.rank == 1 else ir.reshape(piece, x.shape))
    return results


def _batched(block: Block, groups: Sequence[Sequence[Value]], launch: _Launch) -> Block:
    group_of = {member: group for group in groups for member in group}
    operands = {group[0]: [member.args[0] for member in group] for group in groups}
    needs = {member: (group[0],) for member, group in group_of.items()} | operands
    new: dict[Value, Value] = {}
    for value in depth_first(block.roots, lambda x: needs.get(x, x.args)):
        if value in operands:
            assert isinstance(value.op, ir.Collective)
            results = launch(value.op, [new[x] for x in operands[value]])
            new.update(zip(group_of[value], results, strict=True))
        elif value not in group_of:
            new[value] = value.head(*[new[x] for x in value.args])
    return block.with_roots([new[x] for x in block.roots])


def _gather_small(function: Function, settings: Settings) -> Applied | None:
    """Turn each group of independent small collectives into gathers, if one gather beats them."""
    block, mesh = function.body, function.mesh
    directions = [d for r in settings.rules for d in r.directions if d.trigger & Trigger.GROUPED]
    instances: dict[Head, Instance | None] = {}

    def axes_of(value: Value) -> Hashable:
        if value.head not in instances:
            found = (x for d in directions for x, _ in d.at(value, Context()))
            instances[value.head] = next(filter(settings.uses, found), None)
        assert isinstance(value.op, ir.Collective)
        return value.op.axes if instances[value.head] else None

    charge, chosen = settings.model.charge, set[Value]()
    for group in combiner.groups(block, axes_of):
        launches: dict[Hashable, list[Value]] = {}
        for value in group:
            launches.setdefault(combiner.kind_of(value) or value, []).append(value)
        sent = [combiner.work(launch, mesh)[0] for launch in launches.values()]
        assert isinstance(sent[0], Transfer)
        gather = ir.AllGather(sent[0].axes, 0)
        size = sum(x.type.bytes for x in group) * gather.axes.size
        gathered = Transfer(gather, size, axis_names(gather, mesh))
        local = Kernel(size, launches=OWN_KERNELS * len(group))
        if charge(gathered) + charge(local) < sum(map(charge, sent)):
            chosen.update(group)

    def gathering(value: Value, source: Value) -> list[Instance]:
        instance = instances[value.head] if value in chosen else None
        return [instance] if instance else []

    return sweep(block, gathering) if chosen else None
