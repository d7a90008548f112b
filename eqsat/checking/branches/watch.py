"""A run that notes which branches are taken, and can force some."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from eqsat import ir
from eqsat.backends import Job
from eqsat.backends.interpreter import Held
from eqsat.backends.numpy import Simulator
from eqsat.checking.branches import decisions
from eqsat.checking.branches.decisions import Decision, Path, Site
from eqsat.checking.branches.ranges import Range
from eqsat.checking.widen import widen_array
from eqsat.ir import Array, Block, Value


@dataclass
class Sighting:
    """What one run showed of a decision."""

    extremes: list[Range]  # of each operand's finite elements, over all ranks
    taken: set[int] = field(default_factory=set)
    used: set[int] = field(default_factory=set)  # taken by an element that no select then drops


@dataclass
class _Frame:
    conditions: dict[Value, Held] = field(default_factory=dict)
    branches: list[tuple[Decision, int, dict[int, Array]]] = field(default_factory=list)


class Forced(Simulator):
    """Takes the ``forced`` branches, whatever their operands."""

    def __init__(self, job: Job, forced: Mapping[Site, int]) -> None:
        super().__init__(job)
        self.forced = forced
        self.path: Path = ()
        self.around: Value | None = None  # the op whose regions are being run

    def block(self, block: Block, args: Sequence[Held], active: frozenset[int]) -> list[Held]:
        outer, around = self.path, self.around
        if around is not None:
            assert isinstance(around.op, ir.Nested)
            index = [region is block for region in around.op.regions].index(True)
            self.path = (*outer, (around, index))
        results = super().block(block, args, active)
        self.path, self.around = outer, around
        return results

    def op(self, value: Value, xs: list[Held], active: frozenset[int]) -> list[Held]:
        self.around = value
        if (branch := self.forced.get(Site(self.path, value))) is None:
            return super().op(value, xs, active)
        if decisions.has_condition(value):
            return super().op(value, [_filled(xs[0], branch), *xs[1:]], active)
        return [{rank: _forced(value, branch, [x[rank] for x in xs]) for rank in xs[0]}]


class Watched(Forced):
    def __init__(
        self, job: Job, watched: Mapping[Site, Decision], forced: Mapping[Site, int]
    ) -> None:
        super().__init__(job, forced)
        self.watched = watched
        self.sightings: dict[Site, Sighting] = {}
        self.frames: list[_Frame] = []

    def block(self, block: Block, args: Sequence[Held], active: frozenset[int]) -> list[Held]:
        self.frames.append(_Frame())
        results = super().block(block, args, active)
        self.settle(self.frames.pop())
        return results

    def op(self, value: Value, xs: list[Held], active: frozenset[int]) -> list[Held]:
        results, site = super().op(value, xs, active), Site(self.path, value)
        if isinstance(value.op, ir.Select):
            branch = self.forced.get(site)
            condition = xs[0] if branch is None else _filled(xs[0], branch)
            self.frames[-1].conditions[value.args[0]] = condition
        if site in self.watched:
            self.note(self.watched[site], xs, results)
        return results

    def note(self, decision: Decision, xs: list[Held], results: list[Held]) -> None:
        value = decision.site.value
        operands = xs[:1] if isinstance(value.op, ir.Case) else xs
        nothing = [Range(math.inf, -math.inf)] * len(operands)
        sighting = self.sightings.setdefault(decision.site, Sighting(nothing))
        branch = self.forced.get(decision.site)
        distinct = {tuple(id(x[rank]) for x in operands): rank for rank in xs[0]}
        for rank in xs[0] if decision.guards else distinct.values():
            mine = [x[rank] for x in operands]
            if branch is None:
                taken = decisions.taken(value, mine, results[0][rank] if results else mine[0])
            else:
                taken = {branch: np.array(True)}
            self.frames[-1].branches.append((decision, rank, taken))
            sighting.extremes = list(map(_extended, sighting.extremes, mine))

    def settle(self, frame: _Frame) -> None:
        """A guard's condition may be computed after what it guards, so this waits for the end."""
        for decision, rank, taken in frame.branches:
            sighting, used = self.sightings[decision.site], np.array(True)
            for condition, wanted in decision.guards:
                used = used & (frame.conditions[condition][rank] == wanted)
            for branch, elements in taken.items():
                if branch not in sighting.used and elements.any():
                    sighting.taken.add(branch)
                    if (elements & used).any():
                        sighting.used.add(branch)


def _filled(held: Held, number: int) -> Held:
    return {rank: np.full_like(x, number) for rank, x in held.items()}


def _forced(value: Value, branch: int, xs: list[Array]) -> Array:
    if decisions.gives_its_branch(value):
        return np.full(value.type.concrete, bool(branch))
    if isinstance(value.op, ir.Abs | ir.Sign):
        positive = xs[0] if isinstance(value.op, ir.Abs) else np.ones_like(xs[0])
        return positive if branch else np.asarray(-positive)
    return xs[branch]


def _extended(known: Range, x: Array) -> Range:
    x = widen_array(x)
    if not (finite := np.isfinite(x)).all():
        x = x[finite]
    if not x.size:
        return known
    return Range(min(known.low, x.min().item()), max(known.high, x.max().item()))
