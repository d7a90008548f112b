"""The body of a function while it is being written: its lines, its values and its arguments."""

import itertools
import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TypeVar

from fuzzing.source import (
    DTYPES,
    FLOATS,
    Argument,
    Axes,
    Fidelity,
    Layout,
    Line,
    Shape,
    Value,
    bits,
)

T = TypeVar("T")
MOST_ELEMENTS = 4096


class DoesNotApply(Exception):
    """A step cannot be taken from this value. The generator tries another."""


def require(condition: object) -> None:
    if not condition:
        raise DoesNotApply


class Dice(random.Random):
    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def pick(self, options: Iterable[T]) -> T:
        options = list(options)
        require(options)
        return self.choice(options)

    def weighted(self, weights: dict[T, float]) -> T:
        return self.choices(list(weights), list(weights.values()))[0]


@dataclass
class Setting:
    """What the scopes of one program share."""

    dice: Dice
    mesh: dict[str, int]
    x64: bool
    key: str | None  # the kind of random key, if the program draws random numbers
    usual_axes: Axes = ()  # most collectives use these, so that they can combine
    reduces: bool = False  # whether most collectives reduce, or gather
    weights: dict["Step", float] = field(default_factory=dict)
    arguments: list[Argument] = field(default_factory=list)
    used: set[str] = field(default_factory=set)
    numbers: Iterator[int] = field(default_factory=itertools.count)

    def name(self, prefix: str) -> str:
        return f"{prefix}{next(self.numbers)}"

    def size(self, axes: Iterable[str]) -> int:
        return math.prod(self.mesh[axis] for axis in axes)

    def axes(self) -> Axes:
        if self.usual_axes and self.dice.chance(0.8):
            return self.usual_axes
        return tuple(self.dice.sample(list(self.mesh), self.dice.randint(1, len(self.mesh))))

    def dtype(self, among: Iterable[str] = DTYPES) -> str:
        common = {"f32": 10, "bf16": 8, "f16": 6, "f64": 4, "i32": 3, "u64": 3, "i64": 2}
        allowed = [dtype for dtype in among if self.x64 or bits(dtype) < 64]
        require(allowed)
        return self.dice.weighted({dtype: common.get(dtype, 1) for dtype in allowed})

    def layout(self, shape: Shape, axes: Iterable[str], *, dividing: bool) -> Layout:
        """Each of ``axes`` on some dimension; with ``dividing``, only where it fits evenly."""
        layout: list[Axes] = [()] * len(shape)
        usual = self.dice.randrange(len(shape) or 1)
        for axis in axes if shape else ():
            dim = usual if self.dice.chance(0.5) else self.dice.randrange(len(shape))
            if not dividing or shape[dim] % self.size((*layout[dim], axis)) == 0:
                layout[dim] += (axis,)
        return tuple(layout)


