"""E-graphs depend on no cost model, so searches under several models can share them."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from eqsat.ir import Function, Value
from eqsat.search.egraph.free import saturate_freely
from eqsat.search.egraph.saturate import Space, saturate
from eqsat.search.settings import Settings


@dataclass(frozen=True, eq=False)
class EGraphs:
    """The first e-graph that was made for each function, from the same rules and budgets."""

    spaces: dict[Hashable, Space] = field(default_factory=dict)
    further_rounds: bool = True  # whether a search's later rounds may add e-graphs, like its first

    def for_extraction(self) -> "EGraphs":
        """The same e-graphs, for searches that should saturate as little as they can."""
        return EGraphs(self.spaces, further_rounds=False)

    def kept(self, function: Function, settings: Settings) -> Space | None:
        return self.spaces.get(_key(function, settings))

    def saturate(
        self, function: Function, settings: Settings, focus: frozenset[Value] | None = None
    ) -> Space:
        if (key := _key(function, settings)) not in self.spaces:
            self.spaces[key] = saturate(function, settings, focus=focus)
        return self.spaces[key]

    def saturate_freely(self, function: Function, settings: Settings, share: float = 1) -> Space:
        if (key := ("freely", _key(function, settings))) not in self.spaces:
            self.spaces[key] = saturate_freely(function, settings, share)
        return self.spaces[key]


def _key(function: Function, settings: Settings) -> Hashable:
    allowed = settings.rules, settings.moves, settings.numerics, settings.finite_params
    return function, allowed, settings.effort
