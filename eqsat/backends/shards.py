"""Between global tensors and the blocks of them that ranks hold."""

import numpy as np

from eqsat.backends.job import PerRank
from eqsat.ir import Array, Sharding


def blocks(local: tuple[int, ...], sharding: Sharding, ranks: int) -> list[tuple[slice, ...]]:
    """Where each rank's block, of shape ``local``, lies in the global tensor."""
    spans = [
        [slice(p * n, p * n + n) for p in axes.positions(ranks).tolist()]
        for n, axes in zip(local, sharding, strict=True)
    ]
    return [tuple(span[rank] for span in spans) for rank in range(ranks)]


def split(x: Array, sharding: Sharding, ranks: int) -> PerRank:
    """Replicas are the same array, which lets the interpreter compute on them once."""
    local = tuple(n // axes.size for n, axes in zip(x.shape, sharding, strict=True))
    made: dict[str, Array] = {}
    return [made.setdefault(str(at), np.asarray(x[at])) for at in blocks(local, sharding, ranks)]


def join(held: PerRank, sharding: Sharding) -> Array:
    """Each block comes from the first rank that holds it."""
    local = held[0].shape
    shape = [n * axes.size for n, axes in zip(local, sharding, strict=True)]
    whole = np.empty(shape, held[0].dtype)
    for at, x in reversed(list(zip(blocks(local, sharding, len(held)), held, strict=True))):
        whole[at] = x
    return whole
