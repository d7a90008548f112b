"""A block as a device runs it: launches, what each waits for, and the buffers that it uses."""

from collections.abc import Collection
from dataclasses import dataclass, field
from operator import attrgetter

from eqsat import ir
from eqsat.cost.kernels import fuse, is_free
from eqsat.cost.model import Kernel, Transfer, Work
from eqsat.ir import Block, Value
from eqsat.ir.loops import invariants
from eqsat.ir.order import depth_first

# StableHLO cannot spell one launch of these for several tensors, so that is left to the compiler.
_COMBINED = (ir.ReduceScatter, ir.CollectivePermute)
# Of results. Past this a launch is a small part of the time, and sharing it would only hold memory.
# XLA's combiners stop at the same size.
COMBINED_BYTES = 30 << 20


@dataclass(eq=False, slots=True)
class Buffer:
    bytes: int  # 0 if it is an argument or a result, which is held throughout
    writable: bool = True


@dataclass(eq=False, slots=True)
class Launch:
    """A kernel, a collective, a loop or a branch. One with none of these only orders the others."""

    work: list[Work] = field(default_factory=list)
    nested: Value | None = None
    after: list["Launch"] = field(default_factory=list)
    reads: list[Buffer] = field(default_factory=list)
    writes: list[Buffer] = field(default_factory=list)
    overwrites: list[Buffer] = field(default_factory=list)  # if the launch is their last reader


def launches(block: Block, donated: Collection[int]) -> list[Launch]:
    """The launches, in the order of a depth-first walk from the results."""
    kept, fusions = fuse(block)
    fusion_of = {x: fusion for fusion in fusions for x in fusion.results}
    made = {fusion: Launch([fusion.work]) for fusion in fusions}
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
            inputs[launch := Launch()] = list(args)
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
            elif (transfer := Transfer.of(value.head)) and transfer.steps:
                launch.work += [transfer, *_copies(value, results)]
        elif not args:
            place[value] = [Buffer(0, isinstance(op, ir.Param) and op.index in donated)]
        elif args[0] in place and is_free(value):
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
    order = depth_first([m for x in block.roots if (m := maker[x])], attrgetter("after"))
    _combine(order)
    return order


def _copies(value: Value, results: set[Value]) -> list[Kernel]:
    """A collective cuts and joins whole buffers. Along an inner dimension, that takes a transpose.

    It is free when a kernel on that side can choose its layout, which the block's edge cannot.
    """
    found = []
    if isinstance(value.op, ir.Batch) and isinstance(value.op.each, ir.AllReduce):
        found.append(Kernel(2 * value.type.bytes))  # its operands are packed into one buffer
    if isinstance(op := value.op, ir.Collective) and op.dims:
        (x,) = value.args
        if isinstance(x.op, ir.Param | ir.Collective) and _is_inner(x, op.dims[0]):
            found.append(Kernel(2 * x.type.bytes))
        # Packing an argument's blocks, or unpacking them, is one copy that serves both sides.
        packed = found and len(op.dims) == 1 and isinstance(x.op, ir.Param)
        if value in results and _is_inner(value, op.dims[-1]) and not packed:
            found.append(Kernel(2 * value.type.bytes))
    return found


def _is_inner(x: Value, dim: int) -> bool:
    return any(size != 1 for size in x.shape[:dim])


def _combine(order: list[Launch]) -> None:
    """Move the bytes of a small collective to a like one that it cannot depend on."""
    depth: dict[Launch, int] = {}  # the most such collectives on a path to each launch
    latest: dict[object, tuple[Launch, Transfer]] = {}
    for launch in order:
        depth[launch] = max([depth[x] for x in launch.after], default=0)
        work = launch.work[0] if launch.work else None
        if isinstance(work, Transfer) and isinstance(work.op, _COMBINED):
            depth[launch] += 1
            key = depth[launch], type(work.op), work.axes, getattr(work.op, "pairs", None)
            if key in latest:
                earlier, sent = latest[key]
                both = Transfer(work.op, sent.bytes + work.bytes)
                parts = work.axes.size if isinstance(work.op, ir.ReduceScatter) else 1
                if both.bytes <= COMBINED_BYTES * parts:
                    del earlier.work[0]
                    launch.work[0] = work = both
            latest[key] = launch, work
