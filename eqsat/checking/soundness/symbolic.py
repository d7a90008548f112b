"""Proving that two terms of fixed shapes are equal for all values of their elements.

Tensors are numpy arrays of z3 terms, so an op that only moves elements keeps its numpy meaning.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import z3

from eqsat import ir
from eqsat.backends import Job
from eqsat.backends.interpreter import Held
from eqsat.backends.numpy import Simulator
from eqsat.checking.soundness.elements import Elements, Term
from eqsat.checking.soundness.refute import Case, Counterexample
from eqsat.errors import Unsupported
from eqsat.ir import Array, DType, Head, Type

_EFFORT = 3_000_000  # z3's own count of work, so that every machine gives up at the same point
_OBJECT = DType("term", "other", np.dtype(object))
_MOVES = ir.Layout | ir.Memory


def prove(case: Case) -> bool | Counterexample | None:
    """Whether it is proved, or None if z3 gave up. A model refutes it only if numpy agrees."""
    elements, names = Elements(case.exact), itertools.count()
    inputs = [
        _each(lambda _, t=t: elements.variable(f"e{next(names)}", t.dtype), np.empty(t.concrete))
        for t in case.stacked
    ]
    try:
        job = Job(case.block, case.mesh.size, case.spread(inputs))
        left, right = (np.stack(x).ravel() for x in _Symbolic(job, elements).run().results)
    except Unsupported:
        return False
    pairs = {(x.get_id(), y.get_id()): (x, y) for x, y in zip(left, right, strict=True)}
    for x, y in pairs.values():
        if x.eq(y):
            continue
        # Sums of monomials settle what is only ring arithmetic, which bit-blasting would not.
        same = x == y if z3.is_bool(x) else z3.simplify(x - y, som=True, som_blowup=10**6) == 0
        solver = z3.SimpleSolver(ctx=elements.context)
        solver.set("rlimit", _EFFORT)
        solver.set("ctrl_c", False)  # z3 would take it for itself, and only give up this proof
        solver.add(z3.Not(z3.simplify(same)), *elements.axioms)
        if (answer := solver.check()) == z3.sat:
            return _confirmed(case, elements, inputs, solver.model()) or False
        if answer != z3.unsat:
            return None
    return True


def _confirmed(
    case: Case, elements: Elements, symbols: Sequence[Array], model: Any
) -> Counterexample | None:
    inputs = []
    with np.errstate(all="ignore"):
        for x, type in zip(symbols, case.stacked, strict=True):
            numbers = [elements.number(model.eval(e, True), type.dtype) for e in x.flat]
            inputs.append(np.array(numbers, type.dtype.numpy).reshape(x.shape))
    reason = case.mismatch(inputs) if case.admits(inputs) else None
    # Over the reals, a model may divide by zero or leave an op's domain, which proves nothing.
    defined = reason and (case.exact or not ("nan" in reason or "inf" in reason))
    return Counterexample(case, inputs, reason) if reason and defined else None


def _each(function: Callable[..., Any], *xs: Array) -> Array:
    xs = np.broadcast_arrays(*xs)
    result = np.empty(xs[0].shape, object)
    for at in np.ndindex(result.shape):
        result[at] = function(*(x[at] for x in xs))
    return result


def _boxed(x: Any) -> Array:
    """numpy hands over the one element of a scalar bare."""
    if isinstance(x, np.ndarray):
        return x
    box = np.empty((), object)
    box[()] = x
    return box


class _Number:
    """Lets a sum of products use Python's operators. numpy's own zeros are plain ints."""

    def __init__(self, term: Term, apply: Callable[..., Term]) -> None:
        self.term, self.apply = term, apply

    def __add__(self, other: "_Number | int") -> "_Number":
        return self if isinstance(other, int) else self._with(ir.Add(), other)

    def __mul__(self, other: "_Number | int") -> "_Number | int":
        return 0 if isinstance(other, int) else self._with(ir.Multiply(), other)

    def _with(self, op: ir.Op, other: "_Number") -> "_Number":
        return _Number(self.apply(op, self.term, other.term), self.apply)

    __radd__, __rmul__ = __add__, __mul__


class _Symbolic(Simulator):
    def __init__(self, job: Job, elements: Elements) -> None:
        super().__init__(job)
        self.elements = elements

    def op(self, value: ir.Value, xs: list[Held], active: frozenset[int]) -> list[Held]:
        if isinstance(value.op, ir.Nested | ir.OpaqueElementwise):
            raise Unsupported(f"{value.op.name} has no symbolic meaning")
        return super().op(value, xs, active)

    def exchange(self, op: ir.Collective, out: Type, x: Held) -> Held:
        if not isinstance(op, ir.Reducing):
            return {r: self.terms(y, out.dtype) for r, y in super().exchange(op, out, x).items()}
        received: Held = {}
        for group in op.axes.groups(self.job.ranks).tolist():
            total = self.combine(op.reducer, out.dtype, [x[rank] for rank in sorted(group)])
            scatters = isinstance(op, ir.ReduceScatter)
            parts = np.split(total, len(group), *op.dims) if scatters else [total] * len(group)
            received.update(zip(group, parts, strict=True))
        return received

    def evaluate(self, head: Head, position: int, xs: list[Array]) -> Array:
        op, out = head.op, head.type
        if not xs:
            return self.terms(super().evaluate(head, position, xs), out.dtype)
        match op:
            case ir.AllSlice():
                return op.evaluate_at(position, *xs)
            case _ if isinstance(op, _MOVES):
                return _boxed(op.evaluate(out, *xs))
            case ir.Elementwise():
                return _each(self.function(op, head.operands[-1].dtype, out.dtype), *xs)
            case ir.Reduce():
                rows = list(map(_boxed, op.terms(xs[0])))
                nothing = np.broadcast_to(op.reducer.identity(out.dtype), out.concrete)
                return self.combine(op.reducer, out.dtype, rows or [self.terms(nothing, out.dtype)])
            case ir.Fold():
                return self.fold(op, out, xs)
            case ir.Bilinear():
                return self.contract(op, head, xs)
            case ir.DynamicSlice() | ir.DynamicUpdateSlice():
                return self.window(head, xs)
            case ir.Take():
                return self.take(op, head, *xs)
            case ir.ScatterAdd():
                return self.scatter(op, head, *xs)
        raise Unsupported(f"{op.name} has no symbolic meaning")

    def terms(self, x: Array, dtype: DType) -> Array:
        return _each(lambda e: e if z3.is_expr(e) else self.elements.constant(e, dtype), x)

    def function(self, op: ir.Op, dtype: DType, out: DType) -> Callable[..., Term]:
        return functools.partial(self.elements.apply, op, dtype, out)

    def combine(self, reducer: ir.Reducer, dtype: DType, xs: Sequence[Array]) -> Array:
        pair = self.function(reducer.op, dtype, dtype)
        return _each(lambda *terms: functools.reduce(pair, terms), *xs)

    def fold(self, op: ir.Fold, out: Type, xs: list[Array]) -> Array:
        count = len(xs) // 2
        state = [np.broadcast_to(x, out.concrete) for x in xs[count:]]
        for row in zip(*map(op.terms, xs[:count]), strict=True):
            known = dict(zip(op.body.params, [*state, *map(_boxed, row)], strict=True))
            for value in op.body.values:
                if value not in known:
                    known[value] = self.evaluate(value.head, 0, [known[x] for x in value.args])
            state = [np.broadcast_to(known[x], out.concrete) for x in op.body.results]
        return state[op.index]

    def contract(self, op: ir.Bilinear, head: Head, xs: list[Array]) -> Array:
        out = head.type

        def apply(step: ir.Op, *terms: Term) -> Term:
            return self.elements.apply(step, out.dtype, out.dtype, *terms)

        def number(dtype: DType, term: Term) -> _Number:
            return _Number(self.elements.convert(term, dtype, out.dtype), apply)

        pairs = zip(xs, head.operands, strict=True)
        numbers = [_each(functools.partial(number, type.dtype), x) for x, type in pairs]
        total = op.contract(np.matmul, Type(out.shape, _OBJECT), *numbers)
        return self.terms(_each(lambda e: getattr(e, "term", 0), total), out.dtype)

    def cases(
        self, indices: Sequence[Array], dtype: DType, sizes: Sequence[int]
    ) -> Iterator[tuple[tuple[int, ...], Array]]:
        """Each value that indices into these sizes can have, and where they have it.

        -1 stands for all that are lower, and the size for all that are higher.
        """
        limits = np.iinfo(dtype.numpy)

        def has(index: Term, number: int, size: int) -> Term:
            direction = "le" if number < 0 else "ge" if number == size else "eq"
            return self.elements.compare(
                direction, dtype, index, self.elements.constant(number, dtype)
            )

        ranges = (range(max(-1, limits.min), min(size, limits.max) + 1) for size in sizes)
        for numbers in itertools.product(*ranges):
            yield numbers, _each(lambda *es, n=numbers: z3.And(*map(has, es, n, sizes)), *indices)

    def window(self, head: Head, xs: list[Array]) -> Array:
        count = len(xs) - xs[0].ndim
        if count == len(xs):
            return xs[-1]
        result = None
        for starts, holds in self.cases(xs[count:], head.operands[-1].dtype, xs[0].shape):
            chosen = head.op.evaluate(head.type, *xs[:count], *map(np.array, starts))
            result = chosen if result is None else _each(z3.If, holds, chosen, result)
        assert result is not None
        return result

    def lookups(
        self, op: ir.Indexed, table: Type, indices: Array, dtype: DType, windows: tuple[int, ...]
    ) -> Iterator[tuple[tuple[Array, ...], Array, Array]]:
        """``Indexed.places`` if every index were the same, and which window elements have it."""
        vectors = indices if op.index_vector_dim < indices.ndim else indices[..., None]
        components = [
            np.broadcast_to(np.expand_dims(_boxed(x), op.window_dims), windows)
            for x in np.moveaxis(vectors, op.index_vector_dim, 0)
        ]
        for vector, holds in self.cases(
            components, dtype, [table.concrete[d] for d in op.index_map]
        ):
            along = [-1 if d == op.index_vector_dim else 1 for d in range(vectors.ndim)]
            same = np.broadcast_to(np.reshape(vector, along), vectors.shape).reshape(indices.shape)
            yield *op.places(table.concrete, same, windows), holds

    def take(self, op: ir.Take, head: Head, table: Array, indices: Array) -> Array:
        result, (type, index) = None, head.operands
        for place, _, holds in self.lookups(op, type, indices, index.dtype, head.type.concrete):
            chosen = _boxed(table[place])
            result = chosen if result is None else _each(z3.If, holds, chosen, result)
        assert result is not None
        return result

    def scatter(self, op: ir.ScatterAdd, head: Head, indices: Array, windows: Array) -> Array:
        out, add = head.type, self.function(ir.Add(), head.type.dtype, head.type.dtype)
        table = self.terms(np.zeros(out.concrete), out.dtype)
        nothing = self.elements.constant(-0.0, out.dtype)
        found = list(self.lookups(op, out, indices, head.operands[0].dtype, windows.shape))
        for at, (place, inside, holds) in itertools.product(np.ndindex(windows.shape), found):
            if inside[at]:
                target = tuple(p[at] for p in place)
                table[target] = add(table[target], z3.If(holds[at], windows[at], nothing))
        return table
