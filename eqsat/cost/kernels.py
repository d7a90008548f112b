"""Which ops share a kernel. Where a program does not say, the guess follows XLA's GPU pipeline."""

from collections import Counter
from dataclasses import dataclass, field, replace

from eqsat import ir
from eqsat.cost.model import Kernel
from eqsat.ir import Block, Head, Value
from eqsat.ir.nest import Nest

PARTIAL_READS = (ir.Slice, ir.DynamicSlice, ir.Take, ir.AllSlice)
_NO_KERNEL = (ir.Param, ir.Get, ir.While, ir.Case, ir.Collective, ir.Batch, ir.Retype, ir.Load)
_VIEWS = (ir.Reshape, ir.Bitcast, ir.Broadcast, ir.Transpose)
_FUSES_PRODUCERS = (ir.Reduction, ir.DynamicUpdateSlice, ir.ScatterAdd)
_PROLOGUE = (ir.Transpose, ir.Reshape, ir.Slice, ir.Broadcast, ir.Convert, ir.Constant)
_EPILOGUE = (*_PROLOGUE, ir.Add, ir.Subtract, ir.Multiply, ir.Negate, ir.Maximum, ir.Select)
_IN_PLACE = (ir.Elementwise, ir.Generated, ir.Shaped, ir.Reduce, ir.Load, ir.Store, ir.RankTable)
_MAX_ROW = 16384  # elements that a kernel can hold while it reduces them and uses the result
_MAX_COPIES = 8  # kernels that may compute one op
_MAX_SOURCES = 8  # beyond so many, a value's inputs are taken to be as large as itself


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
        traffic = sum(self.reads.values()) + sum([written(x.head) for x in self.results])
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

    def absorb(self, other: "Fusion") -> None:
        self.results += other.results
        self.flops += other.flops
        self.in_place &= other.in_place
        for x, size in other.reads.items():
            self.reads[x] = max(size, self.reads.get(x, 0))


def written(head: Head) -> int:
    """An update in place writes only its window."""
    return (head.operands[1] if isinstance(head.op, ir.DynamicUpdateSlice) else head.type).bytes


def is_view(value: Value) -> bool:
    """Whether a value is its operand's bytes under another type."""
    op = value.op
    if not isinstance(op, _VIEWS) or value.type.bytes != value.args[0].type.bytes:
        return False
    moved = [d for d in getattr(op, "permutation", ()) if value.args[0].shape[d] != 1]
    return moved == sorted(moved)


def fuse(block: Block) -> tuple[list[Value], list[Fusion]]:
    """The values that are in memory, operands first, and the kernels that write them."""
    stored = _stored(block)
    kept = [x for x in block.values if x in stored]
    fusions = [_body(x, stored) for x in kept if not is_free(x)]
    readers = Counter([x for fusion in fusions for x in fusion.reads])
    readers.update([x for value in kept if is_free(value) for x in value.args])
    readers.update(block.roots)
    fusions = _with_epilogues(fusions, readers)
    return kept, _with_siblings(kept, fusions, readers)


def is_free(value: Value) -> bool:
    """Whether a stored value needs no kernel of its own."""
    op = value.op
    if isinstance(op, ir.Empty) or (isinstance(op, ir.Extent) and not value.shape):
        return True
    if isinstance(op, ir.Opaque) and not op.effectful and not op.regions:
        return all(x.foreign and not x.foreign.startswith("tensor") for x in op.results)
    if isinstance(op, ir.Constant):
        return not op.is_splat or value.type.elements == 1
    return isinstance(op, _NO_KERNEL) or type(op) is ir.Barrier or is_view(value)


def _stored(block: Block) -> set[Value]:
    """The values that are written to memory.

    A producer joins all of its consumers, and is recomputed in each, unless that moves more bytes.
    """
    cost = _recomputation(block)
    stored = set(block.roots)
    kernels: dict[Value, set[Value]] = {}  # the roots of those that would compute each value
    spread: dict[Value, int] = {}  # the elements of a broadcast through which a value is used
    for value in reversed(block.values):
        op, into = value.op, kernels.pop(value, None) or set()
        if not into and value not in stored:
            continue
        if value not in stored and not _joins(value, len(into), cost[value], spread.get(value)):
            stored.add(value)
        if value in stored:
            into = {value}
            if ir.is_kernel(value):
                stored.update(_loaded(value))
                continue
            if isinstance(op, ir.Bilinear):
                stored.update([_behind_prologue(x) for x in value.args])
                continue
            if is_free(value) or not (op.fusible or isinstance(op, _FUSES_PRODUCERS)):
                stored.update(value.args)
                continue
            if isinstance(op, ir.DynamicUpdateSlice):
                stored.add(value.args[0])
        elif (isinstance(op, ir.Broadcast) and not is_view(value)) or value in spread:
            spread.update(dict.fromkeys(value.args, spread.get(value, value.type.elements)))
        for x in value.args:
            if x in kernels:
                kernels[x].update(into)
            else:
                kernels[x] = set(into)
    return stored


def _joins(value: Value, copies: int, reads: int, spread: int | None) -> bool:
    op = value.op
    if isinstance(op, ir.Reduce):
        operand = value.args[0].type
        row = operand.rank - 1 in op.dims and operand.elements <= _MAX_ROW * value.type.elements
        return copies == 1 and (spread is None or (row and spread == operand.elements))
    if not op.fusible:
        return False
    if copies == 1 or not value.args:
        return True
    return copies <= _MAX_COPIES and copies * reads <= reads + (copies + 1) * value.type.bytes


