"""MLIR blocks as values. A dialect's reader adds the ops it knows; the rest become opaque."""

import itertools
import math
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from eqsat.errors import IllTyped, Unsupported
from eqsat.formats.limits import MAX_NESTING, MAX_OPS
from eqsat.formats.mlir.context import ir
from eqsat.formats.mlir.symbols import Symbols
from eqsat.ir import (
    Block,
    Constant,
    Location,
    Mesh,
    Nested,
    Opaque,
    Param,
    Shape,
    Size,
    Type,
    Value,
    dtype,
    foreign,
    parameters,
    parts,
)
from eqsat.ir.normalize import Normalizer

# XLA's converter from HLO adds these attributes. A later compile chooses layouts afresh.
LAYOUTS = frozenset({"xla_shape", "source_layout", "result_layout"})
_PER_AXIS = re.compile(r"^!quant\.[^,]*\{|^!quant\.[^,]*:\d+,")  # scales for each slice or block


class Scope:
    """The values of one region. What it lacks is captured from the scope around it."""

    def __init__(self, outer: "Scope | None" = None, captured: list[Value] | None = None) -> None:
        self.outer = outer
        self.captured = [] if captured is None else captured  # shared by the regions of an op
        self.values: dict[Any, Value] = {}
        self.effects: list[Value] = []
        self.arity = 0
        self.conditional = outer is not None  # an op that may not run says nothing about sizes

    def __getitem__(self, name: Any) -> Value:
        value = self.values.get(name)
        if value is None:
            if self.outer is None:
                raise Unsupported("a value is used outside the region that defines it")
            value = self.outer[name]
            if value.args or isinstance(value.op, Param | Nested):  # constants are copied in
                if value not in self.captured:
                    self.captured.append(value)
                value = Param(self.arity + self.captured.index(value), value.type)()
            self.values[name] = value
        return value


