"""Seeds that run the source passes' rules backward, where the right side has lost something.

One reshape does not say which two it could have been, so each generator picks a few left sides
that equal a value. Those of a bare variable would fit every value, and go around the results only.
"""

from collections.abc import Iterator
from contextlib import suppress

from eqsat import ir
from eqsat.ir import Axes, Broadcast, DynamicBroadcast, Transpose, Type, Value
from eqsat.rewrite import Given, IllTyped, left_sides
from eqsat.rewrite.regroup import regrouped


@left_sides
def two_reshapes(value: Value, given: Given) -> Iterator[Value]:
    if isinstance(value.op, ir.Reshape) and 1 not in (value.type.rank, value.args[0].type.rank):
        yield value.op(ir.reshape(value.args[0], (ir.product(value.shape),)))


@left_sides
def two_transposes(value: Value, given: Given) -> Iterator[Value]:
    """First reverse the dimensions."""
    if isinstance(value.op, Transpose) and value is not _reversed(x := value.args[0]):
        last = x.type.rank - 1
        yield ir.transpose(_reversed(x), tuple(last - d for d in value.op.permutation))


@left_sides
def two_broadcasts(value: Value, given: Given) -> Iterator[Value]:
    """Add one of the new dimensions last."""
    op = value.op
    if isinstance(op, Broadcast) and len(op.shape) >= len(op.dims) + 2:
        for last in (d for d in range(len(op.shape)) if d not in op.dims):
            kept = tuple(d for d in range(len(op.shape)) if d != last)
            first = Broadcast(tuple(op.shape[d] for d in kept), tuple(map(kept.index, op.dims)))
            yield Broadcast(op.shape, kept)(first(*value.args))


@left_sides
def transposed_broadcast(value: Value, given: Given) -> Iterator[Value]:
    if isinstance(op := value.op, Broadcast) and len(op.shape) > 1:
        dims = tuple(len(op.shape) - 1 - d for d in op.dims)
        yield _reversed(Broadcast(op.shape[::-1], dims)(*value.args))


@left_sides
def broadcast_of_transpose(value: Value, given: Given) -> Iterator[Value]:
    if isinstance(op := value.op, Broadcast) and len(op.dims) > 1:
        yield Broadcast(op.shape, op.dims[::-1])(_reversed(*value.args))


@left_sides
def two_dynamic_broadcasts(value: Value, given: Given) -> Iterator[Value]:
    """The only extents at hand are the broadcast's own."""
    if isinstance(op := value.op, DynamicBroadcast):
        yield DynamicBroadcast(op.shape, tuple(range(len(op.shape))))(value, value.args[1])


@left_sides
def static_broadcast_first(value: Value, given: Given) -> Iterator[Value]:
    """Add the new dimensions with size one."""
    if isinstance(op := value.op, DynamicBroadcast) and len(op.shape) > len(op.dims):
        x, extents = value.args
        sizes, every = dict(zip(op.dims, x.shape, strict=True)), tuple(range(len(op.shape)))
        padded = ir.broadcast(x, tuple(sizes.get(d, 1) for d in every), op.dims)
        yield DynamicBroadcast(op.shape, every)(padded, extents)


@left_sides
def broadcast_scalar(value: Value, given: Given) -> Iterator[Value]:
    if type(value.op) is ir.Constant and value.shape and (element := ir.splat(value)) is not None:
        yield ir.broadcast(ir.full(Type((), value.dtype), element), value.shape)


@left_sides
def broadcast_index(value: Value, given: Given) -> Iterator[Value]:
    if isinstance(op := value.op, ir.Iota) and value.type.rank > 1:
        index = ir.Iota(Type((value.shape[op.dim],), value.dtype), 0)()
        yield ir.broadcast(index, value.shape, (op.dim,))


@left_sides
def grid_shape(value: Value, given: Given) -> Iterator[Value]:
    if value.dtype.is_integer and not value.shape:
        for axes in given.groups:
            if value is ir.full(value.type, axes.size):
                yield ir.RankTable(axes, (axes.size,) * axes.size, value.dtype)()


@left_sides
def collapsed_loops(value: Value, given: Given) -> Iterator[Value]:
    """A result's op, with two adjacent dimensions of its first operand as one."""
    kinds = ir.Elementwise | ir.Reduce | ir.Fold
    if value in given.function.body.results and isinstance(value.op, kinds):
        shape = value.args[0].shape
        for d in range(len(shape) - 1):
            with suppress(IllTyped):
                head = regrouped(
                    value.head, 0, (*shape[:d], shape[d] * shape[d + 1], *shape[d + 2 :])
                )
                pairs = zip(value.args, head.operands, strict=True)
                yield _reshaped(head(*(_reshaped(x, t.shape) for x, t in pairs)), value.shape)


@left_sides
def idle_reshape(value: Value, given: Given) -> Iterator[Value]:
    if value in given.function.body.results:
        yield ir.reshape(value, value.shape)


@left_sides
def idle_collective(value: Value, given: Given) -> Iterator[Value]:
    if value in given.function.body.results and given.function.mesh.shape:
        yield ir.all_reduce(value, Axes())


@left_sides
def slice_of_own_gather(value: Value, given: Given) -> Iterator[Value]:
    if value in given.function.body.results:
        for axes in given.groups:
            if value.varies & axes.mask:
                yield ir.all_slice(ir.all_gather(value, axes, 0), axes, 0)


def _reversed(x: Value) -> Value:
    return ir.transpose(x, tuple(reversed(range(x.type.rank))))


def _reshaped(x: Value, shape: ir.Shape) -> Value:
    return x if x.shape == shape else ir.reshape(x, shape)
