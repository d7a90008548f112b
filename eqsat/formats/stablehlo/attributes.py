"""The attributes that the reader understands. An op with any other is carried as it was written."""

from typing import Any

from eqsat.formats.mlir.reader import LAYOUTS
from eqsat.ir import DType

_GROUPS = "replica_groups channel_handle use_global_device_ids"
_WINDOW = "window_strides padding lhs_dilation rhs_dilation window_reversal"
# Those that are not modelled, such as ``indices_are_sorted``, are promises that may be dropped.
_BY_OP = {
    "all_gather": f"all_gather_dim {_GROUPS}",
    "all_reduce": _GROUPS,
    "all_to_all": f"split_dimension concat_dimension split_count {_GROUPS}",
    "broadcast_in_dim": "broadcast_dimensions",
    "collective_permute": "source_target_pairs channel_handle",
    "compare": "comparison_direction compare_type",
    "concatenate": "dimension",
    "constant": "value",
    "convolution": (
        f"dimension_numbers feature_group_count batch_group_count precision_config {_WINDOW}"
    ),
    "dot": "precision_config",
    "dot_general": "dot_dimension_numbers precision_config",
    "dynamic_broadcast_in_dim": (
        "broadcast_dimensions known_expanding_dimensions known_nonexpanding_dimensions"
    ),
    "dynamic_slice": "slice_sizes",
    "gather": "dimension_numbers slice_sizes indices_are_sorted",
    "get_dimension_size": "dimension",
    "iota": "iota_dimension",
    "pad": "edge_padding_low edge_padding_high interior_padding",
    "reduce": "dimensions",
    "reduce_scatter": f"scatter_dimension {_GROUPS}",
    "reverse": "dimensions",
    "scatter": "scatter_dimension_numbers indices_are_sorted unique_indices",
    "slice": "start_indices limit_indices strides",
    "transpose": "permutation",
}
_UNDERSTOOD = {f"stablehlo.{op}": {*names.split(), *LAYOUTS} for op, names in _BY_OP.items()}
_ORDINARY_ORDER = {"float": "FLOAT", "int": "SIGNED", "uint": "UNSIGNED", "bool": "UNSIGNED"}


def understood(op: str, attributes: Any) -> bool:
    """A name with a dialect's prefix is not the op's own, and cannot change what it computes."""
    known = _UNDERSTOOD.get(op, LAYOUTS)
    return all("." in name or name in known for name in attributes)


def is_annotated(attributes: Any) -> bool:
    """Whether the user told the compiler something about an op that a rewrite would lose."""
    notes = get(attributes, "mhlo.frontend_attributes")
    return notes is not None and any(note.name != "is_spmd_generated" for note in notes)


def has_ordinary_order(attributes: Any, dtype: DType) -> bool:
    """Whether a compare orders its operands as their element type does."""
    stated = get(attributes, "compare_type")
    if stated is None:
        return True
    order = str(stated).removesuffix(">").split()[-1]
    return order in ("NOTYPE", _ORDINARY_ORDER[dtype.kind])


def get(attributes: Any, name: str) -> Any:
    return attributes[name] if name in attributes else None  # noqa: SIM401 - it has no get
