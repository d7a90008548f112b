"""Two functions that are to be compared: their common inputs, and their results side by side."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from eqsat import ir
from eqsat.backends import Job, Outcome, PerRank, shards
from eqsat.backends.job import NO_SURROUNDINGS, Surroundings
from eqsat.checking import inputs, uneven
from eqsat.checking.widen import widen, widen_array
from eqsat.ir import Array, Function, Sharding, Type


@dataclass(frozen=True)
class Subject:
    """A function to compare, and how to run it."""

    function: Function
    exact: bool = False
    backend: str = "numpy"
    surroundings: Surroundings = NO_SURROUNDINGS

    @functools.cached_property
    def block(self) -> ir.Block:
        return self.function.body if self.exact else widen(self.function.body)

    @property
    def ranks(self) -> int:
        return self.function.mesh.size

    def job(self, arguments: Sequence[PerRank]) -> Job:
        if not self.exact:
            arguments = list(map(_widened, arguments))
        return Job(self.block, self.ranks, arguments, self.exact, self.surroundings)


def _widened(held: PerRank) -> PerRank:
    """Replicas stay the same array, which lets the interpreter compute on them once."""
    distinct = {id(x): x for x in held}
    wide = {key: widen_array(x) for key, x in distinct.items()}
    return [wide[id(x)] for x in held]


class Pair:
    def __init__(self, a: Function, b: Function, seed: int) -> None:
        self.a, self.b, self.rng = a, b, np.random.default_rng(abs(seed))
        self.positive = inputs.under_roots(a.body) | inputs.under_roots(b.body)
        self.dtypes = [param.dtype for param in a.body.params]
        self.open_loop = inputs.has_open_loop(a.body) or inputs.has_open_loop(b.body)

    def draw(self, trial: inputs.Trial) -> tuple[list[PerRank], list[PerRank]]:
        """The arguments of each function, in their own types."""
        if self.open_loop and trial.integers is None:
            trial = trial._replace(integers=100)

        lead = self.b if self.a.in_shardings is None else self.a
        ranks = lead.mesh.size
        arguments: tuple[list[PerRank], list[PerRank]] = [], []
        for i, param in enumerate(lead.body.params):
            if lead.in_shardings is None:
                # A parameter may be known to be replicated even so.
                varying = ir.Axes(tuple(d for d in lead.mesh.all.digits if d.mask & param.varies))
                one_per_rank = [(slice(p, p + 1),) for p in range(varying.size)]
                draw = functools.partial(self._stack, param.type, i, varying.size)
                stack = uneven.draw(trial, draw, one_per_rank, i)
                distinct = [stack[p, ...] for p in range(varying.size)]
                for xs in arguments:
                    xs.append([distinct[p] for p in varying.positions(ranks)])
                continue
            type = ir.global_type(param.type, lead.in_shardings[i])
            blocks = shards.blocks(param.type.concrete, lead.in_shardings[i], ranks)
            whole = uneven.draw(trial, functools.partial(self._tensor, type, i), blocks, i)
            for xs, f in zip(arguments, (self.a, self.b), strict=True):
                xs.append(
                    shards.split(whole, (f.in_shardings or lead.in_shardings)[i], f.mesh.size)
                )
        return arguments

    def _tensor(self, type: Type, index: int, trial: inputs.Trial) -> Array:
        if index in self.a.sizes:
            return np.full(type.concrete, int(self.a.sizes[index]), type.dtype.numpy)
        if index in trial.chosen:
            return inputs.choose(type, trial.chosen[index], self.rng)
        return inputs.draw(type, trial, self.rng, trial.in_domain and index in self.positive)

    def _stack(self, type: Type, index: int, count: int, trial: inputs.Trial) -> Array:
        return np.stack([self._tensor(type, index, trial) for _ in range(count)])

    def stacked(self, which: int, outcome: Outcome) -> list[Array]:
        """The results of the first function (0) or the second (1), as the second's ranks hold them.

        The ranks are the first dimension of each.
        """
        if which == 1:
            return [np.stack(held) for held in outcome.results]
        return [np.stack(self._placed(i, held)) for i, held in enumerate(outcome.results)]

    def _placed(self, i: int, held: PerRank) -> PerRank:
        a, b = self.a, self.b
        if a.out_shardings is None or b.out_shardings is None:
            return held
        old, new = a.out_shardings[i], b.out_shardings[i]
        if _places(old, a.mesh.size) == _places(new, b.mesh.size):
            return held
        return shards.split(shards.join(held, old), new, b.mesh.size)


def _places(sharding: Sharding, ranks: int) -> list[tuple[slice, ...]]:
    return shards.blocks((1,) * len(sharding), sharding, ranks)


def signatures_differ(a: Function, b: Function) -> str | None:
    whole = a.in_shardings is not None and b.in_shardings is not None
    if not whole and a.mesh.size != b.mesh.size:
        return f"they are for {a.mesh.size} and {b.mesh.size} ranks"
    for what, first, second in zip(
        ("argument", "result"), _signature(a, whole), _signature(b, whole), strict=True
    ):
        if len(first) != len(second):
            return f"they have {len(first)} and {len(second)} {what}s"
        for index, (x, y) in enumerate(zip(first, second, strict=True)):
            if (x.concrete, x.dtype) != (y.concrete, y.dtype):
                return f"{what} {index} is {x} in the first and {y} in the second"
    return None


def _signature(f: Function, whole: bool) -> Iterator[list[Type]]:
    for values, shardings in ((f.body.params, f.in_shardings), (f.body.results, f.out_shardings)):
        types = [x.type for x in values]
        yield list(map(ir.global_type, types, shardings or ())) if whole else types
