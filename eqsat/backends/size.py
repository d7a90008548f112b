"""Whether a function is small enough to run."""

from collections import Counter

from eqsat import ir
from eqsat.ir import loops

MAX_BYTES = 1 << 30  # live at once over all ranks, with every element widened to eight bytes
MAX_WORK = 1e9  # elements computed over all ranks
_FLOPS_PER_ELEMENT = 50  # a matrix product does about this many in the time of another op's one
_WORK_PER_OP = 500  # the interpreter's overhead


def too_large(function: ir.Function, ordered: bool = False) -> str | None:
    """Why a function cannot be run in seconds on one machine, or None if it can."""
    ranks = function.mesh.size
    live, work = _measure(function.body, 2 if ordered else _FLOPS_PER_ELEMENT)
    if (needed := 8 * live * ranks) > MAX_BYTES:
        return f"its {ranks} ranks need {needed / 2**30:,.1f} GiB (limit {MAX_BYTES >> 30} GiB)"
    if work * ranks > MAX_WORK:
        return f"its {ranks} ranks compute {work * ranks:.1e} elements (limit {MAX_WORK:.0e})"
    return None


def _elements(type: ir.Type) -> int:
    return sum(part.elements for part in type.parts) or type.elements


def _measure(block: ir.Block, speed: int) -> tuple[int, float]:
    """The most elements that are live on a rank, and its work."""
    uses = Counter([*block.params, *block.results, *(x for v in block.values for x in v.args)])
    live, peak, work = 0, 0, 0.0
    for value in block.values:
        op, inner = value.op, 0
        live += _elements(value.type)
        work += _WORK_PER_OP + _elements(value.type)
        work += op.flops(value.type, *value.head.operands) / speed
        if isinstance(op, ir.Nested) and op.regions:
            counter = loops.counter(value) if isinstance(op, ir.While) else None
            lives, works = zip(*(_measure(region, speed) for region in op.regions), strict=True)
            inner, work = max(lives), work + sum(works) * (counter.trips if counter else 1)
        peak = max(peak, live + inner)
        for x in value.args:
            uses[x] -= 1
            if not uses[x]:
                live -= _elements(x.type)
    return peak, work
