"""Running equations on XLA's CPU client, which flushes subnormals and drops NaN as numpy does not.

Compiling costs far more than running, so many equations share a module.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import ml_dtypes
import numpy as np

from eqsat import ir
from eqsat.backends import Job, xla
from eqsat.checking.sampler import Sampler
from eqsat.checking.soundness import policy
from eqsat.checking.soundness.refute import Case, Counterexample, describe
from eqsat.errors import Unsupported
from eqsat.ir import Array, Block, Value
from eqsat.rewrite.floats import computes, keeps_nan
from eqsat.rewrite.rule import collectives_run

_RANKS = 8  # an equation on fewer runs in several groups at once
_MOST_ALIKE = 3  # cases of one kind
_DRAWS = 5  # of inputs, for each module
_ROUNDINGS = 8  # by which kernels of other shapes may differ
_NOT_IN_XLA = ir.Memory | ir.DynamicBroadcast

Sides = tuple[Array, Array]  # each has the ranks along its first dimension


def can_run(case: Case) -> bool:
    """Whether StableHLO can say it, and XLA has its collectives."""
    values = case.block.values
    plain = all(x.type.is_static and not isinstance(x.op, _NOT_IN_XLA) for x in values)
    return plain and _RANKS % case.mesh.size == 0 and collectives_run(values)


def varied(cases: Iterable[Case], count: int) -> list[Case]:
    """Some of the cases, evenly among the reductions over ranks and kinds of type that they use."""
    alike = defaultdict(list)
    for case in dict.fromkeys(cases):
        reductions = (x for x in case.block.values if isinstance(x.op, ir.Reducing))
        reducers = frozenset(getattr(x.op, "reducer", None) for x in reductions)
        computing = any(
            computes(x.op) and not isinstance(x.op, ir.Reducing) for x in case.block.values
        )
        dtype = case.block.results[0].dtype
        alike[(reducers, computing, dtype.overflows_easily) if dtype.is_float else ()].append(case)
    rows = itertools.islice(itertools.zip_longest(*alike.values()), _MOST_ALIKE)
    return [case for row in rows for case in row if case][:count]


def refute(cases: Sequence[Case], s: Sampler) -> dict[Case, Counterexample | None]:
    """For each case that XLA runs, inputs on which its sides differ there, if any are found."""
    found: dict[Case, Counterexample | None] = {}
    try:
        for _ in range(_DRAWS if cases else 0):
            drawn = [case.special_inputs(s) for case in cases]
            for case, inputs, sides in zip(cases, drawn, run(cases, drawn), strict=True):
                if not found.get(case):
                    reason = _difference(case, inputs, sides)
                    found[case] = Counterexample(case, inputs, reason, mismatch) if reason else None
    except Unsupported:
        if len(cases) > 1:  # one case that XLA refuses takes its whole module with it
            return refute(cases[::2], s) | refute(cases[1::2], s)
    return found


def mismatch(case: Case, inputs: Sequence[Array]) -> str | None:
    with suppress(Unsupported):
        return _difference(case, inputs, next(run([case], [inputs])))
    return None


def run(cases: Sequence[Case], drawn: Sequence[Sequence[Array]]) -> Iterator[Sides]:
    """Both sides of each case, given its inputs."""
    params: list[Value] = []
    results: list[Value] = []
    for case in cases:
        own = [ir.Param(len(params) + i, x.type)() for i, x in enumerate(case.block.params)]
        params += own
        results += case.block.inline(own)
    pairs = zip(cases, drawn, strict=True)
    held = [x for case, inputs in pairs for x in case.spread(inputs, _RANKS)]
    outcome = xla.run(Job(Block(tuple(params), tuple(results)), _RANKS, held))
    sides = list(map(np.stack, outcome.results))
    return zip(sides[::2], sides[1::2], strict=True)


def _difference(case: Case, inputs: Sequence[Array], sides: Sides) -> str | None:
    left, right = sides
    dtype = case.block.results[0].dtype
    if not dtype.is_float:
        wrong = left != right
    elif _must_keep_bits(case):
        bits = f"u{left.itemsize}"
        wrong = left.view(bits) != right.view(bits)
        if dtype.bits < 32:  # XLA moves these in a wider type, which changes the payload of a NaN
            wrong &= ~(np.isnan(left) & np.isnan(right))
    else:
        wrong = policy.unlike(left, right, case.may_lose_infinities(inputs))
        if case.exact:
            wrong |= _apart(left, right) | (_flushed(left, right) & (not _picks_a_zero(case)))
    reason = describe(wrong, left, right)
    return reason and f"on XLA, {reason}"


def _must_keep_bits(case: Case) -> bool:
    """Whether one side only moves floats, and the other is exact or moves them by reducing."""
    sides = (ir.walk([side]) for side in case.block.results)
    left, right = ([x.op for x in side if computes(x.op) and x.dtype.is_float] for side in sides)
    return not (left and right) and (case.exact or all(map(_collects, left + right)))


def _collects(op: ir.Op) -> bool:
    """Whether it may be how elements travel. A reduction among one rank takes none anywhere."""
    return isinstance(op, ir.Reduce) or (isinstance(op, ir.Reducing) and op.axes.size > 1)


def _picks_a_zero(case: Case) -> bool:
    """Whether both sides have a float extreme over ranks, to which zeros and subnormals tie."""
    return all(
        any(isinstance(x.op, ir.Reducing) and not keeps_nan(x.op.reducer, x.dtype) for x in values)
        for values in (ir.walk([side]) for side in case.block.results)
    )


def _flushed(left: Array, right: Array) -> Array:
    """Where they are different zeros or subnormals."""
    a, b = left.astype(np.float64), right.astype(np.float64)
    tiny = np.maximum(abs(a), abs(b)) < float(ml_dtypes.finfo(left.dtype).tiny)
    return np.asarray(tiny & ((a != b) | (np.signbit(a) != np.signbit(b))))


def _apart(left: Array, right: Array) -> Array:
    """Where numbers differ by more than XLA's choice of kernels explains."""
    a, b = (np.nan_to_num(x.astype(np.float64), posinf=0, neginf=0) for x in (left, right))
    scale = max(1, abs(a).max(initial=0))
    return np.asarray(abs(a - b) > _ROUNDINGS * float(ml_dtypes.finfo(left.dtype).eps) * scale)
