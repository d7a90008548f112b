"""Which groups of mesh axes get placements: each by itself, and which of them together."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from eqsat import ir, tuning
from eqsat.ir import Axes, Function, Mesh, Value
from eqsat.placement.placements import divides
from eqsat.rewrite import Given


def axis_groups(function: Function, values: Iterable[Value], effort: float) -> tuple[Axes, ...]:
    """The axes that these values communicate or are sharded over, and those of the mesh."""
    heads = dict.fromkeys(value.head for value in values)
    ops = [head.op for head in heads if isinstance(head.op, ir.OnAxes) and head.operands]
    used = [op.axes for op in ops if not isinstance(op, ir.CollectivePermute)]
    named = list(function.mesh.axes.values())
    if effort >= tuning.SUB_AXES_EFFORT:
        named += [Axes(part) for axes in named for part in (axes.digits[:1], axes.digits[1:])]
    return tuple(axes for axes in dict.fromkeys([*used, *named]) if axes)


def single_groups(given: Given) -> list[Axes]:
    """The program's groups, and for each contraction all the axes on which it is replicated."""
    mesh = given.function.mesh
    masks = dict.fromkeys(v.varies for v in given.values if isinstance(v.op, ir.Bilinear))
    idle = [join(_idle(mesh, mask)) for mask in masks]
    return [axes for axes in dict.fromkeys([*given.groups, *idle]) if axes]


def combinations(given: Given) -> Iterator[tuple[Axes, ...]]:
    """Disjoint groups on which to choose placements together, the fewest groups first.

    The axes on which a large contraction is replicated are divided into groups in each way. In a
    small program, the groups that it communicates over are combined with those, and each other.
    """
    mesh, large = given.function.mesh, [value for value in given.values if _is_large(value)]
    contractions = [value for value in large if isinstance(value.op, ir.Bilinear)]
    idle = list(dict.fromkeys(_units(mesh, value) for value in contractions))
    busy = _communicating(given) if large and is_small(given) else []
    for count in range(2, len(mesh.all.digits) + 1):
        for axes in idle:
            yield from _divisions(axes, count)
        for axes in idle or [()]:
            if others := [group for group in busy if group.disjoint(join(axes))]:
                yield from ((*others, *rest) for rest in _divisions(axes, count - len(others)))


def combination_budget(given: Given) -> int:
    """How many terms the ``combinations`` may take in all."""
    mesh = given.function.mesh
    indivisible = [v for v in given.values if _is_large(v) and _is_indivisible(mesh, v)]
    terms = tuning.COMBINED_TERMS + tuning.COMBINED_TERMS_PER_CONTRACTION * len(indivisible)
    return round(given.effort * terms)


def is_small(given: Given) -> bool:
    """Whether the shardings that a program has may change on several groups at once."""
    return len(given.values) <= given.effort * tuning.RESHARDED_TOGETHER


def join(groups: Iterable[Axes]) -> Axes:
    return sum(groups, Axes())


def _is_large(value: Value) -> bool:
    """Whether it is a contraction or a collective that takes longer than its launch."""
    if not isinstance(value.op, ir.Bilinear | ir.Collective):
        return False
    return sum(x.type.bytes for x in (value, *value.args)) >= tuning.LARGE_OP_BYTES


def _idle(mesh: Mesh, varies: int) -> tuple[Axes, ...]:
    """The axes along which all ranks repeat the work for a value that varies so."""
    return tuple(axes for axes in mesh.axes.values() if axes and not axes.mask & varies)


def _is_indivisible(mesh: Mesh, value: Value) -> bool:
    """Whether it is a contraction with no dimension to shard over all of its idle axes."""
    together = join(_idle(mesh, value.varies))
    sizes = [size for x in value.args for size in x.shape]
    return isinstance(value.op, ir.Bilinear) and not any(divides(together, n) for n in sizes)


def _units(mesh: Mesh, contraction: Value) -> tuple[Axes, ...]:
    """What its groups are made of: its idle axes or, where it needs them, their sub-axes."""
    idle = _idle(mesh, contraction.varies)
    if _is_indivisible(mesh, contraction):
        return tuple(Axes((digit,)) for digit in join(idle).digits)
    return idle


def _communicating(given: Given) -> list[Axes]:
    """Disjoint groups that collectives run over, major first. Those as written are preferred."""
    found: list[Axes] = []
    for values in given.values, given.terms:
        used = dict.fromkeys(v.op.axes for v in values if isinstance(v.op, ir.Collective))
        for axes in sorted(used, key=lambda axes: axes.size):
            if axes and axes.disjoint(join(found)):
                found.append(axes)
    return sorted(found, reverse=True)


def _divisions(axes: Sequence[Axes], count: int) -> Iterator[tuple[Axes, ...]]:
    """Each way to join neighbouring axes into so many groups."""
    if not axes and count == 0:
        yield ()
    if axes and count > 0:
        for cuts in itertools.combinations(range(1, len(axes)), count - 1):
            yield tuple(join(axes[i:j]) for i, j in itertools.pairwise([0, *cuts, len(axes)]))
