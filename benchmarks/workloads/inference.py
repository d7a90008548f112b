"""Forward-only shard_map programs."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import PartitionSpec as P

from . import layers as nn
from .base import Arg, Program, workload
from .layers import F32


@workload(model=8)
def tp_mlp(c):
    """Megatron MLP. Already optimal."""

    def body(x, w):
        return x + lax.psum(nn.mlp(nn.rms_norm(x, w["norm"]), w), "model")

    return Program(body, (nn.activations(c), nn.mlp_params(c, c.dtype, "model")), P())


@workload(model=8)
def tp_attention(c):
    """Megatron attention. Already optimal."""

    def body(x, w):
        return x + lax.psum(nn.attention(nn.rms_norm(x, w["norm"]), w), "model")

    return Program(body, (nn.activations(c), nn.attention_params(c, c.dtype, "model")), P())


def block_args(c, spec=None):
    """Input, attention weights, MLP weights and one bias vector."""
    weights = nn.attention_params(c, c.dtype, "model"), nn.mlp_params(c, c.dtype, "model")
    return nn.activations(c, spec), *weights, Arg((c.embed,), c.dtype)


@workload(model=8)
def parallel_block(c):
    """GPT-J block: each branch reduces its own output."""

    def body(x, wa, wm, bias):
        h = nn.rms_norm(x, wa["norm"])
        attn = lax.psum(nn.attention(h, wa), "model")
        ffn = lax.psum(nn.mlp(h, wm), "model") + bias
        return x + attn + ffn

    return Program(body, block_args(c), P())


@workload(model=8)
def seq_parallel(c):
    """Sequence parallelism bolted onto row-parallel layers that still psum."""

    def reduce(y):
        return nn.my_shard(lax.psum(y, "model"), "model", 1)

    def body(x, wa, wm, bias):
        h = lax.all_gather(nn.layer_norm(x, wa["norm"], bias), "model", axis=1, tiled=True)
        x = x + reduce(nn.attention(h, wa))
        h = lax.all_gather(nn.layer_norm(x, wm["norm"], bias), "model", axis=1, tiled=True)
        return x + reduce(nn.mlp(h, wm))

    return Program(body, block_args(c, P(None, "model")), P(None, "model"))


def lora_args(c):
    """Input, frozen weight and the two adapter factors of a row-parallel layer."""
    return (
        Arg((c.batch, c.seq, c.hidden), c.dtype, P(None, None, "model")),
        Arg((c.hidden, c.embed), c.dtype, P("model")),
        Arg((c.hidden, c.rank), c.dtype, P("model")),
        Arg((c.rank, c.embed), c.dtype),
    )


@workload(model=8)
def lora_row(c):
    """LoRA wrapped around a row-parallel layer."""

    def body(x, w, a, b):
        return lax.psum(x @ w, "model") + 2.0 * (lax.psum(x @ a, "model") @ b)

    return Program(body, lora_args(c), P())


def lm_head(c):
    """Output projection with the vocabulary sharded."""
    return Arg((c.embed, c.vocab), c.dtype, P(None, "model"))


def gather_vocab(logits):
    """Replicate vocabulary-sharded logits."""
    return lax.all_gather(logits, "model", axis=logits.ndim - 1, tiled=True, to="invarying")


def sharded_cross_entropy(logits, labels):
    """Megatron's loss: reduce per-token statistics, never the logits."""
    logits = logits.astype(F32)
    width = logits.shape[-1]
    logits = logits - lax.pmax(lax.stop_gradient(logits).max(-1, keepdims=True), "model")
    mine = jax.nn.one_hot(labels - lax.axis_index("model") * width, width)
    stats = jnp.stack([jnp.exp(logits).sum(-1), (logits * mine).sum(-1)])
    total, picked = lax.psum(stats, "model")
    return jnp.mean(jnp.log(total) - picked)


@workload(model=8)
def vocab_xent(c):
    """Evaluation loss: gather the logits, then call the ordinary loss."""

    def body(x, w, labels):
        return nn.cross_entropy(gather_vocab(x @ w), labels)

    labels = Arg((c.batch, c.seq), jnp.int32)
    return Program(body, (nn.activations(c), lm_head(c), labels), P())


