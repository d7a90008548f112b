"""Identities that hold on each rank by itself."""

from eqsat.ir import (
    Add,
    Combining,
    Dot,
    DType,
    Shape,
    Subtract,
    Transpose,
    Value,
    convert,
    reshape,
)
from eqsat.rewrite import (
    ALWAYS,
    NEARBY,
    NEVER,
    RESTATED,
    WRITTEN,
    Dim,
    Equal,
    Tensor,
    computed,
    finite,
    rule,
)
from eqsat.rules import backward


@rule(forward=NEARBY, backward=NEARBY)
def commute(f: Combining, x: Tensor, y: Tensor) -> Equal:
    """The operands of a reducer's op can swap."""
    return Equal(f(x, y), f(y, x))


@rule(forward=NEARBY, backward=NEARBY)
def associate(f: Combining, x: Tensor, y: Tensor, z: Tensor) -> Equal:
    """The terms of a reducer's op can be grouped either way."""
    return Equal(f(f(x, y), z), f(x, f(y, z)), exact=f.reducer.exact(x.dtype))


@rule(forward=RESTATED, backward=RESTATED)
def associate_matmuls(x: Tensor, a: Tensor, b: Tensor) -> Equal:
    """A chain of matrix products can be grouped either way."""
    return Equal(
        (x @ a) @ b,
        x @ (a @ b),
        when=[a.type.rank == 2 and x.dtype is a.dtype is b.dtype, finite([x, a, b])],
        exact=not x.dtype.is_float,
    )


@rule(forward=NEVER, backward=NEVER)
def subtract_last(x: Tensor, y: Tensor, z: Tensor) -> Equal:
    """A term can be added before a subtraction or after it."""
    return Equal((x - y) + z, (x + z) - y, exact=not x.dtype.is_float)


@rule(forward=NEVER, backward=NEVER)
def subtract_sum(x: Tensor, y: Tensor, z: Tensor) -> Equal:
    """Subtracting two terms is subtracting their sum."""
    return Equal((x - y) - z, x - (y + z), exact=not x.dtype.is_float)


@rule(forward=NEVER, backward=NEVER)
def subtract_difference(x: Tensor, y: Tensor, z: Tensor) -> Equal:
    """Subtracting a difference adds its second term."""
    return Equal(x - (y - z), (x + z) - y, exact=not x.dtype.is_float)


@rule(forward=RESTATED, backward=WRITTEN)
def distribute_dot(f: Dot, plus: Add | Subtract, x: Tensor, y: Tensor, w: Tensor) -> Equal:
    """Products with the same right operand are one product of a sum or a difference."""
    return Equal(
        plus(f(x, w), f(y, w)),
        f(plus(x, y), w),
        when=[f.dtype is x.dtype, finite(w)],
        exact=not x.dtype.is_float,
    )


@rule(forward=RESTATED, backward=NEVER)
def distribute_dot_left(f: Dot, plus: Add | Subtract, w: Tensor, x: Tensor, y: Tensor) -> Equal:
    """So are products with the same left operand."""
    return Equal(
        plus(f(w, x), f(w, y)),
        f(w, plus(x, y)),
        when=[f.dtype is x.dtype, finite(w)],
        exact=not x.dtype.is_float,
    )


@rule(forward=NEVER, backward=NEVER)
def distribute_multiply(plus: Add | Subtract, x: Tensor, y: Tensor, w: Tensor) -> Equal:
    """So are elementwise products with the same factor."""
    return Equal(
        plus(x * w, y * w),
        plus(x, y) * w,
        when=[not x.dtype.overflows_easily, finite(w)],
        exact=not x.dtype.is_float,
    )


@rule(forward=NEVER, backward=NEVER)
def transpose_matmul(a: Tensor, b: Tensor) -> Equal:
    """The transpose of a matrix product is the product of the transposes, in the other order."""
    return Equal(_transposed(a @ b), _transposed(b) @ _transposed(a))


@rule(forward=NEVER, backward=NEVER)
def contract_rows(a: Tensor, w: Tensor, d: Dim) -> Equal:
    """Contracting the rows of a matrix on the left is contracting the columns of its transpose."""
    by_rows, by_columns = (Dot((side,), (d,), (), (), a.dtype) for side in (0, 1))
    return Equal(by_rows(a, w), by_columns(_transposed(a), w))


@rule(forward=NEVER, backward=NEVER)
def contract_columns(x: Tensor, w: Tensor) -> Equal:
    """Contracting the columns of a matrix on the right is a product with its transpose."""
    by_columns = Dot((x.type.rank - 1,), (1,), (), (), x.dtype)
    return Equal(by_columns(x, w), x @ _transposed(w))


@rule(forward=WRITTEN)
def undo_convert(x: Tensor, wide: DType, narrow: DType) -> Equal:
    """Widening and converting back changes nothing."""
    return Equal(convert(convert(x, wide), narrow), x, when=wide.holds(x.dtype))


@rule(forward=WRITTEN, seeds=backward.two_reshapes)
def compose_reshapes(x: Tensor, middle: Shape, shape: Shape) -> Equal:
    """Two reshapes are one."""
    return Equal(reshape(reshape(x, middle), shape), reshape(x, shape))


@rule(forward=WRITTEN, seeds=backward.two_transposes)
def compose_transposes(f: Transpose, g: Transpose, x: Tensor) -> Equal:
    """Two transposes are one."""
    return Equal(g(f(x)), Transpose(_after(f, g))(x))


@rule(forward=ALWAYS, seeds=backward.idle_reshape)
def same_shape(x: Tensor, shape: Shape) -> Equal:
    """A reshape to the operand's own shape does nothing."""
    return Equal(reshape(x, shape), x)


@rule(forward=ALWAYS)
def same_order(f: Transpose, x: Tensor) -> Equal:
    """A transpose that keeps each dimension in place does nothing."""
    return Equal(f(x), x, when=list(f.permutation) == sorted(f.permutation))


def _transposed(matrix: Value) -> Value:
    return Transpose((1, 0))(matrix)


@computed
def _after(f: Transpose, g: Transpose) -> tuple[int, ...]:
    return tuple(f.permutation[d] for d in g.permutation)
