"""Each global tensor of a program, in the other placements that it could have.

``x = all_gather(all_slice(x))`` holds of every replicated value, its own slices included, and
running it freely never ends. It is seeded once for each global tensor instead, which keeps the
e-graph linear in the program.
"""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

from eqsat import ir
from eqsat.ir import Axes, Value, unknown
from eqsat.placement.dimensions import Dimension, invited_by, sharded_alike
from eqsat.placement.groups import combination_budget, combinations, is_small, join, single_groups
from eqsat.placement.partial import PartialValues
from eqsat.placement.placements import Partial, Replicate, Shard, distribute, to_global
from eqsat.placement.propagation import propagate
from eqsat.placement.sums import regroup
from eqsat.rewrite import Given, Regrouping


def placements(given: Given) -> Iterator[Value | Regrouping]:
    """Other places for the collectives over each group of axes, and over several at once."""
    for axes in single_groups(given):
        program = _GlobalProgram(given, [axes])
        yield from program.partials(axes)
        yield from program.shards([axes])
        yield from program.added
    yield from _combined(given)


def _combined(given: Given) -> Iterator[Value]:
    """Placements on several groups at once. They multiply, so they have a budget.

    Each combination pays for its seeds, and for the values that were visited to find them.
    """
    budget = combination_budget(given)
    for groups in combinations(given):
        program = _GlobalProgram(given, groups if is_small(given) else [])
        seeds = list(itertools.islice(program.shards(groups), budget + 1))
        budget -= len(program.values) + len(seeds)
        if budget < 0:
            return
        yield from [*seeds, *program.added]


class _GlobalProgram:
    """A program's ``values``, and after them the global tensors that they are parts of."""

    def __init__(self, given: Given, groups: Sequence[Axes]) -> None:
        """The tensors are global over all of ``groups``, which come major first."""
        self.given, self.block = given, given.function.body
        self.values, self.equal = list(given.terms), dict(given.restates)
        self.roots = list(self.block.roots)  # with an entry for each use from outside ``values``
        self._known = {*self.block.values, *given.terms}
        self._sharded: list[Dimension] = []  # of global tensors, as the program has them
        for axes in reversed(groups):
            self._add_global_tensors(axes)

    @property
    def added(self) -> list[Value]:
        """The values that the program lacks."""
        return self.values[len(self.given.terms) :]

    def _add_global_tensors(self, axes: Axes) -> None:
        """Add them for one more group, of the program's values and of those added so far."""
        placed = propagate(self.given.function, self.values, self.equal, axes)
        self._add(*(tensor for tensor, _ in placed.values()))
        self._sharded += [(x, p.dim) for x, p in placed.values() if isinstance(p, Shard)]
        shards = {value: x for value, (x, p) in placed.items() if isinstance(p, Shard)}
        self.roots += [shards[x] for x in self.roots if x in shards]
        for value, tensor in shards.items():
            self.roots += [tensor for x in self.block.users.get(value, ()) if x not in shards]
        totals = {value: x for value, (x, p) in placed.items() if isinstance(p, Partial)}
        for value in self.values:
            if isinstance(value.op, ir.AllReduce) and value.args[0] in totals:
                self.equal[totals[value.args[0]]] = value

    def partials(self, axes: Axes) -> Iterator[Value | Regrouping]:
        """The values with their reductions later and earlier."""
        given, reductions = self.given, PartialValues(axes)
        reductions.defer(self.values, self.equal)
        for step in regroup(self._replicated(axes), self.roots, reductions.partials):
            if given.reassociates or ir.SUM.exact(step.source.dtype):
                yield step
                self.equal[step.target] = step.source
                reductions.defer(self._add(step.target), {})
        yield from reductions.later()
        # A value has one partial term, so those that replicated operands join are found apart.
        used_once = {x for x in given.terms if len(self.block.users.get(x, ())) == 1}
        joining = PartialValues(axes, used_once)
        joining.defer(given.terms, given.restates)
        yield from joining.later()
        for total, moved in reductions.earlier():
            self._add(moved)
            self.equal[moved] = total

    def shards(self, groups: Sequence[Axes]) -> Iterator[Value]:
        """Each global tensor, ``Replicate`` or ``Shard`` on each of ``groups``.

        The rules find ``Partial``, where the operands of a contraction are sharded along it.
        """
        together = join(groups)
        tensors = [value for value in self._replicated(together) if value.type.is_tensor]
        invited = [d for axes in groups for value in self.values for d in invited_by(value, axes)]
        worth = sharded_alike([*self._sharded, *invited], tensors, self.equal, together)
        points = self._resharding_points(tensors)
        for tensor, dims in worth.items():
            forms = [tensor]
            for axes in groups:
                choices = [x for form in forms for x in distribute(form, axes, dims).items()]
                forms = [local for _, local in choices]
                for placement, local in choices:
                    if placement != Replicate():
                        yield to_global(local, axes, placement) if tensor in points else local

    def _resharding_points(self, tensors: list[Value]) -> set[Value]:
        """The tensors that may be gathered: not those inside a chain of elementwise ops."""
        uses = Counter([*self.roots, *(x for value in self.values for x in value.args)])
        inside = {
            x
            for value in tensors
            if isinstance(value.op, ir.Elementwise)
            for x in value.args
            if uses[x] == 1 and x.op.fusible and value.type.bytes <= x.type.bytes
        }
        return {v for v in tensors if v not in inside and not isinstance(v.op, ir.Generated)}

    def _replicated(self, axes: Axes) -> list[Value]:
        return [value for value in self.values if not value.varies & axes.mask]

    def _add(self, *terms: Value) -> list[Value]:
        """Add terms and their operands. Returns those that are new."""
        start = len(self.values)
        for value in unknown(terms, self._known):
            self._known.add(value)
            self.values.append(value)
        return self.values[start:]
