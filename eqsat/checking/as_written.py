"""Two programs run on XLA as their files have them.

Comparing what eqsat read cannot see a fault of its reader or of a partitioner, nor what XLA does
otherwise than numpy, such as dropping a NaN in a collective. This comparison sees those. It runs in
the programs' own precision, so it sees only differences that are well beyond their rounding.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, Self

import ml_dtypes
import numpy as np

from eqsat import backends, ir
from eqsat.backends import Job, Outcome, PerRank, xla
from eqsat.backends.job import Deadlock, Endless, Surroundings
from eqsat.checking import inputs, tolerance
from eqsat.checking.inputs import Trial
from eqsat.checking.pair import Pair
from eqsat.checking.rounding import Shaken, rounds
from eqsat.checking.verdict import Verdict
from eqsat.checking.widen import is_float, widen, widen_array
from eqsat.errors import Unsupported
from eqsat.ir import Array, Function, Value
from eqsat.rewrite.floats import computes

_SUBNORMAL = Trial("subnormal", 1.0, 8, subnormals=0.5)
_TRIALS = (
    inputs.NORMAL,
    Trial("small", 0.1, 64, signed=False),
    Trial("widely ranging integer", 0.3, None),
    inputs.NAN,
    _SUBNORMAL,
)
_STRENGTHS = (1, 1, 2, 2, 4, 4)  # of each shake, in units in the last place
_MARGIN = 4  # times what shaking changes, within which a difference proves nothing
_LAST_PLACES = 8  # by which any element may differ
_FLUSHED = 1e-30  # XLA flushes subnormal terms, which shows in sums that are a little larger


class Written(NamedTuple):
    function: Function
    text: str | None  # without it, what eqsat read is written for XLA
    surroundings: Surroundings

    @classmethod
    def of(cls, program: ir.Program) -> Self:
        return cls(program.main, xla.source(program), xla.surroundings(program))

    def run(self, arguments: Sequence[PerRank]) -> Outcome:
        if self.text is None:
            return xla.run(self.job(arguments))
        return xla.run_source(self.text, self.function, self.surroundings.replicas, arguments)

    def job(self, arguments: Sequence[PerRank]) -> Job:
        f = self.function
        return Job(f.body, f.mesh.size, arguments, surroundings=self.surroundings)


@np.errstate(all="ignore")
def compare_as_written(a: Written, b: Written, seed: int = 0) -> Verdict:
    """Raises ``Unsupported`` if XLA cannot run one of them."""
    pair, only_moved = Pair(a.function, b.function, seed), _only_moved(a.function.body)
    sets = 0
    for trial in _TRIALS:
        if trial is _SUBNORMAL and not any(only_moved):
            continue
        arguments = pair.draw(trial)
        if not all(map(_ends, (a, b), arguments)):
            continue
        run, sets = _Run(pair, (a, b), arguments), sets + 1
        wrong = [
            _unlike(x, y, moved) if moved or trial is not _SUBNORMAL else np.zeros(x.shape, bool)
            for x, y, moved in zip(*run.results, only_moved, strict=True)
        ]
        for i, mask in enumerate(run.beyond_rounding(wrong, only_moved)):
            if mask.any():
                found = Verdict.differ_at(i, mask, run.results[0][i], run.results[1][i])
                return replace(found, reason=f"on XLA, {found.reason}").on_inputs(trial.name)
    if not sets:
        raise Unsupported("it does not end")
    return Verdict("equal", "so do the files as written, on XLA")


def _ends(program: Written, arguments: Sequence[PerRank]) -> bool:
    """numpy notices an endless loop or a deadlock, where XLA would wait for minutes."""
    body = program.function.body
    if inputs.has_open_loop(body) or any(isinstance(x.op, ir.Case) for x in ir.nested_values(body)):
        try:
            backends.run(program.job(arguments))
        except (Deadlock, Endless):
            return False
        except Unsupported:  # XLA runs ops that numpy does not
            pass
    return True


def _only_moved(block: ir.Block) -> list[bool]:
    """For each result, whether no float is computed or compared on the way to it."""
    computed: set[Value] = set()
    for value in block.values:
        regions = value.op.regions if isinstance(value.op, ir.Nested) else ()
        inner = [x for region in regions for x in inputs.all_values(region)]
        if any(map(_may_change_floats, [value, *inner])) or computed.intersection(value.args):
            computed.add(value)
    return [x not in computed for x in block.results]


def _may_change_floats(value: Value) -> bool:
    """Even an op that rounds nothing, such as a comparison, may read a subnormal as zero."""
    reads_elements = computes(value.op) or isinstance(value.op, ir.Batch | ir.Opaque)
    return rounds(value) or (reads_elements and any(x.dtype.is_float for x in value.args))


def _unlike(x: Array, y: Array, only_moved: bool) -> Array:
    if only_moved or not tolerance.is_inexact(x):
        return np.asarray(tolerance.distance(x, y) > 0)
    limits = ml_dtypes.finfo(x.dtype)
    share = min(0.25, _LAST_PLACES * float(limits.eps))
    floor = max(_FLUSHED, _LAST_PLACES * float(limits.smallest_subnormal))
    return np.asarray(tolerance.apart(x, y, share, floor) & ~tolerance.lost(x, y))


class _Run:
    """Both programs on one set of inputs."""

    def __init__(
        self, pair: Pair, programs: Sequence[Written], arguments: Sequence[list[PerRank]]
    ) -> None:
        self.pair, self.programs, self.arguments = pair, programs, arguments
        self.results = [
            pair.stacked(which, program.run(xs))
            for which, (program, xs) in enumerate(zip(programs, arguments, strict=True))
        ]

    def beyond_rounding(self, wrong: list[Array], only_moved: Sequence[bool]) -> list[Array]:
        gaps = list(map(tolerance.distance, *self.results))
        variations = self.variations()
        while any(mask.any() and not moved for mask, moved in zip(wrong, only_moved, strict=True)):
            if (variation := next(variations, None)) is None:
                break
            for i, (plain, varied) in enumerate(zip(*variation, strict=True)):
                if not only_moved[i]:
                    wrong[i] = wrong[i] & (gaps[i] > _MARGIN * tolerance.distance(plain, varied))
        return wrong

    def variations(self) -> Iterator[tuple[list[Array], list[Array]]]:
        """A program's results, and those when it rounds otherwise. The cheapest come first."""
        for seed, strength in enumerate(_STRENGTHS):
            for which, program in enumerate(self.programs):
                unit = strength * _coarsest(program.function.body) * (-1) ** seed
                rng = np.random.default_rng(seed // 2)
                nudged = [_nudged(held, unit, rng) for held in self.arguments[which]]
                yield self.results[which], self.pair.stacked(which, program.run(nudged))
        for which, program in enumerate(self.programs):
            with suppress(Unsupported, Deadlock):  # XLA runs ops that numpy does not
                yield from self.on_numpy(which, program.job(self.arguments[which]))

    def on_numpy(self, which: int, job: Job) -> Iterator[tuple[list[Array], list[Array]]]:
        """Nudging the inputs does not reach every rounding, nor show an overflow."""
        plain = self.pair.stacked(which, backends.run(job))
        wide = [list(map(widen_array, held)) for held in job.inputs]
        double = Job(widen(job.block), job.ranks, wide, surroundings=job.surroundings)
        if which == 0:  # the second may be spared an overflow, but must not add one
            yield plain, self.pair.stacked(which, backends.run(double))
        for seed, strength in enumerate(_STRENGTHS):
            yield plain, self.pair.stacked(which, Shaken(job, (), {}, seed, strength).run())


def _coarsest(block: ir.Block) -> float:
    """The unit in the last place of its least precise float, fp8 aside."""
    dtypes = {x.dtype for x in inputs.all_values(block) if x.dtype.is_float and x.dtype.bits > 8}
    return max((float(ml_dtypes.finfo(dtype.numpy).eps) for dtype in dtypes), default=0.0)


def _nudged(held: PerRank, unit: float, rng: np.random.Generator) -> PerRank:
    """Replicas stay alike."""
    if not is_float(held[0]):
        return held
    factors = 1 + unit * rng.normal(size=held[0].shape)
    return [np.asarray(widen_array(x) * factors).astype(x.dtype) for x in held]
