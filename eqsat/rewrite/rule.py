"""A rule: one function that states an equation, and from which both directions are derived.

The function is called once on placeholders, which gives each side's pattern. A match of a pattern
shows some of the parameters, and the rest are enumerated. Calling the function on those gives an
instance. Every instance is the function's own output, so a poor guess wastes time but cannot be
wrong.
"""

import enum
import functools
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, get_type_hints, overload

from eqsat.errors import EqsatError, IllTyped, cause
from eqsat.ir import Collective, Head, Op, Param, Reducing, Value, walk
from eqsat.rewrite import domains
from eqsat.rewrite.domains import Context, Tensor, Tensors
from eqsat.rewrite.equation import Equal, Instance, Known, Replicated
from eqsat.rewrite.floats import narrows, regroups_too_narrowly
from eqsat.rewrite.pattern import Node, Pattern, Seen, operand_of, pattern_of
from eqsat.rewrite.seeds import Seeder
from eqsat.rewrite.trace import Operands, Unknown


class Numerics(enum.StrEnum):
    EXACT = "exact"
    REASSOCIATE = "reassociate"


class Trigger(enum.Flag):
    """When a direction is worth running. It never affects soundness."""

    NEVER = 0  # only where every direction runs freely
    WRITTEN = enum.auto()  # on terms of the program as it was given
    RESTATED = enum.auto()  # likewise, and its target then counts as given too
    NEARBY = enum.auto()  # where the target's innermost ops are already in the e-graph
    ALWAYS = enum.auto()
    GROUPED = enum.auto()  # after extraction, on small collectives that can then share one gather
    LAST = enum.auto()  # on every match, once all other directions have stopped


class Rule:
    def __init__(
        self,
        function: Callable[..., Equal],
        forward: Trigger | None,
        backward: Trigger | None,
        origin: str,
        seeds: Seeder | None = None,
        needs_kernels: bool = False,
    ) -> None:
        self.function, self.origin, self.seeds = function, origin, seeds
        self.needs_kernels = needs_kernels
        self.name = function.__name__
        self.family = function.__module__.rpartition(".")[2]
        self.summary = " ".join((function.__doc__ or "").split())
        self._triggers = forward, backward

    @property
    def place(self) -> str:
        """How an error about the rule starts."""
        code = self.function.__code__
        return f"{code.co_filename}:{code.co_firstlineno}: rule {self.name}"

    @functools.cached_property
    def untriggered(self) -> "Rule":
        """The same equation, which runs only where every rule runs freely."""
        return Rule(self.function, Trigger.NEVER, Trigger.NEVER, self.origin)

    @functools.cached_property
    def parameters(self) -> dict[str, Any]:
        """Each parameter's annotation."""
        hints = get_type_hints(self.function, include_extras=True)
        names = inspect.signature(self.function).parameters
        if bare := [name for name in names if name not in hints]:
            raise EqsatError(f"{bare[0]} has no annotation")
        return {name: hints[name] for name in names}

    @property
    def numerics(self) -> Numerics:
        """The strictest policy that allows every instance."""
        return Numerics.EXACT if self._traced[0].exact is True else Numerics.REASSOCIATE

    @functools.cached_property
    def directions(self) -> tuple["Direction", "Direction"]:
        """Left to right, and right to left. Raises ``EqsatError`` for a malformed rule."""
        for trigger in self._triggers:
            if trigger is not None and not isinstance(trigger, Trigger):
                names = ", ".join(Trigger.__members__)
                raise EqsatError(f"{self.place}: {trigger!r} is no trigger; import one of {names}")
        if self.seeds is not None and not callable(self.seeds):
            raise EqsatError(f"{self.place}: seeds= must be a function that yields terms")
        (_, lhs, rhs), (forward, backward) = self._traced, self._triggers
        return Direction.of(self, True, lhs, rhs, forward), Direction.of(
            self, False, rhs, lhs, backward
        )

    @functools.cached_property
    def _traced(self) -> tuple[Equal, object, object]:
        def admits(path: tuple[str, ...]) -> list[type[Op]]:
            return domains.ops_of(self.parameters[path[0]], path[-1])

        try:
            named = {n: _placeholder(i, n, a) for i, (n, a) in enumerate(self.parameters.items())}
            equal = self.function(*named.values())
            if not isinstance(equal, Equal):
                raise EqsatError(f"it returns {type(equal).__name__}")
            names = {x: name for name, x in named.items() if isinstance(x, Value)}
            return equal, pattern_of(equal.lhs, names, admits), pattern_of(equal.rhs, names, admits)
        except Exception as problem:
            raise EqsatError(
                f"{self.place} must annotate each parameter, return Equal, and leave work on real"
                f" shapes to @computed helpers ({cause(problem)})"
            ) from None

    def __repr__(self) -> str:
        return f"<rule {self.name}>"


