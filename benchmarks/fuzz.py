"""Optimize random programs under random costs, and check each result against its input.

python benchmarks/fuzz.py --count 10000 --jobs 2    a long run; exits 1 if anything is found
python benchmarks/fuzz.py --count 10000 --kind ir   the same with programs in eqsat's IR
python benchmarks/fuzz.py --start 123 --show        print one program and its result
"""

import argparse
import functools
import os
import sys

from fuzzing import ir_trial, jax_trial, supervisor
from fuzzing.tally import Tally

PROGRESS_EVERY = 500  # programs
TRIALS = {"jax": jax_trial.trial, "ir": ir_trial.trial}
# For the workers. The flags spare LLVM's optimizer, and leave XLA's own passes as they are.
ENVIRONMENT = {
    "JAX_PLATFORMS": "cpu",
    "JAX_NUM_CPU_DEVICES": "8",
    "TF_CPP_MIN_LOG_LEVEL": "2",  # the partitioner warns of every wasteful sharding
    "XLA_FLAGS": "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1",
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kind", choices=TRIALS, default="jax", help="of program")
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=1, help="worker processes")
    parser.add_argument("--show", action="store_true", help="print each program and its result")
    options = parser.parse_args()
    os.environ.update(ENVIRONMENT)
    trial = functools.partial(TRIALS[options.kind], show=options.show)
    seeds = range(options.start, options.start + options.count)
    tally = Tally()
    for done, (seed, outcome) in enumerate(supervisor.outcomes(trial, seeds, options.jobs), 1):
        tally.add(outcome)
        if outcome.is_fault:
            print(f"seed {seed}: FAULT, {outcome.kind}: {outcome.detail}", flush=True)
        elif outcome.detail:
            print(f"seed {seed}: {outcome.kind}: {outcome.detail!r:.300}", flush=True)
        if done % PROGRESS_EVERY == 0 or done == options.count:
            print(tally.headline(), flush=True)
    used = os.times()
    print(f"{tally.table()}\n{used.children_user + used.children_system:.0f} s of CPU in workers")
    return int(tally.faults > 0)


if __name__ == "__main__":
    sys.exit(main())
