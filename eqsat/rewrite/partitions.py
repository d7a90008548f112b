"""Whether another partitioner's program may stand for XLA's, whose results users get without eqsat.

Two partitions of one global program differ in how they split its ops. That may reorder sums. It
must not change random numbers, or lose what a rule would not be allowed to lose.
"""

from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

from eqsat import ir
from eqsat.ir import Function, Program, Value
from eqsat.rewrite.accumulators import sunk_narrowly_by_xla
from eqsat.rewrite.floats import from_bits, keeps_nan, regroups, sum_where, to_bits

# Ops that eqsat does not model, and that the tests show to be split without a change of meaning.
_SAFE_TO_SPLIT = frozenset({"stablehlo.reduce_window", "stablehlo.scatter", "stablehlo.sort"})


class _Risk(NamedTuple):
    reason: str
    details: Hashable  # what must be the same in XLA's partition for it to run the same risk


def sound_partitions(program: Program) -> dict[str, Function]:
    """The other partitioners' that may stand for XLA's, if need be after a repair."""
    sound = {}
    for name, function in (program.partitions or {}).items():
        if not objection(function, program.main):
            sound[name] = function
        elif not objection(repaired := _with_shared_bits(function), program.main):
            sound[name] = repaired
    return sound


def objection(other: Function, xla: Function) -> str | None:
    """Why ``other`` may compute something else than ``xla``; None if there is no such reason."""
    added = _risks(other) - _risks(xla)
    return next((risk.reason for risk in added), None)


def _risks(function: Function) -> Counter[_Risk]:
    return Counter(filter(None, map(_risk, ir.nested_values(function.body))))


def _risk(value: Value) -> _Risk | None:
    op = value.op
    if isinstance(op, ir.Opaque) and op.spelling not in _SAFE_TO_SPLIT:
        # A block of `rng_bit_generator`, for one, is not what it draws for a smaller shape.
        reason = f"it splits {op.spelling} in another way than XLA"
        return _Risk(reason, (op.spelling, value.head.operands, op.results))
    if narrow := sunk_narrowly_by_xla(value):
        return _Risk("it has a loop whose sum over ranks XLA would sink in 16 bits", len(narrow))
    if not isinstance(op, ir.Reducing):
        return None
    what = f"it reduces {value.dtype} over ranks by {op.reducer}"
    if not op.reducer.travels(value.dtype):
        return _Risk(f"{what}, for which XLA has no collective", value.head)
    if not keeps_nan(op.reducer, value.dtype):
        return _Risk(f"{what}, which drops NaN", value.head)
    if not regroups(op.reducer, value.dtype):
        return _Risk(f"{what}, where a partial result may overflow", value.head)
    if value.dtype.is_float and _is_filled_up(value.args[0]):
        return _Risk(f"{what} only to collect elements, which flushes subnormals", value.dtype)
    return None


def _is_filled_up(term: Value) -> bool:
    """Whether a rank's term is what it holds of the result, with a filler elsewhere."""
    while isinstance(term.op, ir.Reshape | ir.Transpose | ir.Slice | ir.AllSlice):
        term = term.args[0]
    return isinstance(term.op, ir.Select | ir.Pad | ir.DynamicUpdateSlice)


def _with_shared_bits(function: Function) -> Function:
    """Where one rank shares its floats by a sum with the others' zeros, their bits are summed."""
    body = function.body
    while total := next(filter(_shares_one_ranks_floats, body.values), None):
        assert isinstance(total.op, ir.AllReduce)
        held, floats, _ = total.args[0].args
        bits = sum_where(held, to_bits(floats), total.op.axes)
        body = body.rewritten({total: from_bits(bits, total.dtype)})
    return function.with_body(body)


def _shares_one_ranks_floats(total: Value) -> bool:
    op = total.op
    if not isinstance(op, ir.AllReduce) or op.reducer is not ir.SUM or not total.dtype.is_float:
        return False
    (term,) = total.args
    if not isinstance(term.op, ir.Select) or not isinstance(term.args[0].op, ir.Broadcast):
        return False
    held, _, filler = term.args
    table = held.args[0].op
    one_rank = isinstance(table, ir.RankTable) and table.axes == op.axes and sum(table.table) == 1
    return one_rank and filler is ir.full(term.type, 0)
