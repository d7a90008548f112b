"""The ops on single elements, which stand both in functions and in the bodies of linalg ops."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from eqsat import ir as I
from eqsat.errors import IllTyped
from eqsat.formats.mlir.context import ir
from eqsat.formats.mlir.reader import Reader
from eqsat.formats.mlir.writer import spell_type
from eqsat.formats.upstream import affine, arith
from eqsat.formats.upstream.arith import INDEX
from eqsat.formats.upstream.text import Listing
from eqsat.ir import Mesh, Shape, Type, Value, require
from eqsat.ir.nest import lookup

_ATTRIBUTES = {
    "affine": ("map",),
    "arith": ("predicate", "value", *arith.FLAGS),
    "math": arith.FLAGS,
    "linalg": (
        *("indexing_maps", "linalg.memoized_indexing_maps", "iterator_types", "doc"),
        *("operandSegmentSizes", "dim", "dimensions", "permutation"),
        *("cast", "kind", "strides", "dilations"),  # which the body or the maps repeat
    ),
    "shard": (
        *("grid", "grid_axes", "axes", "reduction", "root", "source", "destination"),
        *("concat_axis", "gather_axis", "scatter_axis", "scatter_dim", "slice_axis", "split_axis"),
    ),
    "tensor": (
        *("dim", "reassociation", "operandSegmentSizes", "static_output_shape"),
        *("static_offsets", "static_sizes", "static_strides", "static_low", "static_high"),
    ),
}


class ScalarReader(Reader):
    """Reads constants, arithmetic and look-ups, each for all the elements of a shape at once."""

    def __init__(self, listing: Listing, module: Any, mesh: Mesh, dims: Mapping[str, int]) -> None:
        super().__init__(module, mesh, dims)
        self.listing = listing

    def attributes(self, op: Any) -> str:
        named = self.listing.attributes(op)
        return str(ir.DictAttr.get(named, op.context)) if named else ""

    def knows_attributes(self, op: Any) -> bool:
        """Any other attribute may change what the op does, and would be lost in a rewrite."""
        known = _ATTRIBUTES.get(op.name.partition(".")[0], ())
        return all(name in known for name in self.listing.attributes(op))

    def literal(self, op: Any) -> Value:
        type = self.type(op.results[0].type)
        require(type.is_tensor and type.dtype.kind not in ("complex", "other"), "an unknown type")
        written = op.attributes["value"]
        if isinstance(written, ir.BoolAttr | ir.IntegerAttr | ir.FloatAttr):
            # Its `value` is a Python float, which does not hold every NaN.
            tensor = ir.Type.parse(spell_type(type), op.context)
            written = ir.DenseElementsAttr.get_splat(tensor, written)
        if (value := self.constant(written, type)) is None:
            raise IllTyped("an unknown kind of constant")
        return value

    def elementwise(self, op: Any, xs: list[Value], shape: Shape) -> Value:
        if op.name == "affine.apply":
            return affine.apply(op.attributes["map"], xs, Type(shape, INDEX))
        if op.name == arith.SIGN_CAST:
            (x,), target = xs, I.dtype(str(op.results[0].type))
            alike = arith.signless(x.dtype) is arith.signless(target)
            require(alike and x.dtype is not target, "is no change of sign")
            return arith.sign_cast(x, target)
        require(op.name.startswith(("arith.", "math.")) and len(op.results) == 1, "an unknown op")
        written = op.results[0].type
        dtype = I.dtype(
            str(written.element_type if isinstance(written, ir.RankedTensorType) else written)
        )
        require(not isinstance(written, ir.VectorType), "takes vectors")
        with suppress(IllTyped):
            if self.knows_attributes(op) and (
                value := arith.read(op.name, op.attributes, xs, dtype)
            ):
                return value
        kept = {key: x for key, x in self.listing.attributes(op).items() if key not in arith.FLAGS}
        return I.OpaqueElementwise(op.name, str(ir.DictAttr.get(kept, op.context)), dtype)(*xs)

    def element(
        self, table: Value, indices: list[Value], shape: Shape, load: Callable[[Value], Value]
    ) -> Value:
        """``table[indices]``, for indices of that shape."""
        require(table.type.is_tensor, "takes a plain tensor")
        if not indices:
            return I.broadcast(load(table), shape) if shape else load(table)
        position, type = indices[0], Type(shape, INDEX)
        for index, size in zip(indices[1:], table.shape[1:], strict=True):
            position = position * I.number(type, size) + index
        flat = table if len(indices) == 1 else I.reshape(table, (I.product(table.shape),))
        return lookup(load(flat), position)
