"""The numbers at which an input brings a decision to its threshold.

If each input is filled with one number, so is nearly every value. A model of the program on those
numbers costs one small numpy call for each op, and tries thousands of fillings at once. What it
finds is only a guess: the branches that count are those of a real run.
"""

import itertools
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import ml_dtypes
import numpy as np

from eqsat import ir
from eqsat.checking.branches.decisions import Decision, Path, Site
from eqsat.ir import Array, Block, DType, Type, Value, loops

_POWERS = 2.0 ** np.arange(-126, 128)
_GRID = np.concatenate([-_POWERS[::-1], [0.0], _POWERS])
_SPLIT, _ROUNDS = 64, 9  # of a bracket, which ends as narrow as double precision allows
_MOST_PARAMS, _MOST_CROSSINGS, _MOST_TRIPS = 6, 3, 64


class Aim(NamedTuple):
    """A threshold is met if the ``moved`` parameters are all ``number``, and the ``held`` 1."""

    site: Site
    moved: frozenset[int]
    held: frozenset[int]
    number: float


def aims(block: Block, wanted: Collection[Decision]) -> list[Aim]:
    """For each decision, fillings at which its operands meet."""
    choices = {decision.site: _choices(decision) for decision in wanted}
    distinct = list(dict.fromkeys(moved for each in choices.values() for moved in each))
    gaps = _Model(block, choices.keys(), distinct, np.tile(_GRID, (len(distinct), 1))).gaps
    brackets = [
        (decision, moved, gap, _GRID[at], _GRID[at + 1])
        for decision in wanted
        for moved in choices[decision.site]
        for gap, signs in enumerate(gaps[decision.site])
        for at in _crossings(signs[distinct.index(moved)])
    ]
    if not brackets:
        return []
    decisions, moves, numbers, low, high = map(list, zip(*brackets, strict=True))
    for _ in range(_ROUNDS):
        points = np.linspace(low, high, _SPLIT + 1, axis=1)
        gaps = _Model(block, choices.keys(), moves, points).gaps
        for i, (decision, gap) in enumerate(zip(decisions, numbers, strict=True)):
            signs = gaps[decision.site][gap][i]
            at = max(1, int(np.argmax(signs != signs[0])))
            low[i], high[i] = points[i, at - 1], points[i, at]
    found = zip(decisions, moves, high, strict=True)
    return list(
        dict.fromkeys(Aim(d.site, moved, d.params - moved, _short(x)) for d, moved, x in found)
    )


def _short(number: float) -> float:
    """Without the last digits, which are the search's own rounding."""
    return 0.0 if abs(number) < _POWERS[0] else float(f"{number:.15g}")


def _choices(decision: Decision) -> list[frozenset[int]]:
    """The parameters to move together: all of them, or one."""
    alone = [frozenset({i}) for i in sorted(decision.params)[:_MOST_PARAMS]]
    return list(dict.fromkeys([decision.params, *alone]))


def _crossings(signs: Array) -> list[int]:
    """Where on the grid the sign changes, the smallest numbers first."""
    places = np.flatnonzero(abs(np.diff(signs)) > 0).tolist()
    return sorted(places, key=lambda at: abs(_GRID[at]))[:_MOST_CROSSINGS]


