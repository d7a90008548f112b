"""The search as a whole: loop moves, regions, rounds of saturation and extraction, batching."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from eqsat import ir
from eqsat.cost import Cost, Transfer
from eqsat.cost.batches import groups
from eqsat.ir import Block, Function, Head, Value
from eqsat.rewrite.accumulators import adds_few_terms, sunk_by_xla, sunk_narrowly_by_xla
from eqsat.search.egraph.sampling import sample
from eqsat.search.egraph.saturate import Space, saturate
from eqsat.search.extract.extraction import Extraction, extract
from eqsat.search.history import Applied, Batched, Extracted, Hoisted, Inside, Peeled, Stage, Sunk
from eqsat.search.moves import loops
from eqsat.search.moves.batch import batch, gather_small
from eqsat.search.settings import Settings
from eqsat.search.stop import SATURATED, TIME_LIMIT

MEMORY_GROWTH = 1.15  # how much more memory than the input's a result may take
CLEAR_GAIN = 0.002  # of the objective. Anything less is within the model's error.
_CLEAR_TRANSFER_GAIN = 0.02  # of communication, which is modelled more closely
_SINKS = 4  # for one loop: each takes one set of axes
_ROUNDS = 2
_RETRIED = 2000  # e-nodes in a graph that is small enough to extract from once more
_FURTHER_GAIN = 0.1  # a round that gains less has changed too little for another to find much
_PRESSURES = (0, 0.5, 8)  # prices of memory to try, as objectives for filling all that is allowed

Move = Callable[[Function, Value, Settings], Iterator[Sunk | Hoisted | Peeled]]


@dataclass
class Outcome:
    function: Function
    before: Cost
    after: Cost
    stages: list[Stage] = field(default_factory=list)
    too_large: Cost | None = None  # of the last program that only memory ruled out
    rules: Counter[str] = field(default_factory=Counter)
    stop_reason: str = SATURATED
    proven: bool = True  # that no program in any of the e-graphs has a lower estimate
    spaces: list[Space] = field(default_factory=list)  # the e-graphs of the outermost block


def optimize(function: Function, settings: Settings, memory: float | None = None) -> Outcome:
    """Never dearer than ``function`` under the model.

    No change takes the peak past ``memory``, which by default is a little above the function's own.
    """
    with settings.phase("price"):
        before = settings.price(function)
    memory = MEMORY_GROWTH * before.peak_bytes if memory is None else memory
    search = _Search(
        Outcome(function, before, before), settings, memory, settings.target.sinks_accumulators
    )
    search.run()
    if not search.held_back:
        return search.outcome
    widening = _Search(Outcome(function, before, before), settings, memory, leaves_to_xla=False)
    widening.run()
    return min(
        (search.outcome, widening.outcome),
        key=lambda x: x.after.objective - loops.saved_by_xla(x.function, settings),
    )


class _Search:
    def __init__(
        self, outcome: Outcome, settings: Settings, memory: float, leaves_to_xla: bool
    ) -> None:
        """``leaves_to_xla`` keeps the 16-bit accumulators that XLA sinks. eqsat's own are f32."""
        self.outcome, self.settings, self.memory = outcome, settings, memory
        self.leaves_to_xla = leaves_to_xla
        self.held_back = False  # whether keeping one ruled out a better body for its loop
        self._prices: dict[Block, Cost] = {}

    @property
    def function(self) -> Function:
        return self.outcome.function

    def run(self) -> None:
        for move, times in (self._sink, _SINKS), (loops.hoist, 1), (loops.peel, 1):
            for index in range(len(self._nested())):
                for _ in range(times):
                    if not self._move(move, index):
                        break
        for index in range(len(self._nested())):
            if index < len(nested := self._nested()):
                self._inside(nested[index])
        for _ in range(max(1, round(_ROUNDS * math.sqrt(self.settings.effort)))):
            if not self._round():
                break
        if self.settings.target.expresses_batches:
            self._batch()

    def _move(self, move: Move, index: int) -> bool:
        """Take the first of a move's offers, for one loop, that is an improvement."""
        found = [x for x in self._nested()[index : index + 1] if isinstance(x.op, ir.While)]
        stages = (stage for loop in found for stage in move(self.function, loop, self.settings))
        return any(self._offer([stage], Counter([stage.rule])) for stage in stages)

    def _sink(self, function: Function, loop: Value, settings: Settings) -> Iterator[Sunk]:
        return loops.sink(function, loop, settings, self._left_to_xla(loop))

    def _left_to_xla(self, loop: Value) -> set[int]:
        return sunk_narrowly_by_xla(loop) if self.leaves_to_xla else set()

    def _space(self, function: Function, focus: frozenset[Value] | None = None) -> Space | None:
        settings = self.settings
        allowed = settings.rules, settings.numerics, settings.finite_params
        key = (function, focus, *allowed, settings.effort)
        if key not in settings.spaces and (settings.saturate_again or not self.outcome.spaces):
            settings.spaces[key] = saturate(function, settings, focus=focus)
        return settings.spaces.get(key)

    def _focus(self) -> frozenset[Value] | None:
        if not self.settings.saturate_again:
            kept = [key[1] for key in self.settings.spaces if key[0] == self.function]
            if kept or self.outcome.spaces:
                return kept[0] if kept else None
        with self.settings.phase("seed"):
            layers = sample(self.function, self.settings.effort)
        if layers is None or (space := self._space(layers.function)) is None:
            return None
        # Cut from their layers, collectives only seem independent enough to share a launch.
        return layers.focus(self._unbatched(space).block)

    def _unbatched(self, space: Space) -> Extraction:
        settings = replace(
            self.settings, target=replace(self.settings.target, expresses_batches=False)
        )
        return extract(space, settings, bias=settings.model.transfer_bias)

    def _round(self) -> bool:
        """Whether a further round could find more."""
        outcome, settings = self.outcome, self.settings
        if settings.out_of_time:
            outcome.stop_reason, outcome.proven = TIME_LIMIT, False
            return False
        if (space := self._space(self.function, self._focus())) is None:
            return False
        outcome.spaces.append(space)
        if space.stop_reason != SATURATED:
            outcome.stop_reason = space.stop_reason
        bias, pressures = settings.model.transfer_bias, list(_PRESSURES)
        while pressures:
            per_byte = pressures[0] * outcome.after.objective / max(1, self.memory)
            found = extract(space, settings, functools.partial(_surcharge, per_byte), bias)
            outcome.proven &= found.proven and not per_byte
            if found.block == self.function.body:
                break
            before, cost = outcome.after, self._price(found.block)
            if self._offer([Extracted(self.function.body, found.block, space)], found.rules):
                return cost.objective < before.objective * (1 - _FURTHER_GAIN / settings.effort)
            if cost.peak_bytes > self.memory:
                del pressures[0]
            elif bias != 1 and cost.objective > before.objective * (1 + CLEAR_GAIN):
                bias = 1
            else:
                break
        # The estimate shares launches among the input's collectives only, which can hide a gain.
        body = self.function.body
        if (
            settings.target.combines_collectives
            and space.size < _RETRIED
            and any(x[1:] for x in groups(body))
        ):
            found = self._unbatched(space)
            self._offer([Extracted(body, found.block, space)], found.rules)
        return False

    def _inside(self, value: Value) -> None:
        assert isinstance(value.op, ir.Nested)
        settings = self.settings.inside(value)
        masks, decision = _entry(value)
        for index in range(len(value.op.regions)):
            op = value.op
            assert isinstance(op, ir.Nested)
            region, block = op.regions[index], self.function.body
            if not any(x.shape for x in region.values[len(region.params) :]):
                continue
            if _communicates(region) & decision:
                continue
            told = region.assuming(masks or [ir.EVERYWHERE] * len(region.params))
            inner = optimize(Function("region", self.function.mesh, told), settings)
            self.outcome.proven &= inner.proven
            if inner.stop_reason != SATURATED:
                self.outcome.stop_reason = inner.stop_reason
            if not inner.stages or _communicates(inner.function.body) & decision:
                continue
            regions = list(op.regions)
            regions[index] = inner.function.body.assuming([ir.EVERYWHERE] * len(region.params))
            new = op.with_regions(*regions)(*value.args)
            if lost := sunk_by_xla(op).keys() - sunk_by_xla(new.op):
                self.held_back |= bool(lost & self._left_to_xla(value))
                continue  # it was not sunk here, and this would keep XLA from sinking it
            stage = Inside(block, block.rewritten({value: new}), value, index, tuple(inner.stages))
            made = sunk_narrowly_by_xla(new) - sunk_narrowly_by_xla(value)
            # XLA goes on to sink them out of the loops around this one, which adds more terms.
            if any(self.settings.in_loop or not adds_few_terms(new, i) for i in made):
                self._offer_widened(stage, new, inner.rules)
                return
            # The region was clearly better. A branch that is not the dearest costs nothing here.
            if self._offer([stage], inner.rules, gain=-1e-9):
                value = new

    def _offer_widened(self, stage: Inside, loop: Value, rules: Counter[str]) -> None:
        """A new body whose sums XLA would sink in 16 bits is taken only with them sunk in f32."""
        given = sunk_narrowly_by_xla(stage.at)
        made = sunk_narrowly_by_xla(loop) - given
        for sunk in loops.sink(self.function.with_body(stage.after), loop, self.settings, given):
            if made <= set(sunk.parts) and self._offer([stage, sunk], rules + Counter([sunk.rule])):
                return

    def _batch(self) -> None:
        block = self.function.body
        with self.settings.phase("batch"):
            gathered = gather_small(block, self.settings)
            attempts: list[list[Applied | Batched | None]] = [[gathered]]
            if not self.settings.target.combines_collectives:
                attempts = [[batch(block)], [gathered, gathered and batch(gathered.after)]]
        made = [stages for attempt in attempts if (stages := [x for x in attempt if x])]
        if made:
            best = min(made, key=lambda stages: self._price(stages[-1].after).objective)
            self._offer(best, Counter(name for x in best for name in x.rules), gain=0)

    def _offer(
        self, stages: Sequence[Stage], rules: Counter[str], gain: float = CLEAR_GAIN
    ) -> bool:
        """Take these stages if the result is clearly better, and fits."""
        outcome, block = self.outcome, stages[-1].after
        cost = self._price(block)
        if cost.comm_us < outcome.after.comm_us * (1 - _CLEAR_TRANSFER_GAIN):
            gain = min(gain, 0)
        if cost.objective >= outcome.after.objective * (1 - gain):
            return False
        if cost.peak_bytes > self.memory:
            outcome.too_large = cost
            return False
        outcome.function, outcome.after = self.function.with_body(block), cost
        outcome.stages += stages
        outcome.rules += rules
        return True

    def _price(self, block: Block) -> Cost:
        if block not in self._prices:
            with self.settings.phase("price"):
                self._prices[block] = self.settings.price(self.function.with_body(block))
        return self._prices[block]

    def _nested(self) -> list[Value]:
        return [
            v for v in self.function.body.values if isinstance(v.op, ir.Nested) and v.op.regions
        ]


def _surcharge(per_byte: float, head: Head) -> float:
    """A price on the memory that a new collective fills."""
    return per_byte * head.type.bytes if per_byte and Transfer.of(head) else 0


def _entry(value: Value) -> tuple[list[int] | None, int]:
    """How the parameters of an op's regions vary, and how the decision to enter them does."""
    masks = [x.varies for x in value.args]
    if isinstance(value.op, ir.While):
        return value.op.inside(masks)
    if isinstance(value.op, ir.Case):
        return [mask | masks[0] for mask in masks[1:]], masks[0]
    return None, ir.EVERYWHERE


def _communicates(block: Block) -> int:
    """The digits along which a block's collectives run."""
    mask = 0
    for value in block.values:
        if transfer := Transfer.of(value.head):
            mask |= transfer.axes.mask
        for region in value.op.regions if isinstance(value.op, ir.Nested) else ():
            mask |= _communicates(region)
    return mask
