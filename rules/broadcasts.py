"""Broadcasts through elementwise ops and through each other. Costs decide which way they go.

Compilers fuse a static broadcast wherever it is, so those move one step from where they are
written. Dynamic ones move all the way, as they do in MHLO's pass.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from eqsat.ir import Broadcast, DynamicBroadcast, Elementwise, Head, Op, Type, Value
from eqsat.rewrite import ALWAYS, WRITTEN, Context, Equal, Family, Tensor, computed, rule, variables
from eqsat.rewrite.trace import among
from eqsat.rules import backward

_ORIGIN = "MHLO BroadcastPropagation"


@dataclass(frozen=True)
class Spread(Family):
    """An elementwise op on ``narrow`` tensors, and on the ``wide`` ones of ``broadcast``."""

    narrow: Head
    wide: Op
    broadcast: Op
    kind: ClassVar[type[Op]] = Broadcast

    @classmethod
    def part_ops(cls, part: str) -> type[Op]:
        return cls.kind if part == "broadcast" else Elementwise

    @classmethod
    def candidates(cls, seen: Mapping[str, Any], context: Context) -> Iterable[Self]:
        head, broadcast = seen.get("narrow") or seen["wide"], seen["broadcast"]
        operands = (Type(broadcast.operands[0].shape, x.dtype) for x in head.operands)
        return [cls(Head.of(head.op, *operands), head.op, broadcast.op)]


class DynamicSpread(Spread):
    kind = DynamicBroadcast


@rule(forward=WRITTEN, backward=WRITTEN, origin=_ORIGIN)
def broadcast_through(f: Spread) -> Equal:
    """Broadcasting an elementwise op's result is running it on broadcast operands."""
    return _commuted(f)


@rule(forward=ALWAYS, backward=ALWAYS, origin=_ORIGIN)
def dynamic_broadcast_through(f: DynamicSpread, extents: Tensor) -> Equal:
    """Likewise for a broadcast to a shape that is only known when the program runs."""
    return _commuted(f, extents)


@rule(forward=WRITTEN, origin=_ORIGIN, seeds=backward.two_broadcasts)
def compose_broadcasts(f: Broadcast, g: Broadcast, x: Tensor) -> Equal:
    """Two broadcasts are one."""
    return Equal(g(f(x)), _after(f, g)(x))


@rule(forward=ALWAYS, origin=_ORIGIN, seeds=backward.two_dynamic_broadcasts)
def compose_dynamic_broadcasts(
    f: DynamicBroadcast, g: DynamicBroadcast, x: Tensor, middle: Tensor, extents: Tensor
) -> Equal:
    """Two dynamic broadcasts are one, to the second's extents."""
    return Equal(g(f(x, middle), extents), _after(f, g)(x, extents))


@rule(forward=ALWAYS, origin=_ORIGIN, seeds=backward.static_broadcast_first)
def absorb_broadcast(f: Broadcast, g: DynamicBroadcast, x: Tensor, extents: Tensor) -> Equal:
    """A dynamic broadcast takes in a static one."""
    return Equal(g(f(x), extents), _after(f, g)(x, extents))


def _commuted(f: Spread, *extents: Value) -> Equal:
    xs = variables(f.narrow)
    return Equal(f.broadcast(f.narrow(*xs), *extents), f.wide(*_spread(f, xs, extents)))


def _spread(f: Spread, xs: Sequence[Value], extents: Sequence[Value]) -> list[Value]:
    traced = among([variables(f.narrow, 1)[0], *extents], f, "broadcast")
    return traced or [f.broadcast(x, *extents) for x in xs]


@computed
def _after(f: Broadcast | DynamicBroadcast, g: Broadcast | DynamicBroadcast) -> Op:
    return replace(g, dims=tuple(g.dims[d] for d in f.dims))
