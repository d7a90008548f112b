"""One random program in eqsat's IR, with sides of rules planted in it, judged by ``eqsat.check``.

It reaches rules that no short JAX program does, and holds ``exact`` to every bit of a sum.
"""

import functools
import random
from collections.abc import Iterator, Sequence

import eqsat
from eqsat.checking.programs import random_function
from eqsat.formats import eqs
from eqsat.formats.stablehlo.module import frame_for
from eqsat.rewrite import Rule
from fuzzing.trial import Outcome, of_equal_result, search_options

XLA_EVERY = 50  # seeds


def trial(seed: int, show: bool = False, rules: Sequence[Rule] = ()) -> Iterator[Outcome]:
    """Yields what it would mean if the process died now, and at last the outcome."""
    yield Outcome("crashed")
    yield _outcome(seed, show, rules)


def _outcome(seed: int, show: bool, rules: Sequence[Rule]) -> Outcome:
    rng = random.Random(f"options {seed}")
    route = rng.choice(["stablehlo", "stablehlo", "text", "eqs"])
    options = search_options(seed, rng, rules)
    function, numerics = random_function(seed, options["rules"]), options["numerics"]
    original = eqsat.Program(
        (function,), eqs.EqsFrame() if route == "eqs" else frame_for([function])
    )
    if show:
        print(f"# {route}, {numerics}\n{eqs.text([function])}", flush=True)
    result = eqsat.optimize(eqsat.load(str(original)) if route == "text" else original, **options)
    if show:
        print(f"# {result.rules}\n{eqs.text(result.program.functions)}", flush=True)
    optimized = eqsat.load(str(result.program)) if route == "text" else result.program
    verdicts = [eqsat.check(original, optimized, numerics=numerics, seed=seed)]
    on_xla = functools.partial(eqsat.check, original, backend="xla", seed=seed)
    if seed % XLA_EVERY == 0 and "(xla)" in on_xla(original).reason:
        verdicts.append(on_xla(optimized))
        if verdicts[-1].outcome == "cannot tell" and "XLA" in verdicts[-1].reason:
            return Outcome("unrunnable", f"XLA runs only the input: {verdicts[-1].reason}")
    for verdict in verdicts:
        if verdict.outcome == "different":
            return Outcome("different", f"{numerics}: {verdict.reason}")
    outcome = of_equal_result(result)
    if not all(verdicts) and not outcome.is_fault:
        outcome = Outcome("cannot tell")
    return outcome._replace(traits=(route, numerics))
