"""What a search may use, and how much work it may do."""

import contextlib
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from eqsat.cost import Cost, CostModel, price
from eqsat.ir import Function, Target, Value, While
from eqsat.rewrite import Instance, Numerics, Rule
from eqsat.rewrite.facts import Fact, hides_infinite_factor

if TYPE_CHECKING:
    from eqsat.search.egraph.saturate import Space


@dataclass(frozen=True)
class Settings:
    rules: tuple[Rule, ...]
    model: CostModel
    numerics: Numerics = Numerics.REASSOCIATE
    effort: float = 1  # scales every budget. Budgets count work, so all machines agree.
    deadline: float = math.inf  # on ``time.monotonic``
    target: Target = field(default_factory=Target)
    progress: Callable[[str], None] | None = field(default=None, compare=False)
    memory_limit: float | None = None  # bytes
    finite_params: bool = True  # whether the function's parameters are taken to be finite
    in_loop: bool = False  # whether the function is a region of a loop, or lies in one
    # E-graphs by all that went into them. Copies of the settings share them, whatever their model.
    spaces: dict[tuple[Any, ...], "Space"] = field(default_factory=dict, compare=False, repr=False)
    saturate_again: bool = True  # whether rounds after the first may make new e-graphs
    seconds: Counter[str] = field(default_factory=Counter, compare=False)  # spent in each phase

    @property
    def out_of_time(self) -> bool:
        return time.monotonic() > self.deadline

    def price(self, function: Function) -> Cost:
        return price(function, self.model, self.target)

    def allows(self, exact: bool) -> bool:
        return exact or self.numerics is Numerics.REASSOCIATE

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

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        if self.progress:
            self.progress(name)
        start = time.perf_counter()
        yield
        self.seconds[name] += time.perf_counter() - start  # type: ignore[assignment]
