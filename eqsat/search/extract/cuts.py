"""An e-graph with loads and stores as an extraction problem in which each option is a whole kernel.

Extraction pays for a class once however many need it. That is right for a tensor in memory, and
wrong for an op in a body, which every kernel that holds it computes again. So the problem's classes
are tensors in memory, and an option is a ``store`` e-node with a body below it that ends in
``load`` e-nodes. Technology mappers call such a body a cut. There are too many to list, so, as with
their priority cuts, each class keeps only its cheapest body of each kind for its users to build on.
"""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from eqsat import ir, tuning
from eqsat.cost import Kernel, Transfer, Work
from eqsat.cost.kernels import fuse
from eqsat.cost.launches import layout_copies
from eqsat.ir import Block, Head, Value
from eqsat.ir.nest import is_pointwise, is_reduction
from eqsat.ir.outline import is_scalar, starts_kernel
from eqsat.search.egraph.engine import Node
from eqsat.search.egraph.saturate import Space
from eqsat.search.extract.bodies import Bodies, Body, Kind
from eqsat.search.extract.problem import Option, Problem
from eqsat.search.settings import Settings

FUSE, OUTLINE, READ = RULES = "fuse_kernels", "outline_kernel", "read_memory"

# These only break ties: first for fewer ops, and then for the input's.
_EACH_OP = 1e-5  # of a launch
_NEW_OP = 0.1  # of that


class Written(NamedTuple):
    """What the input says about kernels."""

    kernels: Collection[Value]  # each ``store`` or ``stores`` that is one nest
    plain: dict[Value, Value]  # what each of the input's values is without loads and stores
    on_host: Collection[Value]  # the plain scalars that it computes in no kernel


@dataclass
class _Class:
    """What the kernel rules allow of an e-class, and the best found for it so far."""

    nodes: list[Node] = field(default_factory=list)  # but for loads and stores
    load: Body | None = None
    storable: bool = False
    fusible: bool = False  # whether a user's kernel may compute it
    written: list[Body] = field(default_factory=list)  # the input's kernels, always options
    options: dict[Node | None, list[Option]] = field(default_factory=dict)
    cost: float = math.inf  # of having it in memory, or in the end one user's share of that
    cheapest: dict[Kind, tuple[float, Body]] = field(default_factory=dict)  # as if stored
    operands: list[Body] = field(default_factory=list)  # what a user's kernel may have for it


