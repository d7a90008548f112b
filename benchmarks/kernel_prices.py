"""Times programs on one accelerator, beside what eqsat models for them.

python -m benchmarks.kernel_prices [PATTERN...] [--hardware PROFILE]
"""

import argparse
import fnmatch
import functools
import math
import statistics
import sys
import tempfile
import time
from pathlib import Path

import jax
import jax.numpy as jnp
from jax import ShapeDtypeStruct, lax

import eqsat

WARM_SECONDS = 0.3  # long enough for the clock to settle under the power limit
STEPS = 20  # between two waits for the device
FAR_OFF = 1.5
N = 8192  # a square of this side is far larger than the cache


def of(dtype):
    return lambda *shape: ShapeDtypeStruct(shape, dtype)


bf16, f32, f64, i32, i8, fp8 = map(of, ("bfloat16", "f4", "f8", "i4", "i1", "float8_e4m3fn"))


def matmul(**options):
    return functools.partial(jnp.matmul, **options)


def conv(x, w, stride=1):
    layout = "NHWC", "HWIO", "NHWC"
    groups = x.shape[-1] // w.shape[2]
    return lax.conv_general_dilated(
        x, w, (stride, stride), "SAME", dimension_numbers=layout, feature_group_count=groups
    )


def max_pool(x):
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")


def rms_norm(x, scale):
    wide = x.astype("f4")
    return (wide * lax.rsqrt((wide**2).mean(-1, keepdims=True) + 1e-6)).astype(x.dtype) * scale


def adam(weight, gradient, m, v):
    m, v = 0.9 * m + 0.1 * gradient, 0.99 * abs(v) + 0.01 * gradient**2
    return weight - 1e-3 * m / (jnp.sqrt(v) + 1e-8), m, v


def mlp(x, up, down):
    return x + jax.nn.gelu(x @ up / 64) @ down


def attention(x, qkv, out):
    q, k, v = jnp.einsum("btd,dchk->cbthk", x, qkv) / 64
    mixed = jax.nn.dot_product_attention(q, k, v, is_causal=True)
    return x + jnp.einsum("bthk,hkd->btd", mixed, out)


def gradient(function):
    return lambda *args: jax.grad(lambda args: (function(*args).astype("f4") ** 2).sum())(args)


def separate_kernels(x):
    for _ in range(200):
        x = lax.optimization_barrier(jnp.sin(x))
    return x


def loop(x):
    return lax.fori_loop(0, 200, lambda _, x: jnp.sin(x), x)


