"""Finds the equations by which an e-graph came to hold two blocks in the same classes.

egglog keeps no proofs, but it notes which instances of rules matched in each class. Those are run
again here, both ways, on the terms of the two blocks: first in the classes that changed, and
further out only until the proof closes.
"""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from eqsat import ir, tuning
from eqsat.errors import Unsupported
from eqsat.ir import Block, Head, Value, unknown
from eqsat.rewrite import Instance, Step
from eqsat.rewrite.facts import bounds, shows
from eqsat.search.egraph.saturate import Space
from eqsat.search.explain.closure import Closure, Reason

_Sides = tuple[Value, Value, object]  # the one to match, the one to make, and the guards


class Proof:
    """``term`` gives each value of both blocks its term in ``closure``."""

    def __init__(self, before: Block, after: Block, space: Space) -> None:
        self.before, self.after, self._space = before, after, space
        replay = _Replay(space)
        self.closure, self.term = replay.closure, replay.term
        replay.run(before, after)

    def steps(self) -> list[tuple[Step, tuple[Value, ...]]]:
        """Ground equations, each with the terms that show its guards to hold."""
        return [(r.grounded(), tuple(x for _, x in r.witnesses)) for r in self._reasons()]

    def instances(self) -> list[Instance]:
        """The instances of rules that those equations use."""
        used = {reason.step for reason in self._reasons()}
        installed = (x.instance for x in self._space.graph.installed)
        return [x for x in installed if Step(x.rule, x.forward, x.source, x.target) in used]

    def _reasons(self) -> list[Reason]:
        term = self.term
        pairs = [
            (term[a], term[b]) for a, b in zip(self.before.roots, self.after.roots, strict=True)
        ]
        for value in (*self.before.values, *self.after.values):
            pairs += zip(term[value].args, [term[x] for x in value.args], strict=True)
        return self.closure.reasons(pairs)