class _Model:
    """Row ``i`` of every value is for filling the parameters ``moves[i]`` with ``numbers[i]``."""

    def __init__(
        self, block: Block, sites: Collection[Site], moves: list[frozenset[int]], numbers: Array
    ) -> None:
        self.sites, self.shape = sites, numbers.shape
        # The sign of each difference of operands: when first reached, and then when last reached.
        self.gaps = defaultdict[Site, list[Array]](list)
        args = [
            nearest(np.where([[i in moved] for moved in moves], numbers, 1.0), param.dtype)
            for i, param in enumerate(block.params)
        ]
        with np.errstate(all="ignore"):
            self.block(block, (), args)

    def block(self, block: Block, path: Path, args: Sequence[Array]) -> list[Array]:
        known = {param: [x] for param, x in zip(block.params, args, strict=True)}
        for value in block.values:
            if isinstance(value.op, ir.Get):
                known[value] = [known[value.args[0]][value.op.index]]
            elif value not in known:
                xs = [known[x][0] for x in value.args]
                known[value] = self.op(value, path, xs)
                if (site := Site(path, value)) in self.sites:
                    now = [np.broadcast_to(sign, self.shape) for sign in _signs(value, xs)]
                    self.gaps[site] = self.gaps[site][: len(now)] + now
        return [known[x][0] for x in block.results]

    def op(self, value: Value, path: Path, xs: list[Array]) -> list[Array]:
        match op := value.op:
            case ir.Barrier():
                return xs
            case ir.Batch():
                return [_filling(op.each(arg), [x]) for arg, x in zip(value.args, xs, strict=True)]
            case ir.While():
                counter = loops.counter(value)
                for _ in range(min(counter.trips, _MOST_TRIPS) if counter else 1):
                    self.block(op.regions[0], (*path, (value, 0)), xs)
                    xs = self.block(op.regions[1], (*path, (value, 1)), xs)
                return xs
            case ir.Case():
                regions = enumerate(op.regions)
                each = [self.block(block, (*path, (value, i)), xs[1:]) for i, block in regions]
                chosen = [xs[0] == i for i in range(len(each) - 1)] + [np.array(True)]
                return [np.select(chosen, x, x[-1]) for x in zip(*each, strict=True)]
            case ir.Opaque():
                return [_like(type, xs) for type in op.results]
        return [_filling(value, xs)]


def _filling(value: Value, xs: list[Array]) -> Array:
    """The number that fills a value whose operands are filled with ``xs``."""
    op, dtype = value.op, value.dtype
    result: Array
    if isinstance(op, ir.Constant) and op.elements.size:
        result = op.elements[-1]
    elif isinstance(op, ir.Ranked | ir.Iota) and not xs:
        result = np.zeros(())
    elif isinstance(op, ir.Elementwise) and not isinstance(op, ir.OpaqueElementwise):
        result = op.evaluate(value.type, *np.broadcast_arrays(*xs))
    elif isinstance(op, ir.Bilinear):
        terms = op.flops(value.type, *value.head.operands) // max(1, 2 * value.type.elements)
        result = xs[0].astype(np.float64) * xs[1].astype(np.float64) * terms
    elif isinstance(op, ir.Reduce) and op.reducer is ir.SUM:
        terms = value.args[0].type.elements // max(1, value.type.elements)
        result = xs[0].astype(np.float64) * terms
    elif isinstance(op, ir.Reducing) and op.reducer is ir.SUM:
        result = xs[0].astype(np.float64) * op.axes.size
    else:
        result = _like(value.type, xs)
    return np.asarray(result).astype(dtype.numpy, copy=False)


def _like(type: Type, xs: list[Array]) -> Array:
    """An operand that the op may be moving, by choice one that follows the inputs."""
    fitting = [x for x in xs if x.dtype == type.dtype.numpy]
    return max(fitting, key=np.ndim) if fitting else np.zeros((), type.dtype.numpy)


def _signs(value: Value, xs: list[Array]) -> list[Array]:
    """Of each difference whose sign decides the branch. It is NaN where there is none."""
    if isinstance(value.op, ir.Compare | ir.Maximum | ir.Minimum | ir.Clamp):
        pairs = list(itertools.pairwise(xs))
    elif isinstance(value.op, ir.Case):
        pairs = [(xs[0], np.array(i)) for i in range(len(value.op.regions))]
    elif isinstance(value.op, ir.Abs | ir.Sign):
        pairs = [(xs[0], np.zeros_like(xs[0]))]
    else:
        pairs = []
    return [np.select([x < y, x == y, x > y], [-1.0, 0.0, 1.0], np.nan) for x, y in pairs]


def nearest(numbers: Array, dtype: DType) -> Array:
    """The nearest numbers that a type holds."""
    if dtype.is_float:
        top = float(ml_dtypes.finfo(dtype.numpy).max)
        return np.clip(numbers, -top, top).astype(dtype.numpy)
    if dtype.is_integer:
        with np.errstate(invalid="ignore"):
            return ir.Convert(dtype).evaluate(Type((), dtype), np.rint(numbers))
    return numbers > 0 if dtype is ir.BOOL else np.zeros(numbers.shape, dtype.numpy)
