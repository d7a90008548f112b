"""Simulates every rank in one process."""

from collections.abc import Sequence

import numpy as np

from eqsat import ir
from eqsat.errors import Unsupported
from eqsat.ir import Array, Block, Value

Held = list[Array]  # a tensor on each rank


def run(block: Block, ranks: int, inputs: Sequence[Held]) -> list[Held]:
    """Each result on each rank, from each argument on each rank."""
    known: dict[Value, Held] = dict(zip(block.params, inputs, strict=True))
    tuples: dict[Value, list[Held]] = {}
    with np.errstate(all="ignore"):
        for value in block.values:
            op = value.op
            if isinstance(op, ir.Get):
                known[value] = tuples[value.args[0]][op.index]
            elif value.type.dtype is ir.TUPLE:
                tuples[value] = _tuple(value, ranks, [known[x] for x in value.args])
            elif value not in known:
                known[value] = _tensor(op, value.type, ranks, [known[x] for x in value.args])
    return [known[x] for x in block.results]


def _tensor(op: ir.Op, out: ir.Type, ranks: int, xs: list[Held]) -> Held:
    results: dict[int, Array] = {}
    if isinstance(op, ir.Collective):
        for group in op.axes.groups(ranks):
            results.update(zip(group, op.exchange(out, [xs[0][r] for r in group]), strict=True))
    elif isinstance(op, ir.Ranked):
        for r, position in enumerate(op.axes.positions(ranks)):
            results[r] = op.evaluate_at(position, *[x[r] for x in xs])
    else:
        results = {r: op.evaluate(out, *[x[r] for x in xs]) for r in range(ranks)}
    return [np.asarray(results[r]).astype(out.dtype.numpy, copy=False) for r in range(ranks)]


def _tuple(value: Value, ranks: int, xs: list[Held]) -> list[Held]:
    op = value.op
    if isinstance(op, ir.Barrier):
        return xs
    if isinstance(op, ir.Batch):
        return [_tensor(op.each, t, ranks, [x]) for t, x in zip(value.type.parts, xs, strict=True)]
    if isinstance(op, ir.While):
        while any(going := run(op.regions[0], ranks, xs)[0]):
            pairs = zip(run(op.regions[1], ranks, xs), xs, strict=True)
            xs = [[new[r] if going[r] else old[r] for r in range(ranks)] for new, old in pairs]
        return xs
    if isinstance(op, ir.Case):
        taken = [int(i) if 0 <= i < len(op.regions) else -1 for i in xs[0]]
        outcomes = {i: run(op.regions[i], ranks, xs[1:]) for i in set(taken)}
        parts = range(len(value.type.parts))
        return [[outcomes[i][part][r] for r, i in enumerate(taken)] for part in parts]
    raise Unsupported(f"numpy cannot run {op.name}")
