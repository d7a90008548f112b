"""StableHLO's ops as values."""

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from eqsat import ir as I
from eqsat.formats.mlir.context import ir, stablehlo
from eqsat.formats.mlir.reader import Reader, Scope
from eqsat.formats.mlir.symbols import DEFAULT_HINT
from eqsat.formats.stablehlo.attributes import get, has_ordinary_order, is_annotated, understood
from eqsat.formats.stablehlo.groups import replica_groups
from eqsat.formats.stablehlo.spelling import GATHER, PLAIN, SCATTER
from eqsat.ir import Axes, Block, Mesh, Reducer, Type, Value


def _names(dialect: str, names: str) -> set[str]:
    return {f"{dialect}.{name}" for name in names.split()}


_ELEMENTWISE = {
    *PLAIN,
    *_names("stablehlo", "atan2 cbrt compare convert count_leading_zeros popcnt reduce_precision"),
    *_names("stablehlo", "round_nearest_afz tan"),
    *_names("chlo", "acos acosh asin asinh atan atanh cosh digamma erf erf_inv erfc is_inf"),
    *_names("chlo", "lgamma next_after sinh tan"),
    "mhlo.erf",
}
_NOT_LOCAL = _names(
    "stablehlo",
    "all_gather all_reduce all_to_all collective_broadcast collective_permute collective_reduce"
    " composite cross-replica-sum custom_call partition_id reduce_scatter replica_id",
)
_EFFECTS = _names(
    "stablehlo", "after_all async_done async_start create_token infeed outfeed recv rng send"
)
_PURE = ("stablehlo.", "chlo.", "shape.")
_IDENTITIES = ("mhlo.copy", "sdy.sharding_constraint", "sdy.reshard")

Results: TypeAlias = Value | Sequence[Value] | None


