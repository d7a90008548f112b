"""An e-graph as an extraction problem: a weight for each e-node."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

from eqsat import ir, tuning
from eqsat.cost import CostModel, Kernel, Transfer, Work, combiner
from eqsat.cost.estimate import estimate, passes_through
from eqsat.ir import Function, Head, Value
from eqsat.search.egraph.engine import Node
from eqsat.search.egraph.saturate import Space
from eqsat.search.extract.problem import Option, Options, Problem
from eqsat.search.settings import Settings


@dataclass
class Weighed:
    problem: Problem
    free: dict[int, Node]  # classes that cost nothing, and so are left out of the problem
    roots: list[int]
    given: set[tuple[int, Node]]  # the input's nodes, with their classes


def weigh(space: Space, settings: Settings, bias: float) -> Weighed:
    """Collectives count ``bias`` times."""
    block, class_of, nodes = space.function.body, space.graph.class_of, space.graph.nodes
    given = {
        (class_of[v], Node(v.head, tuple([class_of[x] for x in v.args]))) for v in block.values
    }
    roots = [class_of[x] for x in block.roots]
    model, mesh = settings.model, space.function.mesh
    generated = _generated(nodes)
    fused = _fused(nodes, generated)
    free: dict[int, Node] = {}
    for c, members in enumerate(nodes):
        for node in members:
            is_free = not node.children and not estimate(node.head, mesh)
            if is_free and (c not in free or (c, node) in given):
                free[c] = node
    shares = _batched(space.function, model, bias) if settings.target.expresses_batches else ()
    batched = {(class_of[x], x.head): share for x, share in shares}
    margin = model.charge(Kernel(0, launches=tuning.NEW_OP_LAUNCHES)) + 1e-9

    @functools.cache
    def weights(head: Head, reads_nothing: bool, stored: bool, *fused: bool) -> tuple[float, float]:
        """Of an op that the input has, and of a new one, which must beat that by a margin."""
        work: list[Work] = [Kernel(0, launches=tuning.UNFUSED)]
        if not reads_nothing:
            work = estimate(head, mesh, fused)
        if stored:
            work.append(Kernel(head.type.bytes))
        weight = _weight(work, model, bias)
        return weight, weight + margin

    options: Options = {}
    results, costless = set(roots), frozenset(free)
    for c, members in enumerate(nodes):
        if c in free:
            continue
        options[c] = found = []
        for node in members:
            head, children = node
            if c in children:
                continue
            reads_nothing = head.op.fusible and generated.issuperset(children)
            stored = head.op.fusible and fused[c] and c in results
            old, new = weights(head, reads_nothing, stored, *[fused[x] for x in children])
            weight = old * batched.get((c, head), 1) if (c, node) in given else new
            found.append(Option(weight, frozenset(children) - costless, node))
    # Keeping what is outside the focus cuts the problem into layers, which then repeat.
    needed = [c for c in (*roots, *map(class_of.__getitem__, space.fixed)) if c not in free]
    return Weighed(Problem.of(options, needed), free, roots, given)


def _weight(work: list[Work], model: CostModel, bias: float) -> float:
    return sum(model.charge(x) * (bias if isinstance(x, Transfer) else 1) for x in work)


def _batched(function: Function, model: CostModel, bias: float) -> Iterator[tuple[Value, float]]:
    """The input's collectives that will share a launch, and what that leaves of their weights."""

    def weight(group: list[Value]) -> float:
        return _weight(combiner.work(group, function.mesh), model, bias)

    for group in combiner.groups(function.body):
        together, apart = weight(group), sum(weight([x]) for x in group)
        if together < apart:
            yield from ((x, together / apart) for x in group)


def _generated(nodes: list[list[Node]]) -> set[int]:
    """The classes that a kernel can compute from indices alone, reading nothing."""
    found: set[int] = set()
    for c, members in enumerate(nodes):
        for head, children in members:
            if head.op.fusible and found.issuperset(children):
                found.add(c)
    return found


def _fused(nodes: list[list[Node]], generated: set[int]) -> list[bool]:
    """For each class, whether the op that would compute it afresh is one that fuses into users."""
    fused = [c in generated for c in range(len(nodes))]
    for c, members in enumerate(nodes):
        for head, children in members:
            op = head.op
            if isinstance(op, ir.Param | ir.Get):
                fused[c] = False
                break
            if op.fusible and not isinstance(op, ir.AllSlice):
                fused[c] |= fused[children[0]] if passes_through(head) else True
    return fused
