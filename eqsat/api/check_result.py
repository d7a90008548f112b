"""What ``optimize --check`` does: run the result where that can tell, or replay its derivation."""

from collections.abc import Callable
from dataclasses import replace

from eqsat.api.certificates import replay
from eqsat.api.execute import check, fits
from eqsat.api.result import Result
from eqsat.checking.verdict import Verdict
from eqsat.ir import Program


def check_result(result: Result, read: Callable[[bytes], Program]) -> Verdict:
    """``read`` reads the result's text back, so that the writer is checked too."""
    given, numerics = result.input, result.settings.numerics
    if fits(given) and fits(result.program):
        verdict = check(given, read(str(result.program).encode()), numerics=numerics)
        # A derivation starts from what eqsat read and partitioned, so it overrules no difference.
        if verdict.outcome != "cannot tell":
            return verdict
    certificate, rules = result.certificate(), result.settings.rules_and_moves
    verdict = replay(given, result.program, certificate, numerics=numerics, rules=rules)
    if verdict and given.partitions is not None:
        return replace(verdict, reason=f"{verdict.reason}, taking the partition on trust")
    return verdict
