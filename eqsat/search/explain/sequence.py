"""A proof as a sequence of whole programs.

The result is built from its roots down. A *site* is a value of the result, and a value that stands
in its place; converting that to the right op opens a site for each operand. Sites that touch form
one change, and a step applies one rule at every open site of a change that is waiting for it.
"""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from eqsat import tuning
from eqsat.cost import Transfer
from eqsat.ir import Bilinear, Block, Location, Value
from eqsat.search.explain.convert import Converter, Event
from eqsat.search.explain.prove import Proof


class Rewrite(NamedTuple):
    """A rule or a move, used ``times`` times. ``example`` is the first, if it has terms to show."""

    rule: str
    forward: bool
    times: int
    example: Event | None
    block: Callable[[], Block]  # all of it, afterwards
    others: tuple[str, ...] = ()  # rules that a long change uses in between


@dataclass
class Change:
    """Ops that went and ops that came, in ``repeats`` separate places."""

    removed: list[Value] = field(default_factory=list)
    added: list[Value] = field(default_factory=list)
    repeats: int = 1
    rewrites: list[Rewrite] = field(default_factory=list)
    locations: Mapping[Value, Location] = field(default_factory=dict)  # of values before it
    in_region: bool = False
    moves_loop: bool = False  # whether it is the work of a loop move


@dataclass(eq=False)
class _Site:
    wanted: Value
    start: Value
    events: list[Event]
    below: list["_Site"] = field(default_factory=list)
    steps: list[int] = field(default_factory=list)  # at which each event so far happened


