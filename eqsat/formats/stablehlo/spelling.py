"""How StableHLO spells what the reader and the writer both need."""

from eqsat.ir import Elementwise, Op

# Elementwise ops without attributes have StableHLO's names.
PLAIN: dict[str, Op] = {
    f"stablehlo.{name}": cls()
    for name, cls in Op.classes.items()
    if issubclass(cls, Elementwise) and not hasattr(cls, "__dataclass_fields__")
}

# The attributes of ``Indexed``, as gather and as scatter name them in text and in Python.
INDEXED = (
    "window_dims",
    "collapsed_dims",
    "table_batch_dims",
    "index_batch_dims",
    "index_map",
)
GATHER = (
    "offset_dims",
    "collapsed_slice_dims",
    "operand_batching_dims",
    "start_indices_batching_dims",
    "start_index_map",
)
SCATTER = (
    "update_window_dims",
    "inserted_window_dims",
    "input_batching_dims",
    "scatter_indices_batching_dims",
    "scatter_dims_to_operand_dims",
)
