"""What the trials of both kinds of program share: the search's options, and the outcome."""

import random
from collections.abc import Sequence
from typing import Any, NamedTuple

import eqsat
from eqsat.cost import CostModel, Transfer, Work
from eqsat.rewrite import Rule
from eqsat.rules import builtin

REWRITTEN = "rewritten and equal"
AMPLE_MEMORY = 1 << 40  # without a limit the peak may grow only a little, which bars many rewrites


class Outcome(NamedTuple):
    """What became of one program."""

    kind: str
    detail: str = ""
    traits: tuple[str, ...] = ()  # of the program, such as "x64"
    rules: tuple[str, ...] = ()  # that rewrote it

    @property
    def is_fault(self) -> bool:
        return self.kind in ("different", "crashed", "dearer", "unrunnable")


class RandomCosts(CostModel):
    """Prices that have little to do with hardware, so that odd corners of the e-graph win."""

    name = "random"

    def __init__(self, seed: int) -> None:
        self.seed, self.prices = seed, {}
        self.kernel = random.Random(seed).choice([0.001, 0.01, 0.3])

    def time(self, work: Work) -> float:
        kind = repr(work.op) if isinstance(work, Transfer) else "kernel"
        if kind not in self.prices:
            rng = random.Random(f"{self.seed} {kind}")
            self.prices[kind] = rng.lognormvariate(4, 2), rng.lognormvariate(0, 2)
        launch, byte = self.prices[kind]
        if isinstance(work, Transfer):
            return launch + byte * work.bytes
        return self.kernel * (launch * work.launches + byte * (work.bytes + work.matrix_flops))


def search_options(seed: int, rng: random.Random, rules: Sequence[Rule]) -> dict[str, Any]:
    return {
        "cost": RandomCosts(seed),
        "numerics": rng.choice(["exact", "reassociate", "reassociate"]),
        "memory_limit": rng.choice([None, AMPLE_MEMORY, AMPLE_MEMORY]),
        "rules": rules or builtin(),
    }


def of_equal_result(result: eqsat.Result) -> Outcome:
    """The outcome of a search whose result was found to compute what its input does."""
    if result.after.objective > result.before.objective * (1 + 1e-6):
        return Outcome("dearer", f"the cost rose from {result.before} to {result.after}")
    return Outcome(REWRITTEN, rules=tuple(result.rules)) if result.changed else Outcome("unchanged")