class StablehloReader(Reader):
    """A method ``_name`` reads ``stablehlo.name``, or returns None to leave it opaque.

    The mesh numbers the module's partitions or, if ``replicas`` is set, its replicas.
    """

    def __init__(
        self, module: Any, mesh: Mesh, dims: Mapping[str, int], *, located: bool, replicas: bool
    ) -> None:
        super().__init__(module, mesh, dims, located=located)
        self.replicas = replicas
        self._heads: dict[tuple[object, ...], I.Head] = {}  # of plain ops: half of a program
        self._groups: dict[tuple[Any, bool], Axes | None] = {}

    def known(self, name: str, op: Any, xs: list[Value], scope: Scope) -> Sequence[Value] | None:
        attributes = op.attributes
        if name in _IDENTITIES:
            return xs
        if len(attributes):
            if is_annotated(attributes):
                return None
            if name not in _ELEMENTWISE and not understood(name, attributes):
                return None
        elif name in PLAIN and (head := self._heads.get((name, *[x.type for x in xs]))):
            return [head(*xs)]
        results: Results = None
        if name in _ELEMENTWISE:
            results = self._elementwise(name, op, xs, scope)
        elif name == "shape.shape_of":
            results = I.ShapeOf()(*xs)
        elif name == "shape.assuming":
            branches, captured = self.regions(op, scope)
            results = self.nested(I.Case(branches), [I.Witnessed()(*xs), *captured], scope)
        elif name == "chlo.square":
            results = xs[0] * xs[0]
        elif name.startswith("stablehlo.") and (read := _READERS.get(name[len("stablehlo.") :])):
            results = read(self, op, attributes, xs, scope)
        return [self.normalize(results)] if isinstance(results, Value) else results

    def is_pure(self, name: str, op: Any) -> bool:
        if name == "stablehlo.custom_call":
            return str(get(op.attributes, "has_side_effect")) != "true"
        if name == "stablehlo.composite":
            return _all_pure(self, self.symbols[op.attributes["decomposition"].value])
        return name.startswith(_PURE) and name not in _EFFECTS and "cstr_" not in name

    def run(self, block: Any, args: Sequence[Value], scope: Scope) -> list[Value]:
        if scope.outer and block.owner.operation.name == "shape.assuming":  # it always runs
            scope.conditional = scope.outer.conditional
        return super().run(block, args, scope)

    def alike(self, x: Value, sizes: Mapping[int, I.Size], scope: Scope) -> Value:
        """``x``, which an op needs to have these sizes. A `?` that is a number stays unknown."""
        shape = tuple(sizes.get(d, n) for d, n in enumerate(x.shape))
        if shape != x.shape:
            I.require(list(map(type, shape)) == list(map(type, x.shape)), "shapes differ")
        return self.agree(x, shape, scope)

    def is_local(self, name: str) -> bool:
        return name not in _NOT_LOCAL

    def result(self, op: Any) -> Type:
        return self.type(op.results[0].type)

    def _elementwise(self, name: str, op: Any, xs: list[Value], scope: Scope) -> Value:
        attributes = op.attributes
        if name in ("stablehlo.select", "stablehlo.clamp"):  # these take scalars for tensors
            shape = xs[1].shape
            xs = [self.normalize(I.broadcast(x, shape)) if shape and not x.shape else x for x in xs]
        if xs[-1].shape != xs[0].shape or len(xs) > 2:
            xs = [self.alike(x, dict(enumerate(xs[0].shape)), scope) for x in xs]
        modelled = all(x.dtype.kind not in ("complex", "other") for x in xs)
        if modelled and understood(name, attributes) and not _is_disputed(name, xs[0].dtype):
            if name == "stablehlo.convert":
                return I.convert(xs[0], self.result(op).dtype)
            if name == "stablehlo.compare":
                if has_ordinary_order(attributes, xs[0].dtype):
                    direction = stablehlo.ComparisonDirectionAttr(
                        attributes["comparison_direction"]
                    )
                    return I.Compare(direction.value.lower())(*xs)
            elif name in PLAIN:
                plain: Any = PLAIN[name]
                if xs[-1].dtype.kind in plain.kinds:
                    value = PLAIN[name](*xs)
                    if value.type.elements > 1:  # which the normalizer leaves alone
                        self._heads[name, *value.head.operands] = value.head
                    return value
        return I.OpaqueElementwise(name, self.attributes(op), self.result(op).dtype)(*xs)

    def _constant(self, op: Any, a: Any, xs: list[Value], scope: Scope) -> Results:
        type = self.result(op)
        return None if type.dtype.kind == "complex" else self.constant(a["value"], type)

    def _iota(self, op: Any, a: Any, xs: list[Value], scope: Scope) -> Results:
        return I.Iota(self.result(op), a["iota_dimension"].value)()

    def _bitcast_convert(self, op: Any, a: Any, xs: list[Value], scope: Scope) -> Results:
        return I.Bitcast(self.result(op).dtype)(*xs)

    def _reshape(self, op: Any, a: Any, xs: list[Value], scope: Scope) -> Results:
        return I.reshape(xs[0], self.result(op).shape)

    def _broadcast_in_dim(self, op: Any, a: Any, xs: list[Value], scope: Scope) -> Results:
        return I.broadcast(xs[0], self.result(op).shape, tuple(a["broadcast_dimensions"]))

    def _dynamic_broadcast_in_dim(self, op: Any, a: Any, xs: list[Value], scope: Scope) -> Results:
        dims, extents = tuple(a["broadcast_dimensions"]), op.operands[1]
        if not isinstance(written := op.results[0].type, ir.RankedTensorType):
            return None
        # The same extents are the same sizes. Their hints follow the operand's, so that it can run.
        hints = {d: int(n) for d, n in zip(dims, xs[0].shape, strict=True) if n != 1}
        shape = tuple(
            self.sizes.size(
                (self._calls, extents, "holds", d), given=False, hint=hints.get(d, DEFAULT_HINT)
            )
            if n < 0
            else n
            for d, n in enumerate(written.shape)
        )
        if xs[0].type.is_static and written.has_static_shape:
            return I.broadcast(xs[0], shape, dims)
        return I.DynamicBroadcast(shape, dims)(*xs)

    def _get_dimension_size(self, op: Any, a: Any, xs: list[Value], scope: Scope) -> Results:
        return I.SizeOf(a["dimension"].value)(*xs)

    def _transpose(self, op: Any, a: Any, xs: list[Value], scope: Scope) -> Results:
        return I.transpose(xs[0], tuple(a["permutation"]))

    def _reverse(self, op: Any, a: Any, xs: list[Value], scope: Scope) -> Results:
        return I.Reverse(tuple(a["dimensions"]))(*xs)

    def _slice(self, op: Any, a: Any, xs: list[Value], scope: Scope) -> Results:
        return I.Slice(*_tuples(a, "start_indices", "limit_indices", "strides"))(*xs)

    def _concatenate(self, op: Any, a: Any, xs: list[Value], scope: Scope) -> Results:
        dim = a["dimension"].value
        others = {d: n for d, n in enumerate(xs[0].shape) if d != dim}
        return I.concatenate([self.alike(x, others, scope) for x in xs], dim)

    def _pad(self, op: Any, a: Any, xs: list[Value], scope: Scope) -> Results:
        return I.Pad(*_tuples(a, "edge_padding_low", "edge_padding_high", "interior_padding"))(*xs)

    def _dynamic_slice(self, op: Any, a: Any, xs: list[Value], scope: Scope) -> Results:
        return I.DynamicSlice(tuple(a["slice_sizes"]))(*xs)

    def _dynamic_update_slice(self, op: Any, a: Any, xs: list[Value], scope: Scope) -> Results:
        return I.DynamicUpdateSlice()(*xs)

    def _gather(self, op: Any, a: Any, xs: list[Value], scope: Scope) -> Results:
        dims = _indexing(a["dimension_numbers"], GATHER)
        return I.Take(*dims, tuple(a["slice_sizes"]))(*xs)  # type: ignore[call-arg]

    def _scatter(self, op: Any, a: Any, xs: list[Value], scope: Scope) -> Results:
        # Unique indices make a scatter faster, and a rewrite could make them repeat.
        plain = len(xs) == 3 and str(get(a, "unique_indices")) != "true"
        if not plain or _reducer(op, xs[0]) is not I.SUM or not _is_identity(xs[0], I.SUM):
            return None
        dims = _indexing(a["scatter_dimension_numbers"], SCATTER)
        return I.ScatterAdd(*dims, xs[0].shape)(*xs[1:])  # type: ignore[call-arg]

    def _dot_general(self, op: Any, a: Any, xs: list[Value], scope: Scope) -> Results:
        if not _numeric(xs):
            return None
        n = stablehlo.DotDimensionNumbers(a["dot_dimension_numbers"])
        contracting = tuple(n.lhs_contracting_dimensions), tuple(n.rhs_contracting_dimensions)
        batch = tuple(n.lhs_batching_dimensions), tuple(n.rhs_batching_dimensions)
        matched = zip(contracting[0] + batch[0], contracting[1] + batch[1], strict=True)
        rhs = self.alike(xs[1], {j: xs[0].shape[i] for i, j in matched}, scope)
        return I.Dot(*contracting, *batch, self.result(op).dtype, _precision(a))(xs[0], rhs)

    def _dot(self, op: Any, a: Any, xs: list[Value], scope: Scope) -> Results:
        dot = I.Dot((xs[0].type.rank - 1,), (0,), (), (), self.result(op).dtype, _precision(a))
        return dot(*xs) if _numeric(xs) else None

    def _convolution(self, op: Any, a: Any, xs: list[Value], scope: Scope) -> Results:
        reverses = "true" in str(get(a, "window_reversal"))
        if reverses or a["batch_group_count"].value != 1 or not _numeric(xs):
            return None
        n = stablehlo.ConvDimensionNumbers(a["dimension_numbers"])
        ones = (1,) * len(n.input_spatial_dimensions)
        padding = np.array(a["padding"]).tolist() if "padding" in a else [(0, 0)] * len(ones)
        kernel = n.kernel_output_feature_dimension, n.kernel_input_feature_dimension
        return I.Convolution(
            (n.input_batch_dimension, n.input_feature_dimension, *n.input_spatial_dimensions),
            (*kernel, *n.kernel_spatial_dimensions),
            (n.output_batch_dimension, n.output_feature_dimension, *n.output_spatial_dimensions),
            tuple(get(a, "window_strides") or ones),
            tuple((low, high) for low, high in padding),
            tuple(get(a, "lhs_dilation") or ones),
            tuple(get(a, "rhs_dilation") or ones),
            a["feature_group_count"].value,
            self.result(op).dtype,
            _precision(a),
        )(*xs)

    def _reduce(self, op: Any, a: Any, xs: list[Value], scope: Scope) -> Results:
        dims = tuple(sorted(a["dimensions"]))
        reducer = _reducer(op, xs[0])
        if reducer and reducer.accepts(xs[0].dtype) and _is_identity(xs[1], reducer):
            return I.reduce(xs[0], dims, reducer)
        (body,), captured = self.regions(op, scope)
        scalar = (isinstance(v.op, I.Elementwise | I.Param | I.Constant) for v in body.values)
        unknown = (isinstance(v.op, I.OpaqueElementwise) or v.shape for v in body.values)
        if captured or not all(scalar) or any(unknown):
            return None
        return [I.Fold(dims, body, i)(*xs) for i in range(len(op.results))]

    def _optimization_barrier(self, op: Any, a: Any, xs: list[Value], scope: Scope) -> Results:
        return I.parts(I.Barrier()(*xs))

    def _while(self, op: Any, a: Any, xs: list[Value], scope: Scope) -> Results:
        (condition, body), captured = self.regions(op, scope, [x.type for x in xs])
        body = Block(body.params, body.results + body.params[len(xs) :], body.effects)
        return self.nested(I.While((condition, body)), xs + captured, scope)[: len(xs)]

    def _case(self, op: Any, a: Any, xs: list[Value], scope: Scope) -> Results:
        branches, captured = self.regions(op, scope)
        return self.nested(I.Case(branches), xs + captured, scope)

    def _if(self, op: Any, a: Any, xs: list[Value], scope: Scope) -> Results:
        branches, captured = self.regions(op, scope)
        return self.nested(I.Case(branches[::-1]), [I.convert(xs[0], I.I32), *captured], scope)

    def _partition_id(self, op: Any, a: Any, xs: list[Value], scope: Scope) -> Results:
        numbered = "stablehlo.replica_id" if self.replicas else "stablehlo.partition_id"
        ids = np.arange(self.mesh.size) if op.name == numbered else np.zeros(self.mesh.size, int)
        return self.normalize.table(ids, self.result(op).dtype)

    _replica_id = _partition_id

    def _all_reduce(self, op: Any, a: Any, xs: list[Value], scope: Scope) -> Results:
        axes, reducer = self.axes(op, ordered=False), _reducer(op, xs[0])
        if axes is None or reducer is None:
            return None
        return _collective(I.AllReduce(axes, reducer), xs)

    def _reduce_scatter(self, op: Any, a: Any, xs: list[Value], scope: Scope) -> Results:
        axes, reducer = self.axes(op), _reducer(op, xs[0])
        if axes is None or reducer is None:
            return None
        return I.reduce_scatter(xs[0], axes, a["scatter_dimension"].value, reducer)

    def _all_gather(self, op: Any, a: Any, xs: list[Value], scope: Scope) -> Results:
        if (axes := self.axes(op)) is None:
            return None
        return _collective(I.AllGather(axes, a["all_gather_dim"].value), xs)

    def _all_to_all(self, op: Any, a: Any, xs: list[Value], scope: Scope) -> Results:
        if (axes := self.axes(op)) is None:
            return None
        dims = a["split_dimension"].value, a["concat_dimension"].value
        return _collective(I.AllToAll(axes, *dims), xs)

    def _collective_permute(self, op: Any, a: Any, xs: list[Value], scope: Scope) -> Results:
        pairs = np.array(a["source_target_pairs"]).reshape(-1, 2)
        if _has_channel(a) == self.replicas or pairs.max(initial=0) >= self.mesh.size:
            return None
        return self.normalize.permute(xs[0], pairs)

    def axes(self, op: Any, ordered: bool = True) -> Axes | None:
        """The axes that form a collective's groups, by the specification's four modes."""
        a = op.attributes
        by_partition = op.name == "stablehlo.all_to_all" and _has_channel(a)
        if "use_global_device_ids" not in a and by_partition == self.replicas:
            # The groups list ids of the other kind, of which there has to be just one.
            if replica_groups(a["replica_groups"], self.symbols).any():
                return None
            return self.mesh.all if _has_channel(a) and not by_partition else Axes()
        key = a["replica_groups"], ordered
        if key not in self._groups:
            groups = replica_groups(key[0], self.symbols)
            self._groups[key] = (
                self.mesh.grouping(groups, ordered) if groups.size else self.mesh.all
            )
        return self._groups[key]


