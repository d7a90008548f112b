"""What a search may use, and how much work it may do."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace

from eqsat.cost import Cost, CostModel, price
from eqsat.ir import Function, Target, Value, While
from eqsat.rewrite import Instance, Move, Numerics, Rule
from eqsat.rewrite.facts import Fact, hides_infinite_factor
from eqsat.search.clock import Clock


@dataclass(frozen=True)
class Settings:
    rules: tuple[Rule, ...]
    model: CostModel
    numerics: Numerics = Numerics.REASSOCIATE
    effort: float = 1  # scales every budget. Budgets count work, so all machines agree.
    moves: tuple[Move, ...] = ()
    target: Target = field(default_factory=Target)
    memory_limit: float | None = None  # bytes
    finite_params: bool = True  # whether the function's parameters are taken to be finite
    in_loop: bool = False  # whether the function is a region of a loop, or lies in one
    clock: Clock = field(default_factory=Clock, compare=False)

    @property
    def rules_and_moves(self) -> tuple[Rule | Move, ...]:
        return (*self.rules, *self.moves)

    @property
    def out_of_time(self) -> bool:
        return self.clock.out_of_time

    def phase(self, name: str) -> AbstractContextManager[None]:
        return self.clock.phase(name)

    def price(self, function: Function) -> Cost:
        return price(function, self.model, self.target)

    def allows(self, exact: bool) -> bool:
        return exact or self.numerics is Numerics.REASSOCIATE

    def makes(self, move: str) -> bool:
        return any(x.name == move for x in self.moves)

    def uses(self, instance: Instance) -> bool:
        scales = any(fact is Fact.FINITE for _, fact in instance.known)
        return instance.worth and self.allows(instance.exact) and (self.finite_params or not scales)

    def inside(self, value: Value) -> "Settings":
        """For the regions of an op."""
        return replace(
            self,
            finite_params=self.finite_params and not hides_infinite_factor(value),
            in_loop=self.in_loop or isinstance(value.op, While),
        )
