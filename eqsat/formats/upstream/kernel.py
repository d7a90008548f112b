"""Writes a kernel as one linalg op, between the reshapes that give its operands its loops."""

from collections.abc import Callable, Sequence

from eqsat import ir as I
from eqsat.formats.upstream.affine import Map, spell_map
from eqsat.formats.upstream.arith import ASSERT, INDEX
from eqsat.formats.upstream.emit import Emitter, Ref
from eqsat.ir import Type, Value
from eqsat.ir.nest import Index, Nest, Output, Site, filling, reducer_of

_MATRIX_MAPS: list[Map] = [(0, 2), (2, 1), (0, 1)]


class KernelWriter:
    """``memory`` gives the tensor that a ``Load`` reads."""

    def __init__(self, out: Emitter, nest: Nest, memory: Callable[[Value], Ref]) -> None:
        self.out, self.nest, self.memory = out, nest, memory
        self.reads = [site for site in nest.reads if site.position is not None]
        # The results of one fold are accumulated together, whether or not all are wanted.
        self.outputs = list(dict.fromkeys(x for output in nest.outputs for x in _siblings(output)))
        if getattr(nest.outputs[0].value.op, "spelling", None) == ASSERT:
            self.outputs = []

    def write(self) -> list[Ref]:
        out, nest = self.out, self.nest
        if (scalar := self._filled()) is not None:
            (only,) = nest.outputs
            return [self._fill(scalar, only.value.type)]
        ins = [self._operand(site.value, site.position or ()) for site in self.reads]
        maps = [self._map(site.position or ()) for site in self.reads]
        outs = [self._initial(output) for output in self.outputs]
        out_maps = [self._map(output.position) for output in self.outputs]
        types = [site.value.dtype for site in self.reads]
        # linalg takes the bounds of its loops from its operands.
        indexed = {d for map in maps + out_maps for d in map}
        if missing := tuple(d for d in range(len(nest.loops)) if d not in indexed):
            ins.append(out.empty(Type(tuple(nest.sizes[nest.loops[d]] for d in missing), I.BOOL)))
            maps, types = [*maps, missing], [*types, I.BOOL]
        self.tables = {s: self._table(s.value) for s in nest.reads if s.position is None}
        types += [output.value.dtype for output in self.outputs]
        region = out.nested([out.held(t).name for t in types], "linalg.yield", self._body)

        spelled = ", ".join(spell_map(len(nest.loops), map) for map in maps + out_maps)
        attributes = f"indexing_maps = [{spelled}], {_segments(ins, outs)}"
        name, product = "linalg.matmul", nest.matrix
        plain = product and all(
            isinstance(x.op, I.Load) and x.dtype is product.dtype for x in product.args
        )
        signless = all(out.held(dtype).kind != "uint" for dtype in types)
        if not plain or not signless or maps + out_maps != _MATRIX_MAPS:
            reduced = nest.reduced
            kinds = ("reduction" if loop in reduced else "parallel" for loop in nest.loops)
            iterators = ", ".join(f"#linalg.iterator_type<{kind}>" for kind in kinds)
            name, attributes = "linalg.generic", f"{attributes}, iterator_types = [{iterators}]"
        made = out.emit(name, ins + outs, [x.type for x in outs], attributes, [region])
        if not outs:
            return [Ref(made, "")]
        results = []
        for value, position, *_ in nest.outputs:
            i = [output.value for output in self.outputs].index(value) if len(outs) > 1 else 0
            split = self._split(value, position)
            results.append(out.reshaped(Ref(f"{made}#{i}", outs[i].type), split, value.shape))
        return results

    def _filled(self) -> Ref | None:
        """The scalar that the kernel only repeats."""
        (first, *others) = self.nest.outputs
        return None if others or not first.value.shape else self._repeated(first.value)

    def _repeated(self, x: Value) -> Ref | None:
        if (element := I.splat(x)) is not None:
            return self.out.literal(element, x.dtype)
        scalar = filling(x) or x
        if not isinstance(scalar.op, I.Load) or scalar.shape:
            return None
        return self.out.converted(self.memory(scalar), self.out.held(scalar.dtype).name)

    def _fill(self, scalar: Ref, type: Type) -> Ref:
        empty = self.out.empty(type)
        scalar = self.out.cast(scalar, empty.element)
        region = self.out.nested([scalar.type] * 2, "linalg.yield", lambda xs: xs[:1])
        attributes = _segments([scalar], [empty])
        name = self.out.emit("linalg.fill", [scalar, empty], [empty.type], attributes, [region])
        return Ref(name, empty.type)

    def _map(self, index: Index) -> Map:
        loops = self.nest.loops
        dims: list[Map] = [tuple(map(loops.index, dim)) or (None,) for dim in index]
        return sum(dims, ())

    def _split(self, x: Value, index: Index) -> Type:
        """The type of ``x`` with a dimension for each loop that indexes it."""
        shape = (n for dim in index for n in [self.nest.sizes[loop] for loop in dim] or [1])
        return Type(tuple(shape), x.dtype)

    def _table(self, load: Value) -> Ref:
        return self.out.converted(self.memory(load), self.out.spell(load.type))

    def _operand(self, load: Value, index: Index) -> Ref:
        return self.out.reshaped(self._table(load), load.type, self._split(load, index).shape)

    def _initial(self, output: Output) -> Ref:
        type, reduction, first = (
            self._split(output.value, output.position),
            output.reduction,
            output.initial,
        )
        if reduction is None:
            return self.out.empty(type)
        if first is None and isinstance(reduction.op, I.Fold):
            first = reduction.args[len(reduction.args) // 2 + reduction.op.index]
        elif first is None and (reducer := reducer_of(reduction)):
            first = I.full(output.value.type, reducer.identity(reduction.dtype))
        assert first is not None
        if isinstance(first.op, I.Empty):
            return self.out.empty(type)
        scalar = (
            None
            if isinstance(first.op, I.Load) and first.shape == output.value.shape
            else self._repeated(first)
        )
        return self._fill(scalar, type) if scalar else self._operand(first, output.position)

    def _body(self, arguments: list[Ref]) -> list[Ref]:
        out, refs = self.out, self.tables | dict(zip(self.reads, arguments, strict=False))
        for site, operands in self.nest.sites.items():
            if operands is not None:
                refs[site] = self._element(site, [refs[x] for x in operands])
        carried = dict(
            zip(self.outputs, arguments[len(arguments) - len(self.outputs) :], strict=True)
        )
        results = []
        for output, total in carried.items():
            xs, reduction = [refs[site] for site in output.elements], output.reduction
            if reduction is None:
                results.append(xs[0])
            elif isinstance(op := reduction.op, I.Fold):
                totals = [carried[x] for x in _siblings(output)]
                results.append(out.inline(op.body, totals + xs[: len(totals)])[op.index])
            else:
                both = [reduction.dtype] * 2
                if isinstance(op, I.Dot):
                    pairs = zip(xs, reduction.args, strict=True)
                    xs = [out.compute(I.Convert(op.dtype), [x], [y.dtype]) for x, y in pairs]
                    xs = [out.compute(I.Multiply(), xs, both)]
                results.append(out.compute((reducer_of(reduction) or I.SUM).op, [total, *xs], both))
        return [out.cast(x, total.type) for x, total in zip(results, carried.values(), strict=True)]

    def _element(self, site: Site, xs: Sequence[Ref]) -> Ref:
        out, value, op = self.out, site.value, site.value.op
        if (element := I.splat(value)) is not None:
            return out.literal(element, value.dtype)
        if isinstance(op, I.Layout):
            return xs[0]
        if isinstance(op, I.OpaqueElementwise) and op.spelling == ASSERT:
            return Ref(out.emit(ASSERT, xs, [], op.attributes[1:-1]), "")
        if isinstance(op, I.Take):
            return out.lookup(value, *xs)
        if isinstance(op, I.Extent):
            return out.compute(I.Convert(value.dtype), [out.size(op.size)], [INDEX])
        if not isinstance(op, I.Iota):
            return out.compute(op, xs, [x.dtype for x in value.args])
        total = None
        for loop in (site.position or ())[op.dim]:
            at = out.put("linalg.index", [], "index", f"dim = {self.nest.loops.index(loop)}")
            if total:
                scaled = out.put("arith.muli", [total, out.size(self.nest.sizes[loop])], "index")
                at = out.put("arith.addi", [scaled, at], "index")
            total = at
        return out.compute(I.Convert(value.dtype), [total or out.size(0)], [INDEX])


def _siblings(output: Output) -> list[Output]:
    """An output for each result of the same fold."""
    fold = output.reduction
    if fold is None or not isinstance(fold.op, I.Fold) or len(fold.args) == 2:
        return [output]
    folds = [I.Fold(fold.op.dims, fold.op.body, i)(*fold.args) for i in range(len(fold.args) // 2)]
    return [output._replace(value=_in_place_of(fold, x, output.value), reduction=x) for x in folds]


def _in_place_of(old: Value, new: Value, value: Value) -> Value:
    return new if value is old else value.op(_in_place_of(old, new, value.args[0]))


def _segments(ins: Sequence[Ref], outs: Sequence[Ref]) -> str:
    return f"operandSegmentSizes = array<i32: {len(ins)}, {len(outs)}>"
