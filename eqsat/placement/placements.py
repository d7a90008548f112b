"""How the local tensors of a group of ranks make up a global tensor."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from eqsat import ir
from eqsat.ir import Axes, Reducer, Value


@dataclass(frozen=True)
class Replicate:
    """Each rank holds the global tensor."""


@dataclass(frozen=True)
class Shard:
    """Each rank holds its block along ``dim``."""

    dim: int


@dataclass(frozen=True)
class Partial:
    """Each rank holds a term, and ``reducer`` combines them."""

    reducer: Reducer


Placement: TypeAlias = Replicate | Shard | Partial


class Placed(NamedTuple):
    """What a local tensor is part of, and how."""

    global_tensor: Value
    placement: Placement


def distribute(tensor: Value, axes: Axes, dims: Iterable[int]) -> dict[Placement, Value]:
    """A global tensor's local one under ``Replicate``, and under ``Shard`` of each of ``dims``."""
    found: dict[Placement, Value] = {Replicate(): tensor}
    for dim in dims:
        if divides(axes, tensor.shape[dim]):
            found[Shard(dim)] = ir.all_slice(tensor, axes, dim)
    return found


def divides(axes: Axes, size: ir.Size) -> bool:
    """Whether a dimension of that size can be sharded over ``axes``."""
    return isinstance(size, int) and size > 0 and size % axes.size == 0


def to_global(local: Value, axes: Axes, placement: Placement) -> Value:
    """The global tensor, by the collective that gives it to every rank."""
    match placement:
        case Shard(dim):
            return ir.all_gather(local, axes, dim)
        case Partial(reducer):
            return ir.all_reduce(local, axes, reducer)
        case Replicate():
            return local


def to_partial_sum(total: Value, axes: Axes) -> Value:
    """Terms that sum over ``axes`` to a value that every rank holds."""
    if is_zero(total):
        return total
    return ir.Select()(ir.is_first_rank(total.shape, axes), total, ir.full(total.type, 0))


def is_zero(value: Value) -> bool:
    return isinstance(value.op, ir.Constant) and not any(value.op.data)
