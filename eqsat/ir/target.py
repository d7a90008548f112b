"""What will compile a program once eqsat is done with it."""

from collections.abc import Callable
from dataclasses import dataclass

from eqsat.ir.value import Value


def _any_op(value: Value) -> bool:
    return True


@dataclass(frozen=True)
class Target:
    """What a back end can express, and which rewrites it makes by itself.

    The search and the prices ask this object, and never a format's name. The defaults describe
    eqsat's own ``.eqs``, which can express everything and has no compiler behind it.
    """

    runs_on_xla: bool = True  # XLA knows its opaque ops, so a check can run it there
    expresses_kernels: bool = True  # which ops share a kernel. If not, its compiler fuses them.
    expresses_batches: bool = True  # one collective with several operands
    expresses_barriers: bool = True  # a barrier that its compiler respects
    expresses: Callable[[Value], bool] = _any_op  # an op that a rule brings in
    combines_collectives: bool = False  # gives small, independent collectives one launch
    sinks_accumulators: bool = False  # moves the all_reduce of a loop's running sum after the loop


XLA = Target(expresses_kernels=False, combines_collectives=True, sinks_accumulators=True)
