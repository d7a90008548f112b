"""A congruence closure that remembers why it joined each pair of terms."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from eqsat.ir import Get, Head, Value, substitute
from eqsat.rewrite import Step

Key: TypeAlias = tuple[Head, tuple[Value, ...]]  # an e-node


class Reason(NamedTuple):
    """An equation between patterns, and the terms at which it was used."""

    step: Step
    variables: Container[Value]
    at: Mapping[Value, Value]  # the term for each part of the patterns, operands first
    # Pairs of a variable's term and an equal term that plainly meets the variable's guard.
    witnesses: tuple[tuple[Value, Value], ...] = ()

    def premises(self) -> Iterator[tuple[Value, Value]]:
        """The terms that had to be equal already."""
        yield from self.witnesses
        for part, term in self.at.items():
            if part not in self.variables:
                yield from zip(term.args, [self.at[x] for x in part.args], strict=True)

    def grounded(self) -> Step:
        new = substitute(self.at, {x: term for x, term in self.at.items() if x in self.variables})
        return self.step._replace(source=new[self.step.source], target=new[self.step.target])


class Link(NamedTuple):
    """An edge of the proof forest. Without a reason, its ends have equal operands."""

    other: Value
    reason: Reason | None
    time: int


class Closure:
    """``changed`` is told of each term that is new, or whose class has grown or varies less."""

    def __init__(self, changed: Callable[[Value], None]) -> None:
        self.root: dict[Value, Value] = {}
        self.members: dict[Value, list[Value]] = {}
        self.copies: set[Value] = set()  # terms that are the same e-node as another
        self._changed = changed
        self._users: dict[Value, list[Value]] = {}
        self._varies: dict[Value, int] = {}
        self._table: dict[Key, Value] = {}
        self._links: dict[Value, Link] = {}
        self._time = 0

    def key(self, head: Head, args: Iterable[Value]) -> Key:
        root = self.root
        return head, tuple([root[x] for x in args])

    def has(self, head: Head, args: Sequence[Value]) -> bool:
        return self.key(head, args) in self._table

    def add(self, head: Head, args: Sequence[Value]) -> Value:
        """A term that is this e-node."""
        if (term := self._table.get(key := self.key(head, args))) is None:
            term = self._table[key] = self._insert(head(*args))
            self._settle(list(self._sharpened(term)))
        return term

    def copy(self, term: Value, args: Sequence[Value]) -> Value:
        """The e-node of ``term`` on these very operands, which equal its own."""
        if (copy := term.head(*args)) not in self.root:
            self.copies.add(self._insert(copy))
            self._settle([(term, copy, None)])
        return copy

    def union(self, reason: Reason) -> None:
        self._settle([(reason.at[reason.step.source], reason.at[reason.step.target], reason)])

    def witnesses(self, term: Value, mask: int) -> list[Value] | None:
        """Equal terms that between them show that this one varies along no digit of ``mask``."""
        if self._varies[self.root[term]] & mask:
            return None
        found, left = [], term.varies & mask
        for other in self.members[self.root[term]] if left else ():
            if left & ~other.varies:
                found.append(other)
                left &= other.varies
        return found

    def path(self, start: Value, end: Value) -> list[Link]:
        """The links from one term to an equal one."""
        rising, falling = [start], [end]
        while link := self._links.get(rising[-1]):
            rising.append(link.other)
        while falling[-1] not in rising:
            falling.append(self._links[falling[-1]].other)
        up = [self._links[x] for x in rising[: rising.index(falling.pop())]]
        return up + [self._links[x]._replace(other=x) for x in reversed(falling)]

    def reasons(self, pairs: Iterable[tuple[Value, Value]]) -> list[Reason]:
        """Only what it takes to join each of these pairs, earliest first."""
        worklist, used = list(pairs), dict[int, Reason | None]()
        while worklist:
            term, end = worklist.pop()
            for other, reason, time in self.path(term, end) if term is not end else ():
                if time not in used:
                    used[time] = reason
                    operands = zip(term.args, other.args, strict=True)
                    worklist += reason.premises() if reason else operands
                term = other
        return [reason for time in sorted(used) if (reason := used[time])]

    def _insert(self, term: Value) -> Value:
        self.root[term], self.members[term], self._users[term] = term, [term], []
        self._varies[term] = term.varies
        for x in term.args:
            self._users[self.root[x]].append(term)
        self._changed(term)
        return term

    def _settle(self, worklist: list[tuple[Value, Value, Reason | None]]) -> None:
        root, members, varies = self.root, self.members, self._varies
        for a, b, reason in worklist:
            if root[a] is root[b]:
                continue
            if len(members[root[a]]) > len(members[root[b]]):
                a, b = b, a
            self._link(a, b, reason)
            small, large = root[a], root[b]
            root.update(dict.fromkeys(members[small], large))
            members[large] += members.pop(small)
            moved = self._users.pop(small)
            self._users[large] += moved
            self._changed(large)
            for user in moved:
                if user not in self.copies:
                    twin = self._table.setdefault(self.key(user.head, user.args), user)
                    if twin is not user:
                        self.copies.add(user)
                        worklist.append((user, twin, None))
            if varies[small] != varies[large]:
                varies[large] &= varies[small]
                worklist += [x for user in self._users[large][:] for x in self._sharpened(user)]

    def _sharpened(self, term: Value) -> Iterator[tuple[Value, Value, None]]:
        """Copies of a term on the operands that vary least, so that a term shows each fact."""
        if not term.type.is_tensor or isinstance(term.op, Get):
            return
        roots = [self.root[x] for x in term.args]
        gained = self._varies[self.root[term]] & ~term.op.varies([self._varies[x] for x in roots])
        while digit := gained & -gained:
            least = [
                next((y for y in self.members[self.root[x]] if not y.varies & digit), x)
                for x in term.args
            ]
            if (copy := term.head(*least)) not in self.root:
                self.copies.add(self._insert(copy))
            yield term, copy, None
            gained &= copy.varies & ~digit

    def _link(self, a: Value, b: Value, reason: Reason | None) -> None:
        self._time += 1
        link = Link(b, reason, self._time)
        while old := self._links.get(a):
            self._links[a], link, a = link, old._replace(other=a), old.other
        self._links[a] = link
