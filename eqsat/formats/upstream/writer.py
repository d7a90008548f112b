"""Writes a function: a linalg op for each kernel, and the ops that are in no kernel."""

import functools
from collections.abc import Sequence

import numpy as np

from eqsat import ir as I
from eqsat.errors import Unsupported
from eqsat.formats.mlir.writer import array, spell_type
from eqsat.formats.upstream.arith import INDEX, signless
from eqsat.formats.upstream.emit import DYNAMIC, Emitter, Ref, reassociation, static
from eqsat.formats.upstream.kernel import KernelWriter
from eqsat.formats.upstream.shard import Grid
from eqsat.ir import Block, Function, Shape, Type, Value
from eqsat.ir.nest import Nest, is_lookup
from eqsat.ir.outline import is_outlined, outline


def has_spelling(value: Value) -> bool:
    """Whether an op that a rule may bring into a program can be written, and then compiled."""
    op = value.op
    if isinstance(op, I.Pad):
        return not any(op.interior) and all(I.at_most(0, n) for n in op.low + op.high)
    if isinstance(op, I.Reshape) and reassociation(value.args[0].shape, op.shape) is None:
        # LLVM 22 verifies an expansion into two dynamic sizes, but crashes when it lowers one.
        groups = reassociation(op.shape, value.args[0].shape) or [list(range(len(op.shape)))]
        return all(sum(not isinstance(op.shape[d], int) for d in g) < 2 for g in groups)
    if isinstance(op, I.Take):
        return is_lookup(value)
    lacking = I.CollectivePermute | I.Convolution | I.Reverse | I.ScatterAdd
    return not isinstance(op, lacking) and type(op) is not I.Barrier


def _shows_unsigned(block: Block) -> bool:
    """Whether the signature, an opaque op or a reducing collective has an unsigned type."""
    shown = [x.type for x in (*block.params, *block.results)]
    for value in block.values:
        if isinstance(getattr(value.op, "each", value.op), I.Opaque | I.Retype | I.Reducing):
            shown += [value.type, *value.type.parts, *(x.type for x in value.args)]
    return any(type.dtype.kind == "uint" for type in shown)


