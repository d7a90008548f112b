"""How a result came about: its certificate, its steps and its findings, each made on demand."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from eqsat.checking.certificate import file, make
from eqsat.checking.certificate.model import Certificate, Chain
from eqsat.cost import Cost
from eqsat.errors import Unsupported
from eqsat.garbage import without_cycle_collection
from eqsat.ir import Block, Function, Location, Program, dissolve
from eqsat.report import findings as words
from eqsat.report.obstacles import MOST, Obstacle, obstacles
from eqsat.results.optimization import Optimization
from eqsat.rewrite.partitions import sound_partitions
from eqsat.search.egraph.saturate import Space, saturate
from eqsat.search.explain.changes import DISSOLVE, FORMS_KERNELS, Changes, everywhere
from eqsat.search.explain.prove import Proof
from eqsat.search.explain.sequence import Change, Rewrite
from eqsat.search.history import Extracted

_NOISE = 1e-6  # of the time, below which a step is level


@dataclass(frozen=True, eq=False)
class Step:
    """A rule in one direction, or a move, used in ``count`` places. The terms are one of them."""

    rule: str
    direction: str
    count: int
    before: str
    after: str
    others: tuple[str, ...]  # further rules, if the step stands for a stretch of a long sequence
    _block: Callable[[], Block] = field(repr=False)
    _program: Callable[[Block], Program] = field(repr=False)
    _price: Callable[[Block], Cost] = field(repr=False)
    _earlier: Callable[[], Cost] = field(repr=False)

    @property
    def program(self) -> Program:
        """The whole program after this step."""
        return self._program(self._block())

    @functools.cached_property
    def cost(self) -> Cost:
        with without_cycle_collection():
            return self._price(self._block())

    @property
    def time_us(self) -> float:
        return self.cost.time_us

    @property
    def uphill(self) -> bool:
        """Whether it makes the program dearer, so that a greedy compiler would not take it."""
        return self.cost.objective > self._earlier().objective * (1 + _NOISE)

    def as_dict(self) -> dict[str, Any]:
        names = "rule", "direction", "count", "before", "after", "others", "uphill"
        return {name: getattr(self, name) for name in names} | {"time_us": round(self.time_us, 3)}


@dataclass(frozen=True)
class Finding:
    """Something wasteful, found in ``count`` places, and the ``steps`` that replace it."""

    waste: str
    before: str
    after: str
    count: int
    locations: tuple[Location, ...]
    jax: tuple[str, ...]
    steps: tuple[Step, ...] = field(repr=False)

    @property
    def saving_us(self) -> float:
        return self.steps[0]._earlier().time_us - self.steps[-1].time_us


class Derivation:
    def __init__(self, result: Optimization) -> None:
        self.result = result
        self._proofs: dict[int, Proof] = {}
        others = sound_partitions(result.input)
        self.starts = [others.get(result.partitioner or "", f) for f in result.input.functions]

    @functools.cached_property
    def space(self) -> Space:
        """The search's first e-graph or, if it needed none, that of the input."""
        if not self.starts:
            raise Unsupported(f"there is no e-graph: {'; '.join(self.result.input.notes)}")
        made = (space for outcome in self.result.outcomes for space in outcome.spaces)
        start = self.starts[0].with_body(dissolve(self.starts[0].body))
        return next(made, None) or saturate(start, self.result.settings)

    def certificate(self) -> str:
        result = self.result
        with without_cycle_collection():
            chains = (
                Chain(result.partitioner, start.body, make.moves(outcome.stages, self._prove))
                for start, outcome in zip(self.starts, result.outcomes, strict=True)
            )
            return file.dumps(Certificate(str(result.settings.numerics), tuple(chains)))

    @property
    def steps(self) -> list[Step]:
        return [step for finding in self._findings_in_order for step in finding.steps]

    @property
    def findings(self) -> list[Finding]:
        """The largest saving first."""
        return sorted(self._findings_in_order, key=lambda finding: -finding.saving_us)

    @functools.cached_property
    def _findings_in_order(self) -> list[Finding]:
        found: list[Finding] = []
        earlier = lambda: self.result.before  # noqa: E731
        for index, (changes, _) in enumerate(self._changes):
            mesh = self.starts[index].mesh
            for change in changes:
                steps = []
                for rewrite in change.rewrites:
                    steps.append(self._step(index, change, rewrite, earlier))
                    earlier = functools.partial(getattr, steps[-1], "cost")
                old, new = words.sides(change, mesh)
                where, jax = tuple(words.lines(change)), tuple(words.in_jax(change, mesh))
                waste = words.waste(change)
                if change.in_region:
                    waste = f"in a region, {waste}"
                found.append(Finding(waste, old, new, change.repeats, where, jax, tuple(steps)))
        return found

    @functools.cached_property
    def obstacles(self) -> list[Obstacle]:
        triples = zip(self.starts, self.result.outcomes, self._changes, strict=True)
        settings = self.result.settings
        found = [x for f, done, (_, at) in triples for x in obstacles(f, done, at, settings)]
        return sorted(found, key=lambda obstacle: -obstacle.time_us)[:MOST]

    @functools.cached_property
    def _changes(self) -> list[tuple[list[Change], Any]]:
        """For each function, its changes, and the lines of the values that it ends with."""
        made = []
        for start, outcome in zip(self.starts, self.result.outcomes, strict=True):
            changes = Changes(list(outcome.stages), start.locations, self._prove)
            with without_cycle_collection():
                made.append(([*self._partition(start), *_joined(changes)], changes.locations))
        return made

    def _partition(self, start: Function) -> Iterator[Change]:
        if start is not (given := self.result.input.functions[0]) and self.result.partitioner:
            old, new = ([x for x, _ in everywhere(f.body)] for f in (given, start))
            yield Change(old, new, 1, [Rewrite("partition", True, 1, None, lambda: start.body)])

    def _prove(self, stage: Extracted) -> Proof:
        if id(stage) not in self._proofs:
            self._proofs[id(stage)] = Proof(stage.before, stage.after, stage.space)
        return self._proofs[id(stage)]

    def _step(
        self, index: int, change: Change, rewrite: Rewrite, earlier: Callable[[], Cost]
    ) -> Step:
        result, start = self.result, self.starts[index]
        done, (outcome, *rest) = result.outcomes[:index], result.outcomes[index:]

        def program(block: Block) -> Program:
            functions = [*(x.function for x in done), start.with_body(block)]
            return result.input.with_functions(*functions, *self.starts[index + 1 :])

        def cost(block: Block) -> Cost:
            last = block == outcome.function.body
            own = outcome.after if last else result.settings.price(start.with_body(block))
            return Cost.total([*(x.after for x in done), own, *(x.before for x in rest)])

        terms = words.terms(rewrite, change, start.mesh)
        direction = "forward" if rewrite.forward else "backward"
        return Step(
            rewrite.rule,
            direction,
            rewrite.times,
            *terms,
            rewrite.others,
            rewrite.block,
            program,
            cost,
            earlier,
        )


def _joined(changes: Changes) -> list[Change]:
    """Taking kernels apart goes with the next change, and forming them with the last."""
    joined: list[Change] = []
    for change in changes:
        if joined and joined[-1].rewrites[-1].rule == DISSOLVE:
            first = joined.pop()
            rewrites, removed = first.rewrites + change.rewrites, change.removed or first.removed
            joined.append(replace(change, removed=removed, rewrites=rewrites))
        elif joined and change.rewrites[0].rule in FORMS_KERNELS:
            joined[-1] = replace(joined[-1], rewrites=joined[-1].rewrites + change.rewrites)
        else:
            joined.append(change)
    return joined
