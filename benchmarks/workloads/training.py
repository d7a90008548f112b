"""shard_map programs with gradients and optimizers."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import PartitionSpec as P

from . import layers as nn
from .base import Arg, Program, specs, workload
from .inference import sharded_cross_entropy
from .layers import F32

MICROBATCHES = 4
local_grads = jax.value_and_grad(nn.block_loss)


def batch(c, replicas=8):
    """Inputs and targets, split over the data axis."""
    return (nn.activations(c, P("data"), replicas),) * 2


def microbatches(c):
    """Inputs and targets with a leading microbatch dimension."""
    return (Arg((MICROBATCHES, 8 * c.batch, c.seq, c.embed), c.dtype, P(None, "data")),) * 2


def unshard(params, layout):
    """Gather every leaf that ``layout`` splits over the data axis."""

    def gather(w, arg):
        dims = [i for i, axis in enumerate(arg.spec) if axis == "data"]
        return lax.all_gather(w, "data", axis=dims[0], tiled=True) if dims else w

    return jax.tree.map(gather, params, layout)


def fsdp(c, wrap):
    """Loss and gradients of two FSDP blocks, each passed through ``wrap``."""
    layout = nn.mlp_params(c, c.dtype, fsdp="data")

    @wrap
    def block(x, w):
        return x + nn.mlp(nn.rms_norm(x, w["norm"]), unshard(w, layout))

    def loss(params, x, y):
        for w in params:
            x = block(x, w)
        return lax.pmean(nn.squared_error(x, y), "data")

    params = [layout] * 2
    return Program(jax.value_and_grad(loss), (params, *batch(c)), (P(), specs(params)))


@workload(data=8)
def fsdp_grad(c):
    """FSDP forward and backward. Bytes already optimal."""
    return fsdp(c, lambda f: f)


@workload(data=8)
def fsdp_remat(c):
    """FSDP that gathers again in the backward pass ON PURPOSE, to save memory."""
    return fsdp(c, jax.checkpoint)


@workload(data=8)
def dp_adam(c):
    """Data-parallel Adam with clipping, in pmap style. Bytes already optimal."""

    def body(w, state, x, y):
        loss, grads = lax.pmean(local_grads(w, x, y), "data")
        return loss, *nn.adam(w, nn.clip(grads, nn.sum_squares(grads)), state)

    w = nn.mlp_params(c, F32)
    return Program(body, (w, nn.adam_state(w), *batch(c)), P(), check_vma=False)


@workload(data=8)
def zero1_adam(c):
    """The same step after sharding the optimizer state with the smallest edit."""
    mine = partial(jax.tree.map, lambda a: nn.my_shard(a, "data"))

    def update(w, grads, state):
        w, state = nn.adam(mine(w), grads, state)
        return lax.all_gather(w, "data", tiled=True), state

    def body(w, state, x, y):
        loss, grads = lax.pmean(local_grads(w, x, y), "data")
        return loss, *update(w, mine(nn.clip(grads, nn.sum_squares(grads))), state)

    w = nn.mlp_params(c, F32)
    state = nn.adam_state(w, "data")
    return Program(body, (w, state, *batch(c)), (P(), P(), specs(state)), check_vma=False)


def accumulate(c, loop):
    """Average the gradients of several microbatches, syncing after each one."""

    def body(w, xs, ys):
        def step(total, xy):
            new = lax.pmean(local_grads(w, *xy), "data")
            return jax.tree.map(lambda t, g: t + g / MICROBATCHES, total, new)

        return loop(step, (jnp.zeros(()), jax.tree.map(jnp.zeros_like, w)), (xs, ys))

    return Program(body, (nn.mlp_params(c, F32), *microbatches(c)), P(), check_vma=False)


@workload(data=8)
def grad_accum_unrolled(c):
    """Gradient accumulation in a Python loop."""

    def loop(step, total, data):
        for xy in zip(*data, strict=True):
            total = step(total, xy)
        return total

    return accumulate(c, loop)


@workload(data=8)
def grad_accum_scan(c):
    """Gradient accumulation in lax.scan."""
    return accumulate(
        c, lambda step, t, data: lax.scan(lambda t, xy: (step(t, xy), ()), t, data)[0]
    )


@workload(data=2, model=4)
def mesh2d_step(c):
    """Data x model SGD step. Autodiff emits one psum per column-parallel matmul."""

    def body(params, x, y):
        def loss(params, x):
            for w in params:
                x = x + lax.psum(nn.mlp(nn.rms_norm(x, w["norm"]), w), "model")
            return lax.pmean(nn.squared_error(x, y), "data")

        value, grads = jax.value_and_grad(loss)(params, x)
        return value, jax.tree.map(lambda p, g: p - 0.1 * g, params, grads)

    params = [nn.mlp_params(c, c.dtype, "model")] * 2
    return Program(body, (params, *batch(c, 2)), (P(), specs(params)))


def transformer(depth, c, *, distinct=False, replicas=2, data="data"):
    """Llama train step: TP x FSDP, float32 masters, sharded loss, Adam.

    With ``distinct``, no two layers have the same shapes. The axes ``data`` split the batch.
    """

    def layer(index):
        grown = index * distinct
        sizes = replace(c, hidden=c.hidden + 32 * grown, head_dim=c.head_dim + 2 * grown)
        return [f(sizes, F32, "model", "data") for f in (nn.attention_params, nn.mlp_params)]

    layout = {
        "embed": Arg((c.vocab, c.embed), F32, P("model", "data")),
        "layers": [layer(index) for index in range(depth)],
        "norm": Arg((c.embed,), F32),
        "head": Arg((c.embed, c.vocab), F32, P("data", "model")),
    }

    def loss(params, tokens, labels):
        w = unshard(nn.cast(params, c.dtype), layout)
        rows = w["embed"].shape[0]
        local = tokens - lax.axis_index("model") * rows
        mine = (local >= 0) & (local < rows)
        x = lax.psum(jnp.where(mine[..., None], w["embed"][jnp.where(mine, local, 0)], 0), "model")
        for wa, wm in w["layers"]:
            x = x + lax.psum(nn.attention(nn.rms_norm(x, wa["norm"]), wa), "model")
            x = x + lax.psum(nn.mlp(nn.rms_norm(x, wm["norm"]), wm), "model")
        logits = nn.rms_norm(x, w["norm"]) @ w["head"]
        return lax.pmean(sharded_cross_entropy(logits, labels), data)

    def body(params, state, tokens, labels):
        value, grads = jax.value_and_grad(loss)(params, tokens, labels)
        return value, *nn.adam(params, grads, state)

    tokens = Arg((replicas * c.batch, c.seq), jnp.int32, P(data))
    state = nn.adam_state(layout)
    return Program(body, (layout, state, tokens, tokens), (P(), specs(layout), specs(state)))


for _depth in (1, 4, 32):
    workload(name=f"transformer_{_depth}", data=2, model=4)(partial(transformer, _depth))