_READERS: dict[str, Callable[[StablehloReader, Any, Any, list[Value], Scope], Results]] = {
    name[1:]: method for name, method in vars(StablehloReader).items() if name.startswith("_")
}


def _is_disputed(name: str, dtype: I.DType) -> bool:
    """XLA folds these on constants otherwise than it runs them: true + true is false there."""
    return dtype is I.BOOL and name in ("stablehlo.add", "stablehlo.clamp")


def _is_identity(x: Value, reducer: Reducer) -> bool:
    """Bit for bit: -0.0 equals 0.0, but a sum that starts from it can end otherwise."""
    element = I.splat(x)
    return element is not None and element.tobytes() == reducer.identity(x.dtype).tobytes()


def _has_channel(attributes: Any) -> bool:
    handle = get(attributes, "channel_handle")
    return handle is not None and stablehlo.ChannelHandle(handle).handle > 0


def _numeric(xs: Sequence[Value]) -> bool:
    return all(x.dtype.is_float or x.dtype.is_integer for x in xs)


def _tuples(attributes: Any, *names: str) -> list[Any]:
    return [tuple(attributes[name]) for name in names]


def _precision(attributes: Any) -> tuple[str, ...]:
    each = tuple(
        stablehlo.PrecisionAttr(p).value for p in get(attributes, "precision_config") or ()
    )
    return each if set(each) - {"DEFAULT"} else ()


