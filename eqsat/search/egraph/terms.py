"""The terms that an e-graph starts from: a program's, and what ``RESTATED`` directions make."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from eqsat import tuning
from eqsat.ir import Value, unknown
from eqsat.rewrite import Instance, Trigger
from eqsat.search.egraph.matcher import Matcher


@dataclass
class Terms:
    """``given`` has operands first, and each restatement before the users of what it restates."""

    given: list[Value] = field(default_factory=list)
    restates: dict[Value, Value] = field(default_factory=dict)  # from a restatement to the first
    seeds: list[Value] = field(default_factory=list)  # further terms, which nothing builds on
    instances: dict[Instance, None] = field(default_factory=dict)  # that equate those


def restate(values: Sequence[Value], others: Iterable[Value], matcher: Matcher) -> Terms:
    """Apply the rules that run on the program as it is written, to all of it but ``others``."""
    terms = Terms()
    known = set(others)

    def give(value: Value, depth: int) -> None:
        known.add(value)
        terms.given.append(value)
        for direction, instance, target in matcher.in_term(value):
            terms.instances[instance] = None
            if (
                direction.trigger & Trigger.RESTATED
                and depth < tuning.RESTATED_DEPTH
                and target not in known
            ):
                terms.restates[target] = terms.restates.get(value, value)
                for new in unknown([target], known):
                    if new not in known:
                        give(new, depth + 1)
            else:
                terms.seeds.append(target)

    for value in values:
        if value not in known:
            give(value, 0)
    return terms