@dataclass(frozen=True, eq=False)
class Direction:
    rule: Rule
    forward: bool
    pattern: Pattern | None  # None if the source is a bare variable or wholly computed
    trigger: Trigger
    variable: str | None = None  # the source's name, if it is a bare variable

    @classmethod
    def of(
        cls, rule: Rule, forward: bool, source: object, target: object, trigger: Trigger | None
    ) -> "Direction":
        pattern = source if isinstance(source, Pattern) else None
        variable = source if isinstance(source, str) else None
        obstacle = _obstacle(rule, pattern, variable, trigger)
        if trigger and obstacle:
            keyword, side = ("forward", "left") if forward else ("backward", "right")
            raise EqsatError(
                f"{rule.place}: {keyword}={trigger.name} cannot be honoured, as the {side} side"
                f" {obstacle}. Leave {keyword}= out, and offer the other side with seeds="
            )
        if trigger is None:
            trigger = _default(pattern, target) if pattern and not obstacle else Trigger.NEVER
        return cls(rule, forward, pattern, trigger, variable)

    def matches(
        self, node: Node, below: Callable[[Node, int], Iterable[Node]]
    ) -> Iterator[tuple[Head, ...]]:
        """The heads of each match at a term or a head. ``below`` gives what an operand may be."""
        if self.pattern:
            yield from self.pattern.matches(node, below)
        elif self.variable and node.type.is_tensor:
            yield (Param(0, node.type)().head,)  # all values of one type match alike

    def equations(self, heads: tuple[Head, ...], context: Context) -> Iterator[Equal]:
        """The well-typed equations that a match suggests, whether or not their guards hold."""
        seen: Seen = {}
        if self.variable:
            seen[self.variable,] = heads[0].type
        elif self.pattern is None or not self.pattern.observe(iter(heads), seen):
            return
        options = [
            domains.candidates(i, name, annotation, seen, heads, context)
            for i, (name, annotation) in enumerate(self.rule.parameters.items())
        ]
        for arguments in itertools.product(*options):
            try:
                equal = self.rule.function(*arguments)
            except IllTyped:
                continue
            if not isinstance(equal, Equal):
                raise EqsatError(f"{self.rule.place} must always return Equal; guard it with when=")
            equal.arguments = arguments
            source = equal.lhs if self.forward else equal.rhs
            matched = self.variable is not None or source.head is heads[0]
            if matched and equal.lhs.type is equal.rhs.type:
                if not equal.exact and regroups_too_narrowly(equal.lhs, equal.rhs):
                    # Every rule has this guard, so that none has to state it.
                    equal.when = [*equal.when, False]
                yield equal

    def instances(self, heads: tuple[Head, ...], context: Context) -> list[Instance]:
        found = (self.instance(equal) for equal in self.equations(heads, context))
        return [instance for instance in found if instance]

    def instance(self, equal: Equal) -> Instance | None:
        """None if a guard fails, or if the source lacks a variable that the rest needs."""
        if not all(equal.when) or equal.lhs is equal.rhs:
            return None
        source, target = (equal.lhs, equal.rhs) if self.forward else (equal.rhs, equal.lhs)
        uniform: dict[Value, int] = {}
        for guard in equal.when:
            if isinstance(guard, Replicated):
                for variable in guard.variables:
                    uniform[variable] = uniform.get(variable, 0) | guard.axes.mask
        known = tuple(
            (variable, guard.fact)
            for guard in equal.when
            if isinstance(guard, Known)
            for variable in guard.variables
            if variable.dtype.is_float
        )
        if not {*uniform, *dict(known), *_variables(target)} <= _variables(source):
            return None
        guards = tuple(uniform.items())
        name, exact = self.rule.name, bool(equal.exact)
        runs = collectives_run(walk([target])) or not collectives_run(walk([source]))
        worth = bool(equal.worth) and runs and (exact or not narrows(source, target))
        return Instance(name, self.forward, source, target, guards, exact, worth, known)

    def at(self, value: Value, context: Context) -> Iterator[tuple[Instance, dict[Value, Value]]]:
        """Each instance whose source is this very term. ``Instance.admits`` is not asked."""
        for heads in self.matches(value, operand_of):
            for instance in self.instances(heads, context):
                if (bound := instance.bind(value)) is not None:
                    yield instance, bound


