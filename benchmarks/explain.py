"""Replay each program's certificate, and time explaining against optimizing.

python -m benchmarks.explain [PATTERN...] [--run]

With --run the programs are small where they can be, and then each step is run against the input.
Times are CPU seconds in one process; optimizing is from text to text.
"""

import argparse
import gc
import statistics
import sys
import time

import eqsat
from benchmarks import harness, workloads
from eqsat.api.execute import fits


def cpu(function, *args):
    gc.collect()  # or one call pays for the garbage of those before it
    start = time.process_time()
    result = function(*args)
    return time.process_time() - start, result


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("patterns", nargs="*")
    parser.add_argument("--run", action="store_true")
    options = parser.parse_args()
    eqsat.optimize(workloads.text("lora_row")).explanation()  # imports are not to be timed
    shares, steps, faults = [], 0, 0
    print(f"{'':24}{'optimize':>9}{'explain':>9}{'replay':>9}{'steps':>7}{'KiB':>7}")
    for name in harness.select(options.patterns):
        text = workloads.text(name, "small" if options.run else "full")
        searching, result = cpu(eqsat.optimize, text)
        writing, written = cpu(str, result.program)
        explaining, _ = cpu(result.explanation)
        certificate = result.certificate()
        replaying, verdict = cpu(eqsat.replay, text, written, certificate)
        runnable = result.steps if options.run and fits(result.input) else []
        verdicts = [verdict, *(eqsat.check(text, x.program) for x in runnable)]
        wrong = [str(x) for x in verdicts if not x]
        if result.steps and result.steps[-1].program != result.program:
            wrong.append("the last step is not the result")
        shares.append(explaining / (searching + writing))
        steps, faults = steps + len(runnable), faults + bool(wrong)
        times = "".join(f"{x:9.2f}" for x in (searching + writing, explaining, replaying))
        print(
            f"{name:24}{times}{len(result.steps):7}{len(certificate) >> 10:7}", *wrong, flush=True
        )
    print(
        f"{len(shares)} programs, {steps} steps run, {faults} faults. Explaining adds"
        f" {statistics.median(shares):.0%} at the median and {max(shares):.0%} at most."
    )
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