class Sequence:
    def __init__(self, proof: Proof, locations: Mapping[Value, Location]) -> None:
        self.before, self.after, self.locations = proof.before, proof.after, locations
        self._convert = convert = Converter(proof.closure, proof.term)
        self._sites: dict[tuple[Value, Value], _Site] = {}
        self._pending: list[tuple[_Site, Value]] = []
        self._count = 0
        old, new = ({convert.key(x): x for x in b.values} for b in (self.before, self.after))
        twins = {x: new.get(convert.key(x)) for x in self.before.values}
        self._kept = {x: self._site(twin, x) for x, twin in twins.items() if twin}
        self._roots = list(map(self._site, self.after.roots, self.before.roots))
        for site, end in self._pending:
            site.below = list(map(self._site, site.wanted.args, end.args))
        self._removed = [x for x in self.before.values if x not in self._kept]
        self._added = [x for key, x in new.items() if key not in old]

    def changes(self) -> list[Change]:
        """Those that take out the most bytes come first. The last block is the result."""
        change_of = self._grouped()
        starts: dict[int, list[_Site]] = defaultdict(list)
        changes = {id(change): change for change in change_of.values()}
        kept = set(self._kept.values())
        for site in [*self._roots, *(x for above in self._kept.values() for x in above.below)]:
            if site not in kept:
                change = change_of.get(self._convert.root(site.wanted)) or Change()
                starts[id(changes.setdefault(id(change), change))].append(site)
        affordable = tuning.PRICED_OPS // len(self.after.values)
        most = max(tuning.FEWEST_STEPS, min(tuning.MOST_STEPS, affordable))
        ordered = sorted(changes.values(), key=lambda change: -_bytes(change))
        for change in ordered:
            change.locations = self.locations
            change.rewrites = _shortened(list(self._schedule(starts[id(change)], kept)), most)
        ordered = [change for change in ordered if change.rewrites]
        for change in ordered[-1:]:
            change.rewrites[-1] = change.rewrites[-1]._replace(block=lambda: self.after)
        return ordered

    def carried(self) -> dict[Value, Location]:
        """Where the result's values come from: an equal value, or else the op that uses them."""
        root = self._convert.root
        lines = {root(x): at for x in self.before.values if (at := self.locations.get(x))}
        moved = {x.head: at for x in self._removed if (at := self.locations.get(x))}
        for value in reversed(self._added):
            if Transfer.of(value.head) and value.head in moved:
                lines[root(value)] = moved[value.head]
            for x in value.args if root(value) in lines else ():
                lines.setdefault(root(x), lines[root(value)])
        return {x: lines[root(x)] for x in self.after.values if root(x) in lines}

    def _site(self, wanted: Value, start: Value) -> _Site:
        if (wanted, start) not in self._sites:
            end, events = self._convert(start, wanted)
            self._sites[wanted, start] = _Site(wanted, start, events)
            self._pending.append((self._sites[wanted, start], end))
        return self._sites[wanted, start]

    def _grouped(self) -> dict[Value, Change]:
        """For each class that changed, its change. Those that look alike are one."""
        root = self._convert.root
        near: dict[Value, list[Value]] = {root(x): [] for x in self._removed + self._added}
        for value in self._removed + self._added:
            for x in value.args:
                if root(x) in near and x.args:
                    near[root(x)].append(root(value))
                    near[root(value)].append(root(x))
        part: dict[Value, Change] = {}
        for first in near:
            change, stack = Change(), [first]
            while stack:
                if (c := stack.pop()) not in part:
                    part[c] = change
                    stack += near[c]
        for x in self._removed:
            part[root(x)].removed.append(x)
        for x in self._added:
            part[root(x)].added.append(x)
        alike: dict[object, Change] = {}
        merged: dict[int, Change] = {}
        for change in {id(change): change for change in part.values()}.values():
            merged[id(change)] = total = alike.setdefault(self._look(change), Change(repeats=0))
            total.removed += change.removed
            total.added += change.added
            total.repeats += 1
        return {c: merged[id(change)] for c, change in part.items()}

    def _look(self, change: Change) -> object:
        """Its collectives and their lines, if they change; else whether it has products."""
        old, new = (
            [t for x in xs if (t := Transfer.of(x.head))] for xs in (change.removed, change.added)
        )
        if Counter(old) == Counter(new):
            return any(isinstance(x.op, Bilinear) for x in change.removed)
        lines = frozenset(self.locations.get(x) for x in change.removed if Transfer.of(x.head))
        counts = (Counter((x.op.name, x.axes) for x in xs) for xs in (old, new))
        return lines, *(frozenset(count.items()) for count in counts)

    def _schedule(self, starts: list[_Site], opened: set[_Site]) -> Iterator[Rewrite]:
        waiting: dict[tuple[str, bool], list[_Site]] = {}

        def advance(sites: list[_Site]) -> None:
            for site in sites:
                if len(site.steps) < len(site.events):
                    waiting.setdefault(site.events[len(site.steps)][:2], []).append(site)
                else:
                    sites += (new := [x for x in dict.fromkeys(site.below) if x not in opened])
                    opened.update(new)

        opened.update(starts := [x for x in dict.fromkeys(starts) if x not in opened])
        advance(starts)
        while waiting:
            sites, done = waiting[kind := next(iter(waiting))], []
            self._count += 1
            for site in sites:
                done.append(site.events[len(site.steps)])
                site.steps.append(self._count)
                advance([site])
            del waiting[kind]
            example = max(done, key=lambda event: event.source.type.bytes)
            yield Rewrite(*kind, len(done), example, functools.partial(self._block, self._count))

    def _block(self, step: int) -> Block:
        """The program after that step. An op that is in both programs takes its operands' sites."""
        built: dict[_Site | Value, Value] = {}
        needs: dict[_Site | Value, tuple[Value | None, list[_Site | Value]]] = {}
        stack: list[_Site | Value] = list(self._roots)
        while stack:
            if (top := stack.pop()) in built:
                continue
            if top in needs:
                like, parts = needs[top]
                # A part that is still open contains this one. As it stands it is equal too.
                args = [built.get(x) or (x.start if isinstance(x, _Site) else x) for x in parts]
                built[top] = like.head(*args) if like else args[0]
                continue
            needs[top] = _, parts = self._parts(top, step)
            stack += [top, *[x for x in parts if x not in needs]]
        return self.before.with_roots([built[x] for x in self._roots])

    def _parts(self, top: _Site | Value, step: int) -> tuple[Value | None, list[_Site | Value]]:
        if isinstance(top, Value):
            return (None, [self._kept[top]]) if top in self._kept else (top, list(top.args))
        done = sum(at <= step for at in top.steps)
        if done == len(top.events):
            return top.wanted, list(top.below)
        current = top.events[done - 1].whole if done else top.start
        return None, [current]


def _shortened(rewrites: list[Rewrite], most: int) -> list[Rewrite]:
    """A long change in equal legs, each named after the rule that it uses most."""
    if len(rewrites) <= most:
        return rewrites
    legs = []
    for start, end in itertools.pairwise(len(rewrites) * i // most for i in range(most + 1)):
        leg, uses = rewrites[start:end], Counter[tuple[str, bool]]()
        for rewrite in leg:
            uses[rewrite[:2]] += rewrite.times
        main = max(leg, key=lambda rewrite: uses[rewrite[:2]])
        others = tuple(dict.fromkeys(rule for rule, _ in uses if rule != main.rule))
        legs.append(main._replace(times=uses.total(), block=leg[-1].block, others=others))
    return legs


def _bytes(change: Change) -> int:
    return sum(transfer.bytes for x in change.removed if (transfer := Transfer.of(x.head)))