class Reader:
    """Reads the functions of one module. Calls are inlined.

    Where sizes are dynamic, read each function inside ``self.sizes.settle``, take its parameters'
    types from ``type_of``, and pass operands that an op needs to be alike through ``agree``.
    """

    def __init__(
        self, module: Any, mesh: Mesh, dims: Mapping[str, int], *, located: bool = False
    ) -> None:
        self.module = module  # its ops are freed with it, even if they are still referred to
        self.symbols = ir.SymbolTable(module.operation)
        self.mesh, self.dims, self.located = mesh, dims, located
        self.normalize = Normalizer(mesh)
        self.locations: dict[Value, Location] = {}
        self._types: dict[Any, Type] = {}
        self._places: dict[Any, Location | None] = {}
        self.sizes = Symbols(dims)
        self._serials, self._ops = itertools.count(1), itertools.count()
        self._calls: tuple[Any, ...] = ()  # those being inlined
        self._depth = 0

    def known(self, name: str, op: Any, xs: list[Value], scope: Scope) -> Sequence[Value] | None:
        """The results of an op that the dialect's reader models."""
        raise NotImplementedError

    def is_pure(self, name: str, op: Any) -> bool:
        """Whether an opaque op is known to have no effect."""
        return False

    def is_local(self, name: str) -> bool:
        """Whether a pure opaque op is known to depend on its operands alone."""
        return False

    def body(self, block: Any, args: Sequence[Value], params: Sequence[Value]) -> Block:
        """A function's outermost block, given its arguments in terms of ``params``."""
        scope = Scope()
        results = self.run(block, args, scope)
        return Block(tuple(params), tuple(results), tuple(scope.effects))

    def run(self, block: Any, args: Sequence[Value], scope: Scope) -> list[Value]:
        """Read a block's ops into ``scope``; return the operands of its terminator."""
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise Unsupported(f"regions and calls nest more than {MAX_NESTING} deep")
        scope.values.update(zip(block.arguments, args, strict=True))
        *ops, last = [view.operation for view in block.operations]
        for op in ops:
            if next(self._ops) > MAX_OPS:
                raise Unsupported(f"it has more than {MAX_OPS:,} ops once its calls are inlined")
            results = self.op(op, [scope[x] for x in op.operands], scope)
            scope.values.update(zip(op.results, results, strict=True))
            if self.located and (place := self._place(op.location)):
                for result in results:
                    self.locations.setdefault(result, place)
        self._depth -= 1
        return [scope[x] for x in last.operands]

    def op(self, op: Any, xs: list[Value], scope: Scope) -> Sequence[Value]:
        name = op.name
        if name == "func.call" and (inlined := self.call(op, xs, scope)) is not None:
            return inlined
        effects = len(scope.effects)
        with suppress(IllTyped):
            results = self.known(name, op, xs, scope)
            if results is not None and all(map(self._fits, results, op.results)):
                return results
        del scope.effects[effects:]  # or they would happen twice
        return self.opaque(op, xs, scope)

    def call(self, op: Any, xs: list[Value], scope: Scope) -> Sequence[Value] | None:
        blocks = self.symbols[op.attributes["callee"].value].regions[0].blocks
        if set(op.attributes) - {"callee", *LAYOUTS} or len(blocks) != 1:
            return None
        inner = Scope()
        inner.effects, inner.conditional = scope.effects, scope.conditional
        self._calls += (op,)
        results = self.run(blocks[0], xs, inner)
        self._calls = self._calls[:-1]
        return results

    def agree(self, x: Value, shape: Shape, scope: Scope) -> Value:
        """``x``, which an op needs to have this shape. Raises ``IllTyped`` if it cannot."""
        if x.shape == shape:
            return x
        if scope.conditional or x.type.rank != len(shape):
            raise IllTyped("shapes differ")
        for a, b in zip(x.shape, shape, strict=True):
            self.sizes.equate(a, b)
        return Param(0, Type(shape, x.dtype))()  # this reading will be thrown away

    def opaque(self, op: Any, xs: list[Value], scope: Scope) -> Sequence[Value]:
        regions, captured = self.regions(op, scope)
        pure = self.is_pure(op.name, op)
        node = Opaque(
            regions,
            op.name,
            self.attributes(op),
            tuple(map(self.type_of, op.results)),
            tuple(map(_terminator, op.regions)),
            len(captured),
            pure and self.is_local(op.name),
            0 if pure else next(self._serials),
        )
        return self.nested(node, [*xs, *captured], scope)

    def nested(self, node: Nested, xs: Sequence[Value], scope: Scope) -> list[Value]:
        value = node(*xs)
        if node.effectful:
            scope.effects.append(value)
        return parts(value)

    def regions(
        self, op: Any, outer: Scope, types: Sequence[Type] | None = None
    ) -> tuple[tuple[Block, ...], list[Value]]:
        """An op's regions, closed over what they capture, and those captured values."""
        captured: list[Value] = []
        read: list[tuple[list[Type], list[Value], list[Value]]] = []
        for region in op.regions:
            if not len(region.blocks):
                read.append(([], [], []))
                continue
            if len(region.blocks) != 1 or not len(region.blocks[0].operations):
                raise Unsupported(f"{op.name} has a region that is not one block")
            block, scope = region.blocks[0], Scope(outer, captured)
            own = list(types or map(self.type_of, block.arguments))
            scope.arity = len(own)
            read.append((own, self.run(block, parameters(own), scope), scope.effects))
        extra = [x.type for x in captured]
        blocks = (Block(parameters(own + extra), tuple(r), tuple(e)) for own, r, e in read)
        return tuple(blocks), captured

    def attributes(self, op: Any) -> str:
        if is_complex_constant(op):
            text = op.get_asm(print_generic_op_form=True, use_local_scope=True)
            return str(text[text.index("<{") + 1 : text.index("}>") + 1])
        named = {name: op.attributes[name] for name in op.attributes}
        return str(ir.DictAttr.get(named, op.context)) if named else ""

    def type_of(self, value: Any) -> Type:
        """The type of an MLIR value, each ``?`` being what earlier readings have shown it to be."""
        return self.type(value.type, value)

    def type(self, written: Any, owner: Any = None) -> Type:
        """Without the value that has the type, each ``?`` is a new symbol."""
        if known := self._types.get(written):
            return known
        if not isinstance(written, ir.RankedTensorType) or written.encoding is not None:
            return foreign(str(written))
        if _PER_AXIS.search(str(written.element_type)):  # it would not fit another shape
            return foreign(str(written))
        sizes = enumerate(written.shape)
        shape = tuple(n if n >= 0 else self.new_symbol(owner, d) for d, n in sizes)
        type = Type(shape, dtype(str(written.element_type)))
        if type.bytes >= 1 << 63:
            raise Unsupported("a tensor has more than 2^63 bytes")
        if type.is_static:
            self._types[written] = type
        return type

    def new_symbol(self, owner: Hashable = None, dim: int = 0) -> Size:
        if owner is None:
            return self.sizes.fresh()
        return self.sizes.size((self._calls, owner, dim), given=self._depth == 0)

    def constant(self, attribute: Any, type: Type) -> Value | None:
        if not isinstance(attribute, ir.DenseElementsAttr) or not type.is_tensor:
            return None
        if type.dtype.kind in ("complex", "other") or not type.elements:
            return None
        if attribute.is_splat:
            element = attribute.get_splat_value().value
            if not math.isnan(element):  # whose bits would change on the way through a double
                return Constant.full(type, np.array(element))
        elif type.dtype.numpy.isbuiltin == 1:
            return Constant.of(type, np.array(attribute))
        # jaxlib has no buffer for bf16 and fp8, but prints all but the smallest tensors in hex.
        if (text := str(attribute)).startswith('dense<"0x'):
            return Constant(type, bytes.fromhex(text[len('dense<"0x') : text.rindex('"')]))()
        words = re.findall(r"[^][,\s]+", text[len("dense<") : text.index(">")])
        bits, element = f"u{type.dtype.numpy.itemsize}", type.dtype.numpy
        numbers = (  # infinities and NaN are printed as their bits
            np.array(int(w, 16), bits).view(element) if "x" in w else np.array(float(w), element)
            for w in words
        )
        return Constant.of(type, np.stack(list(numbers)))

    def _fits(self, value: Value, result: Any) -> bool:
        written = result.type
        if (known := self._types.get(written)) is not None:
            return known is value.type
        if not isinstance(written, ir.RankedTensorType) or written.has_static_shape:
            return self.type(written) is value.type
        sizes = [n if isinstance(n, int) else None for n in value.shape]
        same = sizes == [n if n >= 0 else None for n in written.shape]
        return same and str(written.element_type) == value.dtype.name

    def _place(self, location: Any) -> Location | None:
        if location not in self._places:
            self._places[location] = _innermost_frame(location)
        return self._places[location]


