"""Collective permutes."""

from typing import TypeAlias

import numpy as np

from eqsat.ir import (
    I32,
    SUM,
    Array,
    Axes,
    Compare,
    Convert,
    Head,
    Iota,
    Layout,
    RankTable,
    Select,
    Type,
    Value,
    all_gather,
    broadcast,
    collective_permute,
    full,
    reduce,
    require,
)
from eqsat.rewrite import (
    ALWAYS,
    GROUPED,
    RESTATED,
    Equal,
    Local,
    Tensor,
    computed,
    each,
    replicated,
    rule,
    variables,
)
from eqsat.rewrite.floats import from_bits, to_bits
from eqsat.rules.collectives import stackable

Pairs: TypeAlias = tuple[tuple[int, int], ...]


@rule(forward=ALWAYS, backward=RESTATED)
def permute_through(f: Local, axes: Axes, pairs: Pairs) -> Equal:
    """An op can run on either side of a permute, unless it changes a left-out rank's zeros."""
    xs = variables(f.op)
    return Equal(
        f.op(*each(collective_permute, xs, axes, [pairs if x else None for x in f.chosen])),
        collective_permute(f.op(*xs), axes, pairs),
        when=[replicated(f.others(xs), axes), len(pairs) == axes.size or _keeps_zeros(f)],
        worth=_merges_or_resizes(f.op),
    )


@rule(forward=ALWAYS)
def permute_of_replicas(x: Tensor, axes: Axes, pairs: Pairs) -> Equal:
    """Exchanging what every rank holds changes nothing, if every rank receives."""
    moved = collective_permute(x, axes, pairs)
    return Equal(moved, x, when=[replicated(x, axes), len(pairs) == axes.size])


@rule(forward=ALWAYS)
def permute_in_place(x: Tensor, axes: Axes, pairs: Pairs) -> Equal:
    """Every rank sending to itself changes nothing."""
    return Equal(collective_permute(x, axes, pairs), x, when=_is_identity(axes, pairs))


@rule(forward=RESTATED)
def compose_permutes(x: Tensor, a: Axes, first: Pairs, b: Axes, second: Pairs) -> Equal:
    """Two permutes are one."""
    both = (a + (b - a)).sorted()
    twice = collective_permute(collective_permute(x, a, first), b, second)
    return Equal(twice, collective_permute(x, both, _composed(both, a, first, b, second)))


@rule(forward=GROUPED)
def permute_by_gather(x: Tensor, axes: Axes, pairs: Pairs) -> Equal:
    """A rank can fetch what every rank holds, and keep what its sender holds."""
    everyones = all_gather(stackable(x), axes, 0)
    sent = _senders_row(everyones, axes, pairs)
    return Equal(collective_permute(x, axes, pairs), sent, when=not x.dtype.is_float)


@rule(forward=GROUPED)
def permute_bits_by_gather(x: Tensor, axes: Axes, pairs: Pairs) -> Equal:
    """A rank picks its sender's floats by summing bits, as a float sum flushes subnormals."""
    everyones = to_bits(all_gather(stackable(x), axes, 0))
    sent = from_bits(_senders_row(everyones, axes, pairs), x.dtype)
    return Equal(collective_permute(x, axes, pairs), sent)


@computed
def _senders_row(everyones: Value, axes: Axes, pairs: Pairs) -> Value:
    """As a sum. XLA would turn a dynamic_slice of the gather back into a permute."""
    kept = Select()(_is_sender(everyones, axes, pairs), everyones, full(everyones.type, 0))
    return reduce(kept, (0,))


@computed
def _keeps_zeros(f: Local) -> bool:
    """Whether the op only moves or converts permuted elements."""
    return isinstance(f.op.op, Layout | Convert) and all(f.chosen)


@computed
def _merges_or_resizes(head: Head) -> bool:
    linear = any(head.op.linear(SUM, *head.operands))
    return linear or head.type.bytes != max(x.bytes for x in head.operands)


def _is_sender(everyones: Value, axes: Axes, pairs: Pairs) -> Value:
    senders, rows = {target: source for source, target in pairs}, Type(everyones.shape, I32)
    sender = RankTable(axes, tuple(senders.get(i, -1) for i in range(axes.size)), I32)()
    return Compare("eq")(Iota(rows, 0)(), broadcast(sender, rows.shape))


def _members(axes: Axes, within: Axes) -> Array:
    """The position along ``axes`` of each member of a group over ``within``."""
    grid = np.indices([digit.size for digit in within.digits]).reshape(
        len(within.digits), within.size
    )
    position = np.zeros(within.size, np.int64)
    for digit in axes.digits:
        require(digit in within.digits, "the axes are not within the group")
        position = position * digit.size + grid[within.digits.index(digit)]
    return position


@computed
def _is_identity(axes: Axes, pairs: Pairs) -> bool:
    """Whether every rank sends to itself."""
    return pairs == tuple((i, i) for i in range(axes.size))


def renumbering(within: Axes, old: Axes, new: Axes) -> Pairs:
    """Sends from each position along ``old`` to that position along ``new``."""
    sources, targets = (np.argsort(_members(axes, within)).tolist() for axes in (old, new))
    return tuple(zip(sources, targets, strict=True))


@computed
def _composed(within: Axes, a: Axes, first: Pairs, b: Axes, second: Pairs) -> Pairs:
    def sends(axes: Axes, pairs: Pairs) -> dict[int, int]:
        groups = np.argsort(_members(within - axes + axes, within)).reshape(-1, axes.size).tolist()
        return {group[source]: group[target] for group in groups for source, target in pairs}

    one, two = sends(a, first), sends(b, second)
    return tuple((source, two[middle]) for source, middle in one.items() if middle in two)
