"""Peak memory by liveness, in an order of execution that a compiler might choose."""

from collections import Counter
from collections.abc import Collection, Mapping

from eqsat.cost.launches import Buffer, Launch
from eqsat.cost.work import Kernel, Transfer
from eqsat.ir import Block
from eqsat.tuning import HELD_BACK_PRODUCTS, WORTH_HIDING_BYTES


def held_bytes(block: Block, donated: Collection[int]) -> int:
    """Arguments and results are held throughout, a result in a donated argument if one fits."""
    spare = Counter(block.params[i].type for i in donated)
    results = Counter(x.type for x in block.results) - spare
    return sum(x.type.bytes for x in block.params) + sum(t.bytes * n for t, n in results.items())


def ordered(launches: list[Launch], inside: Mapping[Launch, int]) -> tuple[list[Launch], int]:
    """An order for the launches, and its peak of temporaries. ``inside`` is that of each loop."""
    readers: dict[Buffer, list[Launch]] = {b: [] for x in launches for b in x.writes if b.bytes}
    waiting: dict[Launch, list[Launch]] = {x: [] for x in launches}
    for launch in launches:
        for buffer in launch.reads:
            if buffer.bytes:
                readers[buffer].append(launch)
        for earlier in launch.after:
            waiting[earlier].append(launch)
    order = _overlapping(_eagerly(launches, readers, waiting), waiting)
    return order, _peak(order, readers, inside)


def _overlapping(order: list[Launch], waiting: dict[Launch, list[Launch]]) -> list[Launch]:
    """Hold back the last matrix products whose results are only to be sent, as gradients are.

    The collectives that end a block have nothing else to overlap with, so XLA's scheduler does so
    although the products' operands then live longer.
    """
    feeds_product: set[Launch] = set()
    feeds_collective: set[Launch] = set()
    last: list[Launch] = []
    for launch in reversed(order):
        work = launch.work[0] if launch.work else None
        product = bool(launch.nested) or (isinstance(work, Kernel) and work.matrix_flops > 0)
        if product and launch in feeds_collective and launch not in feeds_product:
            last.append(launch)
        if product or launch in feeds_product:
            feeds_product.update(launch.after)
        large = isinstance(work, Transfer) and work.bytes >= WORTH_HIDING_BYTES
        if large or launch in feeds_collective:
            feeds_collective.update(launch.after)
    late = set(last[:HELD_BACK_PRODUCTS])
    for launch in order:
        if launch in late:
            late.update(waiting[launch])
    return sorted(order, key=late.__contains__)


def _eagerly(
    order: list[Launch], readers: dict[Buffer, list[Launch]], waiting: dict[Launch, list[Launch]]
) -> list[Launch]:
    """That order, but for running at once whatever frees at least the memory that it takes."""
    unread = {buffer: len(found) for buffer, found in readers.items()}
    missing = {launch: len(launch.after) for launch in order}
    done: dict[Launch, None] = {}
    for first in order:
        ready = [first]
        while ready:
            launch = ready.pop()
            if launch in done or missing[launch]:
                continue
            if launch is not first:
                freed = sum([b.bytes for b in launch.reads if b.bytes and unread[b] == 1])
                if freed < sum([b.bytes for b in launch.writes]):
                    continue
            done[launch] = None
            for buffer in launch.reads:
                if buffer.bytes:
                    unread[buffer] -= 1
                    if unread[buffer] == 1:
                        ready += readers[buffer]
            for later in waiting[launch]:
                missing[later] -= 1
                ready.append(later)
    return list(done)


def _peak(
    order: list[Launch], readers: dict[Buffer, list[Launch]], inside: Mapping[Launch, int]
) -> int:
    unread = {buffer: len(found) for buffer, found in readers.items()}
    live = peak = 0
    for launch in order:
        dying = []
        for buffer in launch.reads:
            if buffer.bytes:
                unread[buffer] -= 1
                if not unread[buffer]:
                    dying.append(buffer)
        taken = sum([buffer.bytes for buffer in launch.writes])
        shared = sum([b.bytes for b in dying if b in launch.overwrites])
        peak = max(peak, live + max(0, taken - shared) + inside.get(launch, 0))
        dying += [buffer for buffer in launch.writes if buffer.bytes and not readers[buffer]]
        live += taken - sum([buffer.bytes for buffer in dying])
    return peak
