"""Which rules and moves a report names: those that the result's certificate uses."""

import contextlib
from collections import Counter
from collections.abc import Iterable

from eqsat.errors import Unsupported
from eqsat.search.explain.prove import Proof
from eqsat.search.history import Extracted, Inside, Stage, Sunk


def rules_used(stages: Iterable[Stage]) -> Counter[str]:
    used = Counter[str]()
    for stage in stages:
        match stage:
            case Inside():
                used += rules_used(stage.stages)
            case Sunk():
                used += Counter([stage.rule]) + rules_used([stage.proof])
            case Extracted():
                # Where no proof is found the result still stands, and the report claims nothing.
                with contextlib.suppress(Unsupported):
                    steps = Proof(stage.before, stage.after, stage.space).steps()
                    used.update(step.rule for step, _ in steps)
            case _:
                used.update(stage.rules)
    return used
