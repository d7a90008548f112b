"""A small instance of a rule, for a reader to check where its general form would be code."""

import random
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from eqsat import ir
from eqsat.checking.sampler import Sampler, Scope
from eqsat.checking.soundness import claims
from eqsat.errors import EqsatError, IllTyped
from eqsat.formats import eqs
from eqsat.ir import Mesh, Value
from eqsat.rewrite import Equal, Rule
from eqsat.rewrite.pattern import Pattern

MESH = Mesh.of(i=2, j=2)

# Where a rule takes one of these, the example does. So a new op changes no example.
_FAMILIAR = (ir.Dot, ir.Add, ir.Transpose, ir.Broadcast, ir.AllGather, ir.DynamicSlice)
_DTYPES = [ir.dtype(name) for name in ("f32", "f32", "i32", "bf16")]
_CHOICE, _MOST_DRAWS = 100, 5_000  # instances to choose from, and draws to find them
_ODDITY = 40  # characters that an example may grow by to avoid a degenerate op or shape


class Example(NamedTuple):
    """Terms as in ``.eqs``, on ``MESH``."""

    lhs: str
    rhs: str
    tensors: tuple[str, ...]  # each variable with its type
    attributes: dict[str, str]  # the rule's other parameters, if they are plain


def example(rule: Rule) -> Example | None:
    """The clearest of some random instances, which are always the same ones."""
    found = []
    for equal in _instances(rule):
        written = _written(rule, equal)
        found.append((len(written.lhs + written.rhs) + _ODDITY * _oddities(equal), written))
        if len(found) >= _CHOICE:
            break
    return min(found, key=lambda pair: pair[0])[1] if found else None


def _instances(rule: Rule) -> Iterator[Equal]:
    rng = random.Random(rule.name)
    directions = [
        replace(d, pattern=d.pattern and _familiar(d.pattern)) for d in claims.drawn_from(rule)
    ]
    for _ in range(_MOST_DRAWS if directions else 0):
        s = Sampler(Scope(MESH, rng.choice(_DTYPES), rank=rng.choice([2, 2, 3]), largest=3), rng)
        s.groups = list(MESH.axes.values())
        direction = s.pick(directions)
        try:
            yield from filter(direction.instance, claims.matched(direction, s))
        except IllTyped:
            continue
        except Exception as problem:  # a rule is anyone's code
            raise EqsatError(f"{rule.place} raises {type(problem).__name__}: {problem}") from None


def _familiar(pattern: Pattern) -> Pattern:
    operands = tuple(_familiar(x) if isinstance(x, Pattern) else x for x in pattern.operands)
    classes = pattern.classes.intersection(_FAMILIAR) or pattern.classes
    among = pattern.among and _familiar(pattern.among)
    return replace(pattern, classes=classes, operands=operands, among=among)


def _oddities(equal: Equal) -> int:
    """The ways in which an instance shows less than a typical one does."""
    values = ir.walk([equal.lhs, equal.rhs])
    variables = [x for x in values if isinstance(x.op, ir.Param)]
    odd = [not equal.worth, len(variables) < 2, equal.lhs.dtype is not ir.F32]
    odd += [1 in x.shape for x in variables]
    changes_little = [*map(_changes_little, values), equal.rhs in variables]
    return odd.count(True) + 4 * changes_little.count(True)


def _changes_little(value: Value) -> bool:
    match value.op:
        case ir.CollectivePermute(_, pairs):
            return all(source == target for source, target in pairs)
        case ir.OnAxes(axes):
            return axes.size == 1
        case ir.Layout() | ir.Reduce() | ir.Fold():
            return value.type is value.args[0].type or value.type.elements < 2
        case ir.Dot():
            return value.type.rank != 2 or value.args[0].type.rank != 2
        case ir.Convert():
            return value.dtype.is_float != value.args[0].dtype.is_float
    return False


def _written(rule: Rule, equal: Equal) -> Example:
    arguments = dict(zip(rule.parameters, equal.arguments, strict=True))
    given = {x: name for name, x in arguments.items() if isinstance(x, Value)}
    variables = [x for x in ir.walk([equal.lhs, equal.rhs]) if isinstance(x.op, ir.Param)]
    spare = (name for name in ("x", "y", "z", "w") if name not in arguments)
    names = {x: given.get(x) or next(spare, f"x{i}") for i, x in enumerate(variables)}
    lhs, rhs = (eqs.term(side, MESH, names, depth=100) for side in (equal.lhs, equal.rhs))
    attributes = {name: text for name, x in arguments.items() if (text := _attribute(x))}
    return Example(lhs, rhs, tuple(f"{names[x]}: {x.type}" for x in variables), attributes)


def _attribute(value: object) -> str | None:
    if isinstance(value, ir.Op):
        return value.name
    if isinstance(value, ir.Axes):
        return f"[{', '.join(MESH.names(value))}]"
    return str(value) if isinstance(value, int | str | ir.DType) else None
