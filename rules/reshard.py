"""From any sharding to any other, without a rank ever holding more than it starts or ends with.

Write an index of the whole tensor in the mixed radix of the mesh. A sharding gives each leading
place of each dimension to a digit of the mesh. Resharding then takes four steps, any of which may
be missing: slice, exchange the places that open for those that close, renumber ranks, and gather.
"""

import math
from collections.abc import Sequence
from typing import TypeAlias

from eqsat import ir
from eqsat.ir import AllGather, AllSlice, Axes, Digit, Value, require
from eqsat.rewrite import WRITTEN, Equal, Tensor, computed, replicated, rule
from eqsat.rules.permutes import renumbering

Place: TypeAlias = tuple[int, int]  # a dimension, and a position among its leading digits
Holders: TypeAlias = dict[Place, Digit]


@rule(forward=WRITTEN)
def reshard(g: AllGather, s: AllSlice, x: Tensor) -> Equal:
    """A gather and a slice need not pass through the gathered tensor."""
    return _resharded(x, [g], [s])


@rule(forward=WRITTEN)
def reshard_from_two(g: AllGather, h: AllGather, s: AllSlice, x: Tensor) -> Equal:
    """Nor need two gathers and a slice."""
    return _resharded(x, [g, h], [s])


@rule(forward=WRITTEN)
def reshard_to_two(g: AllGather, s: AllSlice, t: AllSlice, x: Tensor) -> Equal:
    """Nor need a gather and two slices."""
    return _resharded(x, [g], [s, t])


@rule(forward=WRITTEN)
def reshard_two_to_two(g: AllGather, h: AllGather, s: AllSlice, t: AllSlice, x: Tensor) -> Equal:
    """Nor need two gathers and two slices."""
    return _resharded(x, [g, h], [s, t])


def _resharded(x: Value, gathers: Sequence[AllGather], slices: Sequence[AllSlice]) -> Equal:
    through = x
    for op in (*gathers, *slices):
        through = op(through)
    moves = [(op.dim, op.axes) for op in reversed(gathers)], [(op.dim, op.axes) for op in slices]
    return Equal(
        through, _resharding(x, through.shape, *moves), when=replicated(x, _new_axes(*moves))
    )


@computed
def _new_axes(source: Sequence[tuple[int, Axes]], target: Sequence[tuple[int, Axes]]) -> Axes:
    """The axes that are sliced and not gathered."""
    return _axes(_holders(target)) - _axes(_holders(source))


@computed
def _resharding(
    x: Value,
    shape: ir.Shape,
    gathered: Sequence[tuple[int, Axes]],
    sliced: Sequence[tuple[int, Axes]],
) -> Value:
    """``x``, from the sharding that is ``gathered`` to the one that is ``sliced``."""
    source, target = _holders(gathered), _holders(sliced)
    shared = source.keys() & target.keys()
    require(all(source[p].size == target[p].size for p in shared), "the radices differ")
    require(
        _axes(source).mask & _axes(target).mask or shared, "slicing first is all there is to it"
    )
    sizes = {place: digit.size for place, digit in (source | target).items()}
    opening = [place for place in target if place not in source]
    closing = [place for place in source if place not in target]
    spare = list((_axes(target) - _axes(source)).digits)

    assigned, unused = _assigned(opening, target, spare + [source[place] for place in closing])
    cut = {place: digit for place, digit in assigned.items() if digit in spare}
    swapped = {place: digit for place, digit in assigned.items() if digit not in spare}
    arriving = [place for digit in swapped.values() for place in closing if source[place] == digit]
    staying = [place for place in closing if place not in arriving]

    tensor = _Places(x, sizes, opening)
    if cut:
        tensor.move(list(cut), [], AllSlice(_axes(cut), 0))
    if swapped:
        tensor.move(list(swapped), arriving, ir.AllToAll(_axes(swapped), 0, 0))
    held = {place: source[place] for place in (*sorted(shared), *staying)} | cut | swapped
    final = _reassigned(held, target, [digit for digit in unused if digit in spare])
    if moved := {old: new for old, new in final.items() if old != new}:
        old, new = Axes(tuple(moved)), Axes(tuple(moved.values()))
        tensor.value = ir.collective_permute(
            tensor.value, old.sorted(), renumbering(old.sorted(), old, new)
        )
    if staying:
        tensor.move([], staying, AllGather(Axes(tuple(final[held[p]] for p in staying)), 0))
    return tensor.finish(shape)


def _holders(layout: Sequence[tuple[int, Axes]]) -> Holders:
    """``layout`` has the major axes of each dimension first."""
    holders: Holders = {}
    for dim, axes in layout:
        first = len([place for place in holders if place[0] == dim])
        holders |= {(dim, first + i): digit for i, digit in enumerate(axes.digits)}
    require(len(set(holders.values())) == len(holders), "an axis repeats")
    return holders


def _axes(holders: Holders) -> Axes:
    return Axes(tuple(holders.values()))


def _assigned(
    opening: Sequence[Place], target: Holders, offered: Sequence[Digit]
) -> tuple[Holders, list[Digit]]:
    """An offered digit for each opening place, its target's where possible; and those left over."""
    assigned = {place: target[place] for place in opening if target[place] in offered}
    unused = [digit for digit in offered if digit not in assigned.values()]
    for place in opening:
        fitting = [digit for digit in unused if digit.size == target[place].size]
        if place not in assigned and fitting:
            assigned[place] = fitting[0]
            unused.remove(fitting[0])
    return assigned, unused


def _reassigned(held: Holders, target: Holders, idle: Sequence[Digit]) -> dict[Digit, Digit]:
    """A permutation of digits that gives each place its target's, and leaves the most alone."""
    final = {held[place]: digit for place, digit in target.items()}
    everyone = [*held.values(), *idle]
    left = [digit for digit in everyone if digit not in final.values()]
    final |= {digit: digit for digit in left if digit not in final}
    for digit in everyone:
        if digit not in final:
            final[digit] = next(d for d in left if d.size == digit.size and d not in final.values())
    return final


class _Places:
    """A rank's tensor, seen with a dimension for each place that the rank holds whole."""

    def __init__(self, x: Value, sizes: dict[Place, int], local: Sequence[Place]) -> None:
        self.value, self.sizes = x, dict[Place, ir.Size](sizes)
        rests = [(dim, len(sizes)) for dim in range(x.type.rank)]  # after each dimension's places
        for rest, size in zip(rests, x.shape, strict=True):
            self.sizes[rest] = ir.divide(
                size, math.prod(sizes[p] for p in local if p[0] == rest[0])
            )
        self.order = sorted([*local, *rests])

    def move(self, leaving: list[Place], arriving: list[Place], op: ir.OnAxes) -> None:
        """Apply an op on dimension 0, which is first ``leaving`` and then ``arriving``."""
        rest = [place for place in self.order if place not in leaving]
        front = ir.product(self.sizes[place] for place in leaving)
        self.value = op(self._arranged(leaving + rest, (front, *(self.sizes[p] for p in rest))))
        self.order = arriving + rest

    def finish(self, shape: ir.Shape) -> Value:
        return self._arranged(sorted(self.order), shape)

    def _arranged(self, order: list[Place], shape: ir.Shape) -> Value:
        value = self.value
        if order != self.order:
            apart = _reshaped(value, tuple(self.sizes[place] for place in self.order))
            value = ir.transpose(apart, tuple(map(self.order.index, order)))
        return _reshaped(value, shape)


def _reshaped(x: Value, shape: ir.Shape) -> Value:
    return x if x.shape == shape else ir.reshape(x, shape)
