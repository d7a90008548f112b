"""Counts what became of the programs of a run."""

from collections import Counter

from fuzzing.trial import REWRITTEN, Outcome


class Tally:
    def __init__(self) -> None:
        self.faults = 0
        self.kinds: Counter[str] = Counter()
        self.drawn: Counter[str] = Counter()  # by trait
        self.rewritten: Counter[str] = Counter()  # by trait
        self.rules: set[str] = set()

    def add(self, outcome: Outcome) -> None:
        self.faults += outcome.is_fault
        self.kinds[outcome.kind] += 1
        self.drawn.update(outcome.traits)
        if outcome.kind == REWRITTEN:
            self.rewritten.update(outcome.traits)
            self.rules.update(outcome.rules)

    def headline(self) -> str:
        kinds = ", ".join(f"{count} {kind}" for kind, count in self.kinds.most_common())
        return f"{self.kinds.total()} programs, {self.faults} faults: {kinds}"

    def table(self) -> str:
        lines = [f"{'':16}{'programs':>10}{REWRITTEN:>22}"]
        for trait, count in self.drawn.most_common():
            rewritten = self.rewritten[trait]
            lines.append(f"{trait:16}{count:10}{rewritten:15} ({rewritten / count:4.0%})")
        return "\n".join([*lines, f"{len(self.rules)} rules and moves made those results"])
