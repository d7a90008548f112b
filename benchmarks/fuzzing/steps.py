"""The grammar's steps without control flow. Each takes a value and writes what is made of it."""

import math

import ml_dtypes
import numpy as np

from fuzzing.scope import Scope, Step, require
from fuzzing.source import (
    DTYPES,
    FLOATS,
    INTEGERS,
    Axes,
    Fidelity,
    Shape,
    Value,
    bits,
    edges,
    nans,
    spec,
)

SIZES = (1, 2, 3, 4, 4, 8, 8, 8, 16)

# Operands


def operand(s: Scope, shape: Shape, dtype: str) -> Value:
    """A value that is at hand, a constant, an argument, or what a collective makes of one."""
    at_hand = [x for x in s.visible()[:-1] if (x.shape, x.dtype) == (shape, dtype)]
    if at_hand and s.dice.chance(0.25):
        return s.dice.pick(at_hand)
    if s.dice.chance(0.15):
        return constant(s, shape, dtype)
    if s.setting.key and s.dice.chance(0.4):
        return converted(s, random_numbers(s, shape), dtype)
    if s.is_manual and not s.silent:
        if dtype in INTEGERS and s.dice.chance(0.4):
            return from_rank(s, shape, dtype)
        if dtype != "pred" and s.dice.chance(0.85 if s.setting.reduces else 0.1):
            total = all_reduce(s, s.argument(shape, dtype, s.setting.axes()))
            return s.dice.pick([multiply, divide])(s, total) if s.dice.chance(0.3) else total
        if shape and s.dice.chance(0.5):
            return gathered(s, shape, dtype, s.dice.randrange(len(shape)))
    return s.argument(shape, dtype)


def shared_operand(s: Scope, shape: Shape, dtype: str) -> Value:
    """Most often one that every rank holds: a linear op needs that to cross a collective."""
    return s.argument(shape, dtype, ()) if s.dice.chance(0.7) else operand(s, shape, dtype)


