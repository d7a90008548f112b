"""Random instances of what rules and the traits of ops claim."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from eqsat import ir
from eqsat.checking import heads
from eqsat.checking.sampler import Sampler
from eqsat.errors import IllTyped
from eqsat.ir import Head, Op, Type, Value
from eqsat.rewrite import Context, Direction, Equal, Rule
from eqsat.rewrite.families import grown
from eqsat.rewrite.pattern import Pattern, Seen, operand_of
from eqsat.rewrite.trace import AnyOp, Unknown, is_placeholder, path


@dataclass(frozen=True)
class Source:
    """One way to come by equations: a direction of a rule, or an op's traits."""

    draw: Callable[[Sampler], list[Equal]]
    direction: Direction | None = None

    def equations(self, s: Sampler) -> list[Equal]:
        """Whether or not their guards hold. Most draws give none."""
        try:
            return self.draw(s)
        except IllTyped:
            return []


def of_rule(rule: Rule) -> list[Source]:
    return [Source(functools.partial(matched, d), d) for d in drawn_from(rule)]


def drawn_from(rule: Rule) -> list[Direction]:
    """Those of a rule's directions that start from ops or, failing that, from a bare variable."""
    return [d for d in rule.directions if d.pattern] or [d for d in rule.directions if d.variable]


def of_op(cls: type[Op]) -> list[Source]:
    return [Source(functools.partial(_traits, cls))]


def mirrored(direction: Direction, equal: Equal, s: Sampler) -> list[Equal]:
    """What a direction makes of its side of an equation that was found from the other side."""
    side, pattern = equal.lhs if direction.forward else equal.rhs, direction.pattern
    matches = pattern.matches(side, operand_of) if pattern else ()
    return [found for match in matches for found in direction.equations(match, _context(s))]


def _context(s: Sampler) -> Context:
    return Context(tuple(dict.fromkeys(s.groups)))


def matched(direction: Direction, s: Sampler) -> list[Equal]:
    """The equations at one random match of a direction's source."""
    pattern, type = direction.pattern, s.type()
    match = _fit(s, pattern, type, {}) if pattern else [ir.Param(0, type)().head]
    return list(direction.equations(tuple(match), _context(s)))


def _fit(s: Sampler, pattern: Pattern, leaf: Type, seen: Seen) -> list[Head]:
    """The heads of a well-typed term with that pattern, built from ``leaf`` upwards."""
    below = [_fit(s, inner, leaf, seen) for inner in pattern.inner]
    named = (seen.get((x,)) for x in pattern.operands if isinstance(x, str))
    x = below[0][0].type if below else next(filter(None, named), leaf)
    op = pattern.op
    head = seen.get(path(op.unknown)) if isinstance(op, AnyOp) else None
    if head is None:
        given = {} if isinstance(op, AnyOp) else dict(_known(op, seen))
        cls = heads.pick_class(s, sorted(pattern.classes, key=lambda cls: cls.name))
        head = heads.head(s, cls, x, given)
    fixed = len(pattern.operands)
    places = [
        head.operands[i : i + 1] for i, p in enumerate(pattern.operands) if p in pattern.inner
    ]
    places += [head.operands[fixed:]] if pattern.among else []
    match = [head, *(h for inner in below for h in inner)]
    ir.require(
        (len(head.operands) == fixed or (len(head.operands) > fixed and pattern.rest is not None))
        and all(inner[0].type in types for inner, types in zip(below, places, strict=True))
        and _is_small(head)
        and pattern.observe(iter(match), seen),
        "does not fit the pattern",
    )
    return match


def _known(op: Op, seen: Seen) -> Iterator[tuple[str, Any]]:
    """The attributes of a traced op that are literals, or that an earlier op has fixed."""
    for name, traced in vars(op).items():
        if not is_placeholder(traced):
            yield name, traced
        elif isinstance(traced, Unknown) and path(traced) in seen:
            yield name, seen[path(traced)]


def _is_small(head: Head) -> bool:
    return all(x.elements <= heads.MOST_ELEMENTS for x in (head.type, *head.operands))


def _traits(cls: type[Op], s: Sampler) -> list[Equal]:
    head = heads.head(s, cls, s.type())
    ir.require(_is_small(head), "is large")
    law = s.pick([_factors, _linear, _varies])
    return list(law(s, head))


def _factors(s: Sampler, part: Head) -> Iterator[Equal]:
    """The op on blocks gives the blocks, or the terms, of the op on the whole."""
    for factor in part.factors:
        count = s.between(2, 3)
        whole = grown(part, factor, count)
        xs = ir.parameters(whole.operands)
        blocks = [
            part(*(_block(x, d, i, count) for x, d in zip(xs, factor.operands, strict=True)))
            for i in range(count)
        ]
        if factor.result is not None:
            yield Equal(whole(*xs), ir.concatenate(blocks, factor.result))
        elif reducer := factor.reducer:
            total = functools.reduce(reducer.op, blocks)
            yield Equal(whole(*xs), total, exact=reducer.exact(total.dtype))


def _block(x: Value, dim: int | None, index: int, count: int) -> Value:
    if dim is None:
        return x
    size = x.type.concrete[dim] // count
    ir.require(x.type.is_static, "has no static blocks")
    return ir.slice_dim(x, dim, index * size, (index + 1) * size)


def _linear(s: Sampler, head: Head) -> Iterator[Equal]:
    count, reducer = len(head.operands), s.reducer()
    both = ir.parameters(head.operands * 2)
    for group in head.op.linear(reducer, *head.operands):
        xs = both[:count]
        ys = [both[i + count * (i in group)] for i in range(count)]
        combined = (x if x is y else reducer.op(x, y) for x, y in zip(xs, ys, strict=True))
        apart = reducer.op(head(*xs), head(*ys))
        yield Equal(head(*combined), apart, exact=reducer.exact(apart.dtype))


def _varies(s: Sampler, head: Head) -> Iterator[Equal]:
    """Passing the result round a digit along which it does not vary changes nothing."""
    masks = [sum(d.mask for d in s.some(s.mesh.all.digits)) for _ in head.operands]
    value = head(*(ir.Param(i, x, masks[i])() for i, x in enumerate(head.operands)))
    for result in ir.parts(value) or [value]:
        for digit in s.mesh.all.digits:
            if not result.varies & digit.mask:
                ring = tuple((i, (i + 1) % digit.size) for i in range(digit.size))
                yield Equal(result, ir.collective_permute(result, ir.Axes((digit,)), ring))
