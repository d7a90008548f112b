"""The same ideas with other meshes, dimension orders and spellings."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import PartitionSpec as P

from . import layers as nn
from .base import Arg, Program, specs, workload
from .layers import F32


def linear_params(c, dtype, hidden, embed=None):
    """A two-layer MLP with weights stored as [out, in], as PyTorch does."""
    return {
        "in": Arg((c.hidden, c.embed), dtype, P(hidden, embed)),
        "out": Arg((c.embed, c.hidden), dtype, P(embed, hidden)),
    }


def feed_forward(x, w):
    h = jax.nn.gelu(jnp.einsum("...e,he->...h", x, w["in"]))
    return jnp.einsum("...h,eh->...e", h, w["out"])


@workload(dp=2, x=2, y=2)
def extra_three_branches(c):
    """Time-major branches, each reduced one axis at a time, then gated and subtracted."""

    def body(x, first, second, third, gate):
        a = lax.psum(lax.psum(feed_forward(x, first), "x"), "y")
        b = lax.psum(feed_forward(x, second), ("y", "x"))
        d = lax.pmean(lax.psum(feed_forward(x, third), "y"), "x")
        return (a * gate - 0.5 * b) + (x + d)

    x = Arg((c.seq, 2 * c.batch, c.embed), c.dtype, P(None, "dp"))
    w = linear_params(c, c.dtype, ("x", "y"))
    return Program(body, (x, w, w, w, Arg((c.embed,), c.dtype)), P(None, "dp"))


@workload(data=4, tensor=2)
def extra_feature_major(c):
    """Activations as [embed, tokens]: a reduced layer is biased and then cut by tokens."""

    def body(x, w, bias):
        whole = lax.all_gather(x, "tensor", axis=1, tiled=True)
        y = lax.psum(w["out"] @ jax.nn.relu(w["in"] @ whole), "tensor") + bias[:, None]
        blocks = y.reshape(c.embed, 2, -1)
        return x + lax.dynamic_index_in_dim(blocks, lax.axis_index("tensor"), 1, keepdims=False)

    split = P(None, ("data", "tensor"))
    x = Arg((c.embed, 4 * c.batch * c.seq), c.dtype, split)
    return Program(body, (x, linear_params(c, c.dtype, "tensor"), Arg((c.embed,), c.dtype)), split)


@workload(replica=2, shard=2, tensor=2)
def extra_hybrid_momentum(c):
    """A Lion-like step: momentum sharded on the last dimension, gradients over two axes."""

    def loss(w, x, y):
        return nn.squared_error(feed_forward(x, nn.cast(w, x.dtype)), y)

    def body(w, momentum, x, y):
        grads = lax.pmean(jax.grad(loss)(w, x, y), ("replica", "shard"))
        grads = jax.tree.map(lambda g: nn.my_shard(g, "shard", 1), grads)
        steps = jax.tree.map(lambda m, g: jnp.tanh(0.9 * m + 0.1 * g), momentum, grads)
        steps = lax.all_gather(steps, "shard", axis=1, tiled=True)
        w = jax.tree.map(lambda p, s: p - 1e-4 * (s + 0.1 * p), w, steps)
        return w, jax.tree.map(lambda m, g: 0.99 * m + 0.01 * g, momentum, grads)

    w = linear_params(c, F32, "tensor")
    momentum = {
        "in": Arg((c.hidden, c.embed), F32, P("tensor", "shard")),
        "out": Arg((c.embed, c.hidden), F32, P(None, ("tensor", "shard"))),
    }
    x = nn.activations(c, P(("replica", "shard")), 4)
    return Program(body, (w, momentum, x, x), (specs(w), specs(momentum)), check_vma=False)


@workload(data=4, vocab=2)
def extra_entropy_metrics(c):
    """Metrics from logits laid out as [vocab, tokens], gathered untiled and reshaped."""

    def body(x, table, labels):
        stacked = lax.all_gather(table @ x.T, "vocab", to="invarying")
        logits = stacked.reshape(c.vocab, -1).astype(F32)
        logp = jax.nn.log_softmax(logits, axis=0)
        loss = -jnp.sum(jax.nn.one_hot(labels, c.vocab, axis=0) * logp, axis=0)
        entropy = -jnp.sum(jnp.exp(logp) * logp, axis=0)
        return lax.pmean(loss.mean(), "data"), lax.pmean(entropy.mean(), "data")

    x = Arg((4 * c.seq, c.embed), c.dtype, P("data"))
    table = Arg((c.vocab, c.embed), c.dtype, P("vocab"))
    return Program(body, (x, table, Arg((4 * c.seq,), jnp.int32, P("data"))), (P(), P()))


@workload(query=2, a=2, b=2)
def extra_nearest_centroid(c):
    """Nearest neighbours, with distances gathered over two axes in turn."""

    def body(points, centroids):
        distance = jnp.sum(centroids * centroids, 1) - 2 * points @ centroids.T
        for axis in ("b", "a"):
            distance = lax.all_gather(distance, axis, axis=1, tiled=True, to="invarying")
        return distance.argmin(1), lax.psum(distance.min(1).sum(), "query")

    points = Arg((2 * c.seq, c.head_dim), F32, P("query"))
    centroids = Arg((c.vocab, c.head_dim), F32, P(("a", "b")))
    return Program(body, (points, centroids), (P("query"), P()))


@workload(data=4, model=2)
def extra_fori_covariance(c):
    """A fori_loop that accumulates a reduced covariance, and gathers the same weight each time."""

    def body(xs, w):
        def step(i, total):
            h = jnp.tanh(xs[i] @ lax.all_gather(w, "model", axis=1, tiled=True))
            return total + lax.psum(jnp.dot(h.T, h, preferred_element_type=F32), "data") / c.seq

        return lax.fori_loop(0, 6, step, jnp.zeros((c.embed, c.embed), F32))

    xs = Arg((6, 4 * c.seq, c.embed), c.dtype, P(None, "data"))
    w = Arg((c.embed, c.embed), c.dtype, P(None, "model"))
    return Program(body, (xs, w), P(), check_vma=False)


@workload(data=4, model=2)
def extra_pooled_classifier(c):
    """An embedding table gathered for a lookup, a layer, then mean pooling and a small head."""

    def body(tokens, table, w, head):
        x = lax.all_gather(table, "model", axis=1, tiled=True)[tokens % c.vocab]
        x = x + lax.psum(feed_forward(x, w), "model")
        return x.mean(1) @ head

    tokens = Arg((4 * c.batch, c.seq), jnp.int32, P("data"))
    table = Arg((c.vocab, c.embed), c.dtype, P(None, "model"))
    args = tokens, table, linear_params(c, c.dtype, "model"), Arg((c.embed, c.rank), c.dtype)
    return Program(body, args, P("data"), check_vma=False)


@workload(auto=True, data=2, fsdp=2, tensor=2)
def extra_auto_momentum_3d(c):
    """SGD with momentum on a gated pair of branches, under DP x FSDP x TP."""
    rows = P(("data", "fsdp"))

    def loss(params, x, y):
        for left, right in nn.cast(params, x.dtype):
            x = x + feed_forward(x, left) + 0.5 * feed_forward(jnp.tanh(x), right)
            x = lax.with_sharding_constraint(x, rows)
        return nn.squared_error(x, y)

    def body(params, momentum, x, y):
        momentum = jax.tree.map(lambda m, g: 0.9 * m + g, momentum, jax.grad(loss)(params, x, y))
        return jax.tree.map(lambda p, m: p - 0.01 * m, params, momentum), momentum

    params = [[linear_params(c, F32, "tensor", "fsdp")] * 2] * 2
    x = nn.activations(c, rows, 4)
    return Program(body, (params, params, x, x), (specs(params),) * 2)


@workload(auto=True, fsdp=4, tensor=2)
def extra_auto_decode(c):
    """Greedy decoding of a few tokens through weights that are sharded for training."""

    def body(x, layers, table):
        for w in layers:
            x = x + feed_forward(x, w)
        return jnp.argmax(jnp.einsum("be,ve->bv", x, table).astype(F32), axis=1)

    layers = [linear_params(c, c.dtype, "tensor", "fsdp")] * 2
    table = Arg((c.vocab, c.embed), c.dtype, P("tensor", "fsdp"))
    return Program(body, (Arg((16, c.embed), c.dtype, P("fsdp")), layers, table), P("fsdp"))


@workload(auto=True, data=4, model=2)
def extra_auto_contrastive(c):
    """Gradients of a two-tower contrastive loss, accumulated over a scan of microbatches."""

    def loss(towers, pair):
        a, b = (feed_forward(x, w).astype(F32) for x, w in zip(pair, towers, strict=True))
        scores = jnp.tanh(a @ b.T / c.embed)
        return jnp.mean(jax.nn.logsumexp(scores, axis=0) - jnp.diagonal(scores))

    def body(towers, pairs):
        def step(total, pair):
            return jax.tree.map(jnp.add, total, jax.grad(loss)(towers, pair)), None

        return lax.scan(step, jax.tree.map(jnp.zeros_like, towers), pairs)[0]

    towers = [linear_params(c, c.dtype, "model")] * 2
    pairs = [Arg((3, c.seq, c.embed), c.dtype, P(None, "data"))] * 2
    return Program(body, (towers, pairs), specs(towers))


@workload(auto=True, explicit=True, data=4, model=2)
def extra_explicit_adapters(c):
    """Shardings in types: a frozen layer and two adapters, each contraction given its layout."""

    def body(x, w, downs, ups):
        y = jnp.einsum("bsh,eh->bse", x, w, out_sharding=P("data"))
        for down, up in zip(downs, ups, strict=True):
            y += jnp.einsum("bsh,rh->bsr", x, down, out_sharding=P("data")) @ up
        return jax.sharding.reshard(y, P("data", "model"))

    args = (
        Arg((4 * c.batch, c.seq, c.hidden), c.dtype, P("data", None, "model")),
        Arg((c.embed, c.hidden), c.dtype, P(None, "model")),
        [Arg((c.rank, c.hidden), c.dtype, P(None, "model"))] * 2,
        [Arg((c.rank, c.embed), c.dtype)] * 2,
    )
    return Program(body, args, P("data", "model"))
