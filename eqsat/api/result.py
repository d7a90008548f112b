"""What ``optimize`` returns."""

import functools
from typing import TYPE_CHECKING, Any

from eqsat.api import alternatives
from eqsat.cost import Cost
from eqsat.report import explanation, graphs, page
from eqsat.report.derivation import Derivation, Finding, Step
from eqsat.report.obstacles import Obstacle
from eqsat.report.summary import summary
from eqsat.results.optimization import Optimization
from eqsat.search.egraph.export import egglog_program

if TYPE_CHECKING:
    from networkx import MultiDiGraph


class Result(Optimization):
    """An optimized program with its modelled cost and the input's, which can explain itself."""

    @classmethod
    def of(cls, found: Optimization) -> "Result":
        return cls(**vars(found))

    @functools.cached_property
    def derivation(self) -> Derivation:
        return Derivation(self)

    @property
    def steps(self) -> list[Step]:
        """The rewrites that lead from the input to ``program``."""
        return self.derivation.steps

    @property
    def findings(self) -> list[Finding]:
        """What was wasteful, the largest saving first."""
        return self.derivation.findings

    @property
    def obstacles(self) -> list[Obstacle]:
        """What keeps the dearest of the input's remaining collectives where they are."""
        return self.derivation.obstacles

    def certificate(self) -> str:
        """The text of a file with which ``eqsat.replay`` checks the result without running it."""
        return self.derivation.certificate()

    def explanation(self) -> str:
        """What ``eqsat explain`` prints."""
        return explanation.text(self.derivation)

    def html(self, title: str = "eqsat") -> str:
        """The report with pictures, as one page that works offline."""
        return page.page(self.derivation, title)

    def _repr_html_(self) -> str:
        return page.fragment(self.derivation)

    def top(self, count: int) -> list[alternatives.Alternative]:
        """The best programs found that differ in their collectives or kernels, with their costs."""
        return alternatives.top(self.derivation, count)

    def ablation(self) -> dict[str, Cost | None]:
        """The cost that the search reaches without each family of rules."""
        return alternatives.ablation(self)

    def egglog(self) -> str:
        """An egglog program that builds the search's first e-graph, with rules by name."""
        found = [stage.after for outcome in self.outcomes for stage in outcome.stages]
        return egglog_program(self.derivation.space, self.settings.rules, found)

    def egraph(self) -> "MultiDiGraph[Any]":
        """That e-graph, for networkx."""
        return graphs.egraph_graph(self.derivation.space)

    def __str__(self) -> str:
        return summary(self)
