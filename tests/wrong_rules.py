"""Rules that look right and are not. Each docstring says why."""

from eqsat import ir
from eqsat.ir import (
    MAX,
    MIN,
    Axes,
    DType,
    Reducer,
    all_gather,
    all_reduce,
    all_slice,
    all_to_all,
    collective_permute,
    convert,
    reduce_scatter,
)
from eqsat.rewrite import (
    Contracted,
    Dim,
    Equal,
    Tensor,
    computed,
    each,
    replicated,
    rule,
    variables,
)
from eqsat.rules.lookups import Searched, Taken, take_from_gather
from eqsat.rules.permutes import Pairs, permute_by_gather

UI8 = ir.dtype("ui8")


@rule
def gather_of_any_slice(x: Tensor, axes: Axes, d: Dim) -> Equal:
    """Ranks that hold different tensors contribute slices of different tensors."""
    return Equal(all_gather(all_slice(x, axes, d), axes, d), x)


@rule
def unsigned_min_over_signed(x: Tensor, axes: Axes) -> Equal:
    """-1 is the least signed and the greatest unsigned."""
    unsigned = all_reduce(convert(x, UI8), axes, MIN)
    return Equal(convert(all_reduce(x, axes, MIN), UI8), unsigned, when=x.dtype.name == "i8")


@rule
def abs_is_linear(x: Tensor, axes: Axes) -> Equal:
    """Only if all the terms have one sign."""
    return Equal(ir.Abs()(all_reduce(x, axes)), all_reduce(ir.Abs()(x), axes), exact=False)


@rule
def bias_inside_a_sum(x: Tensor, b: Tensor, axes: Axes) -> Equal:
    """Each rank would add it."""
    inside = all_reduce(x + b, axes)
    return Equal(all_reduce(x, axes) + b, inside, when=replicated(b, axes), exact=False)


@computed
def _combined(f, parts):
    body = f.whole.op.body.results[0].op
    ir.require(isinstance(body, ir.Combining), "is no reducer")
    return all_reduce(parts, f.axes, body.reducer)


@rule
def split_any_initial_value(f: Searched) -> Equal:
    """Each rank would start from it."""
    xs = variables(f.whole)
    parts = f.part(*each(all_slice, xs, f.axes, f.dims))
    return Equal(f.whole(*xs), _combined(f, parts), when=replicated(xs, f.axes), exact=False)


@rule
def varying_factor(x: Tensor, w: Tensor, axes: Axes) -> Equal:
    """Ranks have to agree on the factor."""
    inside = all_reduce(x * w, axes)
    return Equal(all_reduce(x, axes) * w, inside, when=x.dtype.is_integer)


@rule
def integer_division_is_linear(x: Tensor, w: Tensor, axes: Axes) -> Equal:
    """Each term would be rounded."""
    guards = [replicated(w, axes), x.dtype.is_integer]
    return Equal(all_reduce(x, axes) / w, all_reduce(x / w, axes), when=guards)


@rule
def max_of_sums(x: Tensor, y: Tensor, axes: Axes) -> Equal:
    """The larger term is not always of the larger sum."""
    larger = ir.Maximum()(all_reduce(x, axes), all_reduce(y, axes))
    return Equal(larger, all_reduce(ir.Maximum()(x, y), axes), exact=False)


@rule
def sums_over_other_axes(x: Tensor, y: Tensor, a: Axes, b: Axes) -> Equal:
    """The groups differ."""
    return Equal(all_reduce(x, a) + all_reduce(y, b), all_reduce(x + y, a), exact=False)


@rule
def gathers_in_any_order(x: Tensor, a: Axes, b: Axes, d: Dim) -> Equal:
    """The first gather's axes are the minor ones."""
    return Equal(all_gather(all_gather(x, a, d), b, d), all_gather(x, a + b, d))


@rule
def scatter_ignores_order(x: Tensor, axes: Axes, kind: Reducer, d: Dim) -> Equal:
    """The order of the axes says who gets which block."""
    own = all_slice(all_reduce(x, axes.sorted(), kind), axes, d)
    return Equal(own, reduce_scatter(x, axes.sorted(), d, kind))


@rule
def all_to_all_on_one_dimension(x: Tensor, axes: Axes, d: Dim) -> Equal:
    """It transposes blocks between ranks."""
    return Equal(all_to_all(x, axes, d, d), x)


@rule
def any_op_through_a_permute(x: Tensor, axes: Axes, pairs: Pairs) -> Equal:
    """A rank that receives nothing has 0, not exp(0)."""
    after = ir.Exponential()(collective_permute(x, axes, pairs))
    return Equal(after, collective_permute(ir.Exponential()(x), axes, pairs))


