"""Ops as functions, for writing programs and rules. Any op is also callable: ``Tanh()(x)``."""

from collections.abc import Sequence

from eqsat.ir.mesh import Axes
from eqsat.ir.ops.collectives import (
    AllGather,
    AllReduce,
    AllSlice,
    AllToAll,
    CollectivePermute,
    RankTable,
    ReduceScatter,
)
from eqsat.ir.ops.contractions import Reduce
from eqsat.ir.ops.elementwise import Convert
from eqsat.ir.ops.layout import Broadcast, Concatenate, Reshape, Slice, Transpose
from eqsat.ir.ops.leaves import Constant
from eqsat.ir.sizes import Shape, Size
from eqsat.ir.types import BOOL, I32, DType, replaced
from eqsat.ir.value import Reducer, Value

SUM, PRODUCT, MAX, MIN = Reducer.SUM, Reducer.PRODUCT, Reducer.MAX, Reducer.MIN
full = Constant.full


def all_reduce(x: Value, axes: Axes, reducer: Reducer = SUM) -> Value:
    return AllReduce(axes, reducer)(x)


def reduce_scatter(x: Value, axes: Axes, dim: int, reducer: Reducer = SUM) -> Value:
    return ReduceScatter(axes, reducer, dim)(x)


def all_gather(x: Value, axes: Axes, dim: int) -> Value:
    return AllGather(axes, dim)(x)


def all_slice(x: Value, axes: Axes, dim: int) -> Value:
    return AllSlice(axes, dim)(x)


def all_to_all(x: Value, axes: Axes, split_dim: int, concat_dim: int) -> Value:
    return AllToAll(axes, split_dim, concat_dim)(x)


def collective_permute(x: Value, axes: Axes, pairs: tuple[tuple[int, int], ...]) -> Value:
    return CollectivePermute(axes, pairs)(x)


def axis_index(axes: Axes, dtype: DType = I32, step: int = 1) -> Value:
    """The rank's position along ``axes``, times ``step``."""
    return RankTable(axes, tuple(i * step for i in range(axes.size)), dtype)()


def convert(x: Value, dtype: DType) -> Value:
    return Convert(dtype)(x)


def reduce(x: Value, dims: tuple[int, ...], reducer: Reducer = SUM) -> Value:
    return Reduce(dims, reducer)(x)


def reshape(x: Value, shape: Shape) -> Value:
    return Reshape(shape)(x)


def broadcast(x: Value, shape: Shape, dims: tuple[int, ...] = ()) -> Value:
    return Broadcast(shape, dims)(x)


def transpose(x: Value, permutation: tuple[int, ...]) -> Value:
    return Transpose(permutation)(x)


def concatenate(xs: Sequence[Value], dim: int) -> Value:
    return Concatenate(dim)(*xs)


def slice_dim(x: Value, dim: int, start: int, limit: Size, stride: int = 1) -> Value:
    """``x[start:limit:stride]`` along one dimension."""
    starts = tuple(start if d == dim else 0 for d in range(x.type.rank))
    strides = tuple(stride if d == dim else 1 for d in range(x.type.rank))
    return Slice(starts, replaced(x.shape, dim, limit), strides)(x)


def is_first_rank(shape: Shape, axes: Axes) -> Value:
    """All true on the first rank of each group, and all false on the others."""
    return broadcast(RankTable(axes, (1, *[0] * (axes.size - 1)), BOOL)(), shape)
