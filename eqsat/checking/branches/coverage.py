"""Which branches of two programs the inputs so far have taken, and which are still owed.

Two decisions *match* if they test the same values in the same way. Nothing need lead into a branch
of those: both programs can be forced into it. Any other branch has to be reached by some input.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from eqsat import ir
from eqsat.checking.branches import decisions
from eqsat.checking.branches.decisions import TIE, Decision, Site
from eqsat.checking.branches.ranges import Range
from eqsat.checking.branches.watch import Sighting
from eqsat.ir import Block, Value

_MEASURED = 3  # runs whose extremes stand for an operand's values, whatever its layout
_MIRRORED = {"gt": "lt", "ge": "le"}


@dataclass(eq=False)
class Record:
    """A decision of the first program (0) or the second (1), and what is known of it."""

    which: int
    decision: Decision
    extremes: dict[int, list[Range]] = field(default_factory=dict)  # by the number of the run
    reached: bool = False
    taken: set[int] = field(default_factory=set)
    used: set[int] = field(default_factory=set)

    def operand(self, slot: int) -> Hashable:
        """Equal for operands with the same values. What is computed may round differently."""
        bounds = [(run, bound) for run, xs in self.extremes.items() for bound in xs[slot]]
        if self.decision.fixed[slot]:
            return tuple(bounds)
        return tuple((run, f"{x:.6g}" if isinstance(x, float) else x) for run, x in bounds)


class Branch(NamedTuple):
    record: Record
    number: int

    def __str__(self) -> str:
        value = self.record.decision.site.value
        what = f"{value.op.name} with shape {list(value.args[0].type.concrete)}"
        where = f"the {('first', 'second')[self.record.which]}"
        if self.number == TIE:
            return f"no input gave equal operands to the {what} in {where}"
        return f"no input took every branch of the {what} in {where}"


class Coverage:
    def __init__(self, a: Block, b: Block) -> None:
        self.blocks = a, b
        self.decisions = decisions.find(a), decisions.find(b)
        self.records = {
            (which, site): Record(which, decision)
            for which, found in enumerate(self.decisions)
            for site, decision in found.items()
        }
        self.runs = 0

    def add(self, seen: list[Mapping[Site, Sighting]], telling: bool, finite: bool) -> None:
        """Count a run of both. If it is not ``telling``, its results would hide a wrong branch."""
        self.runs += 1
        for which, sightings in enumerate(seen):
            for site, sighting in sightings.items():
                record = self.records[which, site]
                record.reached = True
                if finite and len(record.extremes) < _MEASURED:
                    record.extremes[self.runs] = sighting.extremes
                # Infinities take most branches, but twice infinity is also three times it.
                if telling and (finite or looks_for_specials(site.value)):
                    record.taken |= sighting.taken
                    record.used |= sighting.used

    def unpaired(self) -> list[Record]:
        """The decisions that the other program does not have with the very same operands."""
        keys = {record: self._identity(record) for record in self.records.values()}
        held = {(record.which, key) for record, key in keys.items()}
        return [record for record, key in keys.items() if (1 - record.which, key) not in held]

    def owed(self) -> list[Branch]:
        """A decision that no run reached is in dead code, or behind a branch that is owed."""
        unpaired = dict.fromkeys(self.unpaired())
        missing = [
            Branch(record, number)
            for record in self.records.values()
            if record.reached
            for number in sorted(record.decision.branches)
            if number not in (record.used if record in unpaired else record.taken)
        ]
        # Only a tie tells < from <=, and only inputs near it tell two close thresholds apart.
        tests = [record for record in unpaired if isinstance(record.decision.op, ir.Compare)]
        operands = {(record.which, record.operand(slot)) for record in tests for slot in (0, 1)}
        return missing + [
            Branch(record, TIE)
            for record in tests
            if record.reached
            and TIE not in record.used
            and any((1 - record.which, record.operand(slot)) in operands for slot in (0, 1))
        ]

    def forcible(self, tried: Collection[Branch]) -> list[list[Branch]]:
        """The owed branches that both programs have, in groups that are to be forced together."""
        groups = defaultdict[Hashable, list[Branch]](list)
        for record in self.records.values():
            if record.extremes:
                for number in record.decision.branches:
                    groups[self._meaning(record, number)].append(Branch(record, number))
        owed = {branch for branch in self.owed() if branch not in tried}
        wanted = [
            group
            for group in groups.values()
            if owed.intersection(group) and len({branch.record.which for branch in group}) == 2
        ]
        # Forcing a test also leads the selects that follow it, so those may need no run.
        tests = [x for x in wanted if decisions.is_test(x[0].record.decision.site.value)]
        return tests or wanted

    def doubt(self) -> str | None:
        """Why the runs so far may have missed a difference, if they may."""
        if owed := self.owed():
            return str(owed[0])
        first, second = map(decisions.unwatched, self.blocks)
        for body, name in (first | second).items():
            if body not in first or body not in second:
                return f"a {name} that only one has compares with a constant inside"
        return None

    def deciders(self, record: Record) -> Iterator[Record]:
        """A decision, and the tests that say which branch it takes and whether that is used."""
        yield record
        path, value = record.decision.site
        conditions = [condition for condition, _ in record.decision.guards]
        for origin in _origins(value).union(*map(decisions.origins, conditions)):
            if (test := self.records.get((record.which, Site(path, origin)))) is not None:
                yield test

    def _identity(self, record: Record) -> Hashable:
        branches = frozenset(self._meaning(record, n) for n in record.decision.branches)
        if isinstance(record.decision.op, ir.Select):
            return branches, record.operand(1), record.operand(2)
        return branches

    def _meaning(self, record: Record, number: int) -> Hashable:
        """Equal for branches that are taken under the same condition."""
        op, (path, value) = record.decision.op, record.decision.site
        if isinstance(op, ir.Compare):
            operands = record.operand(0), record.operand(1)
            if op.direction in ("eq", "ne"):
                return op.direction, frozenset(operands), number
            if op.direction in _MIRRORED:
                return _MIRRORED[op.direction], operands[::-1], number
            return op.direction, operands, number
        if isinstance(op, ir.Maximum | ir.Minimum):
            given, other = record.operand(number), record.operand(1 - number)
            return op.name, given, other, number if given == other else None
        if isinstance(op, ir.Clamp | ir.Abs | ir.Sign | ir.IsFinite):
            return op.name, tuple(map(record.operand, range(len(value.args)))), number
        origins = set[Hashable]()
        for origin in _origins(value):
            test = self.records.get((record.which, Site(path, origin)))
            if test is not None and decisions.is_test(origin):
                origins.add(self._meaning(test, 1))
            elif not decisions.is_test(origin):
                origins.add(origin)
        return op.name, frozenset(origins), number


def _origins(value: Value) -> set[Value]:
    if decisions.has_condition(value):
        return decisions.origins(value.args[0])
    return decisions.origins(value) if decisions.gives_its_branch(value) else set()


def looks_for_specials(value: Value) -> bool:
    """Whether it has a branch that only a NaN or an infinity takes."""
    for test in _origins(value) | {value}:
        if isinstance(test.op, ir.IsFinite):
            return True
        if isinstance(test.op, ir.Compare | ir.Maximum | ir.Minimum | ir.Clamp):
            constants = [x for x in map(decisions.constant, test.args) if x is not None]
            if test.args[0] is test.args[1] or any(abs(x) > 3e38 for x in constants):
                return True
    return False