# Each multiplies two squares of side N, which gives the rate of its type and precision.
SQUARE_PRODUCTS = {
    "matmul bf16": (matmul(), bf16),
    "matmul f32": (matmul(), f32),
    "matmul f32 HIGH": (matmul(precision="high"), f32),
    "matmul f32 HIGHEST": (matmul(precision="highest"), f32),
    "matmul f64": (matmul(), f64),
    "matmul fp8": (matmul(preferred_element_type="bfloat16"), fp8),
    "matmul fp8, a @ b.T": (
        lambda a, b: jnp.matmul(a, b.T, preferred_element_type="bfloat16"),
        fp8,
    ),
    "matmul int8": (matmul(preferred_element_type="i4"), i8),
    "matmul int8, a @ b.T": (lambda a, b: jnp.matmul(a, b.T, preferred_element_type="i4"), i8),
}
SQUARE, IMAGES = bf16(N, N), bf16(128, 56, 56, 128)
LAYER = bf16(N, 4096), bf16(4096, 4096), bf16(4096)
MLP = bf16(N, 4096), bf16(4096, 16384), bf16(16384, 4096)
ATTENTION = bf16(4, 2048, 4096), bf16(4096, 3, 32, 128), bf16(32, 128, 4096)
PROGRAMS = {
    "tiny kernel": (jnp.sin, f32(128)),
    "tiny kernels, 200": (separate_kernels, f32(128)),
    "tiny loop, 200 trips": (loop, f32(128)),
    "add 4 MiB": (jnp.add, f32(1024, 1024), f32(1024, 1024)),
    "add f32": (jnp.add, f32(N, N), f32(N, N)),
    "add bf16": (jnp.add, SQUARE, SQUARE),
    "gated gelu": (lambda a, b: jax.nn.gelu(a) * b, SQUARE, SQUARE),
    "sin exp log tanh": (lambda x: jnp.sin(jnp.exp(jnp.log1p(jnp.tanh(x) ** 2))), SQUARE),
    "adam": (adam, *[f32(N, N)] * 4),
    "dropout": (lambda x: x * jax.random.bernoulli(jax.random.key(0), 0.9, x.shape), SQUARE),
    "sum all": (jnp.sum, f32(N, N)),
    "sum rows": (lambda x: x.sum(1), f32(N, N)),
    "sum columns": (lambda x: x.sum(0), f32(N, N)),
    "sum short rows": (lambda x: x.sum(1), f32(N * N // 8, 8)),
    "argmax": (lambda x: x.argmax(1), f32(N, N)),
    "cumsum": (lambda x: x.cumsum(1), f32(N, N)),
    "sort": (jnp.sort, f32(N, 1024)),
    "top_k": (lambda x: lax.top_k(x, 8), f32(512, 131072)),
    "softmax": (jax.nn.softmax, f32(N, N)),
    "softmax long rows": (jax.nn.softmax, f32(512, 131072)),
    "layer norm": (jax.nn.standardize, f32(N, N)),
    "rms norm": (rms_norm, SQUARE, bf16(N)),
    "rms norm gradient": (gradient(rms_norm), SQUARE, bf16(N)),
    "transpose": (jnp.transpose, SQUARE),
    "transpose heads": (lambda x: x.swapaxes(1, 2), bf16(8, 2048, 32, 128)),
    "concatenate": (lambda a, b: jnp.concatenate([a, b], 1), SQUARE, SQUARE),
    "gather rows": (lambda x, i: x[i], bf16(32768, 4096), i32(32768)),
    "gather elements": (lambda x, i: x[i], f32(N * N), i32(N * N // 8)),
    "scatter-add rows f32": (lambda x, i, u: x.at[i].add(u), f32(N, N), i32(N), f32(N, N)),
    "scatter-add rows bf16": (lambda x, i, u: x.at[i].add(u), SQUARE, i32(N), SQUARE),
    **{name: (f, kind(N, N), kind(N, N)) for name, (f, kind) in SQUARE_PRODUCTS.items()},
    "matmul 512 x 512 x 512": (jnp.matmul, bf16(512, 512), bf16(512, 512)),
    "matmul 2048 x 2048 x 2048": (jnp.matmul, bf16(2048, 2048), bf16(2048, 2048)),
    "matmul odd sizes": (jnp.matmul, bf16(4095, 4097), bf16(4097, 4099)),
    "matmul 8 rows": (jnp.matmul, bf16(8, N), bf16(N, 4 * N)),
    "matmul 16 columns": (jnp.matmul, bf16(4 * N, N), bf16(N, 16)),
    "matmul depth 16": (jnp.matmul, bf16(N, 16), bf16(16, N)),
    "matmul depth 262144": (jnp.matmul, bf16(256, 262144), bf16(262144, 256)),
    "matmul batched": (jnp.matmul, bf16(128, 1024, 128), bf16(128, 128, 1024)),
    "matmul int8 weights": (lambda x, w: x @ w.astype(x.dtype), bf16(8, N), i8(N, 4 * N)),
    "matmul, bias, relu": (lambda x, w, b: jax.nn.relu(x @ w + b), *LAYER),
    "matmul, bias, gelu, residual": (lambda x, w, b: x + jax.nn.gelu(x @ w + b), *LAYER),
    "conv 3x3": (conv, IMAGES, bf16(3, 3, 128, 128)),
    "conv 3x3 f32": (conv, f32(*IMAGES.shape), f32(3, 3, 128, 128)),
    "conv 3x3 gradient": (gradient(conv), IMAGES, bf16(3, 3, 128, 128)),
    "conv 1x1": (conv, IMAGES, bf16(1, 1, 128, 512)),
    "conv 7x7 stem": (lambda x, w: conv(x, w, 2), bf16(128, 224, 224, 3), bf16(7, 7, 3, 64)),
    "conv depthwise": (conv, IMAGES, bf16(3, 3, 1, 128)),
    "max pool": (max_pool, IMAGES),
    "max pool gradient": (gradient(max_pool), IMAGES),
    "mlp": (mlp, *MLP),
    "mlp gradient": (gradient(mlp), *MLP),
    "attention": (attention, *ATTENTION),
    "attention gradient": (gradient(attention), *ATTENTION),
}


@functools.partial(jax.jit, static_argnums=(1, 2))
def random_array(seed, shape, dtype):
    key = jax.random.key(seed, impl="rbg")
    if dtype == "i4":  # indices of rows
        return jax.random.randint(key, shape, 0, shape[0], dtype)
    if dtype == "i1":
        return jax.random.randint(key, shape, -127, 128, dtype)
    return jax.random.normal(key, shape, "f4").astype(dtype)


def run_steps(step):
    for _ in range(STEPS):
        result = step()
    jax.block_until_ready(result)


def wall_us(step):
    """The time of a call, when calls follow each other at once. For a short step it is dispatch."""
    jax.block_until_ready(step())
    calls, start = 0, time.perf_counter()
    while time.perf_counter() - start < WARM_SECONDS:
        run_steps(step)
        calls += STEPS
    return (time.perf_counter() - start) / calls * 1e6


def device_us(step):
    """How long the device is busy in a step, by the profiler, and how many kernels it runs."""
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            run_steps(step)
        (file,) = Path(folder).rglob("*.xplane.pb")
        profile = jax.profiler.ProfileData.from_file(str(file))
    planes = [plane for plane in profile.planes if plane.name.startswith("/device:")]
    spans = [(e.start_ns, e.end_ns) for p in planes for line in p.lines for e in line.events]
    busy = counted_until = 0
    for start, end in sorted(spans):  # kernels on different streams overlap
        busy += max(0, end - max(start, counted_until))
        counted_until = max(counted_until, end)
    return busy / STEPS / 1000, len(spans) // STEPS


def compare(name, hardware):
    """Print a program's row, and give its measured and its modelled time."""
    function, *types = PROGRAMS[name]
    with jax.enable_x64(types[0].dtype == "f8"):
        lowered = jax.jit(function).lower(*types)
        args = [random_array(seed, x.shape, x.dtype) for seed, x in enumerate(types)]
        step = functools.partial(lowered.compile(), *args)
        wall = wall_us(step)
        measured, kernels = device_us(step)
    cost = eqsat.price(lowered, hardware=hardware)
    print(
        f"{name:30}{wall:10.1f}{measured:10.1f}{cost.time_us:10.1f}{measured / cost.time_us:8.2f}"
        f"{kernels:9}{cost.kernels:9}",
        flush=True,
    )
    return measured, cost.time_us


def summarize(times):
    ratios = {name: measured / modelled for name, (measured, modelled) in times.items()}
    far_off = [name for name, ratio in ratios.items() if abs(math.log(ratio)) > math.log(FAR_OFF)]
    print(
        f"\nmeasured over modelled: median {statistics.median(ratios.values()):.2f},"
        f" geometric mean {statistics.geometric_mean(ratios.values()):.2f}"
    )
    print(f"\n{len(far_off)} of {len(ratios)} are off by more than {FAR_OFF}x")
    for name in sorted(far_off, key=ratios.get, reverse=True):
        print(f"  {name:28}{ratios[name]:10.2f}")
    print("\nrates, in 1e12 operations a second")
    for name, (measured, _) in times.items():
        if name in SQUARE_PRODUCTS:
            print(f"  {name:28}{2 * N**3 / measured / 1e6:10.0f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], metavar="PATTERN")
    parser.add_argument("--hardware", default="h100", metavar="PROFILE")
    options = parser.parse_args()
    names = [x for x in PROGRAMS if any(fnmatch.fnmatch(x, p) for p in options.patterns)]
    if not names:
        sys.exit(f"no program matches; there are {'; '.join(PROGRAMS)}")
    jax.config.update("jax_platforms", None)  # the other benchmarks keep to CPUs
    if jax.default_backend() == "cpu":
        sys.exit("this needs an accelerator, and JAX finds none")
    print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}, profile {options.hardware}\n")
    print(f"{'':30}{'microseconds':^30}{'':8}{'kernels':^18}")
    print(f"{'':30}{'wall':>10}{'device':>10}{'modelled':>10}{'ratio':>8}{'run':>9}{'modelled':>9}")
    summarize({name: compare(name, options.hardware) for name in names})


if __name__ == "__main__":
    main()
