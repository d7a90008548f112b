"""Seeds: terms that a rule asks to have in the e-graph, because no match would make them."""

import functools
import inspect
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from eqsat import ir, tuning
from eqsat.errors import EqsatError, IllTyped, cause
from eqsat.ir import Axes, Function, Value
from eqsat.rewrite.equation import Step
from eqsat.rewrite.floats import regroups
from eqsat.rewrite.move import REGROUP_SUM
from eqsat.rewrite.sums import is_regrouping, summed_by


@dataclass(frozen=True)
class Given:
    """What is about to be saturated."""

    function: Function
    values: Sequence[Value]  # those of its values that are searched, operands first
    terms: Sequence[Value]  # the same, with what ``RESTATED`` directions made of them
    restates: Mapping[Value, Value]  # from each such restatement to the value that it equals
    groups: tuple[Axes, ...]  # the mesh's axes, and the others that collectives use
    effort: float
    reassociates: bool  # whether the numerics policy lets a float sum be regrouped


class Regrouping(NamedTuple):
    """A sum, and the same terms grouped or ordered another way. The search checks that."""

    source: Value
    target: Value


class Written(NamedTuple):
    """A seed on which the ``WRITTEN`` and ``RESTATED`` directions run, as on the program."""

    term: Value


# A seed is only a term, and rules decide what it equals, so a poor one cannot make a result wrong.
Seed: TypeAlias = Value | Written | Regrouping
Seeder: TypeAlias = Callable[[Given], Iterable[Seed]]


def each_value(offer: Callable[[Value, Given], Iterable[Seed]]) -> Seeder:
    """Make a seeder of a generator that is given one tensor of the program at a time.

    Where it makes an ill-typed term, that tensor's remaining seeds are skipped.
    """

    @functools.wraps(offer)
    def seeder(given: Given) -> Iterator[Seed]:
        for value in given.values:
            if value.type.is_tensor:
                with suppress(IllTyped):
                    yield from offer(value, given)

    return seeder


def left_sides(offer: Callable[[Value, Given], Iterable[Value]]) -> Seeder:
    """Like ``each_value``, but only in a small program, and each term counts as ``Written``.

    This runs a rule backward where its right side does not show what its left side could be.
    """

    @functools.wraps(offer)
    def seeder(given: Given) -> Iterator[Seed]:
        if len(given.function.body.values) <= tuning.SMALL_PROGRAM * given.effort:
            yield from each_value(lambda *args: map(Written, offer(*args)))(given)

    return seeder


def seeds_of(seeder: Seeder, given: Given) -> Iterator[Value | Written | Step]:
    """A seeder's terms, and a step for each of its regroupings that the numerics policy allows.

    A seeder is anyone's code. Whatever is wrong with it raises an ``EqsatError`` with its line.
    """
    known = {*given.function.body.values, *given.terms}
    most = tuning.SEEDS_PER_TERM * len(given.terms) * max(1, len(given.groups) * given.effort)
    seeds = None
    try:
        seeds = seeder(given)
        if not isinstance(seeds, Iterable):
            raise EqsatError(f"it must yield terms, but returns {type(seeds).__name__}")
        for count, seed in enumerate(seeds):
            if count > most:
                raise EqsatError(f"it yields over {most:,.0f} seeds for {len(given.terms)} terms")
            if isinstance(seed, Regrouping):
                yield from _regrouped(seed, given, known)
            elif isinstance(seed, Written):
                yield Written(_checked(seed.term, given, known))
            else:
                yield _checked(seed, given, known)
    except (Exception, SystemExit) as problem:
        raise EqsatError(f"{_place(seeder, seeds, problem)}: {_cause(problem)}") from None


def _regrouped(seed: Regrouping, given: Given, known: set[Value]) -> Iterator[Value | Step]:
    source, target = (_checked(side, given, known) for side in seed)
    reducer = summed_by(source)
    if reducer is None or not is_regrouping(source, target):
        raise EqsatError("the two sides of its Regrouping are not sums of the same terms")
    if regroups(reducer, source.dtype) and (given.reassociates or reducer.exact(source.dtype)):
        yield from (source, target, Step(REGROUP_SUM.name, True, source, target))


def _checked(seed: object, given: Given, known: set[Value]) -> Value:
    if not isinstance(seed, Value):
        raise EqsatError(f"it yields {type(seed).__name__}, which is no term")
    for value in ir.unknown([seed], known):
        if isinstance(value.op, ir.Param):
            raise EqsatError("it yields a term with a parameter that is not the program's")
        if isinstance(value.op, ir.OnAxes) and value.op.axes - given.function.mesh.all:
            raise EqsatError(f"it yields an {value.op.name} over axes that are not the mesh's")
        if value.head.operands != tuple([x.type for x in value.args]):
            raise EqsatError("it calls a head on operands of other types; call its op instead")
        known.add(value)
    return seed


def _place(seeder: Seeder, seeds: object, problem: BaseException) -> str:
    """The seeder's line that raised, or else the one that yielded last, or else its first."""
    frames = list(traceback.walk_tb(problem.__traceback__))
    code = getattr(inspect.unwrap(seeder), "__code__", frames[-1][0].f_code)
    while inspect.isgenerator(seeds) and seeds.gi_frame:
        frames.append((seeds.gi_frame, seeds.gi_frame.f_lineno))
        seeds = seeds.gi_yieldfrom
    lines = [line for frame, line in frames if frame.f_code.co_filename == code.co_filename]
    line = lines[-1] if lines else code.co_firstlineno
    return f"{code.co_filename}:{line}: seeder {code.co_name}"


def _cause(problem: BaseException) -> str:
    if isinstance(problem, IllTyped):
        return f"{problem}; to skip such seeds, use @each_value or `with suppress(IllTyped):`"
    return cause(problem)
