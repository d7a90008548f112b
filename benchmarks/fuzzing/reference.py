"""The f64 evaluation of a program, and how far legitimate rounding can move it.

Sample 0 is the plain evaluation. Every other sample disturbs each step by several times what
rounding in the step's own type could, in any order of summation. A step whose result may
legitimately be anything gives NaN in some samples and numbers in others.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import ml_dtypes

from fuzzing.source import FLOATS, FLUSHED

Op = Callable[..., jax.Array]

# The largest disturbance, relative to the sum of the sizes of a step's terms. It is eight roundings
# in the narrow types. It is far more in f32 and f64, in which long loops may be regrouped.
NOISE = {"f64": 2**-42, "f32": 2**-14, "bf16": 2**-5, "f16": 2**-8, "e4m3": 2**-1, "e5m2": 1}
FLUSHING, KEEPING = 1, 2  # the samples in which no comparison sees a subnormal, and all of them do
# No regrouping of a few factors within this range overflows or underflows f32 or bf16.
SAFE_RANGE = 2.0**-30, 2.0**30


def _in_f64(method: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    @functools.wraps(method)
    def widened(self: "Rounding", dtype: str, op: Op, *operands: jax.Array) -> jax.Array:
        return method(self, dtype, op, *_of_floats(lambda x: x.astype(jnp.float64), operands))

    return widened


def _of_floats(f: Op, operands: tuple[jax.Array, ...]) -> list[jax.Array]:
    return [f(x) if jnp.issubdtype(x.dtype, jnp.floating) else x for x in operands]


class Rounding:
    """A method for each kind of step, which takes the step's type, its op and its operands."""

    def __init__(self, sample: jax.Array) -> None:
        self.sample, self.steps = sample, 0

    def compared(self, x: jax.Array) -> jax.Array:
        """The operand of a comparison, which takes a subnormal for zero in only some kernels."""
        smallest = ml_dtypes.finfo(x.dtype).smallest_normal
        if float(smallest) > FLUSHED:  # it is normal in f32, in which XLA compares it
            return x
        bits = jax.lax.bitcast_convert_type(x, f"uint{8 * x.itemsize}")
        subnormal = (bits << 1 != 0) & (abs(x) < smallest)
        x = jnp.where(subnormal & (self.sample == FLUSHING), 0, x)
        normal = jnp.where(jnp.signbit(x), -smallest, smallest)
        return jnp.where(subnormal & (self.sample == KEEPING), normal, x)

    def quotient(self, x: jax.Array, y: jax.Array) -> jax.Array:
        """Of integers. 0 / 0 is -1, 0 or 1, by what XLA knows of its operands as it compiles."""
        undefined = (self.sample % 3 - 1).astype(x.dtype)
        return jnp.where((x == 0) & (y == 0), undefined, jax.lax.div(x, y))

    @_in_f64
    def moved(self, dtype: str, op: Op, *operands: jax.Array) -> jax.Array:
        return op(*operands)

    @_in_f64
    def extreme(self, dtype: str, op: Op, x: jax.Array) -> jax.Array:
        """A maximum or a minimum. It keeps NaN, which XLA's collectives for them do not."""
        marks = jnp.isnan(x).astype(x.dtype)
        return jnp.where((op(marks) != 0) | (op(-marks) != 0), jnp.nan, op(x))

    @_in_f64
    def elementwise(self, dtype: str, op: Op, *operands: jax.Array) -> jax.Array:
        result = op(*operands)
        return self._rounded(dtype, result, abs(result), _any(_is_unsafe, operands))

    @_in_f64
    def addition(self, dtype: str, op: Op, x: jax.Array, y: jax.Array) -> jax.Array:
        return self._rounded(dtype, op(x, y), abs(x) + abs(y), False)

    @_in_f64
    def sum(self, dtype: str, op: Op, *operands: jax.Array) -> jax.Array:
        """The program itself adds these in ``dtype``, in an order that may overflow on the way."""
        size = op(*_of_floats(_finite_size, operands))
        return self._rounded(dtype, op(*operands), size, size > _largest(dtype))

    @_in_f64
    def product(self, dtype: str, op: Op, x: jax.Array, y: jax.Array) -> jax.Array:
        return self._rounded(dtype, op(x, y), abs(op(x, y)), _any(_is_unsafe_factor, (x, y)))

    @_in_f64
    def dot(self, dtype: str, op: Op, x: jax.Array, y: jax.Array) -> jax.Array:
        marks_x, marks_y = (_is_unsafe_factor(v).astype(v.dtype) for v in (x, y))
        unsafe = op(marks_x, jnp.ones_like(y)) + op(jnp.ones_like(x), marks_y) > 0
        return self._rounded(dtype, op(x, y), op(abs(x), abs(y)), unsafe)

    @_in_f64
    def undivided_dot(self, dtype: str, op: Op, x: jax.Array, y: jax.Array) -> jax.Array:
        """A dot that may not be split into partial sums: it adds in f32, and rounds once."""
        total = self.dot("f32", op, x, y)
        return self._rounded(dtype, total, abs(total), False)

    def _rounded(
        self, dtype: str, result: jax.Array, size: jax.Array, unsafe: jax.Array | bool
    ) -> jax.Array:
        underflow = 4 * max(float(ml_dtypes.finfo(FLOATS[dtype]).smallest_subnormal), FLUSHED)
        noise = self._noise(result) * (NOISE[dtype] * _finite_size(size) + underflow)
        result = jnp.where(self.sample == 0, result, result + noise)
        # XLA may keep a value in a wider type than it was asked to, so overflow is never certain.
        unsafe |= (_finite_size(result) > _largest(dtype)) | (_finite_size(size) > SAFE_RANGE[1])
        anything = jnp.array([jnp.nan, 1.0, -1.0])[self.sample % 3]
        return jnp.where(unsafe, anything, result)

    def _noise(self, x: jax.Array) -> jax.Array:
        """Between -1 and 1, and like a rounding error, the same for equal values."""
        self.steps += 1
        salt = self.sample.astype(jnp.uint64) * 1000 + self.steps
        mixed = jax.lax.bitcast_convert_type(x, jnp.uint64) ^ salt
        for _ in range(3):
            mixed = (mixed ^ (mixed >> 32)) * jnp.uint64(0x9E3779B97F4A7C15)
        return mixed.astype(jnp.float64) / 2.0**63 - 1


def _largest(dtype: str) -> float:
    return float(ml_dtypes.finfo(FLOATS[dtype]).max)


def _finite_size(x: jax.Array) -> jax.Array:
    return jnp.where(jnp.isfinite(x), abs(x), 0)


def _is_unsafe(x: jax.Array) -> jax.Array:
    size = _finite_size(x)
    return (size > SAFE_RANGE[1]) | ((size < SAFE_RANGE[0]) & (size != 0))


def _is_unsafe_factor(x: jax.Array) -> jax.Array:
    """An infinite factor gives an infinity outside a sum, and may give NaN inside it."""
    return jnp.isinf(x) | (_finite_size(x) > SAFE_RANGE[1])


def _any(test: Op, operands: tuple[jax.Array, ...]) -> jax.Array | bool:
    floats = (x for x in operands if jnp.issubdtype(x.dtype, jnp.floating))
    return functools.reduce(jnp.logical_or, map(test, floats), False)
