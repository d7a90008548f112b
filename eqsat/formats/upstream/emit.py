"""Writes scalars, dynamic sizes and reshapes: what kernels and the ops between them both need."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from eqsat import ir as I
from eqsat.errors import Unsupported
from eqsat.formats.mlir.writer import Writer, array, spell_type
from eqsat.formats.upstream import arith
from eqsat.formats.upstream.arith import INDEX, signless
from eqsat.formats.upstream.sources import as_fraction
from eqsat.ir import DType, Shape, Size, Type
from eqsat.ir.maxnum import as_one_op

DYNAMIC = -(1 << 63)
_XLA = ("stablehlo.", "chlo.", "mhlo.", "sdy.")


class Ref(NamedTuple):
    """A value that has been written."""

    name: str
    type: str

    @property
    def element(self) -> str:
        """The type of a scalar, or of a tensor's elements."""
        return re.sub(r"^tensor<(?:[\d?]+x)*(.*)>$", r"\1", self.type)


class Emitter(Writer):
    def __init__(self, clamps: bool, unsigned: bool) -> None:
        super().__init__({})
        self.unsigned = unsigned  # whether tensors of unsigned integers are written as such
        self.clamps = clamps  # whether a lookup may be out of range
        self.sources: dict[Size, Callable[[], Ref]] = {}  # how to look up a size
        self.shared: dict[tuple[object, ...], Ref] = {}  # ops that need writing only once

    def put(self, spelling: str, xs: Sequence[Ref], type: str, attributes: str = "") -> Ref:
        """An op with one result and no effect."""
        key = spelling, *xs, type, attributes
        if key not in self.shared:
            self.shared[key] = Ref(self.emit(spelling, xs, [type], attributes), type)
        return self.shared[key]

    def held(self, dtype: DType) -> DType:
        """The element type with which a tensor is written."""
        return dtype if self.unsigned else signless(dtype)

    def spell(self, type: Type) -> str:
        return type.foreign or spell_type(Type(type.shape, self.held(type.dtype)))

    def cast(self, scalar: Ref, type: str) -> Ref:
        """With or without its sign. ``tensor.bitcast`` would do, but cannot be bufferized."""
        return scalar if scalar.type == type else self.put(arith.SIGN_CAST, [scalar], type)

    def literal(self, element: I.Array | int, dtype: DType) -> Ref:
        held, type = np.asarray(element).astype(dtype.numpy), signless(dtype).name
        bits = held.view(f"u{held.itemsize}")
        text = f"0x{int(bits):X}" if dtype.is_float else str(int(bits.view(f"i{held.itemsize}")))
        return self.put("arith.constant", [], type, f"value = {text} : {type}")

    def size(self, size: Size) -> Ref:
        if isinstance(size, int):
            return self.literal(size, INDEX)
        if size in self.sources:
            return self.sources[size]()
        terms = []
        for monomial, times in size.terms:
            factors = [self._symbol(I.symbol(*s)) for s in monomial]
            if times != 1 or not factors:
                factors.append(self.size(times))
            terms.append(self._chain("muli", factors))
        return self._chain("addi", terms)

    def sizes(self, shape: Shape) -> list[Ref]:
        return [self.size(n) for n in shape if not isinstance(n, int)]

    def empty(self, type: Type) -> Ref:
        return self.put("tensor.empty", self.sizes(type.shape), self.spell(type))

    def converted(self, x: Ref, type: str) -> Ref:
        """The same value as a scalar, as a tensor, or with other sizes hidden."""
        if x.type == type:
            return x
        source, target = x.type.startswith("tensor<"), type.startswith("tensor<")
        if source and target:
            return self.put("tensor.cast", [x], type)
        if target:
            return self.put("tensor.from_elements", [self.cast(x, Ref("", type).element)], type)
        return self.cast(self.put("tensor.extract", [x], x.element) if source else x, type)

    def reshaped(self, x: Ref, type: Type, shape: Shape) -> Ref:
        """By a collapse, an expansion, or both."""
        if type.shape == shape:
            return x
        result = self.spell(Type(shape, type.dtype))
        if (groups := reassociation(type.shape, shape)) is not None:
            return self.put("tensor.collapse_shape", [x], result, f"reassociation = {groups}")
        if (groups := reassociation(shape, type.shape)) is not None:
            attributes = f"reassociation = {groups}, static_output_shape = {static(shape)}"
            return self.put("tensor.expand_shape", [x, *self.sizes(shape)], result, attributes)
        if type.rank == 1 or len(shape) == 1:
            raise Unsupported("a reshape of an empty tensor has no spelling in this format")
        flat = Type((I.product(shape),), type.dtype)
        return self.reshaped(self.reshaped(x, type, flat.shape), flat, shape)

    def compute(self, op: I.Op, xs: Sequence[Ref], dtypes: Sequence[DType]) -> Ref:
        """An elementwise op on scalars. Its result has no sign."""
        xs = [self.cast(x, signless(dtype).name) for x, dtype in zip(xs, dtypes, strict=True)]
        params = I.parameters([Type((), dtype) for dtype in dtypes])
        source, target = dtypes[-1], op(*params).dtype
        result, attributes = signless(target).name, ""
        spelling = arith.SPELLINGS.get((op, source.kind))
        if isinstance(op, I.Convert | I.Bitcast) and xs[0].type == result:
            return xs[0]
        if isinstance(op, I.Convert):
            spelling = arith.cast_spelling(source, target)
        elif isinstance(op, I.Bitcast):
            spelling = "arith.index_cast" if INDEX in (source, target) else "arith.bitcast"
        elif isinstance(op, I.Compare):
            spelling, attributes = arith.comparison(op.direction, source)
        elif isinstance(op, I.OpaqueElementwise):
            spelling, attributes = self.foreign(op.spelling), op.attributes[1:-1]
        if spelling:
            return self.put(spelling, xs, result, attributes)
        if (longer := arith.expanded(op, params)) is None:
            raise Unsupported(f"{op.name} has no spelling in this format")
        return self.inline(I.Block(params, (longer,)), xs)[0]

    def index(self, x: Ref, dtype: DType, last: Size | None = None) -> Ref:
        """A scalar as an index, clamped to lie from zero to ``last`` if that is given."""
        at = self.compute(I.Convert(INDEX), [x], [dtype])
        if last is None:
            return at
        return self.compute(I.Clamp(), [self.size(0), at, self.size(last)], [INDEX] * 3)

    def lookup(self, value: I.Value, table: Ref, position: Ref) -> Ref:
        """One element of a lookup. A take clamps its indices, and ``tensor.extract`` does not."""
        last = value.args[0].shape[0] - 1 if self.clamps else None
        at = self.index(position, value.args[1].dtype, last)
        return self.put("tensor.extract", [table, at], table.element)

    def inline(self, block: I.Block, xs: Sequence[Ref]) -> list[Ref]:
        """The results of a block of elementwise ops on scalars."""
        refs = dict(zip(block.params, xs, strict=True))
        needed = set(block.results)
        for value in reversed(block.values):
            if value in needed:
                needed.update(as_one_op(value)[1])
        for value in block.values[len(xs) :]:
            op, operands = as_one_op(value)
            if (element := I.splat(value)) is not None:
                refs[value] = self.literal(element, value.dtype)
            elif value in needed:
                dtypes = [x.dtype for x in operands]
                refs[value] = self.compute(op, [refs[x] for x in operands], dtypes)
        return [refs[x] for x in block.results]

    def nested(
        self, types: Sequence[str], terminator: str, body: Callable[[list[Ref]], Sequence[Ref]]
    ) -> str:
        """A region with arguments of these types, which gives what ``body`` returns."""
        outer = self.lines, self.shared
        self.lines, self.shared = [], {}
        arguments = [Ref(self.fresh(), type) for type in types]
        self.emit(terminator, body(arguments), [])
        header = ", ".join(f"{name}: {type}" for name, type in arguments)
        text = "\n".join([f"{{\n^bb0({header}):", *self.lines, "}"])
        self.lines, self.shared = outer
        return text

    def foreign(self, spelling: str) -> str:
        if spelling.startswith(_XLA):
            raise Unsupported(f"{spelling} has no spelling in this format")
        return spelling

    def _symbol(self, unknown: Size) -> Ref:
        if (found := as_fraction(unknown, self.sources)) is None:
            raise Unsupported(f"no argument gives the size {unknown}")
        source, times = found
        multiple = self.sources[source]()
        return multiple if times == 1 else self._chain("divsi", [multiple, self.size(times)])

    def _chain(self, name: str, xs: list[Ref]) -> Ref:
        return functools.reduce(lambda x, y: self.put(f"arith.{name}", [x, y], "index"), xs)


def static(sizes: Shape) -> str:
    return array(n if isinstance(n, int) else DYNAMIC for n in sizes)


def reassociation(fine: Shape, coarse: Shape) -> list[list[int]] | None:
    """The dimensions of ``fine`` that make up each of ``coarse``."""
    groups: list[list[int]] = []
    rest = list(range(len(fine)))
    for size in coarse:
        groups.append([])
        while rest and (not groups[-1] or I.product(fine[d] for d in groups[-1]) != size):
            groups[-1].append(rest.pop(0))
        if not groups[-1] or I.product(fine[d] for d in groups[-1]) != size:
            return None
    if any(fine[d] != 1 for d in rest):
        return None
    return [*groups[:-1], groups[-1] + rest] if groups else []
