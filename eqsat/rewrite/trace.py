"""Calling a rule on placeholders, which shows the shape of its two sides."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ParamSpec, TypeVar, cast

from eqsat.ir import Axes, Head, Op, Param, Value

P = ParamSpec("P")
T = TypeVar("T")

_FAMILY_INDEX = 1000  # above those of a rule's own tensor parameters


class Unknown:
    """Any attribute. ``path`` leads to it from a rule's parameter, unless it is computed."""

    def __init__(self, path: tuple[str, ...] = ()) -> None:
        self._path = path

    def __getattr__(self, name: str) -> "Unknown":
        if name.startswith("__"):
            raise AttributeError(name)
        return Unknown(self._path and (*self._path, name))

    def __call__(self, *args: Any, **_: Any) -> Any:
        is_op = any(isinstance(x, Value) for x in args) or (not args and len(self._path) == 1)
        if self._path and is_op:
            return AnyOp(self)(*args)
        return Unknown()

    def __iter__(self) -> Iterator["Unknown"]:
        yield Unknown()

    def __index__(self) -> int:
        return 0

    def __len__(self) -> int:
        return 1

    def _compute(self, *_: object) -> "Unknown":
        return Unknown()

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = __getitem__ = _compute
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __truediv__ = __rtruediv__ = _compute
    __lt__ = __le__ = __gt__ = __ge__ = __and__ = __rand__ = __or__ = __ror__ = _compute


def path(unknown: Unknown) -> tuple[str, ...]:
    return unknown._path


class AnyOp(Op, abstract=True):
    """An op that is a rule's parameter."""

    unknown: Unknown

    def infer(self, *xs: Any) -> Any:
        return Unknown()


class Operands(Op, abstract=True):
    """Any number of operands, which are the parameter ``name`` if it has one."""

    parameter: str

    def infer(self, *xs: Any) -> Any:
        return Unknown()


class Among(Op, abstract=True):
    """Any number of operands, of which one at least is this op's own."""


def is_placeholder(thing: object) -> bool:
    if isinstance(thing, Value):
        return isinstance(thing.type, Unknown)
    if isinstance(thing, tuple | list):
        return any(map(is_placeholder, thing))
    return isinstance(thing, Unknown)


def computed(function: Callable[P, T]) -> Callable[P, T]:
    """Marks a helper of a rule that needs real shapes and attributes. Tracing skips it."""

    @functools.wraps(function)
    def unless_traced(*args: P.args, **kwargs: P.kwargs) -> T:
        return cast(T, Unknown()) if is_placeholder(args) else function(*args, **kwargs)

    return unless_traced


def variables(head: Head, count: int = 0) -> list[Value]:
    """A variable for each operand of an op. Give their ``count`` to unpack them."""
    if is_placeholder(head):
        named = [Param(_FAMILY_INDEX + i, cast(Any, Unknown()))() for i in range(count)]
        return named or [Operands("")()]
    return [Param(_FAMILY_INDEX + i, type)() for i, type in enumerate(head.operands)]


def each(
    wrap: Callable[[Value, Axes, Any], Value],
    xs: Sequence[Value],
    axes: Any,
    attributes: Sequence[object],
) -> list[Value]:
    """``wrap(x, axes, attribute)`` for each operand, but bare if its attribute is None."""
    if is_placeholder(xs):
        return [Among()(wrap(Operands("")(), axes, attributes[0]))]
    return [x if a is None else wrap(x, axes, a) for x, a in zip(xs, attributes, strict=True)]


def among(xs: Sequence[Value], family: object, part: str) -> list[Value]:
    """While tracing, operands of which one is made by an op that ``family`` sees as ``part``."""
    return [Among()(getattr(family, part)(*xs))] if is_placeholder(xs) else []
