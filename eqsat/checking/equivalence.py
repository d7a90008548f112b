"""Whether two programs compute the same, judged by running both."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from eqsat import backends, ir
from eqsat.backends import Job, Outcome, PerRank, shards
from eqsat.backends.job import NO_SURROUNDINGS, Deadlock, Surroundings
from eqsat.backends.size import too_large
from eqsat.checking import inputs, tolerance
from eqsat.checking.widen import is_float, widen, widen_array
from eqsat.errors import Unsupported
from eqsat.ir import Array, Function, Sharding, Type

_SHAKES = 6
_MARGIN = 10  # times what shaking changes, within which a difference proves nothing


@dataclass(frozen=True)
class Verdict:
    """True only if the programs are equal. For different results, says where they first differ."""

    outcome: Literal["equal", "different", "cannot tell"]
    reason: str
    function: str | None = None
    result: int | None = None
    rank: int | None = None
    index: tuple[int, ...] | None = None  # in the rank's own block

    @property
    def exit_code(self) -> int:
        return ("equal", "different", "cannot tell").index(self.outcome)

    def __bool__(self) -> bool:
        return self.outcome == "equal"

    def __str__(self) -> str:
        return f"{self.outcome}: {self.reason}"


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
        return Job(self.block, self.ranks, arguments, self.exact, self.surroundings)


def compare(a: Subject, b: Subject, seed: int = 0) -> Verdict:
    if why := _signatures_differ(a.function, b.function):
        return Verdict("different", why)
    try:
        if why := too_large(a.function, a.exact) or too_large(b.function, b.exact):
            raise Unsupported(f"too large to run: {why}")
        verdict = _Comparison(a, b, seed).verdict()
    except Unsupported as problem:
        verdict = Verdict("cannot tell", str(problem))
    if verdict.outcome == "cannot tell" and (a.function, a.surroundings) == (
        b.function,
        b.surroundings,
    ):
        return Verdict("equal", "they are the same program")
    if verdict.outcome == "different" and a.exact and a.backend != "numpy":
        close = compare(replace(a, exact=False), replace(b, exact=False), seed)
        if close.outcome != "different":
            why = f"{verdict.reason}, but {a.backend} sums in an order of its own; try numpy"
            return Verdict("cannot tell", why)
    return verdict


def _signatures_differ(a: Function, b: Function) -> str | None:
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


class _Comparison:
    def __init__(self, a: Subject, b: Subject, seed: int) -> None:
        self.a, self.b, self.rng = a, b, np.random.default_rng(abs(seed))
        self.positive = inputs.under_roots(a.function.body)
        self.open_loop = any(inputs.has_open_loop(x.function.body) for x in (a, b))
        self.unstable: set[inputs.Trial] = set()  # on which rounding decides a result
        self.unsettled = set(range(len(a.block.results)))

    def verdict(self) -> Verdict:
        a, b = self.a, self.b
        trials = inputs.TRIALS + (inputs.SPECIAL,) * (a.exact and not self.open_loop)
        for trial in trials:
            if self.open_loop and trial.integers is None:
                trial = trial._replace(integers=100)
            first, second = (x.job(xs) for x, xs in zip((a, b), self.draw(trial), strict=True))
            try:
                expected = backends.run(first, a.backend)
            except Deadlock as hang:
                raise Unsupported(f"the first would hang: {hang}") from None
            try:
                found = backends.run(second, b.backend)
            except Deadlock as hang:
                return Verdict("different", f"the second would hang: {hang}")
            if (verdict := self.judge(trial, first, expected, found)) is not None:
                return replace(verdict, reason=f"{verdict.reason} ({trial.name} inputs)")
        if self.unsettled:
            why = f"result {min(self.unsettled)} is never a number, or never stable under rounding"
            return Verdict("cannot tell", why)
        how = "bit for bit" if a.exact else f"within {tolerance.TOLERANCE:g} in double precision"
        where = f"{b.ranks} rank{'s' * (b.ranks > 1)} ({b.backend})"
        but = f"; in {len(self.unstable)}, a result that rounding decides is left out"
        agree = f"{len(trials)} sets of inputs agree {how}, on {where}"
        return Verdict("equal", agree + but * bool(self.unstable))

    def draw(self, trial: inputs.Trial) -> tuple[list[PerRank], list[PerRank]]:
        """The arguments of each function."""

        def tensor(type: Type, index: int) -> Array:
            if index in self.a.function.sizes:
                return np.full(type.concrete, int(self.a.function.sizes[index]), type.dtype.numpy)
            x = inputs.draw(type, trial, self.rng, index in self.positive)
            return x if self.a.exact else widen_array(x)

        both = self.a.function, self.b.function
        lead = both[self.a.function.in_shardings is None]
        arguments: tuple[list[PerRank], list[PerRank]] = [], []
        for i, param in enumerate(lead.body.params):
            if lead.in_shardings is None:
                # A parameter may be known to be replicated even so.
                varying = ir.Axes(tuple(d for d in lead.mesh.all.digits if d.mask & param.varies))
                distinct = [tensor(param.type, i) for _ in range(varying.size)]
                for xs in arguments:
                    xs.append([distinct[p] for p in varying.positions(lead.mesh.size)])
                continue
            whole = tensor(ir.global_type(param.type, lead.in_shardings[i]), i)
            for xs, f in zip(arguments, both, strict=True):
                xs.append(
                    shards.split(whole, (f.in_shardings or lead.in_shardings)[i], f.mesh.size)
                )
        return arguments

    def judge(
        self, trial: inputs.Trial, job: Job, expected: Outcome, found: Outcome
    ) -> Verdict | None:
        shaken: list[Outcome] = []
        for i, (first, second) in enumerate(zip(expected.results, found.results, strict=True)):
            wanted = self.placed(i, first)
            wrong = [
                tolerance.differing(*xy, self.a.exact) for xy in zip(wanted, second, strict=True)
            ]
            rank = next((rank for rank, mask in enumerate(wrong) if mask.any()), None)
            if rank is None:
                if any(not x.size or not is_float(x) or not np.isnan(x).all() for x in first):
                    self.unsettled.discard(i)
                continue
            if not self.a.exact:
                shaken = shaken or [tolerance.shaken(job, seed) for seed in range(_SHAKES)]
                noise = max(max(map(tolerance.distance, first, x.results[i])) for x in shaken)
                if max(map(tolerance.distance, wanted, second)) <= _MARGIN * noise:
                    if noise < tolerance.TOLERANCE:  # terms that cancel leave only their rounding
                        self.unsettled.discard(i)
                    else:
                        self.unstable.add(trial)
                    continue
            index = tuple(np.argwhere(wrong[rank])[0].tolist())
            x, y = (widen_array(x[rank])[index].item() for x in (wanted, second))
            reason = (
                f"result {i}, rank {rank}, index {list(index)}: {x} in the first, {y} in the second"
            )
            return Verdict("different", reason, None, i, rank, index)
        return self.judge_effects(expected.effects, found.effects)

    def placed(self, i: int, held: PerRank) -> PerRank:
        """What each rank of the second function should hold, given the first's result ``i``."""
        a, b = self.a.function, self.b.function
        if a.out_shardings is None or b.out_shardings is None:
            return held
        old, new = a.out_shardings[i], b.out_shardings[i]
        if _places(old, a.mesh.size) == _places(new, b.mesh.size):
            return held
        return shards.split(shards.join(held, old), new, b.mesh.size)

    def judge_effects(
        self, expected: Sequence[backends.Effect], found: Sequence[backends.Effect]
    ) -> Verdict | None:
        if [e.op for e in expected] != [e.op for e in found]:
            return Verdict("different", "they have other side effects, or in another order")
        for number, (first, second) in enumerate(zip(expected, found, strict=True)):
            shapes = (
                [{r: x.shape for r, x in held.items()} for held in e.operands]
                for e in (first, second)
            )
            if next(shapes) != next(shapes) or any(
                tolerance.differing(x[rank], y[rank], self.a.exact).any()
                for x, y in zip(first.operands, second.operands, strict=True)
                for rank in x
            ):
                return Verdict("different", f"side effect {number} is given other values")
        return None


def _places(sharding: Sharding, ranks: int) -> list[tuple[slice, ...]]:
    return shards.blocks((1,) * len(sharding), sharding, ranks)
