"""An e-graph as an extraction problem: a weight for each e-node."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from eqsat import ir
from eqsat.cost import CostModel, Kernel, Transfer, Work
from eqsat.cost.batches import groups
from eqsat.cost.estimate import estimate, is_view
from eqsat.ir import Block, Head, Value
from eqsat.search.egraph.engine import Node
from eqsat.search.egraph.saturate import Space
from eqsat.search.extract.problem import Option, Options, Problem
from eqsat.search.settings import Settings

# A new op must beat the input's by this share, and by this much of a launch, so that differences
# within the estimate's error change nothing.
_NOVELTY, _NOVEL_LAUNCH = 0.002, 0.05
_LATENCY_BOUND = 1 << 16  # bytes


@dataclass
class Weighed:
    problem: Problem
    free: dict[int, Node]  # classes that cost nothing, and so are left out of the problem
    roots: list[int]
    given: set[tuple[int, Node]]  # the input's nodes, with their classes

    def fanout(self) -> dict[int, int]:
        """How many of the input's ops use the value of each cycle, in whichever form."""
        cycle_of = self.problem.component_numbers()
        edges = {
            (cycle_of.get(c), cycle_of.get(x)) for c, node in self.given for x in node.children
        }
        uses = Counter(child for user, child in edges if user != child)
        uses.update({cycle_of.get(c) for c in self.roots})
        return {c: uses[i] for c, i in cycle_of.items() if uses[i] > 1}


def weigh(
    space: Space, settings: Settings, bias: float, surcharge: Callable[[Head], float] | None
) -> Weighed:
    """Collectives count ``bias`` times. ``surcharge`` is added for each op that the input lacks."""
    block, class_of, nodes = space.function.body, space.graph.class_of, space.graph.nodes
    given = {
        (class_of[v], Node(v.head, tuple([class_of[x] for x in v.args]))) for v in block.values
    }
    roots = [class_of[x] for x in block.roots]
    generated = _generated(nodes)
    fused = _fused(nodes, generated)
    free: dict[int, Node] = {}
    for c, members in enumerate(nodes):
        for node in members:
            if (
                not node.children
                and not estimate(node.head, space.function.mesh)
                and (c not in free or (c, node) in given)
            ):
                free[c] = node
    model = settings.model
    shares = _batched(block, model, bias) if settings.target.expresses_batches else ()
    batched = {(class_of[x], x.head): share for x, share in shares}
    weights: dict[object, tuple[float, float]] = {}
    options: Options = {}
    least = model.charge(Kernel(0, launches=_NOVEL_LAUNCH)) + 1e-9
    results, costless = set(roots), frozenset(free)
    for c, members in enumerate(nodes):
        if c in free:
            continue
        options[c] = found = []
        for node in members:
            head, children = node
            if c in children:
                continue
            operands = [fused[x] for x in children]
            made = head.op.fusible and generated.issuperset(children)
            key = (head, fused[c], c in results, made, *operands)
            if (pair := weights.get(key)) is None:
                work: list[Work] = (
                    [Kernel(0, launches=0.01)]
                    if made
                    else estimate(head, space.function.mesh, operands, fused[c])
                )
                if c in results and head.op.fusible and fused[c]:
                    work.append(Kernel(head.type.bytes))
                old = sum(_weight(w, model, bias) for w in work)
                extra = surcharge(head) if surcharge else 0
                pair = weights[key] = old * (1 + _NOVELTY) + least + extra, old
            weight = pair[1] * batched.get((c, head), 1) if (c, node) in given else pair[0]
            found.append(Option(weight, frozenset(children) - costless, node))
    # Keeping what is outside the focus cuts the problem into layers, which then repeat.
    needed = [c for c in (*roots, *map(class_of.__getitem__, space.fixed)) if c not in free]
    return Weighed(Problem.of(options, needed), free, roots, given)


def _weight(work: Work, model: CostModel, bias: float) -> float:
    if isinstance(work, Kernel) or bias == 1:
        return model.charge(work)
    # Small collectives also split kernels and fix layouts, so the bias is stronger against them.
    # Making one smaller still gains less than sharing its launch, which such a change may prevent.
    launch, sized = work._replace(bytes=0), work._replace(bytes=max(work.bytes, _LATENCY_BOUND))
    return bias * model.charge(sized) + 2 * (bias - 1) * model.charge(launch)


def _batched(block: Block, model: CostModel, bias: float) -> Iterator[tuple[Value, float]]:
    """The input's collectives that will share a launch, and what that leaves of their weights."""
    for group in groups(block):
        each = [transfer for x in group if (transfer := Transfer.of(x.head))]
        apart = sum(_weight(transfer, model, bias) for transfer in each)
        size = sum(transfer.bytes for transfer in each)
        packing = model.charge(Kernel(2 * size)) * isinstance(each[0].op, ir.AllReduce)
        together = _weight(each[0]._replace(bytes=size), model, bias) + packing
        if len(group) > 1 and together < apart:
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
                fused[c] |= fused[children[0]] if is_view(head) else True
    return fused
