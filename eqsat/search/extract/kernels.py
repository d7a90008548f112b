"""The search for formats that can express kernels: one extraction of algebra and kernels together.

By ``load(store(e)) = e``, every e-class has a stored form, and a kernel of the input is in the
class of the ops that it computes. So the e-graph keeps one class for both, and extraction says of
each class which node computes it and whether it is stored. A sum over e-nodes cannot price that: it
would pay once for an op that several kernels recompute. Each choice is priced as whole kernels.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from eqsat import ir
from eqsat.cost import Cost
from eqsat.cost.kernels import Fusion
from eqsat.ir import Block, Function, Value
from eqsat.ir.nest import Nest, is_reduction
from eqsat.ir.outline import is_outlined, is_scalar, outline
from eqsat.rewrite import Numerics
from eqsat.search.egraph.engine import Node
from eqsat.search.egraph.saturate import Space
from eqsat.search.extract.extraction import extract
from eqsat.search.history import Extracted, Fused, Stage
from eqsat.search.settings import Settings
from eqsat.search.state import NO_LOSS, Candidate, Search
from eqsat.tuning import CLEAR_GAIN

_WORK = 4000  # ops priced in one e-graph's local search


class _Priced(NamedTuple):
    plain: Block
    kernels: Block
    cost: Cost

    def beats(self, other: "_Priced", gain: float) -> bool:
        """At the same price, fewer collectives are better: one among a single rank is free."""
        mine, theirs = self.cost.objective, other.cost.objective
        simpler = _collectives(self.plain) < _collectives(other.plain)
        return mine < theirs * (1 - gain) or (simpler and mine <= theirs)


def propose(search: Search) -> Iterator[Candidate]:
    function, settings = search.given.function, search.settings
    given, plain = function.body, ir.dissolve(function.body)
    without_kernels = replace(settings, target=replace(settings.target, expresses_kernels=False))
    found = search.nested(function.with_body(plain), without_kernels)
    before = search.cost
    with settings.phase("fuse"):
        pricer = _Pricer(function, settings, max(search.memory, before.peak_bytes))
        best, stages = pricer(plain), list[Stage]()
        if (rewritten := pricer(found.function.body)).beats(best, CLEAR_GAIN):
            best, stages = rewritten, list(found.stages)
        blocks = [plain, *(stage.after for stage in found.stages)]
        optima = {x.before: x.after for x in found.stages if isinstance(x, Extracted)}
        for space in found.spaces:
            start = space.function.body
            joint = _extract(space, pricer, optima.get(start))
            if start in blocks and joint.beats(best, CLEAR_GAIN):
                earlier = found.stages[: blocks.index(start)]
                best, stages = joint, [*earlier, Extracted(start, joint.plain, space)]
    search.proven &= not _launches(best.kernels)  # the solver's proof says nothing about kernels
    # A program that leaves its kernels to a compiler may go on doing so.
    if not is_outlined(given) and found.after.objective < min(
        best.cost.objective, before.objective
    ):
        yield search.given.then(Fused(given, plain), *found.stages, min_gain=NO_LOSS)
    elif best.beats(_Priced(plain, given, before), 1e-9):
        moved = _launches(best.kernels) - _launches(given)
        fused = Fused(best.plain, best.kernels, (Fused.rule,) * len(moved))
        yield search.given.then(Fused(given, plain), *stages, fused, min_gain=NO_LOSS)


class _Pricer:
    """The best kernels for each form of a function, and their price."""

    def __init__(self, function: Function, settings: Settings, memory: float) -> None:
        self.function, self.settings, self.memory = function, settings, memory
        plain, stored = ir.dissolved(function.body), ir.in_memory(function.body)
        outlined = is_outlined(function.body)
        self.loose = {plain[x] for x in stored if outlined and is_scalar(x)}
        self.effects = [plain[x].op for x in function.body.effects if x.type.is_tensor]
        self.unspelled = self._unspelled(plain.values())  # the input's own may stay
        self.pinned: set[Value] = set()
        if settings.numerics is Numerics.EXACT:
            # Whether a sum starts from a term or has it added afterwards shows in its last bit.
            sums = [
                x for x in stored if ir.is_kernel(x) and any(map(is_reduction, ir.body_of(x.args)))
            ]
            self.pinned = {plain[x] for kernel in sums for x in kernel.args}
            self.pinned |= {plain[x] for x in stored if is_reduction(x)}
        self._known: dict[Block, _Priced] = {}

    def __call__(self, plain: Block) -> _Priced:
        if plain not in self._known:
            spelled = self._unspelled(plain.values) <= self.unspelled
            spelled &= [x.op for x in plain.effects if x.type.is_tensor] == self.effects
            for merge in (True, False):  # results that share a launch are alive together
                kernels = outline(plain, self._charge, self.pinned, self.loose, merge=merge)
                cost = self.settings.price(self.function.with_body(kernels))
                if cost.peak_bytes <= self.memory and spelled:
                    break
            else:
                cost = replace(cost, objective=float("inf"))
            self._known[plain] = _Priced(plain, kernels, cost)
        return self._known[plain]

    def _unspelled(self, values: Iterable[Value]) -> set[str]:
        return {x.op.name for x in values if not self.settings.target.expresses(x)}

    def _charge(self, nest: Nest) -> float:
        return self.settings.model.charge(Fusion.of(nest).work)


def _extract(space: Space, pricer: _Pricer, known: Block | None) -> _Priced:
    """From the input or the additive optimum, change one class's node at a time while that pays."""
    settings, best = pricer.settings, pricer(space.function.body)
    work = settings.effort * _WORK
    if len(best.plain.values) > work:
        return best
    if (additive := pricer(known or extract(space, settings).block)).beats(best, CLEAR_GAIN):
        best = additive
    while True:
        for block in _neighbours(space, best.plain):
            work -= len(block.values)
            if work < 0 or settings.out_of_time:
                return best
            if (changed := pricer(block)).beats(best, CLEAR_GAIN):
                best = changed
                break
        else:
            return best


