"""What a rule is. ``rules/README.md`` shows how to write one."""

from eqsat.errors import IllTyped
from eqsat.rewrite.domains import Context, Dim, Family, Tensor, Tensors
from eqsat.rewrite.equation import (
    Equal,
    Instance,
    Known,
    Replicated,
    Step,
    few_terms,
    finite,
    nonzero,
    replicated,
)
from eqsat.rewrite.families import Contracted, Cut, Linear, Local, Parallel
from eqsat.rewrite.floats import keeps_nan
from eqsat.rewrite.move import LoopMove, Move, loop_move
from eqsat.rewrite.picks import Chosen, Picked
from eqsat.rewrite.rule import Direction, Numerics, Rule, Trigger, rule
from eqsat.rewrite.seeds import Given, Regrouping, Written, each_value, left_sides
from eqsat.rewrite.trace import computed, each, variables

ALWAYS, NEARBY, NEVER = Trigger.ALWAYS, Trigger.NEARBY, Trigger.NEVER
GROUPED, RESTATED, WRITTEN = Trigger.GROUPED, Trigger.RESTATED, Trigger.WRITTEN
LAST = Trigger.LAST

__all__ = [
    "ALWAYS",
    "GROUPED",
    "LAST",
    "NEARBY",
    "NEVER",
    "RESTATED",
    "WRITTEN",
    "Chosen",
    "Context",
    "Contracted",
    "Cut",
    "Dim",
    "Direction",
    "Equal",
    "Family",
    "Given",
    "IllTyped",
    "Instance",
    "Known",
    "Linear",
    "Local",
    "LoopMove",
    "Move",
    "Numerics",
    "Parallel",
    "Picked",
    "Regrouping",
    "Replicated",
    "Rule",
    "Step",
    "Tensor",
    "Tensors",
    "Trigger",
    "Written",
    "computed",
    "each",
    "each_value",
    "few_terms",
    "finite",
    "keeps_nan",
    "left_sides",
    "loop_move",
    "nonzero",
    "replicated",
    "rule",
    "variables",
]