@rule
def widen_an_integer_sum(x: Tensor, axes: Axes, wide: DType) -> Equal:
    """The narrow sum wraps around."""
    holds = x.dtype.is_integer and wide.holds(x.dtype)
    return Equal(convert(all_reduce(x, axes), wide), all_reduce(convert(x, wide), axes), when=holds)


@rule
def narrow_a_sum(x: Tensor, axes: Axes, narrow: DType) -> Equal:
    """True of real numbers, but it loses precision."""
    after, floats = convert(all_reduce(x, axes), narrow), x.dtype.is_float and narrow.is_float
    return Equal(after, all_reduce(convert(x, narrow), axes), when=floats, exact=False)


@rule
def drop_a_rounding(x: Tensor, narrow: DType, wide: DType) -> Equal:
    """The program asked for it."""
    floats = x.dtype.is_float and narrow.is_float
    return Equal(convert(convert(x, narrow), wide), x, when=floats, exact=False)


@rule
def scale_after_any_sum(x: Tensor, w: Tensor, axes: Axes) -> Equal:
    """In f16 the scaling is what keeps the sum finite."""
    after = all_reduce(x, axes) * w
    return Equal(all_reduce(x * w, axes), after, when=replicated(w, axes), exact=False)


@rule
def cancel(x: Tensor, y: Tensor) -> Equal:
    """Not if y is infinite, or much larger than x."""
    return Equal((x + y) - y, x, exact=False)


@rule
def float_sums_associate_exactly(x: Tensor, y: Tensor, z: Tensor) -> Equal:
    """It claims to keep every bit."""
    return Equal((x + y) + z, x + (y + z))


@rule
def add_zero(x: Tensor, zero: ir.Constant) -> Equal:
    """-0 + 0 is 0."""
    return Equal(x + zero(), x, when=not any(zero.data))


@rule
def times_zero(x: Tensor, zero: ir.Constant) -> Equal:
    """Not for NaN, infinities or negative numbers."""
    return Equal(x * zero(), zero(), when=not any(zero.data))


@rule
def max_as_select(x: Tensor, y: Tensor) -> Equal:
    """A maximum passes NaN on."""
    return Equal(ir.Maximum()(x, y), ir.Select()(ir.Compare("gt")(x, y), x, y))


@rule
def negate_swaps_integer_extremes(x: Tensor, axes: Axes) -> Equal:
    """The least integer is its own negation."""
    return Equal(all_reduce(x, axes, MIN), -all_reduce(-x, axes, MAX), when=x.dtype.kind == "int")


@rule
def maximum_of_magnitudes_is_positive(x: Tensor, f: ir.Reduce) -> Equal:
    """Only an empty dimension shows it: the maximum of nothing is negative."""
    guards = [f.reducer is MAX, x.dtype.is_float]
    return Equal(f(ir.Abs()(x)), ir.Abs()(f(ir.Abs()(x))), when=guards)


@rule
def matmuls_commute(x: Tensor, w: Tensor) -> Equal:
    """Only for 1 x 1 matrices."""
    return Equal(x @ w, w @ x, exact=False)


@rule
def wrong_for_one_number(x: Tensor) -> Equal:
    """Only a solver finds 123456789."""
    ir.require(x.dtype.bits >= 32, "has no such number")
    rare = ir.Compare("eq")(x, ir.full(x.type, 123456789))
    return Equal(-(-x), ir.Select()(rare, x + 1, x), when=x.dtype is ir.I32)  # noqa: B002


# These are true on numpy, and of real numbers.


@rule
def any_reduction_of_a_gather(f: Contracted) -> Equal:
    """A float maximum or minimum over ranks drops NaN."""
    xs = variables(f.part)
    return Equal(
        f.whole(*each(all_gather, xs, f.axes, f.dims)),
        all_reduce(f.part(*xs), f.axes, f.reducer),
        exact=f.reducer.exact(f.whole.type.dtype),
    )


@rule
def lookup_as_a_float_sum(f: Taken) -> Equal:
    """The sum flushes subnormals, and loses the sign of zero."""
    equal = take_from_gather.function(f)
    return Equal(equal.lhs, equal.rhs, when=equal.when[:-1])


@rule
def permute_as_a_float_sum(x: Tensor, axes: Axes, pairs: Pairs) -> Equal:
    """So does this one, although nothing is reordered."""
    equal = permute_by_gather.function(x, axes, pairs)
    return Equal(equal.lhs, equal.rhs, exact=not x.dtype.is_float)


@rule
def divide_each_term(x: Tensor, w: Tensor, axes: Axes) -> Equal:
    """Over zero, a sum gives an infinity where its terms may give NaN."""
    guards = [replicated(w, axes), x.dtype.is_float and not x.dtype.overflows_easily]
    return Equal(all_reduce(x, axes) / w, all_reduce(x / w, axes), when=guards, exact=False)