def _neighbours(space: Space, block: Block) -> Iterator[Block]:
    """The block with another node for one class, those that need the fewest new ops first."""
    nodes = space.graph.nodes
    chosen = _choice(space, block)
    terms = {c: (0, value) for c, (value, _) in chosen.items()}
    for _ in range(3):  # the smallest way to make each class from those that the block has
        for c, members in enumerate(nodes):
            for head, children in members if c not in chosen else ():
                if all(x in terms for x in children):
                    size = 1 + sum(terms[x][0] for x in children)
                    if c not in terms or size < terms[c][0]:
                        terms[c] = size, head(*[terms[x][1] for x in children])
    moves = []
    for c, (value, current) in chosen.items():
        for head, children in nodes[c] if value.args or value.op.fusible else ():
            commuted = head is current.head and sorted(children) == sorted(current.children)
            if not commuted and all(x in terms for x in children):
                size = sum(terms[x][0] for x in children)
                moves.append((size, value, head(*[terms[x][1] for x in children])))
    for _, old, new in sorted(moves, key=lambda move: move[0]):
        cyclic = old in block.effects or old in ir.walk([new])
        yield block if cyclic else block.rewritten({old: new})  # finding a cycle is work too


def _choice(space: Space, block: Block) -> dict[int, tuple[Value, Node]]:
    """For each class that a block of the e-graph uses, its first value there."""
    table = {node: c for c, members in enumerate(space.graph.nodes) for node in members}
    classes: dict[Value, int] = {}
    chosen: dict[int, tuple[Value, Node]] = {}
    for value in block.values:
        node = Node(value.head, tuple([classes[x] for x in value.args]))
        classes[value] = c = table[node]
        chosen.setdefault(c, (value, node))
    return chosen


def _collectives(block: Block) -> int:
    return sum(isinstance(value.op, ir.OnAxes) for value in block.values)


def _launches(block: Block) -> set[Value]:
    return {value for value in block.values if ir.is_kernel(value)}
