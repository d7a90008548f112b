"""What a rule's parameter can be. Its annotation says, and a match narrows it down."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self, TypeAlias

from eqsat.ir import Axes, Head, OnAxes, Op, Param, Reducer, Value
from eqsat.rewrite.pattern import Seen

Tensor: TypeAlias = Value
Tensors: TypeAlias = tuple[Value, ...]  # the remaining operands of an op: ``f(x, *xs)``
Dim: TypeAlias = Annotated[int, "a dimension"]

_TENSORS_EACH = 100


@dataclass(frozen=True)
class Context:
    """What a search offers to parameters that a match leaves open."""

    groups: tuple[Axes, ...] = ()


class Family:
    """A parameter with several parts, of which a match may show any.

    Subclass it where an attribute on one side is computed from those on the other: ``candidates``
    is the one place that knows how to get from either to both.
    """

    ops: ClassVar[type[Op] | tuple[type[Op], ...]] = Op  # what a part that is called may be

    @classmethod
    def part_ops(cls, part: str) -> type[Op] | tuple[type[Op], ...]:
        return cls.ops

    @classmethod
    def candidates(cls, seen: Mapping[str, Any], context: Context) -> Iterable[Self]:
        """Those that agree with what was seen of the parts: an attribute, or a called op's head."""
        raise NotImplementedError


def ops_of(annotation: Any, part: str) -> list[type[Op]]:
    """The ops that a called parameter may be."""
    wanted = annotation.part_ops(part) if is_family(annotation) else annotation
    return [cls for cls in Op.classes.values() if issubclass(cls, wanted)]


def candidates(
    index: int, name: str, annotation: Any, seen: Seen, heads: Sequence[Head], context: Context
) -> Iterable[Any]:
    """The values to try for a rule's parameter, given a match of one of its sides."""
    if is_family(annotation):
        parts = {path[1]: found for path, found in seen.items() if path[:-1] == (name,)}
        return list(annotation.candidates(parts, context))
    if (found := seen.get((name,))) is not None:
        if annotation is Tensor:
            return [Param(index, found)()]
        if annotation == Tensors:
            first = _TENSORS_EACH * (index + 1)
            return [tuple(Param(first + i, type)() for i, type in enumerate(found))]
        return [found.op if isinstance(found, Head) else found]
    if annotation == Dim:
        return range(max(t.rank for head in heads for t in (head.type, *head.operands)))
    if annotation is Reducer:
        return list(Reducer)
    if annotation is Axes:
        here = [head.op.axes for head in heads if isinstance(head.op, OnAxes)]
        rests = [axes - group for axes in here for group in context.groups]
        return [axes for axes in dict.fromkeys([*here, *context.groups, *rests]) if axes]
    return []


def has_candidates(annotation: Any) -> bool:
    """Whether ``candidates`` has values to try for a parameter that a match does not show."""
    return annotation in (Dim, Reducer, Axes) or is_family(annotation)


def is_family(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Family)
