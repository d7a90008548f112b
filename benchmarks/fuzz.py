"""Optimize random programs under random costs, and check each result against its input.

python benchmarks/fuzz.py --count 20000          a long run; exits 1 if anything is found
python benchmarks/fuzz.py --start 123 --show     print one program and its result
"""

import argparse
import functools
import random
import sys
import time
import traceback
from collections import Counter
from collections.abc import Sequence

import eqsat
from eqsat.checking.programs import random_function
from eqsat.cost import CostModel, Transfer, Work
from eqsat.formats import eqs
from eqsat.formats.stablehlo.module import frame_for
from eqsat.rewrite import Rule
from eqsat.rules import builtin

XLA_EVERY = 50  # seeds


class RandomCosts(CostModel):
    """Prices that have little to do with hardware, so that odd corners of the e-graph win."""

    name = "random"

    def __init__(self, seed: int) -> None:
        self.seed, self.prices = seed, {}
        self.kernel = random.Random(seed).choice([0.001, 0.01, 0.3])

    def time(self, work: Work) -> float:
        kind = repr(work.op) if isinstance(work, Transfer) else "kernel"
        if kind not in self.prices:
            rng = random.Random(f"{self.seed} {kind}")
            self.prices[kind] = rng.lognormvariate(4, 2), rng.lognormvariate(0, 2)
        launch, byte = self.prices[kind]
        if isinstance(work, Transfer):
            return launch + byte * work.bytes
        return self.kernel * (launch * work.launches + byte * (work.bytes + work.matrix_flops))


def trial(seed: int, show: bool = False, rules: Sequence[Rule] = ()) -> tuple[str, str | None]:
    """What became of one program, and the fault if there was one."""
    rng, rules = random.Random(f"options {seed}"), rules or builtin()
    function = random_function(seed, rules)
    route = rng.choice(["stablehlo", "stablehlo", "text", "eqs"])
    numerics = rng.choice(["exact", "reassociate", "reassociate"])
    original = eqsat.Program(
        (function,), eqs.EqsFrame() if route == "eqs" else frame_for([function])
    )
    if show:
        print(f"# {route}, {numerics}\n{eqs.text([function])}")
    result = eqsat.optimize(
        eqsat.load(str(original)) if route == "text" else original,
        cost=RandomCosts(seed),
        numerics=numerics,
        rules=rules,
        memory_limit=rng.choice([None, 1 << 40, 1 << 40]),
    )
    if show:
        print(f"# {result.rules}\n{eqs.text(result.program.functions)}")
    if result.after.objective > result.before.objective * (1 + 1e-6):
        return "dearer", f"the cost rose from {result.before} to {result.after}"
    optimized = eqsat.load(str(result.program)) if route == "text" else result.program
    verdicts = [eqsat.check(original, optimized, numerics=numerics, seed=seed)]
    on_xla = functools.partial(eqsat.check, original, backend="xla", seed=seed)
    if seed % XLA_EVERY == 0 and "(xla)" in on_xla(original).reason:
        verdicts.append(on_xla(optimized))
        if "XLA" in verdicts[-1].reason:
            return "unrunnable", f"XLA runs only the input: {verdicts[-1].reason}"
    for verdict in verdicts:
        if verdict.outcome == "different":
            return "different", f"{numerics}: {verdict.reason}"
    if not all(verdicts):
        return "cannot tell", None
    return "rewritten and equal" if result.changed else "unchanged", None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1)
    parser.add_argument("--show", action="store_true")
    options = parser.parse_args()
    outcomes, faults = Counter(), 0
    for done, seed in enumerate(range(options.start, options.start + options.count), 1):
        try:
            outcome, fault = trial(seed, options.show)
        except Exception:
            outcome, fault = "crashed", traceback.format_exc(limit=-3)
        outcomes[outcome] += 1
        if fault:
            faults += 1
            print(f"seed {seed}: {fault}", flush=True)
        if done % 500 == 0 or done == options.count:
            print(
                f"{done} programs, {time.process_time():.0f} s of CPU: {dict(outcomes)}", flush=True
            )
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