@overload
def rule(function: Callable[..., Equal], /) -> Rule: ...
@overload
def rule(
    *,
    forward: Trigger | None = None,
    backward: Trigger | None = None,
    origin: str = "",
    seeds: Seeder | None = None,
    needs_kernels: bool = False,
) -> Callable[[Callable[..., Equal]], Rule]: ...
def rule(
    function: Callable[..., Equal] | None = None,
    /,
    *,
    forward: Trigger | None = None,
    backward: Trigger | None = None,
    origin: str = "",
    seeds: Seeder | None = None,
    needs_kernels: bool = False,
) -> Any:
    """Make a rule of a function that returns ``Equal``.

    By default a direction restates the program as written. Beyond that it runs always if it
    shrinks the term, and otherwise nearby. ``seeds`` gives terms for the e-graph to start from. A
    rule that ``needs_kernels`` has its triggers and seeds only on targets that express kernels.
    """
    make = functools.partial(
        Rule,
        forward=forward,
        backward=backward,
        origin=origin,
        seeds=seeds,
        needs_kernels=needs_kernels,
    )
    return make if function is None else make(function)


def _default(source: Pattern, target: object) -> Trigger:
    shrinks = source.size > target.size if isinstance(target, Pattern) else target is not None
    return Trigger.RESTATED | (Trigger.ALWAYS if shrinks else Trigger.NEARBY)


def _obstacle(
    rule: Rule, pattern: Pattern | None, variable: str | None, trigger: Trigger | None
) -> str | None:
    """What is wrong with a source from which no match would ever lead to an instance."""
    if pattern is None and variable is None:
        return "is made by a @computed helper or is a constant, so there is nothing to match"
    shown = pattern.shown if pattern else {variable}
    for name, annotation in rule.parameters.items():
        if name not in shown and not domains.has_candidates(annotation):
            return f"does not show what {name} is"
    is_collective = pattern and any(issubclass(kind, Collective) for kind in pattern.classes)
    if trigger and trigger & Trigger.GROUPED and not is_collective:
        return "is no collective"
    return None


def collectives_run(values: Iterable[Value]) -> bool:
    """Whether XLA and NCCL have each of the collectives among these values."""
    for value in values:
        op = value.op
        if isinstance(op, Reducing) and not op.reducer.travels(value.dtype):
            return False
        if isinstance(op, Collective) and any(value.shape[dim] == 0 for dim in op.dims):
            return False  # StableHLO neither cuts nor joins a dimension of size zero
    return True


def _placeholder(index: int, name: str, annotation: Any) -> Any:
    if annotation is Tensor:
        return Param(index, Unknown())()  # type: ignore[arg-type]
    return (Operands(name)(),) if annotation == Tensors else Unknown((name,))


def _variables(term: Value) -> set[Value]:
    return {x for x in walk([term]) if isinstance(x.op, Param)}
