"""Each global tensor of a program, in the other placements that it could have.

``x = all_gather(all_slice(x))`` holds of every replicated value, its own slices included, and
running it freely never ends. It is seeded once for each global tensor instead, which keeps the
e-graph linear in the program.
"""

from collections import Counter
from collections.abc import Iterator

from eqsat import ir
from eqsat.ir import Axes, Value, unknown
from eqsat.placement.dimensions import invited_by, sharded_alike
from eqsat.placement.partial import PartialValues
from eqsat.placement.placements import Partial, Shard, to_global
from eqsat.placement.propagation import propagate
from eqsat.placement.sums import regroup
from eqsat.rewrite import Given, Regrouping


def placements(given: Given) -> Iterator[Value | Regrouping]:
    """Other places for the collectives over each group of axes."""
    for axes in given.groups:
        program = _GlobalProgram(given, axes)
        yield from program.partials()
        yield from program.shards()
        yield from program.values[len(given.terms) :]


class _GlobalProgram:
    """A program's ``values``, and after them the global tensors that they are parts of."""

    def __init__(self, given: Given, axes: Axes) -> None:
        self.given, self.axes, self.block = given, axes, given.function.body
        self.values, self.equal = list(given.terms), dict(given.restates)
        self._known = {*self.block.values, *given.terms}
        self.placed = propagate(given.function, self.values, self.equal, axes)
        self.sharded = {v: p for v, p in self.placed.items() if isinstance(p.placement, Shard)}
        self._add(*(placed.global_tensor for placed in self.placed.values()))
        self.roots = [*self.block.roots]
        self.roots += [self.sharded[x].global_tensor for x in self.block.roots if x in self.sharded]

    def partials(self) -> Iterator[Value | Regrouping]:
        """The values with their reductions later and earlier."""
        given, reductions = self.given, PartialValues(self.axes)
        reductions.defer(self.values, self.equal)
        for step in regroup(self._replicated(), self.roots, reductions.partials):
            if given.reassociates or ir.SUM.exact(step.source.dtype):
                yield step
                self.equal[step.target] = step.source
                reductions.defer(self._add(step.target), {})
        yield from reductions.later()
        # A value has one partial term, so those that replicated operands join are found apart.
        used_once = {x for x in given.terms if len(self.block.users.get(x, ())) == 1}
        joining = PartialValues(self.axes, used_once)
        joining.defer(given.terms, given.restates)
        yield from joining.later()
        for total, moved in reductions.earlier():
            self._add(moved)
            self.equal[moved] = total

    def shards(self) -> Iterator[Value]:
        """The shards of each global tensor, gathered again at the resharding points."""
        axes = self.axes
        for value in self.values:
            placed = self.placed.get(value.args[0]) if isinstance(value.op, ir.AllReduce) else None
            if placed and isinstance(placed.placement, Partial):
                self.equal[placed.global_tensor] = value
        invited = [dimension for value in self.values for dimension in invited_by(value, axes)]
        invited += [(x, p.dim) for x, p in self.placed.values() if isinstance(p, Shard)]
        tensors = [value for value in self._replicated() if value.type.is_tensor]
        points = self._resharding_points(tensors)
        for value, dims in sharded_alike(invited, tensors, self.equal, axes).items():
            for dim in dims:
                size = value.shape[dim]
                if isinstance(size, int) and size > 0 and size % axes.size == 0:
                    shard = ir.all_slice(value, axes, dim)
                    yield to_global(shard, axes, Shard(dim)) if value in points else shard

    def _resharding_points(self, tensors: list[Value]) -> set[Value]:
        """The tensors that may be gathered: not those inside a chain of elementwise ops."""
        uses = Counter([*self.roots, *(x for value in self.values for x in value.args)])
        for value, placed in self.sharded.items():
            users = self.block.users.get(value, ())
            uses[placed.global_tensor] += len([x for x in users if x not in self.sharded])
        inside = {
            x
            for value in tensors
            if isinstance(value.op, ir.Elementwise)
            for x in value.args
            if uses[x] == 1 and x.op.fusible and value.type.bytes <= x.type.bytes
        }
        return {v for v in tensors if v not in inside and not isinstance(v.op, ir.Generated)}

    def _replicated(self) -> list[Value]:
        return [value for value in self.values if not value.varies & self.axes.mask]

    def _add(self, *terms: Value) -> list[Value]:
        """Add terms and their operands. Returns those that are new."""
        start = len(self.values)
        for value in unknown(terms, self._known):
            self._known.add(value)
            self.values.append(value)
        return self.values[start:]
