"""The search for targets that can express kernels: one extraction of algebra and kernels together.

Algebraic rules do not see through loads and stores, so e-graphs are grown from the ops in the
input's kernels. In saturation's last phase the kernel rules give each class a ``store`` and a
``load`` e-node, and ``cuts.py`` makes of those a problem whose options are whole kernels.

That leaves out what depends on several kernels at once: to share a launch, or to recompute a value
in all its readers. ``ir/outline.py`` tries those moves on the extracted program.
"""

import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from eqsat import ir, tuning
from eqsat.ir import Block, Head, Value, outline
from eqsat.ir.nest import Nest
from eqsat.ir.order import depth_first
from eqsat.search.egraph.engine import Node
from eqsat.search.egraph.saturate import Space, saturate
from eqsat.search.extract import cuts
from eqsat.search.extract.bodies import Body, charge
from eqsat.search.extract.cuts import Cuts, Written
from eqsat.search.extract.solve import solve
from eqsat.search.history import Extracted, Fused
from eqsat.search.settings import Settings
from eqsat.search.state import NO_LOSS, Candidate, Proposer, Search

_ANY_GAIN = 1e-9  # the price of explicit kernels involves no guess about a compiler


class Extraction(NamedTuple):
    block: Block  # without loads and stores
    in_memory: set[Value]  # those of its values that are not only inside bodies
    loaded: set[Value]  # those that kernels load
    on_host: set[Value]  # scalars that are computed in no kernel


def propose(search: Search, then: Sequence[Proposer]) -> Iterator[Candidate]:
    """Kernels for the input's own ops, for the best algebra, and from each e-graph on the way.

    ``then`` are the moves that follow an extraction.
    """
    given, settings = search.given, search.settings
    plain = given.then(Fused(given.block, ir.dissolve(given.block)))
    without_kernels = replace(settings, target=replace(settings.target, expresses_kernels=False))
    algebra = search.nested(plain.function, without_kernels)
    rewritten, written = plain.then(*algebra.stages), _written(given.block)

    yield from _keeping_ops(search, plain, written, _ANY_GAIN)
    if algebra.stages:
        yield from _keeping_ops(search, rewritten, written)
    blocks = [plain.block, *(stage.after for stage in algebra.stages)]
    for space in algebra.spaces:
        block = space.function.body
        large = space.size > settings.effort * tuning.KERNEL_SEARCH_NODES or space.fixed
        if large or block not in blocks or settings.out_of_time:
            continue
        if (found := extract(space, written, settings)) is None:
            continue
        earlier = algebra.stages[: blocks.index(block)]
        extracted = plain.then(*earlier, Extracted(block, found.block, space))
        yield from _with_kernels(search, extracted, found, tuning.CLEAR_GAIN)
        if found.block not in blocks:
            function, memory = extracted.function, search.memory
            moved = search.rewrite(function, without_kernels, search.egraphs, memory, then)
            if moved.stages:
                yield from _keeping_ops(search, extracted.then(*moved.stages), written)
    # A program that leaves its kernels to a compiler may go on doing so.
    if not outline.is_outlined(given.block) and _can_write(search, rewritten.block):
        yield rewritten.then(min_gain=_min_gain(search, rewritten.block, _ANY_GAIN))
    if any(map(ir.is_kernel, search.best.block.values)):
        search.proven = False  # only some of the possible kernels were options


def extract(space: Space, written: Written, settings: Settings) -> Extraction | None:
    """The cheapest kernels in an e-graph, or None if the rules that fired can make none."""
    with settings.phase("fuse"):
        found = Cuts(space, written, settings)
        if (problem := found.problem()) is None:
            return None
        solution = solve(problem, found.fanout, found.given_classes, settings)
    chosen: dict[int, Body | Node] = solution.labels
    values: dict[int, Value] = {}
    for c in depth_first(found.roots, lambda c: _needs(chosen[c])):
        if isinstance(label := chosen[c], Body):
            values[c] = label.on(values)
        else:
            values[c] = label.head(*[values[x] for x in label.children])
    bodies = [label for c in values if isinstance(label := chosen[c], Body)]
    return Extraction(
        space.function.body.with_roots([values[c] for c in found.roots]),
        set(values.values()),
        {values[c] for body in bodies for c in body.reads},
        {x for c, x in values.items() if c in found.on_host and outline.is_scalar(x)},
    )


