"""One random JAX program, run under ``jax.jit`` and under ``eqsat.jit``."""

import functools
import random
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

import eqsat
from eqsat.formats import eqs
from eqsat.rewrite import Rule
from fuzzing import inputs, oracle
from fuzzing.grammar import random_program
from fuzzing.reference import Rounding
from fuzzing.source import Program
from fuzzing.trial import AMPLE_MEMORY, Outcome, RandomCosts, of_equal_result, search_options

Arrays = list[jax.Array]

REPRICINGS = 3


def trial(seed: int, show: bool = False, rules: Sequence[Rule] = ()) -> Iterator[Outcome]:
    """Yields what it would mean if the process died now, and at last the outcome."""
    yield Outcome("crashed", "while drawing the program")
    program = random_program(seed)
    options = search_options(seed, random.Random(f"options {seed}"), rules)
    if show:
        print(f"# {options['numerics']}\n{program}", flush=True)
    for outcome in _stages(program, options, seed, show):
        yield outcome._replace(traits=(*program.traits, options["numerics"]))


def _stages(program: Program, options: dict[str, Any], seed: int, show: bool) -> Iterator[Outcome]:
    with jax.enable_x64(program.x64):
        sets = {style: inputs.draw(program, style, seed) for style in inputs.STYLES}
        function = program.function()
        yield Outcome("jax.jit fails")
        theirs = _run(jax.jit(function), sets)
        yield Outcome("crashed", "under eqsat.jit")
        ours, said, result = _run_optimized(function, options, sets)
        if result and not result.changed and (others := _repriced(result.input, options, seed)):
            ours, said, result = _run_optimized(function, others, sets)
    if show and result:
        print(f"# {result.rules}\n{eqs.text(result.program.functions)}", flush=True)
    yield Outcome("crashed", "in the fuzzer's own reference")
    if problem := next(_differences(program, sets, theirs, ours), None):
        yield Outcome("different", f"{options['numerics']}, {problem}")
    elif result is None:
        yield Outcome("crashed" if "internal error" in said else "not optimized", said)
    else:
        yield of_equal_result(result)


def _run(function: Callable[..., Any], sets: dict[str, Arrays]) -> dict[str, Arrays]:
    return {style: jax.block_until_ready(function(*arrays)) for style, arrays in sets.items()}


def _run_optimized(
    function: Callable[..., Any], options: dict[str, Any], sets: dict[str, Arrays]
) -> tuple[dict[str, Arrays], str, eqsat.Result | None]:
    """The results; why eqsat fell back on the plain function; and if it did not, its report."""
    optimized = eqsat.jit(function, **options)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", eqsat.NotOptimizedWarning)
        results = _run(optimized, sets)
    said = "; ".join(str(w.message) for w in caught if w.category is eqsat.NotOptimizedWarning)
    return results, said, None if said else optimized.report(*sets["normal"])


def _repriced(program: eqsat.Program, options: dict[str, Any], seed: int) -> dict[str, Any] | None:
    """Options under which the program changes. A search is far cheaper than another program."""
    rng = random.Random(f"prices {seed}")
    for _ in range(REPRICINGS):
        others = options | {"cost": RandomCosts(rng.getrandbits(64)), "memory_limit": AMPLE_MEMORY}
        if eqsat.optimize(program, **others).changed:
            return others
    return None


def _differences(
    program: Program, sets: dict[str, Arrays], theirs: dict[str, Arrays], ours: dict[str, Arrays]
) -> Iterator[str]:
    # Most programs agree bit for bit, so the reference is compiled and run only on demand.
    reference = jax.jit(lambda number, *arrays: program.reference(Rounding(number))(*arrays))

    @functools.cache
    def sample(style: str, number: int) -> Arrays:
        with jax.enable_x64(True):
            arrays = jax.device_put(sets[style], jax.NamedSharding(program.mesh, jax.P()))
            return jax.block_until_ready(reference(np.int32(number), *arrays))

    def sampled(style: str, result: int, number: int) -> np.ndarray:
        return np.asarray(sample(style, number)[result])

    for style in sets:
        for i, value in enumerate(program.results):
            of_result = functools.partial(sampled, style, i)
            if problem := oracle.difference(value, theirs[style][i], ours[style][i], of_result):
                yield f"{style} inputs: {problem}"
