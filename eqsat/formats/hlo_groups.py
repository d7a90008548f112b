"""HLO's compact spellings of groups of devices, written out as lists."""

import functools
import math
import re

import numpy as np
from numpy.typing import NDArray

_ORDER = r"\[[\d,]+\](?:T\([\d,]+\))?"
_IOTA = re.compile(rf"(?<=replica_groups=)\[\d+,(\d+)\]<=({_ORDER})")
_MESH = re.compile(
    rf"(?<=replica_groups=)mesh\[([^\]]*)\](?:, device_ids=\(({_ORDER}|[\d,]+)\))? \{{([^}}]*)\}}"
)


def listed(text: str) -> str:
    """HLO text with every group as a list."""
    text = _IOTA.sub(lambda found: _spell(_devices(found[2]).reshape(-1, int(found[1]))), text)
    return _MESH.sub(lambda found: _along_axes(*found.groups()), text)


def without_device_orders(text: str) -> str:
    """XLA's converter to StableHLO drops a mesh's ``device_ids``, and so gives other groups."""
    return _MESH.sub(lambda found: _along_axes(*found.groups()) if found[2] else found[0], text)


@functools.lru_cache(256)
def _along_axes(mesh: str, order: str | None, axes: str) -> str:
    sizes = {name: int(size) for name, size in re.findall(r"'(.*?)'=(\d+)", mesh)}
    count, members = math.prod(sizes.values()), np.zeros(1, np.int64)
    for name, before, part in re.findall(r"'(.*?)'(?::\((\d+)\)(\d+))?", axes):
        size = int(part or sizes[name])
        stride = math.prod(list(sizes.values())[list(sizes).index(name) :])
        members = np.add.outer(
            members, stride // int(before or 1) // size * np.arange(size)
        ).ravel()
    rows, free = [], np.ones(count, bool)
    for first in range(count):
        if free[first]:
            rows.append(first + members)
            free[rows[-1]] = False
    return _spell(_devices(order)[np.array(rows)] if order else np.array(rows))


def _devices(order: str) -> NDArray[np.int64]:
    """``[2,4]T(1,0)`` is the numbers in that shape, transposed. Anything else is a list."""
    shape, _, turn = ([int(n) for n in re.findall(r"\d+", x)] for x in order.partition("T"))
    if not order.startswith("["):
        return np.array(shape)
    grid = np.arange(math.prod(shape)).reshape(shape)
    return (grid.transpose(turn) if turn else grid).ravel()


def _spell(rows: NDArray[np.int64]) -> str:
    return "{" + ",".join("{" + ",".join(map(str, row)) + "}" for row in rows.tolist()) + "}"
