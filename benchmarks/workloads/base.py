"""Sizes, the workload registry, and lowering without allocating anything."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import AbstractMesh, AxisType, NamedSharding
from jax.sharding import PartitionSpec as P


@dataclass(frozen=True)
class Dims:
    """Model dimensions; ``batch`` is per data-parallel replica."""

    batch: int
    seq: int
    embed: int
    hidden: int
    heads: int
    kv_heads: int
    head_dim: int
    vocab: int
    rank: int
    dtype: Any


SIZES = {
    "small": Dims(2, 16, 24, 48, 16, 8, 4, 64, 3, jnp.float32),
    "full": Dims(2, 4096, 4096, 14336, 32, 8, 128, 128256, 16, jnp.bfloat16),
}


@dataclass(frozen=True)
class Arg:
    """Global shape, dtype and sharding of one argument."""

    shape: tuple[int, ...]
    dtype: Any
    spec: P = P()  # noqa: RUF009 - immutable


@dataclass(frozen=True)
class Program:
    """A function and how its arguments and results are laid out."""

    body: Callable
    args: tuple
    out_specs: Any
    check_vma: bool = True


@dataclass(frozen=True)
class Workload:
    """A program builder plus its mesh. ``auto`` leaves partitioning to XLA."""

    build: Callable[[Dims], Program]
    mesh: dict[str, int]
    auto: bool = False
    explicit: bool = False  # whether shardings are part of the types, as with jax.make_mesh


_CPU = {"lowering_platforms": ("cpu",)}  # the same text on every machine
REGISTRY: dict[str, Workload] = {}


def workload(*, name=None, auto=False, explicit=False, **mesh):
    """Register a builder; remaining keywords are the mesh axes."""

    def register(build):
        REGISTRY[name or build.__name__] = Workload(build, mesh, auto, explicit)
        return build

    return register


def specs(tree):
    """The PartitionSpec of every Arg in a tree."""
    return jax.tree.map(lambda a: a.spec, tree)


def lower(load, size="full"):
    """Lower a workload. It needs no devices."""
    program = load.build(SIZES[size])
    kind = AxisType.Explicit if load.explicit else AxisType.Auto
    mesh = AbstractMesh(tuple(load.mesh.values()), tuple(load.mesh), (kind,) * len(load.mesh))
    args = jax.tree.map(
        lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=NamedSharding(mesh, a.spec)),
        program.args,
    )
    function = global_function(load, program, mesh)
    if not load.auto:
        return jax.jit(function).trace(*args).lower(**_CPU)
    outs = jax.tree.map(lambda s: NamedSharding(mesh, s), program.out_specs)
    with jax.sharding.use_abstract_mesh(mesh):
        return jax.jit(function, out_shardings=outs).trace(*args).lower(**_CPU)


def global_function(load, program, mesh):
    """The program as a function of whole arrays."""
    if load.auto:
        return program.body
    return jax.shard_map(
        program.body,
        mesh=mesh,
        in_specs=specs(program.args),
        out_specs=program.out_specs,
        check_vma=program.check_vma,
    )
