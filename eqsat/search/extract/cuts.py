"""An e-graph with loads and stores as an extraction problem in which each option is a whole kernel.

Extraction pays for a class once however many need it. That is right for a tensor in memory, and
wrong for an op in a body, which every kernel that holds it computes again. So the problem's classes
are tensors in memory, and an option is a ``store`` e-node with a body below it that ends in ``load``
e-nodes. Technology mappers call such a body a cut. There are too many to list, so, as with their
priority cuts, each class keeps only its cheapest body of each kind for its users to build on.
"""

import enum
import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from eqsat import ir, tuning
from eqsat.cost import Kernel, Transfer
from eqsat.cost.kernels import Fusion, fuse
from eqsat.ir import Block, Head, Value
from eqsat.ir.nest import Nest, is_pointwise, is_reduction
from eqsat.ir.outline import MAX_BODY, is_scalar, starts_kernel
from eqsat.search.egraph.engine import Node
from eqsat.search.egraph.saturate import Space
from eqsat.search.extract.problem import Option, Problem
from eqsat.search.settings import Settings

FUSE, OUTLINE, READ = RULES = "fuse_kernels", "outline_kernel", "read_memory"

_TIE = 1e-5  # of a launch, for each op: at one price, fewer ops are better
_NEW_OP = 0.1  # of that, for an op that the input lacks: at one size, the input's are better


class Kind(enum.Enum):
    """What a body computes, which decides what can be fused after it, and at what price."""

    INDEX_MAP = enum.auto()  # nothing, so a matrix product can read through it
    POINTWISE = enum.auto()
    REDUCTION = enum.auto()  # only a transpose can follow, or a term that it accumulates into
    ACCUMULATION = enum.auto()  # a reduction that starts from a term. Nothing can follow.


@dataclass(frozen=True, eq=False, slots=True)
class Body:
    term: Value  # its leaves are ``load(Param(c))``, for the tensor of class ``c``
    reads: frozenset[int]  # those classes
    ops: frozenset[int]  # the numbers of its other e-nodes
    structure: int  # the same for bodies that differ only in the classes that they read


class _Price(NamedTuple):
    structure: int
    kind: Kind
    charge: float  # of the kernel that stores the body


class Written(NamedTuple):
    """What the input says about kernels, in terms of its ops without loads and stores."""

    kernels: Collection[Value]  # each ``store`` or ``stores``, with its body
    plain: dict[Value, Value]  # what each of the input's values is without them
    on_host: Collection[Value]  # scalars that it computes in no kernel


