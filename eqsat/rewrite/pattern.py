"""The shape of one side of a rule, and finding it among ops."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from eqsat.ir import Head, Op, Param, Value
from eqsat.rewrite.trace import Among, AnyOp, Operands, Unknown, path

Node = TypeVar("Node", Value, Head)
Seen: TypeAlias = dict[tuple[str, ...], Any]  # what a match shows of the parameters, by path


@dataclass(frozen=True)
class Pattern:
    """An op, and for each operand a pattern, the name of a tensor parameter, or None for anything.

    With ``rest`` there may be further operands; with ``among`` one of them has to match that.
    """

    op: Op
    classes: frozenset[type[Op]]
    operands: tuple["Pattern | str | None", ...]
    rest: str | None = None
    among: "Pattern | None" = None

    @functools.cached_property
    def inner(self) -> list["Pattern"]:
        return [p for p in (*self.operands, self.among) if isinstance(p, Pattern)]

    @property
    def size(self) -> int:
        return 1 + sum(p.size for p in self.inner)

    @property
    def depth(self) -> int:
        return 1 + max((p.depth for p in self.inner), default=0)

    @property
    def shown(self) -> set[str]:
        """The parameters of which a match tells what they are."""
        paths = (path(x) for x in _unknowns(tuple(vars(self.op).values())))
        names = {x for x in (*self.operands, self.rest) if isinstance(x, str)}
        return names.union(*(x for x in paths if len(x) == 1), *(p.shown for p in self.inner))

    def matches(
        self, node: Node, below: Callable[[Node, int], Iterable[Node]]
    ) -> Iterator[tuple[Head, ...]]:
        """The heads, outermost first, of each match. ``below`` gives what an operand may be."""
        head = node if isinstance(node, Head) else node.head
        arity, fixed = len(head.operands), len(self.operands)
        if (
            type(head.op) not in self.classes
            or arity < fixed
            or (arity > fixed and self.rest is None)
        ):
            return
        wanted = [(p, [i]) for i, p in enumerate(self.operands) if isinstance(p, Pattern)]
        wanted += [(self.among, list(range(fixed, arity)))] if self.among else []
        options: list[list[tuple[Head, ...]]] = []
        for pattern, places in wanted:
            children = (x for i in places for x in below(node, i))
            found = [match for x in children for match in pattern.matches(x, below)]
            if not found:
                return
            options.append(found)
        for picked in itertools.product(*options):
            yield sum(picked, (head,))

    def observe(self, heads: Iterator[Head], seen: Seen) -> bool:
        """Note what the heads of a match show of the rule's parameters; False on a conflict."""
        head = next(heads)
        if isinstance(self.op, AnyOp):
            agrees = _note(self.op.unknown, head, seen)
        else:
            agrees = all(_note(v, getattr(head.op, k), seen) for k, v in vars(self.op).items())
        for operand, type in zip(self.operands, head.operands, strict=False):
            if isinstance(operand, str):
                agrees = agrees and seen.setdefault((operand,), type) is type
            elif operand is not None:
                agrees = agrees and operand.observe(heads, seen)
        if self.rest:
            types = head.operands[len(self.operands) :]
            agrees = agrees and seen.setdefault((self.rest,), types) == types
        return agrees and (self.among is None or self.among.observe(heads, seen))


def _unknowns(traced: object) -> Iterator[Unknown]:
    if isinstance(traced, Unknown):
        yield traced
    elif isinstance(traced, tuple):
        yield from (unknown for part in traced for unknown in _unknowns(part))


def _note(traced: object, actual: Any, seen: Seen) -> bool:
    if isinstance(traced, Unknown):
        return not path(traced) or bool(seen.setdefault(path(traced), actual) == actual)
    if isinstance(traced, tuple):
        if any(isinstance(part, Unknown) and not path(part) for part in traced):
            return True  # it may have been spliced together, so its length says nothing
        pairs = zip(traced, actual, strict=False)
        return len(traced) == len(actual) and all(_note(t, a, seen) for t, a in pairs)
    return bool(traced == actual)


def pattern_of(
    term: object,
    names: Mapping[Value, str],
    admits: Callable[[tuple[str, ...]], Iterable[type[Op]]],
) -> Pattern | str | None:
    """``names`` are the tensor parameters; ``admits`` gives the ops that a parameter may be."""
    if not isinstance(term, Value) or isinstance(term.op, Param | Operands):
        return names.get(term) if isinstance(term, Value) else None
    op, args, rest, among = term.op, list(term.args), None, None
    spread = next(
        (i for i, x in enumerate(args) if isinstance(getattr(x, "op", None), Operands | Among)),
        None,
    )
    if spread is not None:
        marker, last = args[spread], spread == len(args) - 1
        rest = marker.op.parameter if isinstance(marker.op, Operands) and last else ""
        among = pattern_of(marker.args[0], names, admits) if marker.args else None
        del args[spread:]
    classes = admits(path(op.unknown)) if isinstance(op, AnyOp) else [type(op)]
    operands = tuple(pattern_of(x, names, admits) for x in args)
    return Pattern(
        op, frozenset(classes), operands, rest, among if isinstance(among, Pattern) else None
    )


def operand_of(value: Value, index: int) -> tuple[Value]:
    """``below`` for matching in a program."""
    return (value.args[index],)