def _keeping_ops(
    search: Search, start: Candidate, written: Written, min_gain: float = tuning.CLEAR_GAIN
) -> Iterator[Candidate]:
    """Kernels for a program as it stands, from its e-graph under the kernel rules alone."""
    settings = search.settings
    rules = tuple(rule for rule in settings.rules if rule.name in cuts.RULES)
    space = saturate(start.function, replace(settings, rules=rules), place=False)
    if found := extract(space, written, settings):
        yield from _with_kernels(search, start, found, min_gain)


def _with_kernels(
    search: Search, start: Candidate, found: Extraction, min_gain: float
) -> Iterator[Candidate]:
    """``start``, which is the block of ``found``, with its loads and stores."""
    settings = search.settings
    if not _can_write(search, found.block):
        return
    for merge in (True, False):  # results that share a launch are alive together
        with settings.phase("fuse"):
            block = _outlined(found, settings, merge)
        stage = Fused(start.block, block, _rules_behind(block, search.given.block, settings))
        yield start.then(stage, min_gain=_min_gain(search, block, min_gain))
        if search.price(block).peak_bytes <= search.memory:
            return


def _outlined(found: Extraction, settings: Settings, merge: bool) -> Block:
    if {rule.name for rule in settings.rules}.issuperset(cuts.RULES):  # each move needs all three
        price = functools.partial(charge, model=settings.model)
        return outline.improved(found.block, found.loaded, found.on_host, price, merge=merge)
    return outline.as_stored(found.block, found.in_memory, found.on_host)


def _written(block: Block) -> Written:
    plain, values = ir.dissolved(block), ir.in_memory(block)
    kernels = [x for x in values if ir.is_kernel(x) and Nest.of(x)]
    scalars = [plain[x] for x in values if outline.is_scalar(x)]
    return Written(kernels, plain, scalars if outline.is_outlined(block) else ())


def _needs(label: Body | Node) -> Iterable[int]:
    return sorted(label.reads) if isinstance(label, Body) else label.children


def _can_write(search: Search, plain: Block) -> bool:
    """Whether a block keeps the input's effects, and adds no op that the target lacks."""

    def lacking(block: Block) -> set[str]:
        return {x.op.name for x in block.values if not search.settings.target.expresses(x)}

    def effects(block: Block) -> list[ir.Op]:
        return [x.op for x in block.effects if x.type.is_tensor]

    given = ir.dissolve(search.given.block)
    return lacking(plain) <= lacking(given) and effects(plain) == effects(given)


def _min_gain(search: Search, block: Block, otherwise: float) -> float:
    """At the same price, fewer collectives are better: one among a single rank is free."""
    new, old = (
        sum(isinstance(x.op, ir.OnAxes) for x in b.values) for b in (block, search.best.block)
    )
    return NO_LOSS if new < old else otherwise


def _rules_behind(block: Block, given: Block, settings: Settings) -> tuple[str, ...]:
    """For each kernel that the input lacks: its store, its loads, and the fusion of its ops."""

    def kernels(block: Block) -> Counter[tuple[Head, ...]]:
        bodies = (ir.body_of(x.args) for x in ir.in_memory(block) if ir.is_kernel(x))
        return Counter(tuple(x.head for x in body) for body in bodies)

    names = []
    for heads in (kernels(block) - kernels(given)).elements():
        loads = [head for head in heads if isinstance(head.op, ir.Load)]
        ops = [head for head in heads if head.operands and not isinstance(head.op, ir.Load)]
        names += [cuts.OUTLINE, *(cuts.READ for _ in loads), *(cuts.FUSE for _ in ops[1:])]
    in_use = {rule.name for rule in settings.rules}
    return tuple(name for name in names if name in in_use)