class Cuts:
    """Finds the options. Each one's label is a ``Body`` to store, or a ``Node`` that is no kernel."""

    def __init__(self, space: Space, written: Written, settings: Settings) -> None:
        self._space, self._settings = space, settings
        block, class_of = space.function.body, space.graph.class_of
        self._given = {
            (class_of[x], Node(x.head, tuple([class_of[y] for y in x.args]))): None
            for x in block.values
        }
        self.roots = [class_of[x] for x in block.roots]
        self.given_classes = {c for c, _ in self._given}
        self.on_host = {class_of[x] for x in written.on_host if x in class_of}
        self._effects = {class_of[x]: x.op for x in block.effects if x.type.is_tensor}
        self._tie = _TIE * settings.model.charge(Kernel(0)) + 1e-12

        self._samples: dict[Head, Value] = {}
        self._alone: dict[Head, float] = {}
        self._prices: dict[object, _Price | None] = {}
        self._numbers = {pair: i for i, pair in enumerate(self._given)}  # the input's come first
        self._given_ops = frozenset(self._numbers.values())

        # What the kernel rules have added to the e-graph. Any two of them imply the third, so an
        # e-node counts only where its own rule has fired.
        self._loads: dict[int, Body] = {}
        self._storable: set[int] = set()
        self._fusible: set[int] = set()
        computed = {c: self._read_class(c) for c in range(len(space.graph.nodes))}
        self._algebra = Problem.of(computed, self.roots)
        self.fanout = self._algebra.fanout([(c, node.children) for c, node in self._given])

        self._own: dict[int, list[tuple[Body, float]]] = {}  # the input's kernels, always on offer
        for kernel in written.kernels:
            self._add_own(kernel, written.plain)
        self._cost: dict[int, float] = {}  # for one user, of having a class in memory
        self._bodies: dict[int, dict[Kind, tuple[float, Body]]] = {}
        self._operands: dict[int, list[Body]] = {}  # what a kernel may use for a class
        self._options: dict[int, dict[Node | None, list[Option]]] = {}

    def problem(self) -> Problem | None:
        """None if the rules that have fired leave a root with no way into memory."""
        for component in self._algebra.components:
            self._visit(component)
        if any(self._cost[c] == math.inf for c in self.roots):
            return None
        options = {
            c: [option for options in by_node.values() for option in options]
            for c, by_node in self._options.items()
        }
        return Problem.of(options, self.roots)

    def _read_class(self, c: int) -> list[Option]:
        """Note a class's load and store, and give the e-nodes that compute it."""
        fired = {instance.rule for instance in self._space.graph.fired.get(c, ())}
        if FUSE in fired and c not in self.on_host and c not in self._effects:
            self._fusible.add(c)
        found: dict[object, Node] = {}
        for node in self._space.graph.nodes[c]:
            head, children = node
            if isinstance(head.op, ir.Load):
                if READ in fired:
                    self._loads[c] = _load(c, head.type)
            elif isinstance(head.op, ir.Store):
                if OUTLINE in fired:
                    self._storable.add(c)
            elif (c, node) in self._given:
                found[_up_to_order(node)] = node
            elif c not in children and self._may_add(c, head):
                found.setdefault(_up_to_order(node), node)
        nodes = list(found.values())
        arguments = [node for node in nodes if isinstance(node.head.op, ir.Param)]
        return [Option(0, frozenset(node.children), node) for node in arguments or nodes]

    def _may_add(self, c: int, head: Head) -> bool:
        keeps_effect = self._effects.get(c, head.op) == head.op
        return keeps_effect and self._settings.target.expresses(self._sample(head))

    def _add_own(self, kernel: Value, plain: dict[Value, Value]) -> None:
        class_of = self._space.graph.class_of
        if any(plain[x] not in class_of for x in kernel.args):
            return  # an earlier round has rewritten it, or what it reads
        bodies: dict[Value, Body] = {}
        for x in ir.body_of(kernel.args):
            c = class_of[plain[x]]
            if isinstance(x.op, ir.Load):
                bodies[x] = _load(c, x.type)
                continue
            node = Node(x.head, tuple([class_of[plain[y]] for y in x.args]))
            if (found := self._extend(c, node, [bodies[y] for y in x.args])) is None:
                return
            bodies[x], price = found
            if x in kernel.args:
                self._own.setdefault(c, []).append((bodies[x], price.charge))

    def _visit(self, component: list[int]) -> None:
        """Its classes can be made of each other, so go over them until none gets cheaper."""
        for c in component:
            self._cost[c], self._bodies[c], self._operands[c], self._options[c] = (
                math.inf,
                {},
                [],
                {},
            )
        changed = {c for c in component if self._improve(c, self._algebra.options[c])}
        while changed and len(component) > 1:
            stale, changed = changed, set()
            for c in component:
                nodes = [x for x in self._algebra.options[c] if not stale.isdisjoint(x.children)]
                if self._improve(c, nodes):
                    changed.add(c)
        for c in component:
            self._cost[c] /= self.fanout.get(c, 1)

    def _improve(self, c: int, nodes: Iterable[Option]) -> bool:
        """Find these e-nodes' options anew. Whether the class's users have anything to gain."""
        options, before = self._options[c], (self._cost[c], self._operands[c])
        own = [self._stored(body, charge) for body, charge in self._own.get(c, ())]
        options[None] = [option for option in own if self._total(option) < math.inf]
        for _, _, node in nodes:
            options[node] = self._options_of(c, node)
        self._cost[c] = min(
            [self._total(x) for xs in options.values() for x in xs], default=math.inf
        )
        self._operands[c] = self._as_operand(c)
        return (self._cost[c], self._operands[c]) != before

    def _options_of(self, c: int, node: Node) -> list[Option]:
        """The cheapest kernel that ends in an e-node, and those that fuse least and most."""
        sample = self._sample(node.head)
        on_host = c in self.on_host and is_scalar(sample)
        kernels = []
        if (is_pointwise(sample) or is_reduction(sample)) and not on_host:
            for body, kind, charge in self._bodies_of(c, node):
                total = self._total(option := self._stored(body, charge))
                kernels.append((total, option))
                if total < self._bodies[c].get(kind, (math.inf,))[0]:
                    self._bodies[c][kind] = total, body
        if on_host or not starts_kernel(sample):
            option = Option(self._weight_alone(c, node), frozenset(node.children), node)
            return [option] if self._total(option) < math.inf else []
        if not kernels or c not in self._storable:
            return []
        _, cheapest = min(kernels, key=lambda pair: pair[0])
        least_fused, most_fused = kernels[0][1], kernels[-1][1]
        return list(dict.fromkeys([least_fused, cheapest, most_fused]))

    def _bodies_of(self, c: int, node: Node) -> Iterator[tuple[Body, Kind, float]]:
        classes = list(dict.fromkeys(node.children))
        choices = [self._operands[x] for x in classes]
        combinations: Iterable[Sequence[Body]] = itertools.product(*choices)
        if math.prod(map(len, choices)) > tuning.BODIES_PER_NODE:
            combinations = [x[0] for x in choices], [x[-1] for x in choices]
        for combination in combinations:
            chosen = dict(zip(classes, combination, strict=True))
            if found := self._extend(c, node, [chosen[x] for x in node.children]):
                body, price = found
                # Whether a sum starts from a term or has it added afterwards shows in its last bit.
                allowed = self._settings.allows(exact=price.kind is not Kind.ACCUMULATION)
                if allowed and c not in body.reads and len(body.ops) <= MAX_BODY:
                    yield body, price.kind, price.charge

    def _as_operand(self, c: int) -> list[Body]:
        """A load, and then each body that might be cheaper for a user than to store and load it."""
        bodies = self._bodies[c]
        for _, body in bodies.values():
            if not body.term.args:  # a constant is part of the op that uses it
                return [body]
        if c not in self._loads:
            return []
        found = [self._loads[c]] if self._cost[c] < math.inf else []
        if c in self._fusible:
            round_trip = self._settings.model.charge(Kernel(2 * self._loads[c].term.type.bytes))
            for kind in (Kind.INDEX_MAP, Kind.REDUCTION, Kind.POINTWISE):
                if kind in bodies and bodies[kind][0] <= self._cost[c] + round_trip + self._tie:
                    found.append(bodies[kind][1])
        return found

    def _extend(self, c: int, node: Node, operands: list[Body]) -> tuple[Body, _Price] | None:
        """The body that applies an e-node to these, if one nest of loops can compute it."""
        number = self._numbers.setdefault((c, node), len(self._numbers))
        reads = frozenset[int]().union(*[x.reads for x in operands])
        ops = frozenset([number]).union(*[x.ops for x in operands])
        key = (node.head, len(reads), len(ops), *[x.structure for x in operands])
        if self._prices.get(key, True) is None:
            return None
        term = node.head(*[x.term for x in operands])
        if key not in self._prices:
            self._prices[key] = self._price(term)
        price = self._prices[key]
        return price and (Body(term, reads, ops, price.structure), price)

    def _price(self, term: Value) -> _Price | None:
        if (nest := Nest.of(ir.store(term))) is None:
            return None
        (output,) = nest.outputs
        if output.reduction:
            kind = Kind.ACCUMULATION if output.initial else Kind.REDUCTION
        else:
            kind = Kind.POINTWISE if nest.flops else Kind.INDEX_MAP
        return _Price(len(self._prices), kind, self._settings.model.charge(Fusion.of(nest).work))

    def _stored(self, body: Body, charge: float) -> Option:
        ties = 1 + len(body.reads) + len(body.ops) + _NEW_OP * len(body.ops - self._given_ops)
        return Option(charge + self._tie * ties, body.reads, body)

    def _weight_alone(self, c: int, node: Node) -> float:
        """Of an op that takes its operands from memory: a collective, a slice or a view, say."""
        head = node.head
        if isinstance(head.op, ir.Param):
            return 0
        if head not in self._alone:
            charge, sample = self._settings.model.charge, self._sample(head)
            transfer = Transfer.of(head, self._space.function.mesh)
            _, kernels = fuse(Block(sample.args, (sample,)))
            self._alone[head] = sum(charge(x.work) for x in kernels)
            self._alone[head] += charge(transfer) if transfer else 0
        return self._alone[head] + self._tie * (1 if (c, node) in self._given else 1 + _NEW_OP)

    def _total(self, option: Option) -> float:
        return option.weight + sum([self._cost[x] for x in option.children])

    def _sample(self, head: Head) -> Value:
        """The op on parameters."""
        if head not in self._samples:
            self._samples[head] = head(*ir.parameters(head.operands))
        return self._samples[head]


def _load(c: int, type: ir.Type) -> Body:
    return Body(ir.load(ir.Param(c, type)()), frozenset([c]), frozenset(), -1)


def _up_to_order(node: Node) -> object:
    """E-nodes of one class that differ only in the order of their operands cost the same."""
    return (node.head, *sorted(node.children)) if isinstance(node.head.op, ir.Combining) else node
