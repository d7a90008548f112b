"""Compare XLA(eqsat(p)) with XLA(p) on the benchmark programs, for H100s. Needs the h100 extra.

Both are compiled by XLA's GPU pipeline with default flags. The compiled modules are priced by the
ring model on the h100 profile, with nothing overlapped, so the times are modelled. Peak memory is
XLA's own figure. A gain above 1 is in eqsat's favour.
"""

import argparse
import statistics

import eqsat
from benchmarks import harness, workloads

CAP = 8  # no one program counts for more in a mean
COLUMNS = {"comm_us": "communication", "time_us": "step", "peak_bytes": "peak memory"}


def gains(name):
    result = eqsat.optimize(workloads.text(name))
    before = harness.compile_for_h100(result.input).cost
    after = harness.compile_for_h100(result.program).cost if result.changed else before
    # With a microsecond added, a program left with no communication has a finite gain.
    return [(getattr(before, key) + 1) / (getattr(after, key) + 1) for key in COLUMNS]


def show(label, ratios):
    print(f"{label:30}" + "".join(f"{ratio:14.2f}x" for ratio in ratios), flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gains", description=__doc__)
    parser.add_argument("patterns", nargs="*", help="programs, such as 'auto_*'; default: all")
    names = harness.select(parser.parse_args().patterns)
    print(f"{'gain over XLA alone':30}" + "".join(f"{label:>15}" for label in COLUMNS.values()))
    groups = {}
    for name in names:
        show(name, row := gains(name))
        groups.setdefault("extra " * name.startswith("extra_"), []).append(row)
    print(f"\ngeometric means, each gain capped at {CAP}x")
    for group, rows in groups.items():
        columns = zip(*rows, strict=True)
        means = (statistics.geometric_mean(min(x, CAP) for x in column) for column in columns)
        show(f"{len(rows)} {group}programs", means)


if __name__ == "__main__":
    main()
