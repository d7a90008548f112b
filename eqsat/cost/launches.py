"""A block as a device runs it: launches, what each waits for, and the buffers that it uses."""

from dataclasses import dataclass, field
from operator import attrgetter

from eqsat import ir
from eqsat.cost import combiner
from eqsat.cost.kernels import fuse
from eqsat.cost.traits import needs_kernel
from eqsat.cost.work import Kernel, Work
from eqsat.ir import Function, Target, Value
from eqsat.ir.loops import invariants
from eqsat.ir.order import depth_first


@dataclass(eq=False, slots=True)
class Buffer:
    bytes: int  # 0 if it is an argument or a result, which is held throughout
    writable: bool = True


@dataclass(eq=False, slots=True)
class Launch:
    """A kernel, a collective, a loop or a branch. One with none of these only orders the others."""

    values: list[Value]  # that it gives
    work: list[Work] = field(default_factory=list)
    after: list["Launch"] = field(default_factory=list)
    reads: list[Buffer] = field(default_factory=list)
    writes: list[Buffer] = field(default_factory=list)
    overwrites: list[Buffer] = field(default_factory=list)  # if the launch is their last reader
    nested: Value | None = None  # the loop or branch


def launches(function: Function, target: Target) -> list[Launch]:
    """The launches, in the order of a depth-first walk from the results."""
    block, donated = function.body, function.donated
    kept, fusions = fuse(block)
    fusion_of = {x: fusion for fusion in fusions for x in fusion.results}
    made = {fusion: Launch(fusion.results, [fusion.work]) for fusion in fusions}
    inputs: dict[Launch, list[Value]] = {made[fusion]: list(fusion.reads) for fusion in fusions}
    maker: dict[Value, Launch | None] = {}
    place: dict[Value, list[Buffer]] = {}  # a buffer for each part of a tuple
    taken: set[tuple[Launch, Buffer]] = set()
    users, results = block.users, set(block.results)

    def allocate(launch: Launch, x: Value) -> list[Buffer]:
        launch.writes += (buffers := [Buffer(t.bytes) for t in x.type.parts or [x.type]])
        return buffers

    def take_over(launch: Launch, x: Value) -> Buffer:
        """The buffer of an operand that is to be overwritten, or a copy if it must survive."""
        (buffer, *_), readers = place[x], users[x]
        last = all(u is readers[-1] or isinstance(u.op, ir.DynamicSlice) for u in readers)
        if buffer.writable and last and x not in results and (launch, buffer) not in taken:
            taken.add((launch, buffer))
            return buffer
        launch.work.append(Kernel(2 * x.type.bytes))
        return allocate(launch, x)[0]

    for value in kept:
        op, args, launch = value.op, value.args, None
        if fusion := fusion_of.get(value):
            launch = made[fusion]
            if isinstance(op, ir.DynamicUpdateSlice):
                place[value] = [take_over(launch, args[0])]
            else:
                place[value] = allocate(launch, value)
                launch.overwrites = [place[x][0] for x in fusion.overwrites]
        elif isinstance(op, ir.Collective | ir.Batch | ir.Case | ir.While | ir.Barrier):
            inputs[launch := Launch([value])] = list(args)
            if isinstance(op, ir.While):
                fixed = set(invariants(op))
                place[value] = [
                    place[x][0] if i in fixed else take_over(launch, x) for i, x in enumerate(args)
                ]
            elif isinstance(op, ir.Barrier):
                place[value] = [place[x][0] for x in args]
            else:
                place[value] = allocate(launch, value)
            if isinstance(op, ir.Nested):
                launch.nested = value
        elif not args:
            place[value] = [Buffer(0, isinstance(op, ir.Param) and op.index in donated)]
        elif args[0] in place and not needs_kernel(value.head):
            launch = maker[args[0]]
            place[value] = place[args[0]]
            if isinstance(op, ir.Get) and op.index < len(place[value]):
                place[value] = [place[value][op.index]]
        maker[value] = launch
    for launch, operands in inputs.items():
        launch.after = list(dict.fromkeys([m for x in operands if (m := maker[x])]))
        launch.reads = list(dict.fromkeys([b for x in operands for b in place[x]]))
    for x in block.results:
        for buffer in place[x]:
            buffer.bytes = 0
    roots = [m for x in block.roots if (m := maker[x])]
    order = depth_first(roots, attrgetter("after"))
    if target.combines_collectives:
        order = _combined(order, roots)
    for launch in order:
        if members := [x for value in launch.values for x in combiner.members(value)]:
            launch.work += combiner.work(members, function.mesh)
            launch.work += [copy for x in members for copy in layout_copies(x, results)]
    return order


def _combined(order: list[Launch], roots: list[Launch]) -> list[Launch]:
    """With one launch for each group of collectives. Like XLA, this looks at whole kernels."""
    needs = {launch: launch.after for launch in order}
    merged: dict[Launch, Launch] = {}
    for first, *rest in combiner.independent(needs, lambda launch: launch.values[0]):
        for other in rest:
            merged[other] = first
            first.values += other.values
            first.after += other.after
            first.reads += [buffer for buffer in other.reads if buffer not in first.reads]
            first.writes += other.writes
    if not merged:
        return order
    for launch in order:
        launch.after = list(dict.fromkeys([merged.get(x, x) for x in launch.after]))
    return depth_first([merged.get(x, x) for x in roots], attrgetter("after"))


def layout_copies(value: Value, results: set[Value]) -> list[Kernel]:
    """A collective cuts and joins whole buffers. Along an inner dimension, that takes a transpose.

    It is free when a kernel on that side can choose its layout, which the block's edge cannot.
    """
    (x,), op, found = value.args, value.op, []
    assert isinstance(op, ir.Collective)
    if op.dims and isinstance(x.op, ir.Param | ir.Collective) and _is_inner(x, op.dims[0]):
        found.append(Kernel(2 * x.type.bytes))
    # Packing an argument's blocks, or unpacking them, is one copy that serves both sides.
    packed = found and len(op.dims) == 1 and isinstance(x.op, ir.Param)
    if op.dims and value in results and _is_inner(value, op.dims[-1]) and not packed:
        found.append(Kernel(2 * value.type.bytes))
    return found


def _is_inner(x: Value, dim: int) -> bool:
    return any(size != 1 for size in x.shape[:dim])
