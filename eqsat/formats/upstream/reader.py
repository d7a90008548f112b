"""Upstream MLIR's ops as values. A scalar is read as a tensor of rank zero."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from eqsat import ir as I
from eqsat.errors import IllTyped, Unsupported
from eqsat.formats.mlir.context import ir
from eqsat.formats.mlir.reader import Scope
from eqsat.formats.mlir.writer import spell_type
from eqsat.formats.upstream import arith, linalg, shard
from eqsat.formats.upstream.arith import INDEX
from eqsat.formats.upstream.emit import DYNAMIC
from eqsat.formats.upstream.scalars import ScalarReader
from eqsat.formats.upstream.sources import follows
from eqsat.formats.upstream.text import CALL, Listing
from eqsat.ir import Function, Shape, Size, Type, Value, require
from eqsat.ir.nest import quotient

_PURE = ("arith.", "math.", "tensor.", "linalg.", "scf.", "shape.", "index.", "complex.", "shard.")
_EFFECTS = ("shard.send", "shard.recv", "shard.update_halo", "shape.cstr", "shape.assuming")
_READS = ("bufferization.to_tensor", "memref.cast", "memref.dim", "memref.load", "memref.subview")
# Nothing has verified the ops of dialects that jaxlib lacks.
_MALFORMED = (AttributeError, IndexError, KeyError, TypeError, ValueError)


class _AsWritten(Scope):
    """A scope as an opaque op sees it: each value has the very type that the file gives it."""

    def __init__(self, scope: Scope) -> None:
        super().__init__()
        self.scope, self.effects, self.conditional = scope, scope.effects, True

    def __getitem__(self, name: Any) -> Value:
        return I.Retype(I.foreign(str(name.type)))(self.scope[name])


class UpstreamReader(ScalarReader):
    """Reads one function. A method ``_name`` reads ``tensor.name``."""

    def __init__(
        self, listing: Listing, module: Any, grid: shard.Grid, dims: Mapping[str, int]
    ) -> None:
        super().__init__(listing, module, grid.mesh, dims)
        self.grid = grid
        self._verbatim = False  # inside an opaque op
        self._given: dict[int, Size] = {}  # the parameters that are sizes
        self._sources: dict[Size, None] = {}
        self._asked: dict[Value, Size] = {}  # opaque results that are known sizes
        self._measures: dict[Value, set[str]] = {}  # what alone says how large some symbols are

    def function(self, name: str, block: Any) -> Function:
        def read() -> Function:
            params = I.parameters([self.type_of(x) for x in block.arguments])
            self._given, self._sources = {}, {n: None for x in params for n in x.shape}
            self._measures, self._serials = {}, itertools.count(1)
            body = self._without_idle_measures(self.body(block, params, params))
            _refuse_stale_views(body)
            return Function(name, self.mesh, body, sizes=self._given)

        return self.sizes.settle(read)

    def type(self, written: Any, owner: Any = None) -> Type:
        scalar = isinstance(written, ir.IntegerType | ir.FloatType | ir.IndexType)
        if self._verbatim and not (
            isinstance(written, ir.RankedTensorType) and "?" not in str(written)
        ):
            return I.foreign(str(written))
        return Type((), I.dtype(str(written))) if scalar else super().type(written, owner)

    def is_pure(self, name: str, op: Any) -> bool:
        memory = any("memref<" in str(x.type) for x in (*op.operands, *op.results))
        return (name.startswith(_PURE) or name == "affine.apply") and not (
            memory or name.startswith(_EFFECTS)
        )

    def is_local(self, name: str) -> bool:
        return not name.startswith("shard.")

    def op(self, op: Any, xs: list[Value], scope: Scope) -> Sequence[Value]:
        if not self._verbatim:
            effects = len(scope.effects)
            with suppress(IllTyped, *_MALFORMED):
                if (results := self.known(op.name, op, xs, scope)) is not None:
                    pairs = zip(results, op.results, strict=True)
                    return [self._as_declared(x, result.type, scope) for x, result in pairs]
            del scope.effects[effects:]  # or they would happen twice
        return self.opaque(op, xs, scope)

    def known(self, name: str, op: Any, xs: list[Value], scope: Scope) -> Sequence[Value] | None:
        dialect, _, short = name.partition(".")
        if name in (CALL, "func.call"):
            return None if "no_inline" in self.attributes(op) else self.call(op, xs, scope)
        if not all(x.type.is_tensor for x in xs):
            return None
        elementwise = dialect in ("arith", "math") and short != "constant"  # keeps its attributes
        if not elementwise and not self.knows_attributes(op):
            return None
        if dialect == "linalg":
            return linalg.read(self, op, xs, scope)
        if dialect == "shard":
            return shard.read(self, self.grid, op, xs, scope)
        if dialect == "tensor":
            return [_TENSOR[short](self, op, xs, scope)] if short in _TENSOR else None
        if name == "arith.constant":
            return [self.literal(op)]
        shape = max((x.shape for x in xs), key=len, default=())
        if not isinstance(op.results[0].type, ir.RankedTensorType):
            return [self.elementwise(op, xs, shape)]
        loaded = [I.load(self.agree(x, shape, scope) if x.shape else x) for x in xs]
        spread = [x if x.shape == shape else I.broadcast(x, shape) for x in loaded]
        return [I.store(self.elementwise(op, spread, shape))]

    def opaque(self, op: Any, xs: list[Value], scope: Scope) -> Sequence[Value]:
        if self._verbatim:
            return super().opaque(op, xs, scope)
        outer, self._verbatim = _AsWritten(scope), True
        pairs = zip(xs, op.operands, strict=True)
        xs = [x if spell_type(x.type) == str(name.type) else outer[name] for x, name in pairs]
        written = super().opaque(op, xs, outer)
        self._verbatim = False
        results = []
        for x, result in zip(written, op.results, strict=True):
            type = self.type_of(result)
            results.append(x if x.type is type else I.Retype(type)(x))
            if new := [size for size in type.shape if not follows(size, self._sources)]:
                # Other ops may come to need only its size, so it has to stay, and stay before them.
                scope.effects.append(results[-1])
                self._measures[results[-1]] = {name for size in new for name in I.symbols(size)}
                self._sources.update(dict.fromkeys(type.shape))
        return results

    def size(self, x: Value, budget: int = 16) -> Size:
        """The size that an index is. Raises ``IllTyped`` if it depends on data."""
        op = x.op
        if (element := I.splat(x)) is not None:
            return int(element)
        if isinstance(op, I.Extent):
            return op.size
        if x in self._asked:
            return self._asked[x]
        if isinstance(op, I.Param):
            self._given[op.index] = size = self.sizes.size(op.index, given=True)
            self._sources[size] = None
            return size
        require(
            budget and isinstance(op, I.Add | I.Subtract | I.Multiply | I.Divide | I.Bitcast),
            "is no size",
        )
        a, *rest = (self.size(y, budget - 1) for y in x.args)
        if isinstance(op, I.Bitcast):
            return a
        if isinstance(op, I.Divide):
            return I.divide(a, rest[0])
        if isinstance(op, I.Multiply):
            return a * rest[0]
        return a + rest[0] if isinstance(op, I.Add) else a - rest[0]

    def _without_idle_measures(self, body: I.Block) -> I.Block:
        kept = {x for x in body.effects if x not in self._measures}
        while len(kept) < len(body.effects):
            values = I.walk([*kept, *body.results])
            sizes = {n for x in values for n in (*x.shape, getattr(x.op, "size", 0))}
            used = {name for size in sizes for name in I.symbols(size)}
            if not (more := {x for x, names in self._measures.items() if names & used} - kept):
                break
            kept |= more
        return I.Block(body.params, body.results, tuple(x for x in body.effects if x in kept))

    def _as_declared(self, x: Value, written: Any, scope: Scope) -> Value:
        if not isinstance(written, ir.RankedTensorType):
            require(self.type(written) is x.type, "has another type")
            return x
        require(
            written.encoding is None and str(written.element_type) == x.dtype.name,
            "has another type",
        )
        sizes = zip(written.shape, x.shape, strict=True)
        return self.agree(x, tuple(size if n < 0 else n for n, size in sizes), scope)

    def _mixed(self, static: Sequence[int], dynamic: list[Value]) -> Shape:
        """Sizes of which the dynamic ones are taken off the front of a list of operands."""
        sizes = tuple(self.size(dynamic.pop(0)) if n == DYNAMIC else n for n in static)
        require(all(int(size) >= 0 for size in sizes), "a size is negative at the hints")
        return sizes

    def _empty(self, op: Any, xs: list[Value], scope: Scope) -> Value:
        written = op.results[0].type
        return I.Empty.like(
            Type(self._mixed(written.shape, xs[:]), I.dtype(str(written.element_type)))
        )

    def _splat(self, op: Any, xs: list[Value], scope: Scope) -> Value:
        return I.store(I.broadcast(I.load(xs[0]), self._mixed(op.results[0].type.shape, xs[1:])))

    def _dim(self, op: Any, xs: list[Value], scope: Scope) -> Value:
        dim = I.splat(xs[1])
        if dim is None:
            raise IllTyped("the dimension is not known")
        if not _is_compared(op.results[0]):
            return I.number(Type((), INDEX), xs[0].shape[int(dim)])
        # A test of sizes has to stay one, although the ops that it guards say that they are equal.
        (asked,) = self.opaque(op, xs, scope)
        self._asked[asked] = xs[0].shape[int(dim)]
        return asked

    def _cast(self, op: Any, xs: list[Value], scope: Scope) -> Value:
        return xs[0]

    def _bitcast(self, op: Any, xs: list[Value], scope: Scope) -> Value:
        return arith.bitcast(xs[0], I.dtype(str(op.results[0].type.element_type)))

    def _extract(self, op: Any, xs: list[Value], scope: Scope) -> Value:
        return self.element(xs[0], xs[1:], (), lambda x: x)

    def _from_elements(self, op: Any, xs: list[Value], scope: Scope) -> Value:
        (x,), shape = xs, tuple(op.results[0].type.shape)
        return I.reshape(x, shape) if shape else x

    def _collapse_shape(self, op: Any, xs: list[Value], scope: Scope) -> Value:
        groups = _groups(op)
        return I.reshape(xs[0], tuple(I.product(xs[0].shape[d] for d in group) for group in groups))

    def _expand_shape(self, op: Any, xs: list[Value], scope: Scope) -> Value:
        x, *dynamic = xs
        shape: list[Size] = list(op.attributes["static_output_shape"])
        for group, whole in zip(_groups(op), x.shape, strict=True):
            unknown = [d for d in group if int(shape[d]) < 0]
            for d in unknown:
                operand = dynamic.pop(0)
                try:
                    shape[d] = self.size(operand)
                except IllTyped:
                    if len(unknown) > 1:
                        raise
                    rest = I.product(shape[e] for e in group if e != d)
                    shape[d] = quotient(whole, rest) or self.new_symbol(op.results[0], d)
        joined = tuple(I.product(shape[d] for d in group) for group in _groups(op))
        return I.reshape(self.agree(x, joined, scope), tuple(shape))

    def _concat(self, op: Any, xs: list[Value], scope: Scope) -> Value:
        dim = op.attributes["dim"].value
        shapes = (I.replaced(xs[0].shape, dim, x.shape[dim]) for x in xs)
        return I.concatenate(
            [self.agree(x, s, scope) for x, s in zip(xs, shapes, strict=True)], dim
        )

    def _pad(self, op: Any, xs: list[Value], scope: Scope) -> Value:
        x, *dynamic = xs
        *ops, last = [view.operation for view in op.regions[0].blocks[0].operations]
        require([inner.name for inner in ops] in ([], ["arith.constant"]), "computes its padding")
        (name,) = last.operands
        require(name not in list(op.regions[0].blocks[0].arguments), "pads with an index")
        padding = self.literal(ops[0]) if ops and name == ops[0].results[0] else scope[name]
        low, high = (self._mixed(op.attributes[f"static_{s}"], dynamic) for s in ("low", "high"))
        return I.Pad(low, high, (0,) * len(low))(x, padding)

    def _extract_slice(self, op: Any, xs: list[Value], scope: Scope) -> Value:
        x, *dynamic = xs
        keys = ("static_offsets", "static_sizes", "static_strides")
        starts, sizes, strides = (self._mixed(op.attributes[key], dynamic) for key in keys)
        require(all(isinstance(n, int) for n in starts + strides), "has dynamic offsets")
        spans = zip(starts, sizes, strides, strict=True)
        limits = tuple(start + (size - 1) * step + 1 for start, size, step in spans)
        part = I.Slice(tuple(map(int, starts)), limits, tuple(map(int, strides)))(x)
        written = op.results[0].type
        if written.rank == len(sizes):
            return part
        require(written.has_static_shape, "drops dimensions of a dynamic tensor")
        return I.reshape(part, tuple(written.shape))


_KNOWN = "bitcast cast collapse_shape concat dim empty expand_shape extract extract_slice"
_TENSOR: dict[str, Callable[[UpstreamReader, Any, list[Value], Scope], Value]] = {
    name: getattr(UpstreamReader, f"_{name}")
    for name in f"{_KNOWN} from_elements pad splat".split()
}


def _refuse_stale_views(body: I.Block) -> None:
    """A tensor may share a memref's memory, and work on it may move past a later store or free."""
    views: dict[Value, float] = {}  # the first effect that a value may be a view from
    writes = set()
    for i, x in enumerate(body.effects):
        if isinstance(x.op, I.Opaque) and any("memref<" in y.type.foreign for y in x.args):
            if any(spell_type(t).startswith("tensor<") for t in x.op.results):
                views[x] = i
            if x.op.spelling not in _READS:
                writes.add(i)
    for x in body.values if views else ():
        views[x] = min(views.get(y, math.inf) for y in (x, *x.args))
    written = -1
    for i, x in enumerate(body.roots):
        if views.get(x, math.inf) < written:
            raise Unsupported("it changes a memref while a tensor that came from one is in use")
        written = i if i in writes else written


def _is_compared(index: Any) -> bool:
    seen, stack = {index}, [index]
    while stack:
        for user in (use.owner.operation for use in stack.pop().uses):
            if user.name in ("arith.cmpi", "index.cmp") and user.parent.name == "func.func":
                return True
            if user.name.startswith(("arith.", "index.", "affine.")):
                stack += [x for x in user.results if x not in seen]
                seen.update(user.results)
    return False


def _groups(op: Any) -> list[list[int]]:
    return [[d.value for d in group] for group in op.attributes["reassociation"]]
