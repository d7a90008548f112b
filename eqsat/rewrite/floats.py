"""Which reductions may be rearranged, given how floats behave where programs run."""

from collections.abc import Sequence

from eqsat import ir
from eqsat.ir import DType, Head, Op, Reducer, Value
from eqsat.rewrite.trace import computed

_COMPUTING = ir.Elementwise | ir.Reducing | ir.Reduction | ir.Bilinear | ir.ScatterAdd
_SUMMING = ir.Subtract | ir.Bilinear | ir.ScatterAdd


def computes(op: Op) -> bool:
    """Whether an op makes new elements, where others only move those that they are given."""
    return isinstance(op, _COMPUTING) and not isinstance(op, ir.Select | ir.Bitcast)


@computed
def is_narrow(dtype: DType) -> bool:
    """Whether the type is a float of 16 bits or fewer. A long sum in it rounds its terms away."""
    return dtype.is_float and dtype.bits < ir.F32.bits


def regroups(reducer: Reducer, dtype: DType) -> bool:
    """Whether terms may be grouped another way. In f16 and fp8 a partial result may overflow."""
    return reducer.exact(dtype) or not dtype.overflows_easily


def adds(value: Value) -> bool:
    """Whether its op adds or subtracts floats."""
    summing = isinstance(value.op, _SUMMING) or getattr(value.op, "reducer", None) is ir.SUM
    return summing and value.dtype.is_float


def regroups_too_narrowly(lhs: Value, rhs: Value) -> bool:
    """Whether two sides that round differently are groupings of an f16 or fp8 sum or product.

    A scaling across such a sum is more than a regrouping. ``eqsat verify`` refutes it.
    """
    sides = ir.walk([lhs]), ir.walk([rhs])
    sums = [[x for x in side if adds(x)] for side in sides]
    products = [[x for x in side if getattr(x.op, "reducer", None) is ir.PRODUCT] for side in sides]
    scales = any(isinstance(x.op, ir.Multiply | ir.Divide) for side in sides for x in side)
    if any(sums) and scales:
        return False
    left, right = sums if any(sums) else products
    return bool(left and right) and any(x.dtype.overflows_easily for x in left + right)


def narrows(source: Value, target: Value) -> bool:
    """Whether a rewrite takes a sum back from the wider type that an earlier one gave it.

    That sum may since have been merged with one that the program itself carries in the wider type.
    """
    before, after = (
        any(isinstance(x.op, ir.Widen) for x in ir.walk([side])) for side in (source, target)
    )
    return before and not after


@computed
def keeps_nan(reducer: Reducer, dtype: DType) -> bool:
    """Whether a collective reduces as a rank by itself does.

    A float maximum or minimum over ranks drops NaN, on XLA's CPU client and in NCCL.
    """
    return not (dtype.is_float and reducer.idempotent)


@computed
def scatters_narrowly(head: Head) -> bool:
    """Whether the op is a scatter_add in 16 bits or fewer. It rounds after each update."""
    return isinstance(head.op, ir.ScatterAdd) and is_narrow(head.type.dtype)


@computed
def scatter_in_f32(head: Head, xs: Sequence[Value]) -> Value:
    indices, updates = xs
    return ir.convert(head.op(indices, ir.Widen(ir.F32)(updates)), updates.dtype)


@computed
def to_bits(x: Value) -> Value:
    """The bits of floats, as integers. A sum of those and zeros keeps every one of them.

    A float sum would flush subnormals, turn -0 into 0 and change the payload of a NaN.
    """
    ir.require(x.dtype.is_float, "is no float")
    return ir.Bitcast(_unsigned(x.dtype))(x)


@computed
def from_bits(bits: Value, dtype: DType) -> Value:
    """The inverse of ``to_bits``, also after the integers were widened."""
    unsigned = _unsigned(dtype)
    return ir.Bitcast(dtype)(bits if bits.dtype is unsigned else ir.convert(bits, unsigned))


@computed
def sum_where(held: Value, bits: Value, axes: ir.Axes) -> Value:
    """Each element from the one rank that holds it."""
    term = ir.Select()(held, bits, ir.full(bits.type, 0))
    # NCCL has no 16-bit integers, so XLA would widen them, at a cost that the search must see.
    return ir.all_reduce(
        ir.convert(term, ir.dtype("ui32")) if term.dtype.bits == 16 else term, axes
    )


def _unsigned(dtype: DType) -> DType:
    return ir.dtype(f"ui{dtype.bits}")
