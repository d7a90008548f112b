"""The baseline: the source passes' rewrites, forward only, in their order, whatever they cost."""

import functools
from collections.abc import Callable, Iterator

from eqsat import ir, tuning
from eqsat.ir import Block, Value
from eqsat.ir.outline import outline
from eqsat.rewrite import Context, Direction, Instance
from eqsat.search.history import Applied, Fused
from eqsat.search.moves.sweep import sweep
from eqsat.search.settings import Settings
from eqsat.search.state import Candidate, Proposer, Search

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
_RULES: tuple[dict[str, Limit | None], ...] = (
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


def _dissolve(search: Search) -> Iterator[Candidate]:
    if _fuses(search.settings):
        yield search.best.then(Fused(search.best.block, ir.dissolve(search.best.block)))


def _run_pass(limits: dict[str, Limit | None], search: Search) -> Iterator[Candidate]:
    settings = search.settings
    forward = {rule.name: rule.directions[0] for rule in settings.rules}
    for _ in range(tuning.GREEDY_SWEEPS):
        start = search.best
        for name in (name for name in limits if name in forward):
            with settings.phase("greedy"):
                stage = _sweep(search.best.block, forward[name], limits[name], settings)
            if stage.steps:
                yield search.best.then(stage)
        if search.best is start:
            return


def _outline(search: Search) -> Iterator[Candidate]:
    if _fuses(search.settings):
        plain = search.best.block
        with search.settings.phase("greedy"):
            kernels = outline(plain)
        new = [x for x in kernels.values if ir.is_kernel(x) and x not in search.given.block.users]
        yield search.best.then(Fused(plain, kernels, (Fused.rule,) * len(new)))


def _fuses(settings: Settings) -> bool:
    return any(rule.name == Fused.rule for rule in settings.rules)


# Kernels, and so reduction regions, are formed last: rules do not see through them.
PASSES: tuple[Proposer, ...] = (
    _dissolve,
    *(functools.partial(_run_pass, limits) for limits in _RULES),
    _outline,
)


def _sweep(block: Block, direction: Direction, limit: Limit | None, settings: Settings) -> Applied:
    def allowed(value: Value, source: Value) -> Iterator[Instance]:
        for instance, _ in direction.at(source, Context()):
            if settings.allows(instance.exact) and (limit is None or limit(value, block)):
                yield instance

    return sweep(block, allowed)
