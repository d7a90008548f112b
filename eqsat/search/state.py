"""What the driver and its proposers share: candidates, and the search that is under way."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

from eqsat import tuning
from eqsat.cost import Cost
from eqsat.ir import Block, Function
from eqsat.search.egraph.cache import EGraphs
from eqsat.search.egraph.saturate import Space
from eqsat.search.history import Stage
from eqsat.search.settings import Settings
from eqsat.search.stop import SATURATED, tightest

NO_LOSS = -1e-9  # as a ``min_gain``: a tie will do, give or take rounding


@dataclass(frozen=True, eq=False)
class Candidate:
    """A function that equals the input, with the stages that lead to it."""

    start: Function  # the input, or another partition of it
    stages: tuple[Stage, ...] = ()
    partitioner: str | None = None  # whose partition ``start`` is, if it is not the input
    min_gain: float = tuning.CLEAR_GAIN  # the share of the objective that it must save
    forfeits: float = 0  # what the target would save on the best so far, and cannot on this

    @property
    def block(self) -> Block:
        return self.stages[-1].after if self.stages else self.start.body

    @property
    def function(self) -> Function:
        return self.start.with_body(self.block) if self.stages else self.start

    def then(self, *stages: Stage, min_gain: float = tuning.CLEAR_GAIN) -> "Candidate":
        """This one after further stages. Those that lead nowhere are left out."""
        changes = (*self.stages, *(x for x in stages if x.before != x.after))
        if changes and changes[-1].after == self.start.body:
            changes = ()
        return Candidate(self.start, changes, self.partitioner, min_gain)


@dataclass(frozen=True)
class Outcome:
    """What a search ended with."""

    function: Function
    before: Cost
    after: Cost
    stages: tuple[Stage, ...]
    spaces: tuple[Space, ...]  # the e-graphs of the outermost block
    stop_reason: str = SATURATED
    proven: bool = False  # that no program in any of the e-graphs has a lower estimate
    too_large: Cost | None = None  # of the last candidate that only memory ruled out
    partitioner: str | None = None  # whose partition the stages start from, if not the input
    partitioned: Cost | None = None  # of that partition


Proposer: TypeAlias = Callable[["Search"], Iterator[Candidate]]
"""Yields candidates. The driver judges each before it asks for the next, so ``best`` may move."""


class Rewriter(Protocol):
    def __call__(
        self,
        function: Function,
        settings: Settings,
        egraphs: EGraphs,
        max_bytes: float | None,
        proposers: Sequence[Proposer] = (),
    ) -> Outcome: ...


@dataclass
class Search:
    """The search of one function. Only the driver sets ``best``."""

    given: Candidate
    settings: Settings
    egraphs: EGraphs
    rewrite: Rewriter  # the driver again, for a proposer that needs a search of its own
    best: Candidate = field(init=False)
    memory: float = field(init=False)  # the peak that a candidate may have, in bytes
    spaces: list[Space] = field(default_factory=list)
    stop_reason: str = SATURATED
    proven: bool = True
    too_large: Cost | None = None
    _costs: dict[Function, Cost] = field(default_factory=dict)

    @property
    def cost(self) -> Cost:
        """Of the best so far."""
        return self.cost_of(self.best.function)

    def cost_of(self, function: Function) -> Cost:
        if function not in self._costs:
            with self.settings.phase("price"):
                self._costs[function] = self.settings.price(function)
        return self._costs[function]

    def price(self, block: Block) -> Cost:
        """Of another body for the input."""
        return self.cost_of(self.given.start.with_body(block))

    def until_accepted(self, candidates: Iterable[Candidate]) -> Iterator[Candidate]:
        """Alternatives, in order of preference. The rest are not made once one is taken."""
        for candidate in candidates:
            yield candidate
            if self.best is candidate:
                return

    def nested(
        self, function: Function, settings: Settings, memory: float | None = None
    ) -> Outcome:
        """Rewrite another form of the input, in a search whose e-graphs count as this one's."""
        found = self.rewrite(function, settings, self.egraphs, memory or self.memory)
        self.spaces += found.spaces
        self.too_large = found.too_large or self.too_large
        self.rests_on(found)
        return found

    def rests_on(self, found: Outcome) -> None:
        """What bounded another search bounds this one."""
        self.stopped(found.stop_reason)
        self.proven &= found.proven

    def stopped(self, reason: str) -> None:
        self.stop_reason = tightest([self.stop_reason, reason])

    def outcome(self) -> Outcome:
        return Outcome(
            self.best.function,
            self.cost_of(self.given.function),
            self.cost,
            self.best.stages,
            tuple(self.spaces),
            self.stop_reason,
            self.proven,
            self.too_large,
            self.best.partitioner,
            self.cost_of(self.best.start) if self.best.partitioner else None,
        )