def gathered(s: Scope, shape: Shape, dtype: str, dim: int) -> Value:
    axes = s.setting.axes()
    count = s.setting.size(axes)
    if not s.is_manual or s.silent or shape[dim] % count:
        return s.argument(shape, dtype)
    block = s.argument(resized(shape, dim, shape[dim] // count), dtype, axes)
    return gather_along(s, block, axes, dim)


def constant(s: Scope, shape: Shape, dtype: str) -> Value:
    def number() -> object:
        if dtype == "pred" or s.dice.chance(0.4):
            return s.dice.pick(edges(dtype).tolist())
        if dtype in FLOATS:
            return s.dice.pick([0.0, 0.1, 0.5, 1.0, -1.0, 2.0, 3.0, -7.0, 100.0])
        limits = np.iinfo(INTEGERS[dtype])
        return s.dice.pick([s.dice.randrange(9), s.dice.randint(limits.min, limits.max)])

    is_table = shape and shape[-1] <= 8 and s.dice.chance(0.3)
    numbers = [number() for _ in range(shape[-1])] if is_table else number()
    array = f"np.array({numbers}, {dtype})"
    if dtype in ("f32", "f64") and s.dice.chance(0.25):  # Python has no literal for most NaNs
        words = nans(dtype).view(f"u{bits(dtype) // 8}").tolist()
        numbers = s.dice.choices(words, k=shape[-1] if is_table else 1)
        array = f"np.array({numbers if is_table else numbers[0]}, u{bits(dtype)}).view({dtype})"
    return s.step(f"jnp.full({shape}, {array})", shape=shape, dtype=dtype)


def from_rank(s: Scope, shape: Shape, dtype: str) -> Value:
    axes = s.setting.axes()
    x = s.step(f"lax.axis_index({axes}).astype({dtype})", shape=(), dtype=dtype, varying=axes)
    for _ in range(s.dice.pick([0, 1, 1, 2])):
        op = s.dice.pick(["mul", "mul", "add", "sub", "rem", "div", "bitwise_xor"])
        x = s.step(f"lax.{op}({{0}}, {{1}})", x, constant(s, (), dtype))
    return s.step(f"jnp.broadcast_to({{0}}, {shape})", x, shape=shape)


def random_numbers(s: Scope, shape: Shape) -> Value:
    key = s.argument((), s.setting.key, ())
    if s.is_manual and s.dice.chance(0.3):
        key = s.step("jax.random.fold_in({0}, {1})", key, from_rank(s, (), "u32"))
    draw, dtype = s.dice.pick([("bits", "u32"), ("bits", "u8"), ("uniform", "f32")])
    expression = f"jax.random.{draw}({{0}}, {shape}, {dtype})"
    return s.step(expression, key, shape=shape, dtype=dtype, fidelity=Fidelity.VALUE)


def indices(s: Scope, shape: Shape, rows: int) -> Value:
    dtype = "i32" if s.dice.chance(0.8) else s.setting.dtype(INTEGERS)
    if s.is_manual and s.dice.chance(0.15):
        return from_rank(s, shape, dtype)
    return s.argument(shape, dtype, () if s.dice.chance(0.7) else None, rows)


def resized(shape: Shape, dim: int, *sizes: int) -> Shape:
    return (*shape[:dim], *sizes, *shape[dim + 1 :])


def dimension(s: Scope, x: Value, multiple_of: int = 1) -> int:
    fitting = [dim for dim, size in enumerate(x.shape) if size % multiple_of == 0]
    return x.focus if x.focus in fitting and s.dice.chance(0.7) else s.dice.pick(fitting)


# Collectives


def communicating(s: Scope) -> Axes:
    axes = s.setting.axes()
    require(s.is_manual and s.silent.isdisjoint(axes))
    return axes


def all_reduce(s: Scope, x: Value) -> Value:
    require(x.dtype != "pred")
    axes, op = communicating(s), s.dice.weighted({"psum": 10, "pmax": 1, "pmin": 1})
    rounding = "sum" if op == "psum" else "extreme"
    return s.step(f"lax.{op}({{0}}, {axes})", x, rounding=rounding, varying=x.varying - set(axes))


def all_gather(s: Scope, x: Value) -> Value:
    return gather_along(s, x, communicating(s), s.dice.pick(range(x.rank)))


def gather_along(s: Scope, x: Value, axes: Axes, dim: int) -> Value:
    shape = resized(x.shape, dim, x.shape[dim] * s.setting.size(axes))
    expression = f"lax.all_gather({{0}}, {axes}, axis={dim}, tiled=True)"
    return s.step(expression, x, shape=shape, varying=x.varying - set(axes), focus=dim)


def keep_own_block(s: Scope, x: Value) -> Value:
    """A slice by rank, alone or as part of a reduce_scatter."""
    axes = communicating(s)
    dim = dimension(s, x, s.setting.size(axes))
    size = x.shape[dim] // s.setting.size(axes)
    result = {"shape": resized(x.shape, dim, size), "varying": x.varying | set(axes)}
    if x.dtype != "pred" and s.dice.chance(0.4):
        expression = f"lax.psum_scatter({{0}}, {axes}, scatter_dimension={dim}, tiled=True)"
        return s.step(expression, x, rounding="sum", **result)
    start = f"lax.axis_index({axes}) * {size}"
    return s.step(f"lax.dynamic_slice_in_dim({{0}}, {start}, {size}, {dim})", x, **result)


def all_to_all(s: Scope, x: Value) -> Value:
    axes = communicating(s)
    count = s.setting.size(axes)
    split, concat = dimension(s, x, count), s.dice.randrange(x.rank)
    shape = resized(x.shape, split, x.shape[split] // count)
    shape = resized(shape, concat, shape[concat] * count)
    expression = f"lax.all_to_all({{0}}, {axes}, {split}, {concat}, tiled=True)"
    return s.step(expression, x, shape=shape, varying=x.varying | set(axes))


def permute(s: Scope, x: Value) -> Value:
    axis = s.dice.pick(communicating(s))
    count = s.setting.mesh[axis]
    shift = s.dice.randrange(count)
    pairs = [(i, (i + shift) % count) for i in range(count - s.dice.pick([0, 0, 1]))]
    return s.step(f"lax.ppermute({{0}}, {axis!r}, {pairs})", x, varying=x.varying | {axis})


def constrain(s: Scope, x: Value) -> Value:
    require(not s.is_manual)
    axes = s.dice.pick([(), s.setting.axes(), s.setting.axes()])
    sharding = f"jax.NamedSharding(mesh, {spec(s.setting.layout(x.shape, axes, dividing=True))})"
    return s.step(f"lax.with_sharding_constraint({{0}}, {sharding})", x)


# Arithmetic


def add(s: Scope, x: Value) -> Value:
    require(x.dtype != "pred")
    pair = s.dice.sample([x, operand(s, x.shape, x.dtype)], 2)
    return s.step(s.dice.pick(["{0} + {1}", "{0} + {1}", "{0} - {1}"]), *pair, rounding="addition")


def multiply(s: Scope, x: Value) -> Value:
    require(x.dtype != "pred")
    factor = shared_operand(s, x.shape[s.dice.randint(0, x.rank) :], x.dtype)
    return s.step("{0} * {1}", x, factor, rounding="product")


def divide(s: Scope, x: Value) -> Value:
    require(x.dtype != "pred")
    divisor = shared_operand(s, x.shape if s.dice.chance(0.7) else (), x.dtype)
    if divisor.fidelity is not Fidelity.BITS:  # near zero, any difference would be unbounded
        divisor = s.step("2 + jnp.tanh({0})", divisor, rounding="elementwise")
    op = "div" if x.is_float else s.dice.pick(["div", "rem"])
    rounding = "quotient" if op == "div" and not x.is_float else "elementwise"
    return s.step(f"lax.{op}({{0}}, {{1}})", x, divisor, rounding=rounding)


def unary(s: Scope, x: Value) -> Value:
    if not x.is_float:
        return s.step("~{0}" if x.dtype == "pred" else s.dice.pick(["-{0}", "~{0}", "abs({0})"]), x)
    if s.dice.chance(0.5):
        return s.step("jnp.tanh({0})", x, rounding="elementwise")
    expression = s.dice.pick(["-{0}", "-{0}", "abs({0})", "jnp.maximum({0}, 0)"])
    return s.step(expression, x, fidelity=Fidelity.VALUE)


def binary(s: Scope, x: Value) -> Value:
    ops = ["max", "min"]
    if not x.is_float:
        ops += ["bitwise_and", "bitwise_or", "bitwise_xor"]
    if x.dtype in INTEGERS:
        ops += ["shift_left", "shift_right_logical"]
    expression = f"lax.{s.dice.pick(ops)}({{0}}, {{1}})"
    return s.step(expression, x, operand(s, x.shape, x.dtype), fidelity=Fidelity.VALUE)


def select(s: Scope, x: Value) -> Value:
    left = s.argument(x.shape, s.setting.dtype()) if x.is_rounded else x
    comparison = f"{{0}} {s.dice.pick(['<', '<=', '==', '!=', '>'])} {{1}}"
    mask = s.step(comparison, left, constant(s, (), left.dtype), dtype="pred")
    return s.step("jnp.where({2}, {0}, {1})", x, operand(s, x.shape, x.dtype), mask)


def convert(s: Scope, x: Value) -> Value:
    return converted(s, x, s.setting.dtype(FLOATS if x.is_rounded else DTYPES))


def converted(s: Scope, x: Value, dtype: str) -> Value:
    if dtype == x.dtype:
        return x
    rounding = "elementwise"
    if x.is_float and dtype in FLOATS:
        old, new = ml_dtypes.finfo(FLOATS[x.dtype]), ml_dtypes.finfo(FLOATS[dtype])
        if new.nmant >= old.nmant and new.nexp >= old.nexp:
            rounding = "moved"
    expression = "{0}.astype({dtype})"
    return s.step(expression, x, dtype=dtype, fidelity=Fidelity.VALUE, rounding=rounding)


def bitcast(s: Scope, x: Value) -> Value:
    require(x.fidelity is Fidelity.BITS and x.dtype != "pred")
    # XLA moves narrow floats through f32 where it likes, which changes the bits of a NaN.
    targets = [*INTEGERS, "f32", "f64"]
    require(x.dtype in targets)
    dtype = s.setting.dtype(t for t in targets if t != x.dtype and bits(t) == bits(x.dtype))
    return s.step("lax.bitcast_convert_type({0}, {dtype})", x, dtype=dtype)


def dot(s: Scope, x: Value) -> Value:
    require(x.dtype != "pred")
    dim, columns = dimension(s, x), s.dice.pick(SIZES)
    shape = (x.shape[dim], columns)
    w = gathered(s, shape, x.dtype, 0) if s.dice.chance(0.5) else shared_operand(s, shape, x.dtype)
    dtype = x.dtype
    if bits(dtype) < 32 and s.dice.chance(0.2):
        dtype = "f32" if x.is_float else "i32"
    expression = f"jnp.tensordot({{0}}, {{1}}, ({dim}, 0), preferred_element_type={{dtype}})"
    shape = (*resized(x.shape, dim), columns)
    # eqsat splits no sum in these types, and within shard_map neither does XLA.
    is_undivided = s.is_manual and dtype in ("f16", "e4m3", "e5m2")
    rounding = "undivided_dot" if is_undivided else "dot"
    return s.step(expression, x, w, shape=shape, dtype=dtype, rounding=rounding)


def batched_dot(s: Scope, x: Value) -> Value:
    require(x.rank > 1 and x.dtype != "pred")
    columns = s.dice.pick(SIZES)
    w = shared_operand(s, (x.shape[0], x.shape[-1], columns), x.dtype)
    expression = "jnp.einsum('b...i,bij->b...j', {0}, {1})"
    return s.step(expression, x, w, shape=(*x.shape[:-1], columns), rounding="dot")


def convolve(s: Scope, x: Value) -> Value:
    require(x.rank == 2 and x.is_float)
    channels, width = s.dice.pick(SIZES), s.dice.randint(1, min(x.shape[1], 3))
    w = shared_operand(s, (channels, x.shape[0], width), x.dtype)
    shape = (channels, x.shape[1] - width + 1)
    return s.step("lax.conv({0}[None], {1}, (1,), 'VALID')[0]", x, w, shape=shape, rounding="dot")


def reduce(s: Scope, x: Value) -> Value:
    dim = dimension(s, x)
    shape = resized(x.shape, dim)
    if x.dtype == "pred":
        return s.step(f"{{0}}.{s.dice.pick(['any', 'all'])}({dim})", x, shape=shape)
    op = s.dice.weighted({"sum": 4, "max": 2, "min": 2, "argmax": 1, "argmin": 0.5, "cumsum": 0.3})
    if op == "sum":
        return s.step(f"lax.reduce_sum({{0}}, ({dim},))", x, shape=shape, rounding="sum")
    if op == "cumsum":
        return s.step(f"lax.cumsum({{0}}, {dim})", x, rounding="sum")
    if op in ("max", "min"):
        return s.step(f"{{0}}.{op}({dim})", x, shape=shape, rounding="extreme")
    return s.step(f"lax.{op}({{0}}, {dim}, i32)", x, shape=shape, dtype="i32")


def top_k(s: Scope, x: Value) -> Value:
    require(x.rank and x.dtype != "pred" and x.fidelity is Fidelity.BITS)
    count = s.dice.randint(1, min(x.shape[-1], 3))
    return s.step(f"lax.top_k({{0}}, {count})[1]", x, shape=(*x.shape[:-1], count), dtype="i32")


def randomize(s: Scope, x: Value) -> Value:
    """Dropout, or added noise."""
    numbers = random_numbers(s, x.shape)
    if x.dtype == "pred" or s.dice.chance(0.5):
        keep = "{0} < 0.5" if numbers.is_float else "{0} % 2 == 0"
        mask = s.step(keep, numbers, dtype="pred")
        return s.step("jnp.where({1}, {0}, jnp.zeros_like({0}))", x, mask)
    return s.step("{0} + {1}", x, converted(s, numbers, x.dtype), rounding="addition")


def number_ranks(s: Scope, x: Value) -> Value:
    """A result beside ``x``: an id or a seed for each rank."""
    require(s.is_manual and s.depth == 0)
    from_rank(s, (1,), s.setting.dtype(INTEGERS))
    return x


def return_constant(s: Scope, x: Value) -> Value:
    """A result beside ``x``, which shows whether a constant keeps every bit."""
    require(s.depth == 0)
    constant(s, x.shape, s.setting.dtype())
    return x


# Moving data


def strided_slice(s: Scope, x: Value) -> Value:
    dim = dimension(s, x)
    start = s.dice.pick([0, s.dice.randrange(x.shape[dim])])
    stop = s.dice.pick([start + 1, x.shape[dim], s.dice.randint(start + 1, x.shape[dim])])
    stride = s.dice.pick([1, 1, 2, 2, 3])
    shape = resized(x.shape, dim, len(range(start, stop, stride)))
    expression = f"lax.slice_in_dim({{0}}, {start}, {stop}, {stride}, {dim})"
    return s.step(expression, x, shape=shape, focus=dim)


def reshape(s: Scope, x: Value) -> Value:
    left, shape = math.prod(x.shape), []
    for _ in range(s.dice.randint(0, 2)):
        shape.append(s.dice.pick(n for n in SIZES if left % n == 0))
        left //= shape[-1]
    return s.step(f"{{0}}.reshape({(*shape, left)})", x, shape=(*shape, left))


def transpose(s: Scope, x: Value) -> Value:
    require(x.rank > 1)
    order = s.dice.sample(range(x.rank), x.rank)
    return s.step(f"{{0}}.transpose({order})", x, shape=tuple(x.shape[dim] for dim in order))


def broadcast(s: Scope, x: Value) -> Value:
    dim = s.dice.randint(0, x.rank)
    shape = (*x.shape[:dim], s.dice.pick(SIZES), *x.shape[dim:])
    return s.step(f"jnp.broadcast_to(jnp.expand_dims({{0}}, {dim}), {shape})", x, shape=shape)


def reorder(s: Scope, x: Value) -> Value:
    dim = dimension(s, x)
    expressions = [f"jnp.flip({{0}}, {dim})", f"jnp.roll({{0}}, {s.dice.randint(-3, 3)}, {dim})"]
    if x.fidelity is Fidelity.BITS:
        expressions.append(f"jnp.sort({{0}}, {dim})")
    return s.step(s.dice.pick([*expressions, "lax.optimization_barrier({0})"]), x)


def extend(s: Scope, x: Value) -> Value:
    dim = dimension(s, x)
    if s.dice.chance(0.5):
        shape = resized(x.shape, dim, 2 * x.shape[dim])
        other = operand(s, x.shape, x.dtype)
        return s.step(f"jnp.concatenate([{{0}}, {{1}}], {dim})", x, other, shape=shape)
    low, high, inner = s.dice.randint(-1, 2), s.dice.randint(0, 2), s.dice.pick([0, 0, 1])
    padding = [(low, high, inner) if d == dim else (0, 0, 0) for d in range(x.rank)]
    shape = resized(x.shape, dim, low + high + x.shape[dim] + inner * (x.shape[dim] - 1))
    return s.step(f"lax.pad({{0}}, {{1}}, {padding})", x, constant(s, (), x.dtype), shape=shape)


def look_up(s: Scope, x: Value) -> Value:
    dim = dimension(s, x)
    rows = indices(s, (s.dice.pick(SIZES),), x.shape[dim])
    mode = s.dice.pick(["clip", "clip", "fill", "wrap"])
    expression = f"jnp.take({{0}}, {{1}}, {dim}, mode={mode!r})"
    return s.step(expression, x, rows, shape=resized(x.shape, dim, *rows.shape))


def scatter(s: Scope, x: Value) -> Value:
    require(x.rank and x.dtype != "pred")
    shape = resized(x.shape, 0, s.dice.pick(SIZES))
    rows = indices(s, x.shape[:1], shape[0])
    if s.dice.chance(0.6):
        table = s.step(f"jnp.zeros({shape}, {x.dtype})", shape=shape, dtype=x.dtype)
    else:
        table = operand(s, shape, x.dtype)
    op = "add" if x.is_float else s.dice.pick(["add", "add", "max"])
    expression = f"{{0}}.at[{{1}}].{op}({{2}}, mode={s.dice.pick(['drop', 'clip'])!r})"
    return s.step(expression, table, rows, x, rounding="sum")


def window(s: Scope, x: Value) -> Value:
    dim = dimension(s, x)
    size, start = s.dice.randint(1, x.shape[dim]), indices(s, (), x.shape[dim])
    shape = resized(x.shape, dim, size)
    if s.dice.chance(0.5):
        expression = f"lax.dynamic_slice_in_dim({{0}}, {{1}}, {size}, {dim})"
        return s.step(expression, x, start, shape=shape)
    expression = f"lax.dynamic_update_slice_in_dim({{0}}, {{1}}, {{2}}, {dim})"
    return s.step(expression, x, operand(s, shape, x.dtype), start)


WEIGHTS: dict[Step, float] = {
    all_reduce: 3,
    all_gather: 3,
    keep_own_block: 3,
    all_to_all: 1,
    permute: 1,
    add: 10,
    multiply: 3,
    divide: 5,
    unary: 2,
    binary: 2,
    select: 1.5,
    convert: 3,
    bitcast: 2,
    dot: 6,
    batched_dot: 1,
    convolve: 1,
    top_k: 0.7,
    number_ranks: 3,
    return_constant: 2,
    reduce: 7,
    strided_slice: 7,
    reshape: 2,
    transpose: 1.5,
    broadcast: 1,
    reorder: 1,
    extend: 1.5,
    look_up: 5,
    scatter: 1.5,
    window: 1,
    constrain: 8,
}