class _Replay:
    def __init__(self, space: Space) -> None:
        self.graph, self.closure = space.graph, Closure(self._changed)
        self.term: dict[Value, Value] = {}
        self._final = {node: c for c, nodes in enumerate(space.graph.nodes) for node in nodes}
        self._class: dict[Value, int] = {}  # in the e-graph, of each term of the closure
        self._terms: defaultdict[int, list[Value]] = defaultdict(list)
        self._moves: defaultdict[int, list[Step]] = defaultdict(list)
        self._quiet: set[int] = set()  # classes in which nothing new can match
        self._readers: defaultdict[int, set[int]] = defaultdict(set)
        self._sides: dict[int, dict[Head | None, dict[_Sides, Instance]]] = {}  # by class and head
        self._applied: set[tuple[Value, ...]] = set()
        self._width = tuning.PROOF_WIDTH
        self._parts = functools.cache(_parts)
        for step in space.steps:
            self._moves[self.graph.class_of[step.source]].append(step)

    def run(self, before: Block, after: Block) -> None:
        old, new = self._nodes(before), self._nodes(after)
        changed = {c for c, _ in set(old.values()) ^ set(new.values())}
        given = defaultdict(list)
        for value in before.values:
            given[old[value][0]].append(self._load(value))
        for value in after.values:
            c = new[value][0]
            term = self._load(value)
            if c in given:
                self._join([term, *given[c]], c, changed)
                changed.discard(c)

    def _nodes(self, block: Block) -> dict[Value, tuple[int, object]]:
        found: dict[Value, tuple[int, object]] = {}
        for value in block.values:
            node = value.head, tuple([found[x][0] for x in value.args])
            found[value] = self._final[node], node  # type: ignore[index]
        return found

    def _join(self, terms: Sequence[Value], start: int, changed: set[int]) -> None:
        """Only a class's descendants bear on it. The changed ones are reached first."""
        root, reach, edge = self.closure.root, dict[int, None](), [start]
        while len({root[x] for x in terms}) > 1:
            near, edge = edge, []
            while near:
                if (c := near.pop()) not in reach:
                    reach[c] = None
                    for _, children in self.graph.nodes[c]:
                        for child in children:
                            (near if child in changed else edge).append(child)
            if not edge and self._quiet >= reach.keys():
                if self._width >= tuning.MOST_PROOF_WIDTH:
                    raise Unsupported(f"no derivation was found for a {terms[0].op.name}")
                # The last resort is the very terms that the search started from.
                self._width *= 2
                self._quiet.clear()
                for seed in [x for x, c in self.graph.class_of.items() if c in reach]:
                    self._load(seed)
            for _ in range(tuning.PROOF_SWEEPS):
                for c in [c for c in reversed(reach) if c not in self._quiet]:
                    self._fire(c)
                if len({root[x] for x in terms}) == 1:
                    return

    def _load(self, value: Value) -> Value:
        term = self.term
        for new in unknown([value], term):
            args = tuple([term[x] for x in new.args])
            term[new] = known = self.closure.add(new.head, args)
            # A guard may need what these very operands show.
            if known.args != args and not bounds(known).covers(bounds(new.head(*args))):
                term[new] = self.closure.copy(known, args)
        return term[value]

    def _changed(self, term: Value) -> None:
        if (c := self._class.get(term)) is None:
            c = self._class[term] = self._find(term.head, [self._class[x] for x in term.args])
            self._terms[c].append(term)
        self._quiet.discard(c)
        self._quiet.difference_update(self._readers.pop(c, ()))

    def _find(self, head: Head, children: list[int]) -> int:
        return self._final.get((head, tuple(children)), -1)  # type: ignore[call-overload,no-any-return]

    def _fire(self, c: int) -> None:
        for step in self._moves.pop(c, ()):
            self.closure.union(self._regrouped(step))
        self._quiet.add(c)
        if c not in self._sides:
            self._sides[c] = defaultdict(dict)
            for x in self.graph.fired.get(c, ()):
                for side, other in (x.source, x.target), (x.target, x.source):
                    head = None if isinstance(side.op, ir.Param) else side.head
                    self._sides[c][head].setdefault((side, other, (x.uniform, x.known)), x)
        root, copies, sides = self.closure.root, self.closure.copies, self._sides[c]
        for term in self._terms[c][:]:
            heads: list[Head | None] = [] if term in copies else [term.head]
            if root[term] is term:
                heads.append(None)  # a bare variable, which matches each class once
            for head in heads:
                for (side, other, _), instance in sides[head].items():
                    for at in self._matches(side, term, c):
                        key = side, other, *at.values()
                        if key not in self._applied and self._apply(instance, at, other):
                            self._applied.add(key)

    def _matches(self, side: Value, term: Value, reader: int) -> list[dict[Value, Value]]:
        closure = self.closure
        root, found = closure.root, [{side: term}]
        for part in self._parts(side)[::-1]:
            partial, found = found, []
            for at in partial:
                self._readers[self._class[at[part]]].add(reader)
                if isinstance(part.op, ir.Param):
                    found.append(at)
                    continue
                for node in [term] if part is side else closure.members[root[at[part]]]:
                    if node.head is part.head and node not in closure.copies:
                        wider = {**at, part: node}
                        pairs = zip(part.args, node.args, strict=True)
                        if all(root[wider.setdefault(p, x)] is root[x] for p, x in pairs):
                            found.append(wider)
        return found

    def _apply(self, instance: Instance, matched: dict[Value, Value], other: Value) -> bool:
        """Make the other side of a match, if the search made it too. False means: not yet."""
        closure, source, target = self.closure, instance.source, instance.target
        built = [x for x in self._parts(other) if x not in matched]
        classes = {part: self._class[x] for part, x in matched.items()}
        for part in built:
            if isinstance(part.op, ir.Param):
                return True
            classes[part] = self._find(part.head, [classes[x] for x in part.args])
        if classes[source] != classes[target]:
            return True
        witnesses = []
        for variable, mask in instance.uniform:
            if (shown := closure.witnesses(matched[variable], mask)) is None:
                return False
            witnesses += [(matched[variable], x) for x in shown]
        for variable, fact in instance.known:
            equals = closure.members[closure.root[matched[variable]]]
            if (witness := next((x for x in equals if shows(x, fact)), None)) is None:
                return False
            witnesses.append((matched[variable], witness))
        for part in built:
            args = [matched[x] for x in part.args]
            if part is not other and not closure.has(part.head, args):
                apart = {closure.root[x] for x in self._terms[classes[part]]}
                if len(apart) >= self._width:
                    self._readers[classes[part]].add(classes[source])
                    return False
            matched[part] = closure.add(part.head, args)
        if closure.root[matched[source]] is not closure.root[matched[target]]:
            at = {part: matched[part] for part in self._parts(source) + self._parts(target)}
            step = Step(instance.rule, instance.forward, source, target)
            variables = [x for x in at if isinstance(x.op, ir.Param)]
            closure.union(Reason(step, variables, at, tuple(witnesses)))
        return True

    def _regrouped(self, step: Step) -> Reason:
        """A ground step as a pattern, whose variables are the terms that both sums share."""
        shared = set(_opened(step.source, set())) & set(_opened(step.target, set()))
        parts = [*_opened(step.source, shared), *_opened(step.target, shared)]
        return Reason(step, shared, {x: self._load(x) for x in parts})


def _parts(pattern: Value) -> list[Value]:
    return ir.walk([pattern])


def _opened(total: Value, shut: set[Value]) -> Iterator[Value]:
    """A sum's partial sums and terms, operands first."""
    done, stack = set[Value](), [total]
    while stack:
        value = stack[-1]
        opens = isinstance(value.op, ir.Combining | ir.Subtract) and value not in shut
        if missing := [x for x in value.args if opens and x not in done]:
            stack += missing
        elif stack.pop() not in done:
            done.add(value)
            yield value
