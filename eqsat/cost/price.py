"""The price of a whole function: its kernels and collectives, through loops and branches."""

import functools
import math
from collections import Counter
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

from eqsat import ir
from eqsat.cost.launches import Launch, launches
from eqsat.cost.memory import held_bytes, ordered
from eqsat.cost.model import Cost, CostModel
from eqsat.cost.schedule import Region, Schedule
from eqsat.cost.work import Transfer, Work
from eqsat.ir import Block, Function, Target, Value
from eqsat.ir.loops import counter
from eqsat.tuning import UNKNOWN_TRIPS


class _Nested(NamedTuple):
    trips: int | None  # None for a branch
    regions: list["_Plan"]


class _Plan(NamedTuple):
    """All of a block's price that no model changes: a schedule without its times."""

    steps: list[tuple[Work | _Nested, tuple[int, ...], tuple[Value, ...]]]
    temporaries: int  # bytes, at their peak


_PLANS: WeakKeyDictionary[Block, dict[object, _Plan]] = WeakKeyDictionary()


def price(function: Function, model: CostModel, target: Target) -> Cost:
    """What a function costs on each rank, once the target has fused and combined what it does."""
    plan = _plan(function, target)
    peak = held_bytes(function.body, function.donated) + plan.temporaries
    return cost_of(_schedule(plan, model), model, peak)


def cost_of(schedule: Schedule, model: CostModel, peak: int) -> Cost:
    """The totals of a schedule. Their sums are exact, so they do not depend on its order."""
    work = _totals(schedule)
    sent = [(step, n) for step, n in schedule.launches() if isinstance(step.work, Transfer)]
    transfers = {w: n for w, n in work.items() if isinstance(w, Transfer)}
    serial = math.fsum([n * model.time(w) for w, n in work.items()])
    cost = Cost(
        time_us=schedule.end_us if model.overlaps else serial,
        comm_us=math.fsum([n * model.time(w) for w, n in transfers.items()]),
        wire_bytes=round(math.fsum([n * w.wire_bytes for w, n in transfers.items()])),
        collectives=sum(n * max(1, len(step.values)) for step, n in sent),  # combined or not
        kernels=work.total() - sum(transfers.values()),
        peak_bytes=peak,
        objective=_charge(work, model),
        schedule=schedule,
    )
    return replace(cost, objective=model.objective(cost))


def trips(loop: Value) -> int:
    counted = counter(loop)
    return counted.trips if counted else UNKNOWN_TRIPS


def _totals(schedule: Schedule) -> Counter[Work]:
    work = Counter[Work]()
    for step, runs in schedule.launches():
        assert not isinstance(step.work, Region)
        work[step.work] += runs
    return work


def _charge(work: Counter[Work], model: CostModel) -> float:
    return math.fsum([n * model.charge(w) for w, n in work.items()])


def _plan(function: Function, target: Target) -> _Plan:
    plans = _PLANS.setdefault(function.body, {})
    key = function.donated, function.mesh, target.combines_collectives
    if key not in plans:
        found = launches(function, target)
        nested = {x: _nested(x.nested, function.mesh, target) for x in found if x.nested}
        inside = {x: max(plan.temporaries for plan in nested[x].regions) for x in nested}
        order, temporaries = ordered(found, inside)
        plans[key] = plan = _Plan([], temporaries)
        last: dict[Launch, tuple[int, ...]] = {}  # the steps that end each launch
        for launch in order:
            waits_for = tuple({i: None for x in launch.after for i in last[x]})
            for work in [*launch.work, nested[launch]] if launch.nested else launch.work:
                plan.steps.append((work, waits_for, tuple(launch.values)))
                waits_for = (len(plan.steps) - 1,)
            last[launch] = waits_for
    return plans[key]


def _nested(value: Value, mesh: ir.Mesh, target: Target) -> _Nested:
    assert isinstance(value.op, ir.Nested)
    regions = [Function("region", mesh, block) for block in value.op.regions]
    if not isinstance(value.op, ir.While):
        return _Nested(None, [_plan(region, target) for region in regions])
    state = frozenset(range(len(value.args)))  # which a loop updates in place
    return _Nested(trips(value), [_plan(replace(x, donated=state), target) for x in regions])


def _schedule(plan: _Plan, model: CostModel) -> Schedule:
    steps = (
        (_region(work, model) if isinstance(work, _Nested) else work, waits_for, values)
        for work, waits_for, values in plan.steps
    )
    return Schedule.timed(steps, functools.cache(model.time))


def _region(nested: _Nested, model: CostModel) -> Region:
    """A loop's condition and body, or the dearest arm of a branch."""
    parts = [_schedule(plan, model) for plan in nested.regions]
    if nested.trips is None:
        return Region(1, max(parts, key=lambda arm: _charge(_totals(arm), model)))
    condition, body = parts
    return Region(nested.trips, condition.then(body))
