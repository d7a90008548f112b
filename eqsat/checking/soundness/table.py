"""A rule's row in the table of rules: its general equation if that is plain, or an example."""

import inspect
import re
import types
from collections.abc import Iterator
from typing import NamedTuple

from eqsat.checking.soundness.example import example
from eqsat.checking.statement import statement
from eqsat.ir import Op
from eqsat.rewrite import Rule
from eqsat.rewrite.domains import ops_of

_MOST_LISTED = 8  # ops that a parameter may be


class Row(NamedTuple):
    lhs: str | None = None
    rhs: str | None = None
    is_example: bool = False
    where: tuple[str, ...] = ()  # what the names in the equation and the guards stand for
    guards: tuple[str, ...] = ()


def row(rule: Rule) -> Row:
    sides, guards = statement(rule)
    if guards is None:
        guards = ("unknown: the rule's source code cannot be read",)
    if sides:
        return Row(*sides, False, tuple(_op_parameters(rule)), guards)
    if (found := example(rule)) is None:
        return Row("?", "?", False, ("no instance was found; see eqsat verify",), guards)
    words = set(re.findall(r"\w+", " ".join(guards)))
    attributes = [f"{name} = {text}" for name, text in found.attributes.items() if name in words]
    return Row(found.lhs, found.rhs, True, (*found.tensors, *attributes), guards)


def _op_parameters(rule: Rule) -> Iterator[str]:
    for name, annotation in rule.parameters.items():
        is_op = inspect.isclass(annotation) and issubclass(annotation, Op)
        if is_op or isinstance(annotation, types.UnionType):
            ops = [kind.name for kind in ops_of(annotation, name)]
            if len(ops) <= _MOST_LISTED or not is_op:
                yield f"{name}: {' | '.join(ops)}"
            else:
                yield f"{name}: any {annotation.__name__} op"