@workload(model=8)
def vocab_argmax(c):
    """Greedy decoding for a serving batch."""

    def body(x, w):
        return jnp.argmax(gather_vocab((x @ w).astype(F32)), axis=-1)

    return Program(body, (Arg((c.seq // 16 * c.batch, c.embed), c.dtype), lm_head(c)), P())


@workload(model=8)
def prefill_last_token(c):
    """End of prefill: the last layer runs on every position, one is kept."""

    def layer(x, w, scale):
        x = x + lax.psum(nn.mlp(nn.rms_norm(x, w["norm"]), w), "model")
        return nn.rms_norm(x, scale)

    def body(x, w, scale, head):
        return layer(x, w, scale)[:, -1] @ head

    weights = nn.mlp_params(c, c.dtype, "model"), Arg((c.embed,), c.dtype), lm_head(c)
    return Program(body, (nn.activations(c), *weights), P(None, "model"))


@workload(expert=8)
def moe(c):
    """Top-2 mixture of experts with a balance loss. Bytes already optimal."""
    capacity = c.seq * 5 // 16
    exchange = partial(lax.all_to_all, axis_name="expert", split_axis=0, concat_axis=0, tiled=True)

    def body(x, router, w):
        probs = jax.nn.softmax(x.astype(F32) @ router)
        gates, choice = lax.top_k(probs, 2)
        chosen = jax.nn.one_hot(choice, 8, dtype=jnp.int32)
        slot = (jnp.cumsum(chosen.reshape(-1, 8), 0).reshape(chosen.shape) * chosen).sum(-1) - 1
        sent = jnp.zeros((8, capacity, c.embed), x.dtype)
        sent = sent.at[choice, slot].add(x[:, None], mode="drop")
        back = exchange(nn.mlp(exchange(sent), jax.tree.map(lambda a: a[0], w)))
        out = back.at[choice, slot].get(mode="fill", fill_value=0)
        load, importance = lax.pmean((chosen.sum(1).mean(0), probs.mean(0)), "expert")
        return (out * gates[..., None].astype(x.dtype)).sum(1), 8 * jnp.sum(load * importance)

    weights = nn.mlp_params(c, c.dtype)
    experts = {k: Arg((8, *a.shape), a.dtype, P("expert")) for k, a in weights.items()}
    args = Arg((8 * c.seq, c.embed), c.dtype, P("expert")), Arg((c.embed, 8), F32), experts
    return Program(body, args, (P("expert"), P()))


@workload(data=8)
def mixed_precision(c):
    """FSDP forward pass: float32 master weights are gathered, layers cast them."""

    def gather(w):
        dims = {"gate": 0, "up": 0, "down": 1}
        return {k: lax.all_gather(w[k], "data", axis=d, tiled=True) for k, d in dims.items()}

    def body(x, w):
        return x + nn.mlp(nn.rms_norm(x, w["norm"]), nn.cast(gather(w), x.dtype))

    x = Arg((8 * c.batch, c.seq, c.embed), jnp.bfloat16, P("data"))
    return Program(body, (x, nn.mlp_params(c, F32, fsdp="data")), P("data"))


def qkv_args(c):
    """Sequence-sharded queries, keys and values of one long document."""
    shapes = [(1, 8 * c.seq, h, c.head_dim) for h in (c.heads, c.kv_heads, c.kv_heads)]
    return tuple(Arg(shape, c.dtype, P(None, "seq")) for shape in shapes)


@workload(seq=8)
def ulysses_attention(c):
    """Ulysses attention; the model has already repeated its grouped heads."""
    to_heads = partial(lax.all_to_all, axis_name="seq", split_axis=2, concat_axis=1, tiled=True)
    to_seq = partial(lax.all_to_all, axis_name="seq", split_axis=1, concat_axis=2, tiled=True)

    def body(q, k, v):
        k, v = nn.repeat_kv(k, c.heads), nn.repeat_kv(v, c.heads)
        return to_seq(nn.causal_attention(to_heads(q), to_heads(k), to_heads(v)))

    return Program(body, qkv_args(c), P(None, "seq"))


@workload(seq=8)
def ring_attention(c):
    """Bidirectional ring attention; the loop's last rotation is never used."""
    ring = [(i, (i + 1) % 8) for i in range(8)]

    def absorb(q, stats, kv):
        top, total, acc = stats
        k, v = (nn.repeat_kv(a, c.heads) for a in kv)
        s = jnp.einsum("bqhd,bkhd->bqhk", q, k, preferred_element_type=F32) * c.head_dim**-0.5
        new_top = jnp.maximum(top, s.max(-1, keepdims=True))
        p, decay = jnp.exp(s - new_top), jnp.exp(top - new_top)
        acc = acc * decay + jnp.einsum("bqhk,bkhd->bqhd", p.astype(v.dtype), v)
        return new_top, total * decay + p.sum(-1, keepdims=True), acc

    def body(q, k, v):
        def step(_, carry):
            return absorb(q, *carry), lax.ppermute(carry[1], "seq", ring)

        acc = jnp.zeros_like(q, F32)
        stats, _ = lax.fori_loop(0, 8, step, ((acc[..., :1] - 1e30, acc[..., :1], acc), (k, v)))
        _, total, acc = stats
        return (acc / total).astype(q.dtype)

    return Program(body, qkv_args(c), P(None, "seq"))
