"""The price of a whole block: its kernels and collectives, through loops and branches."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

from eqsat import ir
from eqsat.cost.launches import Launch, launches
from eqsat.cost.memory import held_bytes, schedule
from eqsat.cost.model import Cost, CostModel, Transfer, Work
from eqsat.ir import Block, Value
from eqsat.ir.loops import counter

UNKNOWN_TRIPS = 8  # for a loop that does not count its iterations
_MOST_RUNS = 1 << 128  # of one op. The trips of nested loops multiply, and must fit in a float.


class _Plan(NamedTuple):
    """All of a block's price that no model changes."""

    order: list[Launch]
    temporaries: int
    work: Counter[Work]  # without that of its loops and branches


_PLANS: WeakKeyDictionary[Block, dict[frozenset[int], _Plan]] = WeakKeyDictionary()


class _Run(NamedTuple):
    work: Counter[Work]
    overlapped_us: float  # only for a model that overlaps


def price(block: Block, model: CostModel, donated: frozenset[int] = frozenset()) -> Cost:
    plan = _plan(block, donated)
    work, overlapped = _run(plan, model)
    peak = held_bytes(block, donated) + plan.temporaries
    return cost_of(work, model, peak, overlapped if model.overlaps else None)


def cost_of(work: Counter[Work], model: CostModel, peak: int, time: float | None = None) -> Cost:
    """Without ``time``, each piece of work waits for the one before."""
    transfers = {w: n for w, n in work.items() if isinstance(w, Transfer)}
    cost = Cost(
        time_us=sum(n * model.time(w) for w, n in work.items()) if time is None else time,
        comm_us=sum(n * model.time(w) for w, n in transfers.items()),
        wire_bytes=round(sum(n * w.wire_bytes for w, n in transfers.items())),
        collectives=sum(transfers.values()),
        kernels=work.total() - sum(transfers.values()),
        peak_bytes=peak,
        objective=_charge(work, model),
    )
    return replace(cost, objective=model.objective(cost))


def trips(loop: Value) -> int:
    counted = counter(loop)
    return counted.trips if counted else UNKNOWN_TRIPS


def _charge(work: Counter[Work], model: CostModel) -> float:
    return sum(n * model.charge(w) for w, n in work.items())


def _plan(block: Block, donated: frozenset[int]) -> _Plan:
    plans = _PLANS.setdefault(block, {})
    if donated not in plans:
        found = launches(block, donated)
        inside = {
            launch: max(_plan(*region).temporaries for region in _regions(launch.nested))
            for launch in found
            if launch.nested
        }
        work = Counter([w for launch in found for w in launch.work])
        plans[donated] = _Plan(*schedule(found, inside), work)
    return plans[donated]


def _regions(value: Value) -> list[tuple[Block, frozenset[int]]]:
    """Each with the parameters that it may overwrite: a loop updates its state in place."""
    assert isinstance(value.op, ir.Nested)
    loop = isinstance(value.op, ir.While)
    return [(region, frozenset(range(len(region.params) * loop))) for region in value.op.regions]


def _run(plan: _Plan, model: CostModel) -> _Run:
    nested = {launch: _nested(launch.nested, model) for launch in plan.order if launch.nested}
    work = plan.work.copy()
    for inner in nested.values():
        work.update(inner.work)
    return _Run(work, _critical_path(plan.order, nested, model) if model.overlaps else 0)


def _nested(value: Value, model: CostModel) -> _Run:
    """Every trip of a loop, or the dearest branch."""
    runs = [_run(_plan(*region), model) for region in _regions(value)]
    if not isinstance(value.op, ir.While):
        return max(runs, key=lambda run: _charge(run.work, model))
    times, work = trips(value), runs[0].work + runs[1].work
    overlapped = times * sum(run.overlapped_us for run in runs)
    return _Run(Counter({w: min(n * times, _MOST_RUNS) for w, n in work.items()}), overlapped)


def _critical_path(order: list[Launch], nested: dict[Launch, _Run], model: CostModel) -> float:
    """When the last launch ends, if kernels and collectives each have a stream of their own."""
    free, end = [0.0, 0.0], dict[Launch, float]()
    for launch in order:
        now = max([end[x] for x in launch.after], default=0)
        for work in launch.work:
            stream = isinstance(work, Transfer)
            free[stream] = now = max(now, free[stream]) + model.time(work)
        if launch in nested:
            free[0] = free[1] = now = max(now, *free) + nested[launch].overlapped_us
        end[launch] = now
    return max(free)
