"""A kernel as one nest of loops, in which layout ops are only maps from loops to indices.

A reshape is such a map once loops are split at its boundaries. Every tensor that the nest touches
is then indexed by whole loops, which is what linalg can say and a compiler can vectorize.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeAlias

from eqsat.errors import IllTyped
from eqsat.ir.build import reshape
from eqsat.ir.maxnum import goes_on_with
from eqsat.ir.ops.contractions import Dot, Fold, Reduce
from eqsat.ir.ops.elementwise import Bitcast, Combining, Elementwise
from eqsat.ir.ops.indexing import Take
from eqsat.ir.ops.kernels import Load
from eqsat.ir.ops.layout import Broadcast, Reshape, Transpose
from eqsat.ir.ops.leaves import Extent, Iota, splat
from eqsat.ir.sizes import Shape, Size, divide, product
from eqsat.ir.value import Op, Reducer, Value

Loop: TypeAlias = tuple[int, ...]  # a dimension of the domain, then which half at each split
Index: TypeAlias = tuple[tuple[Loop, ...], ...]  # each dimension's loops, major first


class Site(NamedTuple):
    """The element of a value that one iteration needs. Without an index, any may be needed."""

    value: Value
    position: Index | None


class Output(NamedTuple):
    value: Value
    position: Index
    elements: tuple[Site, ...]  # what an iteration stores, or the operands of ``reduction``
    reduction: Value | None = None
    initial: Value | None = None  # what the reduction starts from, unless that is its identity


def lookup(table: Value, positions: Value) -> Value:
    """The elements at these positions of a table in row-major order."""
    flat = table if table.type.rank == 1 else reshape(table, (product(table.shape),))
    return Take((), (0,), (), (), (0,), positions.type.rank, (1,))(flat, positions)


def is_lookup(value: Value) -> bool:
    op = value.op
    if not isinstance(op, Take) or value.args[0].type.rank != 1:
        return False
    return op == Take((), (0,), (), (), (0,), value.args[1].type.rank, (1,))


def is_index_map(value: Value) -> bool:
    """Whether a kernel gets the value for nothing, however often it asks."""
    maps = Broadcast | Transpose | Reshape | Iota | Extent | Bitcast
    return isinstance(value.op, maps) or splat(value) is not None


def is_pointwise(value: Value) -> bool:
    """Whether an iteration can compute its own element of the value."""
    return isinstance(value.op, Elementwise) or is_index_map(value) or is_lookup(value)


def is_reduction(value: Value) -> bool:
    return isinstance(value.op, Reduce | Fold | Dot)


def filling(value: Value) -> Value | None:
    """The scalar in memory that a tensor repeats."""
    return value.args[0] if isinstance(value.op, Broadcast) and not value.args[0].shape else None


def reducer_of(reduction: Value) -> Reducer | None:
    op = reduction.op
    return Reducer.SUM if isinstance(op, Dot) else op.reducer if isinstance(op, Reduce) else None


def continues(op: Op, reduction: Value) -> bool:
    """Whether ``op`` of a tensor and the reduction is that reduction, started from the tensor."""
    if isinstance(op, Combining):
        return reducer_of(reduction) is op.reducer
    return goes_on_with(op, reduction)


class Nest:
    """The loops that compute ``results``, which ``IllTyped`` says if there are none.

    They read from memory what is ``stored``, and whatever an iteration cannot compute.
    """

    def __init__(self, results: Sequence[Value], stored: Callable[[Value], bool]) -> None:
        self._stored = stored
        self._halves: dict[Loop, tuple[Loop, Loop]] = {}
        self.sizes: dict[Loop, Size] = {}
        self.domain: Shape = ()
        splits = -1
        while splits < len(self._halves):  # a split changes the indices that were found before it
            splits = len(self._halves)
            self.outputs = [self._output(result, i == 0) for i, result in enumerate(results)]
            self.sites: dict[Site, tuple[Site, ...] | None] = {}  # operands first; None if read
            self._visit([site for output in self.outputs for site in output.elements])
        self.loops = [x for d in range(len(self.domain)) for x in self._parts((d,))]

    @classmethod
    def of(cls, kernel: Value) -> "Nest | None":
        """The nest of a ``Store`` or ``Stores``, if its whole body is one."""
        with suppress(IllTyped):
            nest = cls(kernel.args, lambda value: isinstance(value.op, Load))
            if all(isinstance(x.op, Load) for x in nest.inputs):
                return nest
        return None

    @property
    def reads(self) -> list[Site]:
        return [site for site, operands in self.sites.items() if operands is None]

    @property
    def inputs(self) -> list[Value]:
        """What has to be in memory."""
        initial = [x.initial for x in self.outputs if x.initial and splat(x.initial) is None]
        found = [site.value for site in self.reads] + [filling(x) or x for x in initial]
        return list(dict.fromkeys(found))

    @property
    def reduced(self) -> list[Loop]:
        kept = ({loop for dim in output.position for loop in dim} for output in self.outputs)
        everywhere = set(self.loops).intersection(*kept)
        return [loop for loop in self.loops if loop not in everywhere]

    @property
    def iterations(self) -> int:
        return math.prod(map(int, self.domain))

    @property
    def read_bytes(self) -> dict[Value, int]:
        """A table is read no more than once for each iteration."""
        indexed = {site.value for site in self.reads if site.position is not None}
        tables = {site.value for site in self.reads} - indexed
        most = {x: self.iterations * x.dtype.numpy.itemsize for x in tables}
        return {x: min(x.type.bytes, most.get(x, x.type.bytes)) for x in self.inputs}

    @property
    def flops(self) -> int:
        """Every iteration runs the whole body, so an op under a broadcast is recomputed."""
        ops = sum(xs is not None and not is_index_map(x.value) for x, xs in self.sites.items())
        combined = {x.elements: len(x.elements) for x in self.outputs if x.reduction}
        return self.iterations * (ops + sum(combined.values()))

    @property
    def matrix(self) -> Value | None:
        """The product that is all that the nest computes, and so can use the matrix units."""
        first = self.outputs[0].reduction
        alone = len(self.outputs) == 1 and self.flops == 2 * self.iterations
        return first if first and isinstance(first.op, Dot) and alone else None

    def _output(self, result: Value, first: bool) -> Output:
        core, order = self._untransposed(result)
        initial = None
        if isinstance(result.op, Elementwise) and len(result.args) == 2:
            for term, other in (core.args[::-1], core.args):
                inner, below = self._untransposed(term)
                fused = not self._stored(term) and not self._stored(inner)
                if fused and continues(result.op, inner):
                    core, order, initial = inner, below, other
                    break
        reduces = is_reduction(core) and (core is result or not self._stored(core))
        domain, kept, operands = iteration_space(core) if reduces else (core.shape, None, [])
        if first:
            self.domain = domain
            self.sizes.update({(d,): size for d, size in enumerate(domain)})
        every = tuple(tuple(self._parts((d,))) for d in range(len(self.domain)))
        if domain != self.domain:
            # A pointwise result of as many elements is indexed as if through a reshape.
            # LLVM cannot lower every dynamic expansion, and a loop of size 1 would index nothing.
            static = all(isinstance(n, int) and n > 1 for n in domain + self.domain)
            fits = static and not reduces and product(domain) == product(self.domain)
            if not fits or (regrouped := self._regroup(every, domain)) is None:
                raise IllTyped("the results of a kernel need the same loops")
            every = regrouped
        position = tuple(every[d if kept is None else kept[d]] for d in order)
        if not reduces:
            return Output(result, position, (Site(core, every),))
        pairs = zip(core.args, operands, strict=True)
        elements = tuple(Site(x, tuple(every[d] for d in dims)) for x, dims in pairs)
        if isinstance(core.op, Fold):  # its initial values are needed before the loops
            count = len(elements) // 2
            initials = (Site(x, None if splat(x) is None else ()) for x in core.args[count:])
            elements = (*elements[:count], *initials)
        return Output(result, position, elements, core, initial)

    def _untransposed(self, value: Value) -> tuple[Value, list[int]]:
        order = list(range(value.type.rank))
        while isinstance(value.op, Transpose):
            order, value = [value.op.permutation[d] for d in order], value.args[0]
        return value, order

    def _visit(self, roots: list[Site]) -> None:
        own = {output.value for output in self.outputs if not isinstance(output.value.op, Load)}
        stack, below = roots[::-1], dict[Site, tuple[Site, ...] | None]()
        while stack:
            site = stack[-1]
            if site in below:
                self.sites.setdefault(stack.pop(), below[site])
            else:
                stored = site.value not in own and self._stored(site.value)
                below[site] = operands = None if stored else self._operands(*site)
                stack += reversed(operands or ())

    def _operands(self, value: Value, index: Index | None) -> tuple[Site, ...] | None:
        op, xs = value.op, value.args
        if index is None or not is_pointwise(value):
            return None
        if isinstance(op, Reshape):
            regrouped = self._regroup(index, xs[0].shape) if value.type.elements else None
            return None if regrouped is None else (Site(xs[0], regrouped),)
        if isinstance(op, Take):
            return Site(xs[0], None), Site(xs[1], index)
        if isinstance(op, Transpose):
            index = tuple(index[op.permutation.index(d)] for d in range(len(index)))
        elif isinstance(op, Broadcast):
            pairs = zip(xs[0].shape, op.dims, strict=True)
            index = tuple(index[d] if size == op.shape[d] else () for size, d in pairs)
        return tuple(Site(x, index) for x in xs)

    def _regroup(self, index: Index, shape: Shape) -> Index | None:
        """The same element in another shape, splitting loops to fit."""
        rest = [x for dim in index for loop in dim for x in self._parts(loop)][::-1]
        sizes, halves, groups = dict(self.sizes), {}, []
        for left in shape:
            group = [rest.pop()] if left == 1 and rest and sizes[rest[-1]] == 1 else []
            while left != 1:
                loop = rest.pop()
                if (outer := quotient(left, sizes[loop])) is not None:
                    left = outer
                elif (inner := quotient(sizes[loop], left)) is not None:
                    if not isinstance(left, int) and not isinstance(inner, int):
                        return None  # LLVM 22 cannot lower an expansion into two dynamic sizes
                    halves[loop] = (*loop, 0), (*loop, 1)
                    sizes[*loop, 0], sizes[*loop, 1] = left, inner
                    rest.append((*loop, 1))
                    loop, left = (*loop, 0), 1
                else:
                    return None
                if sizes[loop] != 1:
                    group.append(loop)
            groups.append(tuple(group))
        self.sizes = sizes
        self._halves.update(halves)
        return tuple(groups)

    def _parts(self, loop: Loop) -> Iterator[Loop]:
        if loop not in self._halves:
            yield loop
        for half in self._halves.get(loop, ()):
            yield from self._parts(half)


def quotient(size: Size, by: Size) -> Size | None:
    with suppress(IllTyped):
        return 1 if size == by else divide(size, by)
    return None


def iteration_space(reduction: Value) -> tuple[Shape, list[int] | None, list[list[int]]]:
    """A reduction's domain, and which of its dimensions the result and each operand have."""
    op, xs = reduction.op, reduction.args
    if isinstance(op, Reduce | Fold):
        every = list(range(xs[0].type.rank))
        count = len(xs) // 2 if isinstance(op, Fold) else 1
        operands = [every if i < count else [] for i in range(len(xs))]
        return xs[0].shape, [d for d in every if d not in op.dims], operands
    factors = [factor.operands for factor in reduction.head.factors]
    sides = [[dims[side] for dims in factors] for side in (0, 1)]
    contracted = tuple(xs[0].shape[d or 0] for d in sides[0][reduction.type.rank :])
    operands = [
        [side.index(d) for d in range(x.type.rank)] for side, x in zip(sides, xs, strict=True)
    ]
    return reduction.shape + contracted, list(range(reduction.type.rank)), operands
