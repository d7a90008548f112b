"""Values as StableHLO's ops."""

import functools
import itertools
import math
from collections.abc import Container, Sequence

import numpy as np

from eqsat import ir as I
from eqsat.errors import Unsupported
from eqsat.formats.mlir.writer import Writer, array, matrix
from eqsat.formats.stablehlo.groups import spell_groups
from eqsat.formats.stablehlo.spelling import GATHER, INDEXED, PLAIN, SCATTER
from eqsat.ir import Axes, Function, Reducer, Type, Value

_PLAIN = {type(op): name for name, op in PLAIN.items()}
_SIZED = I.Generated | I.Shaped | I.Slice | I.DynamicSlice | I.AllSlice | I.ScatterAdd
_RETURN = "stablehlo.return"
_UI32 = I.dtype("ui32")
_RANK = {
    replicas: I.Opaque((), f"stablehlo.{name}", "", (Type((), _UI32),))
    for replicas, name in ((False, "partition_id"), (True, "replica_id"))
}


class StablehloWriter(Writer):
    """The mesh numbers the module's partitions or, if ``replicas`` is set, its replicas.

    ``reserved`` are the channels of the module's sends and receives, which nothing else may use.
    """

    def __init__(
        self, function: Function, replicas: bool = False, reserved: Container[int] = ()
    ) -> None:
        super().__init__(function.locations)
        self.mesh, self.ranks, self.replicas = function.mesh, function.mesh.size, replicas
        self._channels = (n for n in itertools.count(1) if n not in reserved)
        self._groups: dict[Axes, str] = {}

    def known(self, value: Value) -> str | None:
        op, xs = value.op, value.args
        if isinstance(op, I.Add) and value.dtype is I.BOOL:  # XLA would fold true + true to false
            return self.op("stablehlo.or", xs, [value.type])
        if plain := _PLAIN.get(type(op)):
            return self.op(plain, xs, [value.type])

        def write(name: str, attributes: str = "", *regions: str, on: Sequence[Value] = xs) -> str:
            results = [value.type] if value.type.dtype is not I.TUPLE else value.type.parts
            return self.op(f"stablehlo.{name}", on, results, attributes, regions)

        if not value.type.is_static and isinstance(op, _SIZED):
            return self._dynamic(value)
        if isinstance(op, I.Pad) and not Type(op.low + op.high, value.dtype).is_static:
            return None
        match op:
            case I.Constant():
                return write("constant", f"value = {self.dense(op)}")
            case I.Convert():
                return write("convert")
            case I.Broadcast():
                return write("broadcast_in_dim", f"broadcast_dimensions = {array(op.dims)}")
            case I.Reshape():
                return write("reshape")
            case I.Transpose():
                return write("transpose", f"permutation = {array(op.permutation)}")
            case I.Dot():
                return write("dot_general", _dot(op))
            case I.Reduce():
                first = I.full(Type((), value.dtype), op.reducer.identity(value.dtype))
                body = self._combine(op.reducer, value.dtype)
                return write("reduce", f"dimensions = {array(op.dims)}", body, on=[*xs, first])
            case I.Fold():
                return f"{self._fold(op, xs)}#{op.index}"
            case I.Iota():
                return write("iota", f"iota_dimension = {op.dim}")
            case I.Bitcast():
                return write("bitcast_convert")
            case I.Compare():
                direction = f"#stablehlo<comparison_direction {op.direction.upper()}>"
                return write("compare", f"comparison_direction = {direction}")
            case I.Reverse():
                return write("reverse", f"dimensions = {array(op.dims)}")
            case I.Slice():
                lists = _arrays(
                    start_indices=op.starts, limit_indices=op.limits, strides=op.strides
                )
                return write("slice", lists)
            case I.Concatenate():
                return write("concatenate", f"dimension = {op.dim}")
            case I.Pad():
                edges = _arrays(edge_padding_low=op.low, edge_padding_high=op.high)
                return write("pad", f"{edges}, interior_padding = {array(op.interior)}")
            case I.DynamicSlice(()):  # MLIR cannot parse what it prints for a scalar
                return self.name(xs[0])
            case I.DynamicSlice():
                return write("dynamic_slice", _arrays(slice_sizes=op.sizes))
            case I.DynamicUpdateSlice():
                return write("dynamic_update_slice")
            case I.Take():
                numbers = f"dimension_numbers = #stablehlo.gather<{_indexing(op, GATHER)}>"
                return write("gather", f"{numbers}, {_arrays(slice_sizes=op.sizes)}")
            case I.ScatterAdd():
                numbers = (
                    f"scatter_dimension_numbers = #stablehlo.scatter<{_indexing(op, SCATTER)}>"
                )
                body = self._combine(I.SUM, value.dtype)
                return write("scatter", numbers, body, on=[I.full(value.type, 0), *xs])
            case I.Convolution():
                return write("convolution", _convolution(op))
            case I.Barrier():
                return write("optimization_barrier")
            case I.While():
                return write("while", "", *(self.region(r, _RETURN) for r in op.regions))
            case I.DynamicBroadcast():
                dims = f"broadcast_dimensions = {array(op.dims)}"
                return write("dynamic_broadcast_in_dim", dims)
            case I.SizeOf():
                return write("get_dimension_size", f"dimension = {op.dim}")
            case I.ShapeOf():
                return self.op("shape.shape_of", xs, [value.type])
            case I.Witnessed():
                return self.names[xs[0]]
            case I.Case() if isinstance(xs[0].op, I.Witnessed):
                body = self.region(op.regions[-1], "shape.assuming_yield", xs[1:])
                return self.op("shape.assuming", xs[0].args, value.type.parts, "", [body])
            case I.Case():
                branches = (self.region(r, _RETURN, xs[1:]) for r in op.regions)
                return write("case", "", *branches, on=xs[:1])
            case I.RankTable():
                return self.name(self._lookup(op))
            case I.AllSlice():
                step = int(value.shape[op.dim])
                starts = [I.full(Type((), I.I32), 0)] * value.type.rank
                starts[op.dim] = I.axis_index(op.axes, step=step)
                return self.name(I.DynamicSlice(value.shape)(*xs, *starts))
            case I.Collective():
                return self._collective(op, xs)
        return None

    def _write(self, value: Value) -> str:
        # XLA fails on a collective with several operands in a manual computation. Its combiners
        # make the batch again.
        op, xs = value.op, value.args
        if isinstance(op, I.Get) and isinstance(batch := xs[0].op, I.Batch):
            return self.name(batch.each(xs[0].args[op.index]))
        return "" if isinstance(op, I.Batch) else super()._write(value)

    def _dynamic(self, value: Value) -> str | None:
        """An op that has to be told its result's sizes."""
        op, xs = value.op, value.args
        if not isinstance(op, I.Constant | I.Broadcast | I.Reshape | I.Iota):
            raise Unsupported(f"{op.name} to a dynamic size has no spelling in this format")
        extents = I.concatenate([I.reshape(self._size(n), (1,)) for n in value.shape], 0)
        if isinstance(op, I.Reshape):
            return self.op("stablehlo.dynamic_reshape", [*xs, extents], [value.type])
        if isinstance(op, I.Iota):
            dim = f"iota_dimension = {op.dim}"
            return self.op("stablehlo.dynamic_iota", [extents], [value.type], dim)
        if isinstance(op, I.Constant):
            xs = (I.Constant(Type((), value.dtype), op.data)(),)
        dims = op.dims if isinstance(op, I.Broadcast) else ()
        return self.name(I.DynamicBroadcast(value.shape, dims)(*xs, extents))

    def _size(self, size: I.Size) -> Value:
        """A size as a scalar, taken from a tensor that is written already."""
        if isinstance(size, int):
            return I.full(Type((), I.I32), size)
        if holder := next((x for x in self.names if size in x.shape), None):
            return I.SizeOf(holder.shape.index(size))(holder)
        if size == I.symbol(str(size), int(size)):
            raise Unsupported(f"no tensor has the size {size}, so this format cannot spell it")
        terms = (
            math.prod(
                (self._size(I.symbol(*factor)) for factor in factors), start=self._size(scale)
            )
            for factors, scale in size.terms
        )
        return functools.reduce(Value.__add__, terms)

    def _collective(self, op: I.Collective, xs: Sequence[Value]) -> str:
        attributes, regions = [], []
        if isinstance(op, I.CollectivePermute):
            pairs = op.axes.groups(self.ranks)[:, np.array(op.pairs, int).reshape(-1, 2)]
            attributes.append(f"source_target_pairs = {matrix(pairs, 2)}")
        else:
            if op.axes not in self._groups:
                self._groups[op.axes] = spell_groups(op.axes, self.mesh)
            attributes.append(f"replica_groups = {self._groups[op.axes]}")
        if not self.replicas:
            channel = f"#stablehlo.channel_handle<handle = {next(self._channels)}, type = 1>"
            attributes.append(f"channel_handle = {channel}")
            if isinstance(op, I.Reducing | I.AllGather):
                attributes.append("use_global_device_ids")
        if isinstance(op, I.Reducing):
            regions.append(self._combine(op.reducer, xs[0].dtype))
        if isinstance(op, I.ReduceScatter):
            attributes.append(f"scatter_dimension = {op.dim}")
        elif isinstance(op, I.AllGather):
            attributes.append(f"all_gather_dim = {op.dim}")
        elif isinstance(op, I.AllToAll):
            attributes.append(f"split_dimension = {op.split_dim}, split_count = {op.axes.size}")
            attributes.append(f"concat_dimension = {op.concat_dim}")
        results = [op.infer(x.type) for x in xs]
        return self.op(f"stablehlo.{op.name}", xs, results, ", ".join(attributes), regions)

    def _combine(self, reducer: Reducer, dtype: I.DType) -> str:
        if reducer is I.SUM and dtype is I.BOOL:
            reducer = Reducer.OR
        a, b, c, scalar = self.fresh(), self.fresh(), self.fresh(), f"tensor<{dtype}>"
        return (
            f"{{\n^bb0({a}: {scalar}, {b}: {scalar}):\n"
            f"{c} = stablehlo.{reducer} {a}, {b} : {scalar}{self.place}\n"
            f"{_RETURN} {c} : {scalar}{self.place}\n}}"
        )

    def _fold(self, op: I.Fold, xs: Sequence[Value]) -> str:
        siblings = [I.Fold(op.dims, op.body, i)(*xs) for i in range(len(xs) // 2)]
        if written := [self.names[x] for x in siblings if x in self.names]:
            return written[0].partition("#")[0]
        attributes, body = f"dimensions = {array(op.dims)}", self.region(op.body, _RETURN)
        return self.op("stablehlo.reduce", xs, [x.type for x in siblings], attributes, [body])

    def _lookup(self, op: I.RankTable) -> Value:
        entries = np.array(op.table, op.dtype.numpy)[op.axes.positions(self.ranks)]
        table = I.Constant.of(Type((self.ranks,), op.dtype), entries)
        return I.reshape(I.DynamicSlice((1,))(table, *I.parts(_RANK[self.replicas]())), ())


def _arrays(**named: Sequence[object]) -> str:
    return ", ".join(f"{name} = {array(numbers)}" for name, numbers in named.items())


def _precision(op: I.Dot | I.Convolution) -> str:
    each = ", ".join(f"#stablehlo<precision {p}>" for p in op.precision)
    return each and f", precision_config = [{each}]"


def _dot(op: I.Dot) -> str:
    return (
        f"dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = {list(op.lhs_batch)},"
        f" rhs_batching_dimensions = {list(op.rhs_batch)},"
        f" lhs_contracting_dimensions = {list(op.lhs_contracting)},"
        f" rhs_contracting_dimensions = {list(op.rhs_contracting)}>{_precision(op)}"
    )


def _indexing(op: I.Indexed, names: Sequence[str]) -> str:
    lists = (f"{a} = {list(getattr(op, b))}" for a, b in zip(names, INDEXED, strict=True))
    return f"{', '.join(lists)}, index_vector_dim = {op.index_vector_dim}"


def _convolution(op: I.Convolution) -> str:
    def layout(dims: Sequence[int], letters: str) -> str:
        roles = [*letters, *map(str, range(len(dims) - 2))]
        return f"[{', '.join(roles[i] for i in np.argsort(dims))}]"

    lhs, rhs, out = layout(op.lhs_dims, "bf"), layout(op.rhs_dims, "oi"), layout(op.out_dims, "bf")
    window = _arrays(
        window_strides=op.strides, lhs_dilation=op.lhs_dilation, rhs_dilation=op.rhs_dilation
    )
    return (
        f"dimension_numbers = #stablehlo.conv<{lhs}x{rhs}->{out}>, {window},"
        f" padding = {matrix(op.padding, 2)}, feature_group_count = {op.groups},"
        f" batch_group_count = 1{_precision(op)}"
    )
