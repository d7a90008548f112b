"""Runs a block op by op. A subclass says how ranks reach each other."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias, TypeVar

import numpy as np

from eqsat import ir
from eqsat.backends.job import Deadlock, Effect, Endless, Job, Outcome
from eqsat.errors import Unsupported
from eqsat.ir import Array, Block, Head, Value

T = TypeVar("T")
Held: TypeAlias = dict[int, Array]  # a tensor on each active rank of this process

MAX_ITERATIONS = 100_000  # of all the loops in one run
# XLA's partitions hold these. The reader allows that they have an effect, and they have none.
_WITHOUT_EFFECT = frozenset(
    f"mhlo.{name}"
    for name in ["acos", "acosh", "asin", "asinh", "atanh", "cosh", "mulhi", "sinh", "topk"]
)


class Interpreter:
    """Every process walks through every region that any rank enters.

    Only the ``active`` ranks compute there. So processes always agree on what comes next, and a
    collective that would hang is an error instead.
    """

    def __init__(self, job: Job, here: Sequence[int]) -> None:
        self.job, self.here = job, here
        self.effects: list[Effect] = []
        self.iterations = 0

    def exchange(self, op: ir.Collective, out: ir.Type, x: Held) -> Held:
        raise NotImplementedError

    def share(self, mine: Mapping[int, T]) -> dict[int, T]:
        """The entries of all the processes."""
        raise NotImplementedError

    def run(self) -> Outcome:
        ranks = range(self.job.ranks)
        inputs = [{r: x[r] for r in self.here} for x in self.job.inputs]
        with np.errstate(all="ignore"):
            results = self.block(self.job.block, inputs, frozenset(ranks))
            effects = list(self.effects)
            seconds = tuple(self.timed(inputs) for _ in range(self.job.repeats))
        return Outcome([[x[r] for r in ranks] for x in map(self.share, results)], effects, seconds)

    def timed(self, inputs: Sequence[Held]) -> float:
        self.share({})  # so that the processes start together
        self.iterations, start = 0, time.perf_counter()
        self.block(self.job.block, inputs, frozenset(range(self.job.ranks)))
        return max(self.share({self.here[0]: time.perf_counter() - start}).values())

    def block(self, block: Block, args: Sequence[Held], active: frozenset[int]) -> list[Held]:
        mine = [r for r in self.here if r in active]
        known = {p: [{r: x[r] for r in mine}] for p, x in zip(block.params, args, strict=True)}
        uses = Counter([*block.results, *(x for value in block.values for x in value.args)])
        for value in block.values:
            if isinstance(value.op, ir.Get):
                known[value] = [known[value.args[0]][value.op.index]]
            elif value not in known:
                known[value] = self.op(value, [known[x][0] for x in value.args], active)
            for x in value.args:
                uses[x] -= 1
                if not uses[x]:
                    del known[x]
        return [known[x][0] for x in block.results]

    def op(self, value: Value, xs: list[Held], active: frozenset[int]) -> list[Held]:
        """The parts of a tuple, or a single tensor."""
        match op := value.op:
            case ir.Barrier():
                return xs
            case ir.Collective():
                return [self.collective(op, value.type, xs[0], active)]
            case ir.Batch():
                pairs = zip(value.type.parts, xs, strict=True)
                return [self.collective(op.each, out, x, active) for out, x in pairs]
            case ir.While():
                return self.loop(op, xs, active)
            case ir.Case():
                return self.branch(op, xs, active)
            case ir.Opaque() if op.effectful and op.spelling not in _WITHOUT_EFFECT:
                return self.effect(op, value, xs, active)
            case ir.Opaque() | ir.OpaqueElementwise():
                return self.opaque(value.head, xs, active)
        return [self.local(value.head, xs, [r for r in self.here if r in active])]

    def local(self, head: Head, xs: list[Held], ranks: Sequence[int]) -> Held:
        op, held = head.op, {}
        positions = op.axes.positions(self.job.ranks) if isinstance(op, ir.Ranked) else None
        done: dict[tuple[int, ...], Array] = {}  # replicas often are the very same array
        for rank in ranks:
            operands = [x[rank] for x in xs]
            position = 0 if positions is None else int(positions[rank])
            if (key := (position, *map(id, operands))) not in done:
                done[key] = self.evaluate(head, position, operands)
            held[rank] = done[key]
        return held

    def evaluate(self, head: Head, position: int, xs: list[Array]) -> Array:
        op, out = head.op, head.type
        if isinstance(op, ir.Ranked):
            result = op.evaluate_at(position, *xs)
        elif isinstance(op, ir.Bilinear) and not self.job.ordered:
            result = op.contract(np.matmul, out, *xs)
        elif isinstance(op, ir.Elementwise) and self.job.ordered:
            # numpy's vectorized functions round differently from those for strided data.
            result = op.evaluate(out, *(np.asarray(x, order="C") for x in xs))
        else:
            result = op.evaluate(out, *xs)
        return np.asarray(result).astype(out.dtype.numpy, copy=False)

    def collective(self, op: ir.Collective, out: ir.Type, x: Held, active: frozenset[int]) -> Held:
        if len(active) < self.job.ranks:
            for group in op.axes.groups(self.job.ranks).tolist():
                if (missing := set(group) - active) and len(missing) < len(group):
                    raise Deadlock(f"rank {min(missing)} never reaches a {op.name} of its group")
        return self.exchange(op, out, x)

    def loop(self, op: ir.While, state: list[Held], active: frozenset[int]) -> list[Held]:
        condition, body = op.regions
        while True:
            going = self.share(self.block(condition, state, active)[0])
            if not (active := frozenset(rank for rank, goes in going.items() if goes)):
                return state
            self.iterations += 1
            if self.iterations > (
                limit := min(MAX_ITERATIONS, self.job.iterations or MAX_ITERATIONS)
            ):
                raise Endless(f"its loops run more than {limit:,} iterations")
            after = self.block(body, state, active)
            state = [old | new for old, new in zip(state, after, strict=True)]

    def branch(self, op: ir.Case, xs: list[Held], active: frozenset[int]) -> list[Held]:
        last = len(op.regions) - 1
        taken = {r: int(i) if 0 <= i < last else last for r, i in self.share(xs[0]).items()}
        results: list[Held] = [{} for _ in op.regions[0].results]
        for index in sorted(set(taken.values())):
            takers = frozenset(rank for rank in active if taken[rank] == index)
            outcome = self.block(op.regions[index], xs[1:], takers)
            results = [old | new for old, new in zip(results, outcome, strict=True)]
        return results

    def effect(
        self, op: ir.Opaque, value: Value, xs: list[Held], active: frozenset[int]
    ) -> list[Held]:
        if op.regions or any(result.is_tensor for result in op.results):
            raise Unsupported(f"what {op.spelling} gives depends on the world outside")
        tensors = [self.share(x) for x, a in zip(xs, value.args, strict=True) if a.type.is_tensor]
        tokens = {rank: np.zeros((), "V1") for rank in sorted(active)}
        self.effects.append(Effect(f"{op.spelling} {op.attributes}", tensors or [tokens]))
        return [{r: tokens[r] for r in self.here if r in active} for _ in op.results]

    def opaque(self, head: Head, xs: list[Held], active: frozenset[int]) -> list[Held]:
        """Hand an op that eqsat does not model to XLA."""
        from eqsat.backends import xla

        ranks, mine = self.job.ranks, [r for r in self.here if r in active]
        params = ir.parameters([ir.Type(x.concrete, x.dtype) for x in head.operands])
        value = head.op(*params)
        block = Block(params, (value,) if value.type.is_tensor else tuple(ir.parts(value)))
        if isinstance(head.op, ir.Opaque) and not self.is_local(head.op):
            if len(active) < ranks:
                raise Unsupported(f"only some ranks reach {head.op.spelling}")
            inputs = [[x[r] for r in range(ranks)] for x in map(self.share, xs)]
            together = xla.run(replace(self.job, block=block, inputs=inputs)).results
            return [{r: result[r] for r in mine} for result in together]
        alone = replace(self.job, block=block, ranks=1)
        each = {r: xla.run(replace(alone, inputs=[[x[r]] for x in xs])).results for r in mine}
        return [{r: each[r][i][0] for r in mine} for i in range(len(block.results))]

    def is_local(self, op: ir.Opaque) -> bool:
        inner = (value.op for region in op.regions for value in region.values)
        return op.local and not any(isinstance(x, ir.OnAxes | ir.Batch | ir.Nested) for x in inner)
