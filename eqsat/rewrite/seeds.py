"""Seeds: terms that a rule asks to have in the e-graph, because no match would make them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from eqsat.ir import Axes, Function, Value
from eqsat.rewrite.equation import Step


@dataclass(frozen=True)
class Given:
    """What is about to be saturated."""

    function: Function
    values: Sequence[Value]  # those of its values that are searched, operands first
    terms: Sequence[Value]  # the same, with what ``RESTATED`` directions made of them
    restates: Mapping[Value, Value]  # from each such restatement to the value that it equals
    groups: tuple[Axes, ...]  # the mesh's axes, and the others that collectives use
    effort: float
    reassociates: bool  # whether the numerics policy lets a float sum be regrouped


# A seed is only a term, and rules decide what it equals, so a poor one cannot make a result wrong.
Seeder: TypeAlias = Callable[[Given], Iterable[Value | Step]]