class Cuts:
    """Finds the options. Each one's label is a ``Body`` to store, or a ``Node`` that is in none."""

    def __init__(self, space: Space, written: Written, settings: Settings) -> None:
        self._space, self._settings = space, settings
        block, class_of = space.function.body, space.graph.class_of
        given = [
            (class_of[x], Node(x.head, tuple([class_of[y] for y in x.args]))) for x in block.values
        ]
        self.roots = [class_of[x] for x in block.roots]
        self.given_classes = {c for c, _ in given}
        self.on_host = {class_of[x] for x in written.on_host if x in class_of}
        self._results = {class_of[x] for x in block.results}
        self._arguments = {class_of[x] for x in block.params}
        self._effects = {class_of[x]: x.op for x in block.effects if x.type.is_tensor}
        self._numbers: dict[Node, int] = defaultdict(itertools.count().__next__)
        self._given = frozenset([self._numbers[node] for _, node in given])

        self._bodies = Bodies(settings.model)
        self._charge = functools.cache(settings.model.charge)
        self._example = functools.cache(_example)
        self._work_outside = functools.cache(functools.partial(_work_outside, space.function.mesh))
        self._tie = _EACH_OP * self._charge(Kernel(0)) + 1e-12

        self._classes = [self._read_class(c) for c in range(len(space.graph.nodes))]
        for kernel in written.kernels:
            self._add_written(kernel, written.plain)
        algebra = {
            c: [Option(0, frozenset(node.children), node) for node in eclass.nodes]
            for c, eclass in enumerate(self._classes)
        }
        self._algebra = Problem.of(algebra, self.roots)
        self.fanout = self._algebra.fanout([(c, node.children) for c, node in given])

    def problem(self) -> Problem | None:
        """None if the rules that have fired leave a root with no way into memory."""
        for component in self._algebra.components:
            self._visit(component)
        if any(self._classes[c].cost == math.inf for c in self.roots):
            return None
        options = {
            c: [option for found in self._classes[c].options.values() for option in found]
            for c in self._algebra.options
        }
        return Problem.of(options, self.roots)

    def _read_class(self, c: int) -> _Class:
        """Any two kernel rules imply the third, so an e-node counts only if its own has fired."""
        fired = {instance.rule for instance in self._space.graph.fired.get(c, ())}
        eclass = _Class(fusible=FUSE in fired and c not in self.on_host and c not in self._effects)
        distinct: dict[object, Node] = {}
        for node in self._space.graph.nodes[c]:
            op = node.head.op
            if isinstance(op, ir.Load):
                eclass.load = Body.loading(c, node.head.type) if READ in fired else None
            elif isinstance(op, ir.Store):
                eclass.storable = OUTLINE in fired
            elif c in self._arguments and not isinstance(op, ir.Param):
                continue  # nothing is cheaper than the argument itself
            elif self._numbers[node] in self._given:
                distinct[_up_to_order(node)] = node
            elif c not in node.children and self._may_add(c, node.head):
                distinct.setdefault(_up_to_order(node), node)
        eclass.nodes = list(distinct.values())
        return eclass

    def _may_add(self, c: int, head: Head) -> bool:
        keeps_effect = self._effects.get(c, head.op) == head.op
        return keeps_effect and self._settings.target.expresses(self._example(head))

    def _add_written(self, kernel: Value, plain: dict[Value, Value]) -> None:
        class_of = self._space.graph.class_of
        if any(plain[x] not in class_of for x in kernel.args):
            return  # an earlier round has rewritten it, or what it reads
        bodies: dict[Value, Body] = {}
        for x in ir.body_of(kernel.args):
            c = class_of[plain[x]]
            if isinstance(x.op, ir.Load):
                bodies[x] = Body.loading(c, x.type)
                continue
            node = Node(x.head, tuple([class_of[plain[y]] for y in x.args]))
            if (body := self._apply(node, [bodies[y] for y in x.args])) is None:
                return
            bodies[x] = body
            if x in kernel.args and c not in body.reads:
                self._classes[c].written.append(body)

    def _visit(self, component: list[int]) -> None:
        """Its classes can be made of each other, so go over them until none gets cheaper."""
        classes = self._classes
        changed = {c for c in component if self._improve(c, classes[c].nodes)}
        while changed and len(component) > 1:
            stale, changed = changed, set()
            for c in component:
                nodes = [node for node in classes[c].nodes if not stale.isdisjoint(node.children)]
                if (nodes or classes[c].written) and self._improve(c, nodes):
                    changed.add(c)
        for c in component:
            classes[c].cost /= self.fanout.get(c, 1)

    def _improve(self, c: int, nodes: Iterable[Node]) -> bool:
        """Find these e-nodes' options anew. Whether the class's users have anything to gain."""
        eclass = self._classes[c]
        before = eclass.cost, eclass.operands
        found: dict[Node | None, list[Option]] = {None: list(map(self._stored, eclass.written))}
        found.update({node: self._options(c, node) for node in nodes})
        for node, options in found.items():
            totals = {option: self._total(option) for option in options}
            eclass.options[node] = [option for option, total in totals.items() if total < math.inf]
            eclass.cost = min([eclass.cost, *totals.values()])
        eclass.operands = self._as_operand(eclass)
        return (eclass.cost, eclass.operands) != before

    def _options(self, c: int, node: Node) -> list[Option]:
        """The cheapest kernel that ends in an e-node, and those that fuse least and most."""
        eclass, example = self._classes[c], self._example(node.head)
        on_host = c in self.on_host and is_scalar(example)
        kernels = []
        if (is_pointwise(example) or is_reduction(example)) and not on_host:
            for body in self._bodies_of(c, node):
                total = self._total(option := self._stored(body))
                kernels.append((total, option))
                if total < eclass.cheapest.get(body.structure.kind, (math.inf,))[0]:
                    eclass.cheapest[body.structure.kind] = total, body
        if on_host or not starts_kernel(example):
            return [self._outside(c, node)]
        if not kernels or not eclass.storable:
            return []
        picked = kernels[0], min(kernels, key=lambda pair: pair[0]), kernels[-1]
        return [option for _, option in picked]

    def _bodies_of(self, c: int, node: Node) -> Iterator[Body]:
        children = list(dict.fromkeys(node.children))
        choices = [self._classes[x].operands for x in children]
        combinations: Iterable[Sequence[Body]] = itertools.product(*choices)
        if math.prod(map(len, choices)) > tuning.BODIES_PER_NODE:
            combinations = [x[0] for x in choices], [x[-1] for x in choices]
        for combination in combinations:
            chosen = dict(zip(children, combination, strict=True))
            body = self._apply(node, [chosen[x] for x in node.children])
            if body is None or c in body.reads or len(body.ops) > tuning.EXTRACTED_BODY:
                continue
            # Whether a sum starts from a term or has it added afterwards shows in its last bit.
            if self._settings.allows(exact=body.structure.kind is not Kind.ACCUMULATION):
                yield body

    def _as_operand(self, eclass: _Class) -> list[Body]:
        """A load, and then each body that might be cheaper for a user than to store and load it."""
        for _, body in eclass.cheapest.values():
            if not body.term.args:  # a constant is part of the op that uses it
                return [body]
        if eclass.load is None:
            return []
        found = [eclass.load] if eclass.cost < math.inf else []
        if eclass.fusible:
            limit = eclass.cost + self._charge(Kernel(2 * eclass.load.term.type.bytes))
            for kind in (Kind.INDEX_MAP, Kind.REDUCTION, Kind.POINTWISE):
                if kind in eclass.cheapest and eclass.cheapest[kind][0] <= limit:
                    found.append(eclass.cheapest[kind][1])
        return found

    def _apply(self, node: Node, operands: list[Body]) -> Body | None:
        return self._bodies.apply(node.head, self._numbers[node], operands)

    def _stored(self, body: Body) -> Option:
        ops = 1 + len(body.reads) + len(body.ops) + _NEW_OP * len(body.ops - self._given)
        return Option(body.structure.charge + self._tie * ops, body.reads, body)

    def _outside(self, c: int, node: Node) -> Option:
        if c in self._arguments:
            return Option(0, frozenset(), node)
        of_argument = not self._arguments.isdisjoint(node.children)
        work = self._work_outside(node.head, of_argument, c in self._results)
        ops = 1 if self._numbers[node] in self._given else 1 + _NEW_OP
        return Option(
            sum(map(self._charge, work)) + self._tie * ops, frozenset(node.children), node
        )

    def _total(self, option: Option) -> float:
        """With its share of all that it needs."""
        return option.weight + sum([self._classes[x].cost for x in option.children])


def _example(head: Head) -> Value:
    return head(*ir.parameters(head.operands))


def _work_outside(mesh: ir.Mesh, head: Head, of_argument: bool, is_result: bool) -> list[Work]:
    """Of an op that is in no body and takes its operands from memory: a collective, or a view."""
    value = _example(head)
    if (transfer := Transfer.of(head, mesh)) is None:
        _, kernels = fuse(Block(value.args, (value,)))
        return [kernel.work for kernel in kernels]
    if not isinstance(head.op, ir.Collective) or not transfer.steps:
        return [transfer]
    if not of_argument:
        value = head(ir.store(value.args[0]))
    return [transfer, *layout_copies(value, {value} if is_result else set())]


def _up_to_order(node: Node) -> object:
    """E-nodes of one class that differ only in the order of their operands cost the same."""
    return (node.head, *sorted(node.children)) if isinstance(node.head.op, ir.Combining) else node