class UpstreamWriter(Emitter):
    def __init__(self, function: Function, grid: Grid, converted: bool, views: bool) -> None:
        """``views`` allows ``tensor.bitcast``, which keeps a module from being bufferized."""
        # MLIR's own lookups are in range, until a rule leaves each rank only a part of the table.
        super().__init__(converted or function.mesh.size > 1, _shows_unsigned(function.body))
        self.function, self.grid, self.views = function, grid, views
        self.refs: dict[Value, Ref] = {}
        self.tuples: dict[Value, list[Ref]] = {}

    def body(self, arguments: Sequence[Ref], results: Sequence[str]) -> str:
        """The function's ops, given its arguments and the types of its results as written."""
        block: Block = self.function.body
        if not is_outlined(block):
            block = outline(I.dissolve(block))
        for param, ref in zip(block.params, arguments, strict=True):
            self._define(param, ref)
        for i, size in self.function.sizes.items():
            self.sources.setdefault(size, functools.partial(self.converted, arguments[i], "index"))
        for value in I.in_memory(block):
            if value.type.dtype is I.TUPLE:
                self.tuples[value] = self._tuple(value)
            elif value not in self.refs:
                self._define(value, self._single(value))
        pairs = zip(block.results, results, strict=True)
        self.emit("func.return", [self.converted(self.refs[x], type) for x, type in pairs], [])
        return "\n".join(self.lines)

    def known(self, value: Value) -> str | None:
        """Inside the region of an opaque op, every op is opaque."""
        return None

    def _define(self, value: Value, ref: Ref) -> None:
        self.refs[value] = ref
        for dim, size in enumerate(value.shape):
            self.sources.setdefault(size, functools.partial(self._dim, ref, dim))

    def _dim(self, x: Ref, dim: int) -> Ref:
        return self.put("tensor.dim", [x, self.size(dim)], "index")

    def _tensor(self, x: Value) -> Ref:
        return self.converted(self.refs[x], self.spell(x.type))

    def _scalar(self, x: Value) -> Ref:
        return self.converted(self.refs[x], self.held(x.dtype).name)

    def _bitcast(self, x: Value, dtype: I.DType) -> Ref:
        held, type = self._tensor(x), self.spell(Type(x.shape, dtype))
        if held.type == type:
            return held
        if self.views:
            return self.put("tensor.bitcast", [held], type)
        return self._kernel(I.store(I.Bitcast(dtype)(I.load(x))))[0]

    def _constant(self, constant: I.Constant) -> Ref:
        """``arith.constant`` takes no unsigned type."""
        type = constant.type
        bits = I.Constant(Type(type.shape, signless(type.dtype)), constant.data)
        attributes = f"value = {self.dense(bits)}"
        self.refs[bits()] = self.put("arith.constant", [], spell_type(bits.type), attributes)
        return self._bitcast(bits(), type.dtype)

    def _kernel(self, value: Value) -> list[Ref]:
        nest = Nest.of(value)
        assert nest is not None
        return KernelWriter(self, nest, lambda load: self.refs[load.args[0]]).write()

    def _tuple(self, value: Value) -> list[Ref]:
        op = value.op
        if isinstance(op, I.Stores):
            return self._kernel(value)
        if isinstance(op, I.Batch):
            return [self._on_axes(op.each(x)) for x in value.args]
        if not isinstance(op, I.Opaque):
            raise Unsupported(f"{op.name} has no spelling in this format")
        self.foreign(op.spelling)
        self.names.update({x: self._tensor(x).name for x in value.args})
        name = self.name(value)
        return [Ref(f"{name}#{i}", spell_type(type)) for i, type in enumerate(op.results)]

    def _single(self, value: Value) -> Ref:
        op, xs, type = value.op, value.args, self.spell(value.type)
        if isinstance(op, I.Get):
            return self.tuples[xs[0]][op.index]
        if isinstance(op, I.Store):
            return self._kernel(value)[0]
        if isinstance(op, I.Retype):
            return self.converted(self.refs[xs[0]], type) if op.type.foreign else self.refs[xs[0]]
        if isinstance(op, I.Empty):
            return self.empty(value.type)
        if not value.shape and (scalar := self._host(value)):
            return scalar
        match op:
            case I.Constant():
                return self._constant(op)
            case I.Bitcast():
                return self._bitcast(xs[0], value.dtype)
            case I.Reshape():
                return self.reshaped(self._tensor(xs[0]), xs[0].type, op.shape)
            case I.Concatenate():
                return self.put("tensor.concat", [*map(self._tensor, xs)], type, f"dim = {op.dim}")
            case I.Slice():
                return self._window(value, op.starts, op.strides)
            case I.DynamicSlice() | I.DynamicUpdateSlice():
                return self._window(value, None, (1,) * value.type.rank)
            case I.Pad() if has_spelling(value):
                return self._pad(value, op)
            case I.OnAxes():
                return self._on_axes(value)
        raise Unsupported(f"{op.name} has no spelling in this format")

    def _host(self, value: Value) -> Ref | None:
        """A scalar that needs no kernel."""
        op, xs = value.op, value.args
        if (element := I.splat(value)) is not None:
            return self.literal(element, value.dtype)
        if isinstance(op, I.Elementwise):
            return self.compute(op, [*map(self._scalar, xs)], [x.dtype for x in xs])
        if isinstance(op, I.Extent):
            return self.compute(I.Convert(value.dtype), [self.size(op.size)], [INDEX])
        if is_lookup(value):
            return self.lookup(value, self._tensor(xs[0]), self._scalar(xs[1]))
        return self._table(op) if isinstance(op, I.RankTable) else None

    def _table(self, op: I.RankTable) -> Ref:
        if len(set(op.table)) == 1:
            return self.literal(op.evaluate_at(0), op.dtype)
        position = None
        for number in self.grid.numbers(op.axes):
            at = self.put(
                "shard.process_multi_index", [], "index", self.grid.spell("axes", [number])
            )
            if position:
                scaled = self.put(
                    "arith.muli", [position, self.size(self.grid[[number]].size)], "index"
                )
                at = self.put("arith.addi", [scaled, at], "index")
            position = at
        assert position is not None
        if op.table == tuple(range(len(op.table))):
            return self.compute(I.Convert(op.dtype), [position], [INDEX])
        entries = np.stack([op.evaluate_at(i) for i in range(len(op.table))])
        type = Type(entries.shape, signless(op.dtype))
        table = self._constant(I.Constant(type, entries.tobytes()))
        return self.put("tensor.extract", [table, position], table.element)

    def _on_axes(self, value: Value) -> Ref:
        op = value.op
        assert isinstance(op, I.OnAxes)
        if (attributes := self.grid.attributes(op)) is None:
            raise Unsupported(f"{op.name} has no spelling in this format")
        if op.axes.size == 1:
            return self.refs[value.args[0]]
        return self.put(
            f"shard.{op.name}", [self._tensor(value.args[0])], self.spell(value.type), attributes
        )

    def _pad(self, value: Value, op: I.Pad) -> Ref:
        x, padding = self._tensor(value.args[0]), self._scalar(value.args[1])
        low, high = self.sizes(op.low), self.sizes(op.high)
        region = self.nested(["index"] * len(op.low), "tensor.yield", lambda _: [padding])
        attributes = (
            f"static_low = {static(op.low)}, static_high = {static(op.high)},"
            f" operandSegmentSizes = array<i32: 1, {len(low)}, {len(high)}>"
        )
        type = self.spell(value.type)
        return Ref(self.emit("tensor.pad", [x, *low, *high], [type], attributes, [region]), type)

    def _window(self, value: Value, starts: Shape | None, strides: Sequence[int]) -> Ref:
        """Without ``starts``, they are the last operands, clamped so that the window fits."""
        updates = isinstance(value.op, I.DynamicUpdateSlice)
        whole, shape = value.args[0], (value.args[1] if updates else value).shape
        spans = zip(whole.shape, shape, value.args[1 + updates :], strict=False)
        offsets = [self.index(self._scalar(x), x.dtype, n - size) for n, size, x in spans]
        tensors, sizes = (
            [self._tensor(x) for x in value.args[: 1 + updates]][::-1],
            self.sizes(shape),
        )
        counts = ", ".join(map(str, [1] * len(tensors) + [len(offsets), len(sizes), 0]))
        attributes = (
            f"static_offsets = {array(starts or [DYNAMIC] * len(shape))},"
            f" static_sizes = {static(shape)}, static_strides = {array(strides)},"
            f" operandSegmentSizes = array<i32: {counts}>"
        )
        name = "tensor.insert_slice" if updates else "tensor.extract_slice"
        return self.put(name, tensors + offsets + sizes, self.spell(value.type), attributes)