def _recomputation(block: Block) -> dict[Value, int]:
    """The bytes read to compute each value from what is likely to be in memory."""
    users, cost = block.users, {}
    sources: dict[Value, dict[Value, int]] = {}
    for value in block.values:
        op, own = value.op, value.type.bytes
        found: dict[Value, int] = {}
        if op.fusible and not isinstance(op, PARTIAL_READS):
            for x in value.args:
                found.update(sources[x])
        else:
            found[value] = own
        cost[value] = total = sum(found.values())
        if len(found) > _MAX_SOURCES or (total > 3 * own and len(users[value]) > 1):
            found = {value: own}
        sources[value] = found
    return cost


def _behind_prologue(x: Value) -> Value:
    """A matrix product rearranges and widens its operands as it reads them."""
    while isinstance(x.op, _PROLOGUE) and x.args:
        if isinstance(x.op, ir.Convert) and x.type.bytes < x.args[0].type.bytes:
            break
        x = x.args[0]
    return x


def _loaded(kernel: Value) -> list[Value]:
    seen, pending, found = {kernel}, [kernel], []
    while pending:
        for x in pending.pop().args:
            if isinstance(x.op, ir.Load):
                found.append(x.args[0])
            elif isinstance(x.op, _NO_KERNEL) or ir.is_kernel(x):
                found.append(x)
            elif x not in seen:
                seen.add(x)
                pending.append(x)
    return found


def _body(root: Value, stored: set[Value]) -> Fusion:
    fusion, explicit = Fusion([root]), ir.is_kernel(root)
    inputs = set(_loaded(root)) if explicit else stored
    shares, pending, domain = {root: 1.0}, [root], root.type.elements
    while pending:
        value = pending.pop()
        op, share, args = value.op, shares[value], value.args
        flops = int(share * op.flops(value.type, *value.head.operands))
        if isinstance(op, ir.Bilinear):
            fusion.matrix_flops, fusion.matrix_bits = (
                fusion.matrix_flops + flops,
                args[0].dtype.bits,
            )
        else:
            fusion.flops += flops
        if isinstance(op, ir.Reduction):
            domain = max(domain, args[0].type.elements)
        fusion.simple = fusion.simple and isinstance(op, _EPILOGUE)
        fusion.in_place = fusion.in_place and isinstance(op, (*_IN_PLACE, ir.Stores))
        for i, x in enumerate(args):
            part = share
            if i == 0 and isinstance(op, PARTIAL_READS):
                part = min(1.0, share * value.type.elements / max(1, x.type.elements))
            elif i == 0 and value is root and isinstance(op, ir.DynamicUpdateSlice):
                part = 0
            if x in inputs and (not explicit or isinstance(op, ir.Load) or not x.op.fusible):
                read = fusion.reads.get(x, 0) + int(part * x.type.bytes)
                fusion.reads[x] = min(read, x.type.bytes)
            elif x not in shares:
                shares[x] = part
                pending.append(x)
    if root.op.fusible or isinstance(root.op, ir.Reduction):
        fusion.domain = domain
    if explicit and (nest := Nest.of(root)):
        exact = Fusion.of(nest)
        reads = {load.args[0]: size for load, size in exact.reads.items()}
        return replace(exact, results=[root], reads=reads, in_place=fusion.in_place, simple=False)
    return fusion


def _with_epilogues(fusions: list[Fusion], readers: Counter[Value]) -> list[Fusion]:
    """Let a matrix product finish with the cheap arithmetic that alone uses it."""
    products = {f.results[0]: f for f in fusions if isinstance(f.results[0].op, ir.Dot)}
    gone = set()
    for fusion in fusions:
        out = fusion.results[0].type
        for x in list(fusion.reads) if fusion.simple else ():
            alike = x.type.elements == out.elements and x.type.bytes >= out.bytes
            if x in products and readers[x] == 1 and alike:
                product = products[x]
                gone.add(product)
                product.results.clear()
                del fusion.reads[x]
                in_place = fusion.in_place and any(y.type is out for y in fusion.reads)
                fusion.absorb(product)
                fusion.in_place = in_place
                fusion.matrix_flops, fusion.matrix_bits = product.matrix_flops, product.matrix_bits
                fusion.domain = 0
                break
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
    leader = {fusion: fusion for fusion in fusions}

    def find(fusion: Fusion) -> Fusion:
        while leader[fusion] is not fusion:
            leader[fusion] = leader[leader[fusion]]
            fusion = leader[fusion]
        return fusion

    def streams(fusion: Fusion | None, x: Value) -> bool:
        return fusion is not None and 0 < fusion.domain == x.type.elements

    for value in kept:
        if (fusion := fusion_of.get(value)) is None:
            stage[value] = 1 + max([stage.get(x, 0) for x in value.args], default=0)
            continue
        stage[value] = now = max(
            [
                stage[x] + (not (streams(fusion, x) and streams(fusion_of.get(x), x)))
                for x in fusion.reads
            ],
            default=0,
        )
        for x in (*fusion.reads, value):
            if streams(fusion, x):
                leader[find(fusion)] = find(first.setdefault((x, now), fusion))
    merged: dict[Fusion, list[Fusion]] = {}
    for fusion in fusions:
        merged.setdefault(find(fusion), []).append(fusion)
    for whole, *rest in merged.values():
        if rest:
            inside = Counter([x for fusion in (whole, *rest) for x in fusion.reads])
            for fusion in rest:
                whole.absorb(fusion)
            for x in whole.results:
                whole.reads.pop(x, None)
            whole.results = [x for x in whole.results if readers[x] > inside[x]]
    return [parts[0] for parts in merged.values()]