class Scope:
    """The global function, or the body of a loop or a branch, which sees its parent's values."""

    def __init__(self, setting: Setting, parent: "Scope | None" = None) -> None:
        self.setting, self.dice, self.parent = setting, setting.dice, parent
        self.is_manual: bool = parent is not None and parent.is_manual
        self.depth: int = parent.depth + 1 if parent else 0
        # The axes along which ranks may disagree about being here, so that no collective may run.
        self.silent: frozenset[str] = parent.silent if parent else frozenset()
        self.lines: list[Line] = []
        self.values: list[Value] = []

    def visible(self) -> list[Value]:
        return self.values + (self.parent.visible() if self.parent else [])

    def argument(
        self, shape: Shape, dtype: str, axes: Axes | None = None, rows: int | None = None
    ) -> Value:
        """A new argument of the program, sharded over ``axes`` or over some at random."""
        if self.parent:
            return self.parent.argument(shape, dtype, axes, rows)
        if axes is None:
            axes = tuple(axis for axis in self.setting.mesh if self.dice.chance(0.75))
        return self.declare(shape, dtype, self.setting.layout(shape, axes, dividing=True), rows)

    def declare(self, shape: Shape, dtype: str, layout: Layout, rows: int | None) -> Value:
        sharded = (dim for dim, axes in enumerate(layout) if axes)
        value = Value(self.setting.name("a"), shape, dtype, focus=max(sharded, default=None))
        self.setting.arguments.append(Argument(value, layout, rows))
        return value

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """A step that turns out not to apply leaves nothing behind but arguments."""
        lines, values, used = list(self.lines), list(self.values), set(self.setting.used)
        try:
            yield
        except DoesNotApply:
            self.lines, self.values, self.setting.used = lines, values, used
            raise

    def assign(self, results: Sequence[Value], call: str, operands: Sequence[Value]) -> None:
        self.write_assignment(listed(results), call, call)
        self.setting.used.update(x.name for x in operands)
        self.values += results

    def write(self, line: str) -> None:
        self.lines.append(Line(line, line))

    def write_assignment(self, target: str, tested: str, reference: str) -> None:
        if not self.is_manual:
            reference = f"lax.with_sharding_constraint({reference}, jax.NamedSharding(mesh, P()))"
        self.lines.append(Line(f"{target} = {tested}", f"{target} = {reference}"))

    def define(
        self, name: str, params: Sequence[Value], body: "Scope", results: Sequence[Value]
    ) -> None:
        self.write(f"def {name}({', '.join(x.name for x in params)}):")
        self.lines += [Line(f"    {tested}", f"    {wide}") for tested, wide in body.lines]
        self.write(f"    return {listed(results)}")
        self.setting.used.update(x.name for x in results)

    def step(
        self,
        expression: str,
        *operands: Value,
        shape: Shape | None = None,
        dtype: str | None = None,
        fidelity: Fidelity = Fidelity.BITS,
        rounding: str = "moved",
        varying: Iterable[str] | None = None,
        focus: int | None = None,
    ) -> Value:
        """Assign ``expression``, in which ``{0}`` is an operand and ``{dtype}`` the result's type.

        The result is like the first operand unless told otherwise. ``rounding`` names the method of
        ``Rounding`` that evaluates the step in the reference; any but "moved" rounds a float.
        """
        shape = operands[0].shape if shape is None else shape
        dtype = dtype or operands[0].dtype
        require(0 < math.prod(shape) <= MOST_ELEMENTS and len(shape) <= 4)
        if dtype not in FLOATS:
            # An integer or a decision would turn a legitimate difference into an arbitrary one.
            require(not any(x.is_rounded for x in operands))
            fidelity = Fidelity.BITS
        elif rounding == "moved":
            fidelity = max([fidelity, *(x.fidelity for x in operands)])
        else:
            fidelity = Fidelity.ROUNDED
        if varying is None:
            varying = (axis for x in operands for axis in x.varying)
        if focus is None and operands and operands[0].shape == shape:
            focus = operands[0].focus
        result = Value(self.setting.name("v"), shape, dtype, fidelity, frozenset(varying), focus)
        names = [x.name for x in operands]
        tested = reference = expression.format(*names, dtype=dtype)
        if result.is_rounded:
            params = [f"x{i}" for i in range(len(operands))]
            op = f"lambda {', '.join(params)}: {expression.format(*params, dtype='f64')}"
            reference = f"rounding.{rounding}({dtype!r}, {op}, {', '.join(names)})"
        elif rounding == "quotient":
            reference = f"rounding.quotient({', '.join(names)})"
        elif dtype == "pred":
            compared = (f"rounding.compared({x.name})" if x.is_float else x.name for x in operands)
            reference = expression.format(*compared, dtype=dtype)
        self.write_assignment(result.name, f"{tested}  # {dtype}{list(shape)}", reference)
        self.setting.used.update(names)
        self.values.append(result)
        return result

    def as_rounded(self, x: Value) -> Value:
        """``x``, held in f64 by the reference if it is a float, as what it must match may be."""
        if not x.is_float or x.is_rounded:
            return x
        return self.step("{0}", x, fidelity=Fidelity.ROUNDED)

    def unused(self) -> list[Value]:
        return [x for x in self.values if x.name not in self.setting.used and x.dtype in DTYPES]


class ManualScope(Scope):
    """The body of a ``shard_map``, which sees one rank's block of what is passed to it."""

    def __init__(self, outer: Scope) -> None:
        super().__init__(outer.setting)
        self.outer, self.is_manual, self.depth = outer, True, outer.depth
        self.passed: list[tuple[Value, Layout, Value]] = []  # outside, how it is cut, inside

    def argument(
        self, shape: Shape, dtype: str, axes: Axes | None = None, rows: int | None = None
    ) -> Value:
        if axes is None:
            axes = self.dice.pick([(), self.setting.axes(), tuple(self.setting.mesh)])
        layout = self.setting.layout(shape, axes, dividing=False)
        whole = tuple(n * self.setting.size(a) for n, a in zip(shape, layout, strict=True))
        return self.receive(self.outer.declare(whole, dtype, layout, rows), layout)

    def receive(self, x: Value, layout: Layout) -> Value:
        block = tuple(n // self.setting.size(a) for n, a in zip(x.shape, layout, strict=True))
        inside = replace(x, shape=block, varying=frozenset(itertools.chain(*layout)))
        self.passed.append((x, layout, inside))
        return inside


Step = Callable[[Scope, Value], Value]


def listed(values: Sequence[Value]) -> str:
    return f"[{', '.join(x.name for x in values)}]"
