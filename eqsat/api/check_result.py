"""What ``optimize --check`` does: run the result where that can tell, or replay its derivation."""

from collections.abc import Callable

from eqsat.api.certificates import replay
from eqsat.api.execute import check_as_read, check_as_written, fits
from eqsat.api.optimize import Result
from eqsat.checking.equivalence import Verdict
from eqsat.ir import Program


def check_result(result: Result, read: Callable[[bytes], Program]) -> Verdict:
    """``read`` reads the result's text back, so that the writer is checked too."""
    given, numerics = result.input, result.settings.numerics
    if fits(given, numerics) and fits(result.program, numerics):
        written = read(str(result.program).encode())
        verdict = check_as_read(given, written, numerics=numerics)
        if verdict.outcome == "different":
            return verdict
        # A derivation starts from what eqsat read and partitioned, so it cannot overrule this.
        on_xla = check_as_written(given, written)
        if on_xla is not None and not on_xla:
            return on_xla
        if verdict:
            return verdict.and_also(on_xla)
    certificate, rules = result.certificate(), result.settings.rules
    return replay(given, result.program, certificate, numerics=numerics, rules=rules)
