"""Which ops share a kernel. Where a program does not say, the guess follows XLA's GPU pipeline."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from networkx.utils import UnionFind

from eqsat import ir
from eqsat.cost import traits
from eqsat.cost.traits import is_view, needs_kernel
from eqsat.cost.work import Kernel
from eqsat.ir import Block, Value
from eqsat.ir.nest import Nest
from eqsat.ir.order import depth_first
from eqsat.tuning import MAX_COPIES, MAX_SOURCES, SHARED_READS

_MAX_ROW = 16384  # elements that a kernel can hold while it reduces them and uses the result


@dataclass(eq=False)
class Fusion:
    """The ops of one kernel."""

    results: list[Value]
    reads: dict[Value, int] = field(default_factory=dict)  # bytes of each stored value
    flops: int = 0
    matrix_flops: int = 0
    matrix_bits: int = 16
    domain: int = 0  # the elements that it loops over; 0 if it cannot merge with another loop
    in_place: bool = True  # whether it reads each element only where it writes one
    simple: bool = True  # whether it could be the epilogue of a matrix product

    @classmethod
    def of(cls, nest: Nest) -> "Fusion":
        """A loop nest runs its whole body in every iteration, and merges with nothing."""
        results = [output.value for output in nest.outputs]
        if product := nest.matrix:
            return cls(results, nest.read_bytes, 0, nest.flops, product.args[0].dtype.bits)
        return cls(results, nest.read_bytes, nest.flops)

    @property
    def work(self) -> Kernel:
        traffic = sum(self.reads.values()) + sum(
            [traits.written_bytes(x.head) for x in self.results]
        )
        return Kernel(traffic, self.flops, self.matrix_flops, self.matrix_bits)

    @property
    def overwrites(self) -> list[Value]:
        """The operands whose memory the result could take.

        XLA shares a buffer only between equal shapes, and makes every product a plain matrix.
        """
        if not self.in_place or len(self.results) > 1:
            return []
        types = self.results[0].type.parts or [self.results[0].type]
        alike = [x for x in self.reads if all(x.type is type for type in types)]
        return [x for x in alike if self.matrix_flops or not isinstance(x.op, ir.Dot)]

    def gain_as_epilogue(self, product: "Fusion") -> tuple[float, ...]:
        """Ranks products, whatever their order: the one with most arithmetic hides most traffic."""
        work = product.work
        shared = sum(size for x, size in product.reads.items() if x in self.reads)
        return work.matrix_flops * work.matrix_bits / max(1, work.bytes), work.matrix_flops, shared

    def absorb(self, other: "Fusion") -> None:
        self.results += other.results
        self.flops += other.flops
        self.in_place &= other.in_place
        for x, size in other.reads.items():
            self.reads[x] = max(size, self.reads.get(x, 0))


def fuse(block: Block) -> tuple[list[Value], list[Fusion]]:
    """The values that are in memory, operands first, and the kernels that write them."""
    stored = _stored(block)
    kept = [x for x in block.values if x in stored]
    fusions, readers = [], Counter(block.roots)
    for value in kept:
        if needs_kernel(value.head):
            fusions.append(_as_written(value) if ir.is_kernel(value) else _body(value, stored))
            readers.update(fusions[-1].reads.keys())
        else:
            readers.update(value.args)
    return kept, _with_siblings(kept, _with_epilogues(fusions, readers), readers)


def _stored(block: Block) -> set[Value]:
    """The values that are written to memory.

    A producer joins all of its consumers, and is recomputed in each, unless that moves more bytes.
    """
    reads = _recomputation(block)
    stored = set(block.roots)
    kernels: dict[Value, set[Value]] = {}  # the roots of those that would compute each value
    spread: dict[Value, int] = {}  # the elements of a broadcast through which a value is used
    for value in reversed(block.values):
        op, into = value.op, kernels.pop(value, None)
        if into and value not in stored and _joins(value, len(into), reads[value], spread):
            if value in spread or (isinstance(op, ir.Broadcast) and not is_view(value.head)):
                for x in value.args:
                    spread[x] = max(spread.get(x, 0), spread.get(value, value.type.elements))
        elif into or value in stored:
            stored.add(value)
            into = {value}
            if (operands := _stored_operands(value)) is not None:
                stored.update(operands)
                continue
            if isinstance(op, ir.DynamicUpdateSlice):
                stored.add(value.args[0])
        else:
            continue
        for x in value.args:
            kernels[x] = kernels[x] | into if x in kernels else into
    return stored


def _stored_operands(value: Value) -> Sequence[Value] | None:
    """What a stored value needs in memory, or None if its kernel can compute its operands."""
    op = value.op
    if ir.is_kernel(value):
        return _inputs(value)
    if isinstance(op, ir.Bilinear):
        return [_behind_prologue(x) for x in value.args]
    if needs_kernel(value.head) and (op.fusible or isinstance(op, traits.FUSES_OPERANDS)):
        return None
    return value.args


def _joins(value: Value, copies: int, reads: int, spread: dict[Value, int]) -> bool:
    """Whether each of so many kernels computes a value for itself, reading so many bytes."""
    op = value.op
    if isinstance(op, ir.Reduce):
        operand = value.args[0].type
        row = operand.rank - 1 in op.dims and operand.elements <= _MAX_ROW * value.type.elements
        return copies == 1 and (value not in spread or (row and spread[value] == operand.elements))
    if not op.fusible:
        return False
    if copies == 1 or not value.args:
        return True
    return copies <= MAX_COPIES and copies * reads <= reads + (copies + 1) * value.type.bytes


def _recomputation(block: Block) -> dict[Value, int]:
    """The bytes read to compute each value from what is likely to be in memory."""
    users, reads = block.users, {}
    sources: dict[Value, dict[Value, int]] = {}
    for value in block.values:
        op, own = value.op, value.type.bytes
        found: dict[Value, int] = {}
        if op.fusible and not isinstance(op, traits.PARTIAL_READS):
            for x in value.args:
                found.update(sources[x])
        else:
            found[value] = own
        reads[value] = total = sum(found.values())
        if len(found) > MAX_SOURCES or (total > SHARED_READS * own and len(users[value]) > 1):
            found = {value: own}
        sources[value] = found
    return reads


def _behind_prologue(x: Value) -> Value:
    while traits.is_prologue(x.head):
        x = x.args[0]
    return x


def _inputs(kernel: Value) -> list[Value]:
    """What an explicit kernel reads from memory."""

    def is_input(x: Value) -> bool:
        return x is not kernel and (isinstance(x.op, traits.NO_KERNEL) or ir.is_kernel(x))

    body = depth_first([kernel], lambda x: () if is_input(x) else x.args)
    return [x.args[0] if isinstance(x.op, ir.Load) else x for x in body if is_input(x)]


def _as_written(kernel: Value) -> Fusion:
    """An explicit kernel, which takes on nothing more."""
    fusion = _body(kernel, set(_inputs(kernel)))
    if nest := Nest.of(kernel):
        exact = Fusion.of(nest)
        reads = {load.args[0]: size for load, size in exact.reads.items()}
        return replace(exact, results=[kernel], reads=reads, in_place=fusion.in_place, simple=False)
    return fusion


def _body(root: Value, stored: set[Value]) -> Fusion:
    """The kernel that computes a value from what is stored."""
    explicit = ir.is_kernel(root)
    shares, stack = {root: 1.0}, [root]  # the part of each op's result that it needs
    reads: dict[tuple[Value, int], float] = {}  # likewise of each operand that is in memory
    while stack:
        value = stack.pop()
        op = value.op
        for i, x in enumerate(value.args):
            share = shares[value]
            if i == 0 and isinstance(op, traits.PARTIAL_READS):
                share = min(1.0, share * value.type.elements / max(1, x.type.elements))
            elif i == 0 and value is root and isinstance(op, ir.DynamicUpdateSlice):
                share = 0
            if x in stored and (not explicit or isinstance(op, ir.Load) or not x.op.fusible):
                reads[value, i] = share
            elif share > shares.get(x, -1):
                shares[x] = share
                stack.append(x)
    fusion, domain = Fusion([root]), root.type.elements
    for (value, i), share in reads.items():
        x = value.args[i]
        fusion.reads[x] = min(fusion.reads.get(x, 0) + int(share * x.type.bytes), x.type.bytes)
    for value, share in shares.items():
        op = value.op
        flops = int(share * op.flops(value.type, *value.head.operands))
        if isinstance(op, ir.Bilinear):
            fusion.matrix_flops += flops
            fusion.matrix_bits = value.args[0].dtype.bits
        else:
            fusion.flops += flops
        if isinstance(op, ir.Reduction):
            domain = max(domain, value.args[0].type.elements)
        fusion.simple = fusion.simple and isinstance(op, traits.EPILOGUE)
        fusion.in_place = fusion.in_place and isinstance(op, traits.IN_PLACE)
    if root.op.fusible or isinstance(root.op, ir.Reduction):
        fusion.domain = domain
    return fusion


def _with_epilogues(fusions: list[Fusion], readers: Counter[Value]) -> list[Fusion]:
    """Let a matrix product finish with the cheap arithmetic that alone uses it."""
    products = {f.results[0]: f for f in fusions if isinstance(f.results[0].op, ir.Dot)}
    gone = set()
    for fusion in fusions:
        if not fusion.simple:
            continue
        out = fusion.results[0].type
        able = [
            products[x]
            for x in fusion.reads
            if x in products and readers[x] == 1 and traits.can_finish(x.type, out)
        ]
        if able:
            product = max(able, key=fusion.gain_as_epilogue)
            gone.add(product)
            del fusion.reads[product.results.pop()]
            in_place = fusion.in_place and any(x.type is out for x in fusion.reads)
            fusion.absorb(product)
            fusion.matrix_flops, fusion.matrix_bits = product.matrix_flops, product.matrix_bits
            fusion.in_place, fusion.domain = in_place, 0
    return [fusion for fusion in fusions if fusion not in gone]


def _with_siblings(
    kept: list[Value], fusions: list[Fusion], readers: Counter[Value]
) -> list[Fusion]:
    """Merge loops of one length that read the same tensor, or of which one reads the other.

    Only kernels of one stage merge, and a stage ends at every edge that would not merge. So no path
    leaves a merged kernel and comes back to it.
    """
    fusion_of = {fusion.results[0]: fusion for fusion in fusions}
    stage: dict[Value, int] = {}
    first: dict[tuple[Value, int], Fusion] = {}  # the first in a stage to read or write a tensor
    sets: UnionFind[Fusion] = UnionFind()

    def streams(fusion: Fusion | None, x: Value) -> bool:
        return fusion is not None and 0 < fusion.domain == x.type.elements

    for value in kept:
        if (fusion := fusion_of.get(value)) is None:
            stage[value] = 1 + max([stage.get(x, 0) for x in value.args], default=0)
            continue
        streamed = [x for x in fusion.reads if streams(fusion, x)]
        fused = {x for x in streamed if streams(fusion_of.get(x), x)}
        stages = [stage[x] if x in fused else stage[x] + 1 for x in fusion.reads]
        stage[value] = now = max(stages, default=0)
        for x in [*streamed, value] if streams(fusion, value) else streamed:
            if (other := first.setdefault((x, now), fusion)) is not fusion:
                sets.union(fusion, other)
    merged: dict[Fusion, list[Fusion]] = {}
    for fusion in fusions:
        merged.setdefault(sets[fusion], []).append(fusion)
    for whole, *rest in merged.values():
        if rest:
            inside = Counter([x for fusion in (whole, *rest) for x in fusion.reads])
            for fusion in rest:
                whole.absorb(fusion)
            for x in whole.results:
                whole.reads.pop(x, None)
            whole.results = [x for x in whole.results if readers[x] > inside[x]]
    return [parts[0] for parts in merged.values()]
