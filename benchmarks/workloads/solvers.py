"""Latency-bound shard_map programs outside language models."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import PartitionSpec as P

from .base import Arg, Program, workload
from .layers import F32


@workload(data=8)
def sync_batchnorm(c):
    """Convolution, cross-replica batch norm and running statistics."""

    def body(x, kernel, scale, running):
        h = lax.conv_general_dilated(
            x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        ).astype(F32)
        mean, square = lax.pmean((h.mean((0, 1, 2)), (h * h).mean((0, 1, 2))), "data")
        var = square - mean * mean
        out = jax.nn.relu((h - mean) * lax.rsqrt(var + 1e-5) * scale).astype(x.dtype)
        return out, 0.9 * running + 0.1 * jnp.stack([mean, var])

    side, width = min(c.seq // 4, 56), 2 * c.head_dim
    args = (
        Arg((16 * c.rank, side, side, width), c.dtype, P("data")),
        Arg((3, 3, width, width), c.dtype),
        Arg((width,), F32),
        Arg((2, width), F32),
    )
    return Program(body, args, (P("data"), P()))


@workload(rows=8)
def halo_stencil(c):
    """A Jacobi sweep with zero boundaries and a residual. Already optimal."""
    down = [(i, i + 1) for i in range(7)]
    up = [(i + 1, i) for i in range(7)]

    def body(u, f):
        halo = [lax.ppermute(u[-1:], "rows", down), u, lax.ppermute(u[:1], "rows", up)]
        g = jnp.pad(jnp.concatenate(halo), ((0, 0), (1, 1)))
        new = 0.25 * (g[:-2, 1:-1] + g[2:, 1:-1] + g[1:-1, :-2] + g[1:-1, 2:] - f)
        return new, lax.pmax(jnp.abs(new - u).max(), "rows")

    grid = Arg((4 * c.seq, 4 * c.seq), F32, P("rows"))
    return Program(body, (grid, grid), (P("rows"), P()))


@workload(rows=8)
def cg_step(c):
    """One Jacobi-preconditioned conjugate-gradient iteration, as in a textbook."""

    def dots(parts):
        return [lax.psum(part, "rows") for part in parts]

    def body(a, diagonal, x, r, p):
        ap = a @ lax.all_gather(p, "rows", tiled=True)
        rz, pap = dots([r @ (r / diagonal), p @ ap])
        x, r = x + rz / pap * p, r - rz / pap * ap
        z = r / diagonal
        rz_next, rr = dots([r @ z, r @ r])
        return x, r, z + rz_next / rz * p, jnp.sqrt(rr)

    n = 8 * c.seq
    args = Arg((n, n), F32, P("rows")), *[Arg((n,), F32, P("rows"))] * 4
    return Program(body, args, (P("rows"), P("rows"), P("rows"), P()))
