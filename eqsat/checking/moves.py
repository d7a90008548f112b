"""Testing a loop move: small loops run on numpy as they are, and as the move leaves them."""

import itertools
import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from eqsat import backends, ir
from eqsat.backends import Job, PerRank
from eqsat.checking.sample_loops import sample_loop
from eqsat.checking.tolerance import differing
from eqsat.errors import EqsatError
from eqsat.formats import eqs
from eqsat.ir import Array, Block, Function, Value
from eqsat.rewrite import LoopMove

_DRAWS = 20  # for each loop that the move should be tested on, since it may apply to few
_ITERATIONS = 2000  # many times what any of the loops runs
_ROUNDING = 1e-3  # of a result's largest element, for a move that reorders sums in f32


class Trial(NamedTuple):
    loops: int  # to which the move applied
    failure: str | None = None
    counterexample: str | None = None  # as .eqs


def try_move(move: LoopMove, examples: int, seed: int = 0) -> Trial:
    rng, tested = random.Random(seed), 0
    drawn = (sample_loop(rng) for _ in range(examples * _DRAWS))
    for function in itertools.chain(_own_examples(move), drawn):
        block = function.body
        loops = [x for x in block.values if isinstance(x.op, ir.While)]
        try:
            offers = [offer.block for loop in loops for offer in move.offers(block, loop)]
            failure = _difference(function, offers, move.exact, rng)
        except EqsatError as problem:
            failure = str(problem).replace(f" move {move.name}:", "")  # the caller names it
        if failure:
            return Trial(tested, failure, eqs.text([function]))
        if offers:
            tested += 1
        if tested == examples:
            break
    if not tested:
        return Trial(0, "it applies to none of the loops that it was tested on; give an example=")
    return Trial(tested)


def _own_examples(move: LoopMove) -> Sequence[Function]:
    if move.example is None:
        return ()
    from eqsat.formats.eqs import parser  # lark is slow to import

    return parser.read(str(move.example), f"the example of move {move.name}", {}).functions


def _difference(
    function: Function, offers: list[Block], exact: bool, rng: random.Random
) -> str | None:
    if not offers:
        return None
    ranks, numbers = function.mesh.size, np.random.default_rng(rng.getrandbits(32))
    inputs = [_input(x, function.mesh, numbers) for x in function.body.params]
    expected, *found = (
        backends.run(Job(block, ranks, inputs, ordered=True, iterations=_ITERATIONS)).results
        for block in (function.body, *offers)
    )
    for results in found:
        for part, (a, b) in enumerate(zip(expected, results, strict=True)):
            if not _close(np.stack(a), np.stack(b)):
                return f"result {part} of a loop changes"
            if exact and differing(np.stack(a), np.stack(b), exact=True).any():
                return f"result {part} of a loop changes in its last bits, so say exact=False"
    return None


def _input(param: Value, mesh: ir.Mesh, numbers: np.random.Generator) -> PerRank:
    """Random, and the same on the ranks over which the parameter is replicated."""
    held = 3 * numbers.standard_normal((mesh.size, *param.type.concrete))
    for axes in mesh.axes.values():
        for group in () if param.varies & axes.mask else axes.groups(mesh.size):
            held[group] = held[group[0]]
    return list(held.astype(param.dtype.numpy))


def _close(a: Array, b: Array) -> bool:
    if a.dtype.kind != "f":
        return np.array_equal(a, b)
    largest = np.max(abs(a), where=np.isfinite(a), initial=0)
    return np.allclose(a, b, rtol=0, atol=_ROUNDING * largest, equal_nan=True)