def _terminator(region: Any) -> str:
    """Its name, which is all that is kept of it; nothing for a region without blocks."""
    if not len(region.blocks):
        return ""
    last = region.blocks[0].operations[-1].operation
    if len(last.regions) or len(last.results):
        raise Unsupported(f"a region ends in {last.name}, which is more than a list of values")
    return str(last.name)


def _innermost_frame(location: Any) -> Location | None:
    """The innermost line of a traceback that is not in an installed library."""
    stack, found = [location], []
    while stack:
        at = stack.pop()
        if isinstance(at, ir.NameLoc):
            stack.append(at.child_loc)
        elif isinstance(at, ir.CallSiteLoc):
            stack += [at.caller, at.callee]
        elif isinstance(at, ir.FusedLoc):
            stack += reversed(at.locations)
        elif isinstance(at, ir.FileLineColLoc) and at.filename != "-":
            found.append(Location(at.filename, at.start_line, at.start_col))
    return min(found, key=lambda place: "site-packages" in place.file, default=None)


def is_complex_constant(op: Any) -> bool:
    """jaxlib raises, or aborts, when asked for the value of one."""
    return bool(op.name.endswith(".constant") and "complex<" in str(op.results[0].type))


def find(root: Any, wanted: Callable[[Any], bool]) -> list[Any]:
    """The outermost ops below ``root`` that are wanted."""
    found = []

    def visit(op: Any) -> Any:
        if wanted(op):
            found.append(op)
            return ir.WalkResult.SKIP
        return ir.WalkResult.ADVANCE

    root.operation.walk(visit, ir.WalkOrder.PRE_ORDER)
    return found
