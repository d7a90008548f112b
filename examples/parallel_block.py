"""A GPT-J block at Llama-3-8B's sizes on 8 devices: attention and MLP each reduce their output."""

import jax
import jax.numpy as jnp
from jax import P, lax

BATCH, SEQ, EMBED, HIDDEN, HEADS, KV_HEADS, HEAD = 2, 4096, 4096, 14336, 32, 8, 128


def rms_norm(x, scale):
    h = x.astype(jnp.float32)
    h = h * lax.rsqrt(jnp.mean(h * h, axis=-1, keepdims=True) + 1e-5)
    return (h * scale).astype(x.dtype)


def attention(x, w):
    q, k, v = (jnp.einsum("bse,ehd->bshd", x, w[name]) for name in "qkv")
    k, v = (jnp.repeat(a, HEADS // KV_HEADS, axis=2) for a in (k, v))
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k, preferred_element_type=jnp.float32)
    causal = jnp.tril(jnp.ones((SEQ, SEQ), bool))
    probs = jax.nn.softmax(jnp.where(causal, scores * HEAD**-0.5, -1e30))
    out = jnp.einsum("bhqk,bkhd->bqhd", probs.astype(v.dtype), v)
    return jnp.einsum("bshd,hde->bse", out, w["o"])


def mlp(x, w):
    return (jax.nn.silu(x @ w["gate"]) * (x @ w["up"])) @ w["down"]


def block(x, w):
    h = rms_norm(x, w["norm"])
    attended = lax.psum(attention(h, w), "model")
    mixed = lax.psum(mlp(h, w), "model") + w["bias"]
    return x + attended + mixed


WEIGHTS = {
    "norm": ((EMBED,), P()),
    "bias": ((EMBED,), P()),
    "q": ((EMBED, HEADS, HEAD), P(None, "model")),
    "k": ((EMBED, KV_HEADS, HEAD), P(None, "model")),
    "v": ((EMBED, KV_HEADS, HEAD), P(None, "model")),
    "o": ((HEADS, HEAD, EMBED), P("model")),
    "gate": ((EMBED, HIDDEN), P(None, "model")),
    "up": ((EMBED, HIDDEN), P(None, "model")),
    "down": ((HIDDEN, EMBED), P("model")),
}

# Run to print parallel_block.mlir, with source locations that name this file without its folder.
if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 8)
    jax.config.update("jax_hlo_source_file_canonicalization_regex", ".*/")
    mesh = jax.sharding.Mesh(jax.devices(), ("model",))

    def array(shape, spec):
        return jax.ShapeDtypeStruct(shape, jnp.bfloat16, sharding=jax.NamedSharding(mesh, spec))

    specs = {name: spec for name, (_, spec) in WEIGHTS.items()}
    step = jax.jit(jax.shard_map(block, mesh=mesh, in_specs=(P(), specs), out_specs=P()))
    weights = {name: array(*layout) for name, layout in WEIGHTS.items()}
    print(f"// {__doc__}")
    print(step.lower(array((BATCH, SEQ, EMBED), P()), weights).as_text(debug_info=True), end="")
