"""Kernels, and the index maps and constants that stand between them."""

from collections.abc import Sequence

from eqsat.ir import (
    Broadcast,
    Constant,
    Head,
    Iota,
    Layout,
    RankTable,
    Remainder,
    Reshape,
    Transpose,
    Type,
    Value,
    full,
    load,
    number,
    product,
    reshape,
    store,
)
from eqsat.rewrite import ALWAYS, LAST, NEVER, RESTATED, Equal, Tensor, computed, rule, variables
from eqsat.rewrite.regroup import Regrouped, Reordered, matching_groups
from eqsat.rewrite.trace import among
from eqsat.rules import backward

LINALG = "MLIR linalg ElementwiseOpFusion"


@rule(forward=ALWAYS, backward=LAST, origin=LINALG, needs_kernels=True)
def fuse_kernels(x: Tensor) -> Equal:
    """A kernel can compute what it would load from another, or leave that to another."""
    return Equal(load(store(x)), x)


@rule(forward=ALWAYS, backward=LAST, origin="IREE IdentifyReductionRegions", needs_kernels=True)
def outline_kernel(x: Tensor) -> Equal:
    """Any value can be the result of a kernel. If it is a reduction, that is its region."""
    return Equal(store(x), x)


@rule(forward=ALWAYS, backward=LAST, origin=LINALG, needs_kernels=True)
def read_memory(x: Tensor) -> Equal:
    """A load gives what is in memory."""
    return Equal(load(x), x)


@rule(forward=RESTATED, backward=RESTATED, origin=LINALG, needs_kernels=True)
def reshape_result(f: Regrouped) -> Equal:
    """Reshaping a result is expanding or collapsing the op's loops, and so its operands."""
    xs = variables(f.old)
    inside = among(xs, f, "operand") or _reshaped(xs, f.new)
    return Equal(f.reshape(f.old(*xs)), f.new(*inside))


@rule(
    forward=RESTATED,
    backward=NEVER,
    origin=LINALG,
    needs_kernels=True,
    seeds=backward.collapsed_loops,
)
def reshape_operand(f: Regrouped) -> Equal:
    """An op can take one operand as it was before a reshape, if the rest is reshaped to match."""
    xs = variables(f.new)
    if traced := among(xs, f, "operand"):
        return Equal(f.new(*traced), f.reshape(f.old(*xs)))
    xs[f.place] = variables(f.old)[f.place]
    return Equal(f.new(*_reshaped(xs, f.new)), f.reshape(f.old(*_reshaped(xs, f.old))))


@rule(forward=RESTATED, backward=RESTATED, origin=LINALG, needs_kernels=True)
def transpose_through(f: Reordered) -> Equal:
    """Transposing the result of an elementwise op is transposing its operands."""
    xs = variables(f.old)
    inside = among(xs, f, "operand") or [f.transpose.op(x) for x in xs]
    return Equal(f.transpose(f.old(*xs)), f.new(*inside))


@rule(
    forward=RESTATED | ALWAYS,
    origin=LINALG,
    needs_kernels=True,
    seeds=backward.transposed_broadcast,
)
def transpose_broadcast(f: Broadcast, g: Transpose, x: Tensor) -> Equal:
    """A transposed broadcast is a broadcast."""
    return Equal(g(f(x)), _permuted(f, g, x))


@rule(
    forward=RESTATED | ALWAYS,
    origin=LINALG,
    needs_kernels=True,
    seeds=backward.broadcast_of_transpose,
)
def broadcast_transpose(f: Transpose, g: Broadcast, x: Tensor) -> Equal:
    """A broadcast takes its operand's dimensions in any order."""
    return Equal(g(f(x)), Broadcast(g.shape, _before(f, g))(x))


@rule(forward=RESTATED | ALWAYS, origin=LINALG, needs_kernels=True, seeds=backward.broadcast_scalar)
def fold_splat(f: Layout, c: Constant) -> Equal:
    """However a constant with one element is indexed, it gives that element."""
    moved = f(c())
    return Equal(moved, _like(moved, c), when=c.is_splat)


@rule(forward=RESTATED | ALWAYS, origin=LINALG, needs_kernels=True, seeds=backward.broadcast_index)
def fold_index(f: Layout, i: Iota) -> Equal:
    """A loop's index, seen through an index map, is computed from the new loops' indices."""
    moved = f(i())
    return Equal(moved, _index(moved, i))


@rule(forward=ALWAYS, origin="MLIR Shard Simplify", needs_kernels=True, seeds=backward.grid_shape)
def fold_grid_shape(query: RankTable) -> Equal:
    """What is the same for every rank, such as the size of a static axis, is a constant."""
    return Equal(query(), _entry(query), when=_uniform(query))


def _reshaped(xs: Sequence[Value], head: Head) -> list[Value]:
    return [
        x if x.type is t else reshape(x, t.shape) for x, t in zip(xs, head.operands, strict=True)
    ]


@computed
def _permuted(f: Broadcast, g: Transpose, x: Value) -> Value:
    return Broadcast(g(f(x)).shape, tuple(map(g.permutation.index, f.dims)))(x)


@computed
def _before(f: Transpose, g: Broadcast) -> tuple[int, ...]:
    return tuple(g.dims[f.permutation.index(d)] for d in range(len(g.dims)))


@computed
def _like(x: Value, c: Constant) -> Value:
    # Of the same class: were an undefined tensor equal to zeros, it could take their place.
    return type(c)(x.type, c.elements[0].tobytes())() if c.elements.size else x


@computed
def _index(moved: Value, iota: Iota) -> Value:
    op, type = moved.op, moved.type
    if isinstance(op, Transpose):
        return Iota(type, op.permutation.index(iota.dim))()
    if isinstance(op, Broadcast) and type.shape[op.dims[iota.dim]] == iota.type.shape[iota.dim]:
        return Iota(type, op.dims[iota.dim])()
    if not isinstance(op, Reshape) or not type.dtype.is_integer or type.dtype.bits < 64:
        return moved
    old, new = next(g for g in matching_groups(iota.type.shape, type.shape) if iota.dim in g[0])
    total = full(type, 0)
    for d in new:
        total = (
            total * number(type, type.shape[d]) + Iota(type, d)() if d > new[0] else Iota(type, d)()
        )
    if iota.dim < old[-1]:
        total = total / number(type, product(iota.type.shape[iota.dim + 1 : old.stop]))
    if iota.dim > old[0]:
        total = Remainder()(total, number(type, iota.type.shape[iota.dim]))
    return total


@computed
def _uniform(query: RankTable) -> bool:
    """Whether all the table's entries are equal."""
    return len(set(query.table)) == 1


@computed
def _entry(query: RankTable) -> Value:
    return full(Type((), query.dtype), query.table[0])
