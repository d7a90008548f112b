"""Moves: the changes that are no equation between terms. They are chosen and reported like rules.

``rules/MOVES.md`` shows how to write one.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar, overload

from eqsat import ir, tuning
from eqsat.errors import EqsatError, cause, raised_at
from eqsat.ir import Block, Value

T = TypeVar("T")

LoopFunction: TypeAlias = Callable[[Value], Iterable[Sequence[Value]]]
Worth: TypeAlias = Callable[[Value, Block], bool]  # of a loop, in the block that holds it


@dataclass(eq=False)
class Move:
    name: str
    family: str
    summary: str
    exact: bool = True  # whether it always keeps every bit

    def __repr__(self) -> str:
        return f"<move {self.name}>"


# The search makes these itself, from what it knows of the whole program.
SINK_REDUCTION = Move(
    "sink_reduction",
    "loops",
    "A running sum is reduced once after its loop, instead of term by term in it.",
    exact=False,
)
REGROUP_SUM = Move(
    "regroup_sum",
    "sums",
    "The terms of a long sum that wait for the same reduction are added first.",
    exact=False,
)
BATCH_COLLECTIVES = Move(
    "batch_collectives", "batching", "Small, independent collectives share one launch."
)
GATHER_AGAIN = Move(
    "gather_again",
    "memory",
    "To save memory, a late user gathers a tensor again instead of holding it.",
)
SEARCH_MOVES = (SINK_REDUCTION, REGROUP_SUM, BATCH_COLLECTIVES, GATHER_AGAIN)


class Offer(NamedTuple):
    """A block in which a move has replaced a loop."""

    block: Block
    loop: Value  # that has the old loop's effects. It is the old one if the move leaves them alone.


class LoopMove(Move):
    """A function that is given a loop, and yields other ways to compute its results."""

    def __init__(
        self,
        function: LoopFunction,
        *,
        exact: bool = True,
        keeps_effects: bool = False,
        worth: Worth | None = None,
        example: str | None = None,
    ) -> None:
        summary = " ".join((function.__doc__ or "").split())
        super().__init__(function.__name__, function.__module__.rpartition(".")[2], summary, exact)
        self.function, self.keeps_effects = function, keeps_effects
        self.worth, self.example = worth, example

    def is_worth(self, block: Block, loop: Value) -> bool:
        with self._blamed():
            return self.worth is None or self.worth(loop, block)

    def offers(self, block: Block, loop: Value) -> Iterator[Offer]:
        """Raises ``EqsatError`` if the function fails, or yields what cannot stand for the loop."""
        if _is_effectful(loop) and not self.keeps_effects:
            return
        with self._blamed():
            offered = self.function(loop)
            ir.require(isinstance(offered, Iterable), "it must yield its results, not return them")
            for results in itertools.islice(offered, tuning.MOST_OFFERS):
                yield self._offer(block, loop, results)

    @contextlib.contextmanager
    def _blamed(self) -> Iterator[None]:
        """A move is anyone's code. Whatever goes wrong in it is an error that names its line."""
        try:
            yield
        except (Exception, SystemExit) as problem:
            code = self.function.__code__
            where = raised_at(problem, code.co_filename, code.co_firstlineno)
            raise EqsatError(f"{where}: move {self.name}: {cause(problem)}") from None

    def _offer(self, block: Block, loop: Value, results: Sequence[Value]) -> Offer:
        is_list = isinstance(results, Sequence) and all(isinstance(x, Value) for x in results)
        ir.require(is_list, "it must yield lists of values, such as ir.parts(new_loop)")
        old = ir.parts(loop)
        types, wanted = (", ".join(str(x.type) for x in xs) for xs in (results, old))
        ir.require(types == wanted, f"it yields ({types}) for a loop that gives ({wanted})")
        new = _only_loop(results) if self.keeps_effects else loop
        ir.require(_effects(new) == _effects(loop), "its loop has other effects than the old one")
        # A new loop takes the old one's place, so that to use both would run the effects twice.
        made = [x for x in ir.walk(results) if x is not new and (x is loop or x not in block.users)]
        ir.require(
            not any(isinstance(x.op, ir.Param) for x in made),
            "it uses a region's parameter outside the region; see Block.inline",
        )
        ir.require(not any(map(_is_effectful, made)), "it adds or repeats an effect")
        return Offer(block.rewritten({loop: new, **dict(zip(old, results, strict=True))}), new)


@overload
def loop_move(function: LoopFunction, /) -> LoopMove: ...
@overload
def loop_move(
    *,
    exact: bool = True,
    keeps_effects: bool = False,
    worth: Worth | None = None,
    example: str | None = None,
) -> Callable[[LoopFunction], LoopMove]: ...
def loop_move(function: LoopFunction | None = None, /, **options: Any) -> Any:
    """Make a move of a generator that yields, for a loop, lists of values that equal its results.

    ``rules/MOVES.md`` explains the options.
    """
    if function is None:
        return functools.partial(LoopMove, **options)
    return LoopMove(function, **options)


def ever_fewer(things: Iterable[T], size: Callable[[T], int]) -> Iterator[list[T]]:
    """All of them, and then less and less of their size, for when memory is short."""
    kept = sorted(things, key=size)
    for _ in range(tuning.SMALLER_ATTEMPTS):
        if kept:
            yield list(kept)
        most = tuning.SMALLER_SHARE * sum(map(size, kept))
        while kept and sum(map(size, kept)) >= most:
            kept.pop()


def _only_loop(results: Sequence[Value]) -> Value:
    wholes = {x.args[0] if isinstance(x.op, ir.Get) else x for x in results}
    one_loop = len(wholes) == 1 and all(isinstance(x.op, ir.While) for x in wholes)
    ir.require(one_loop, "it keeps effects, so it must yield the parts of one loop")
    return wholes.pop()


def _is_effectful(value: Value) -> bool:
    return isinstance(value.op, ir.Nested) and value.op.effectful


def _effects(loop: Value) -> list[list[int]]:
    """For each region, the effects in it, in order."""
    assert isinstance(loop.op, ir.While)
    return [
        [
            x.op.effect
            for x in ir.nested_values(region)
            if isinstance(x.op, ir.Opaque) and x.op.effect
        ]
        for region in loop.op.regions
    ]