def _indexing(attribute: Any, names: Sequence[str]) -> list[Any]:
    text = str(attribute)
    lists = dict(re.findall(r"(\w+) = \[(.*?)\]", text))
    I.require(set(re.findall(r"(\w+) = ", text)) <= {*names, "index_vector_dim"}, "unknown field")
    vector = re.search(r"index_vector_dim = (\d+)", text)
    dims = [tuple(map(int, re.findall(r"\d+", lists.get(name, "")))) for name in names]
    return [*dims, int(vector[1]) if vector else 0]


def _reducer(op: Any, x: Value) -> Reducer | None:
    """The reducer that is all of an op's region, in the type of ``x``."""
    block = op.regions[0].blocks[0]
    ops = [view.operation for view in block.operations]
    chained = all(list(b.operands) == list(a.results) for a, b in itertools.pairwise(ops))
    if (
        len(block.arguments) != 2
        or not chained
        or any(x.name not in _IDENTITIES for x in ops[1:-1])
    ):
        return None
    plain = PLAIN.get(ops[0].name)
    if not isinstance(plain, I.Combining) or set(ops[0].operands) != set(block.arguments):
        return None
    if _is_disputed(ops[0].name, x.dtype) or not understood(ops[0].name, ops[0].attributes):
        return None
    return plain.reducer if str(block.arguments[0].type.element_type) == x.dtype.name else None


def _collective(each: I.Collective, xs: list[Value]) -> Results:
    return each(*xs) if len(xs) == 1 else I.parts(I.Batch(each)(*xs))


def _all_pure(reader: StablehloReader, function: Any) -> bool:
    ops = (view.operation for block in function.regions[0].blocks for view in block.operations)
    nested = {"stablehlo.composite", "stablehlo.while", "stablehlo.case", "stablehlo.if"}
    return all(
        op.name == "func.return" or (op.name not in nested and reader.is_pure(op.name, op))
        for op in ops
    )
