"""The baseline: the source passes' rewrites, forward only, in their order, whatever they cost."""

from collections import Counter
from collections.abc import Callable

from eqsat import ir
from eqsat.ir import Block, Function, Value
from eqsat.ir.outline import outline
from eqsat.rewrite import Context, Direction, Step
from eqsat.rewrite.equation import ground
from eqsat.search.driver import Outcome
from eqsat.search.history import Applied, Fused, Stage
from eqsat.search.settings import Settings

FIXED_POINT = "greedy passes done"
_SWEEPS = 32  # of one pass

Limit = Callable[[Value, Block], bool]


def _endomorphism(value: Value, block: Block) -> bool:
    alone = (len(block.users[x]) == 1 and x not in block.results for x in value.args)
    reducers = {getattr(x.op, "reducer", None) for x in (value, *value.args)}
    return isinstance(value.op, ir.Combining) and len(reducers) == 1 and all(alone)


def _of_unit_dims(value: Value, block: Block) -> bool:
    x = value.args[0]
    sizes = [[n for n in y.shape if n != 1] for y in (x, *x.args)]
    return isinstance(x.op, ir.Reshape) and sizes[0] == sizes[1]


# Each pass's rules. Where one is more general than the pass, a limit holds it back.
_PASSES: tuple[dict[str, Limit | None], ...] = (
    {  # MLIR Shard Simplify
        "fuse_reduce_scatter": None,
        "all_reduce_through": _endomorphism,
        "group_of_one": None,
        "fold_grid_shape": None,
    },
    {"gather_through": _of_unit_dims},  # XLA CanonicalizeAllGatherForCSE
    dict.fromkeys(["fold_splat", "transpose_broadcast", "broadcast_transpose"]),  # linalg fusion
    # MHLO BroadcastPropagation
    dict.fromkeys(["dynamic_broadcast_through", "compose_dynamic_broadcasts", "absorb_broadcast"]),
)


def optimize(function: Function, settings: Settings) -> Outcome:
    """Kernels, and so reduction regions, are formed last: rules do not see through them."""
    forward = {rule.name: rule.directions[0] for rule in settings.rules}
    block = ir.dissolve(function.body)
    stages: list[Stage] = [Fused(function.body, block)]
    used = Counter[str]()
    with settings.phase("greedy"):
        for limits in _PASSES:
            for _ in range(_SWEEPS):
                start = block
                for name in (name for name in limits if name in forward):
                    if (stage := _sweep(block, forward[name], limits[name], settings)).steps:
                        stages.append(stage)
                        used.update(stage.rules)
                        block = stage.after
                if block is start:
                    break
        if settings.target.expresses_kernels:
            stages.append(Fused(block, block := outline(block)))
    before, after = (settings.price(function.with_body(x)) for x in (function.body, block))
    stages = [x for x in stages if x.before != x.after and block != function.body]
    done = function.with_body(block)
    return Outcome(done, before, after, stages, rules=used, stop_reason=FIXED_POINT, proven=False)


def _sweep(block: Block, direction: Direction, limit: Limit | None, settings: Settings) -> Applied:
    new: dict[Value, Value] = {}
    steps = []
    for value in block.values:
        new[value] = source = value.head(*[new[x] for x in value.args])
        for instance, bound in direction.at(source, Context()):
            allowed = instance.admits(bound) and settings.allows(instance.exact)
            if allowed and (limit is None or limit(value, block)):
                new[value] = ground(instance.target, bound)
                steps.append(Step(instance.rule, True, source, new[value]))
                break
    return Applied(block, block.with_roots([new[x] for x in block.roots]), tuple(steps))
