"""What keeps the dearest collectives where they are."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from eqsat import ir
from eqsat.checking.certificate.replay import separate
from eqsat.cost import Schedule, Transfer
from eqsat.cost.combiner import members
from eqsat.cost.price import trips
from eqsat.ir import Block, Function, Head, Location, Value
from eqsat.report.findings import collective
from eqsat.report.summary import size
from eqsat.rewrite import Context, Replicated
from eqsat.rewrite.equation import match
from eqsat.rewrite.pattern import operand_of
from eqsat.search.explain.changes import everywhere
from eqsat.search.history import Regathered
from eqsat.search.settings import Settings
from eqsat.search.state import Outcome

MOST = 3


@dataclass(frozen=True)
class Obstacle:
    collective: str
    count: int
    time_us: float  # of them all, modelled
    location: Location | None
    reasons: tuple[str, ...]


def obstacles(
    start: Function, outcome: Outcome, locations: Mapping[Value, Location], settings: Settings
) -> list[Obstacle]:
    """For the dearest collectives that the input has too."""
    function = outcome.function.with_body(separate(ir.dissolve(outcome.function.body)))
    given = {x.head for x, _ in everywhere(separate(start.body))}
    alike: dict[object, list[tuple[float, Transfer, Value, Block]]] = {}
    shares = _shares(outcome.after.schedule)
    for value, around in everywhere(function.body):
        if (transfer := Transfer.of(value.head, function.mesh)) and value.head in given:
            times = math.prod(trips(x) for x in around if isinstance(x.op, ir.While))
            regions = getattr(around[-1].op, "regions", ()) if around else [function.body]
            block = next(region for region in regions if value in region.users)
            shared = [] if around else shares.get(value.head, [])
            each = shared.pop() if shared else settings.model.time(transfer)
            found = times * each, transfer, value, block
            alike.setdefault((value.head, locations.get(value)), []).append(found)
    made: list[Obstacle] = []
    for group in sorted(alike.values(), key=lambda group: -sum(x[0] for x in group))[:MOST]:
        _, transfer, value, block = group[0]
        reasons = list(_reasons(value, block, function, settings))
        if (cost := outcome.too_large) and cost.objective < outcome.after.objective and not made:
            peak = size(cost.peak_bytes)
            reasons.insert(0, f"a cheaper program needs {peak}, past the memory limit")
        if not made and any(isinstance(x, Regathered) for x in outcome.stages):
            reasons.insert(0, "gathers run a second time to stay within the memory limit")
        name = f"{collective(transfer, function.mesh)} ({size(transfer.bytes)})"
        total, why = sum(x[0] for x in group), tuple(dict.fromkeys(reasons))
        made.append(Obstacle(name, len(group), total, locations.get(value), why))
    return made


def _shares(schedule: Schedule) -> dict[Head, list[float]]:
    """Collectives that share a launch share its time, by their sizes."""
    shares: dict[Head, list[float]] = {}
    for step in schedule.steps:
        if isinstance(step.work, Transfer):
            group = [x for value in step.values for x in members(value)]
            per_byte = (step.end_us - step.start_us) / max(1, sum(x.type.bytes for x in group))
            for x in group:
                shares.setdefault(x.head, []).append(per_byte * x.type.bytes)
    return shares


def _reasons(value: Value, block: Block, function: Function, settings: Settings) -> Iterator[str]:
    users = list(dict.fromkeys(block.users[value]))
    if value in block.results:
        whose = "function" if block is function.body else "region"
        yield f"it is a result of the {whose}, which has to be in this form"
    if len(users) > 1:
        names = ", ".join(dict.fromkeys(x.op.name for x in users))
        yield f"it has {len(users)} users ({names}), and goes away only if all can do without it"
    source = value.args[0]
    if name := _opaque(source.args[0] if isinstance(source.op, ir.Get) else source):
        yield f"its operand comes from {name}, which rules do not see through"
    for user in users[:MOST]:
        if name := _opaque(user):
            yield f"it feeds {name}, which rules do not see through"
        elif guards := list(_guards(user, value, function, settings)):
            yield from guards[:2]
        elif isinstance(value.op, ir.ReduceScatter):
            yield f"it feeds {user.op.name}, and each rank already gets only its own part"
        elif isinstance(value.op, ir.AllReduce):
            linear = any(user.op.linear(value.op.reducer, *user.head.operands))
            why = "whose other operand is not reduced" if linear else "which needs the whole sum"
            yield f"it feeds {user.op.name}, {why}"
        else:
            yield f"it feeds {user.op.name}, and no rule moves it past that"


def _opaque(value: Value) -> str | None:
    if isinstance(value.op, ir.Opaque):
        return f"the opaque op {value.op.spelling}"
    return f"a {value.op.name}" if isinstance(value.op, ir.Barrier | ir.Nested) else None


def _guards(user: Value, value: Value, function: Function, settings: Settings) -> Iterator[str]:
    """What each rule that sees both a collective and its user makes of them."""
    context, op = Context(tuple(function.mesh.axes.values())), user.op.name
    for direction in (d for rule in settings.rules for d in rule.directions if d.pattern):
        assert direction.pattern
        found = (x for x in direction.pattern.matches(user, operand_of) if value.head in x[1:])
        for equal in (x for heads in found for x in direction.equations(heads, context)):
            bound: dict[Value, Value] = {}
            if not match(equal.lhs if direction.forward else equal.rhs, user, bound):
                continue
            rule, guards = direction.rule.name, [x for x in equal.when if isinstance(x, Replicated)]
            varying = [
                guard.axes
                for guard in guards
                if any(x in bound and bound[x].varies & guard.axes.mask for x in guard.variables)
            ]
            if varying:
                axes = "*".join(function.mesh.names(varying[0]))
                yield f"{rule} needs an operand of {op} replicated over {axes}, and it is not"
            elif not all(equal.when):
                yield f"a guard of {rule} fails at {op}"
            elif not settings.allows(equal.exact):
                yield f"{rule} would move it past {op}, but exact numerics forbids that"
            else:
                yield f"{rule} can move it past {op}, but that leads to nothing cheaper"
