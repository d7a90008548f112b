"""Does a calibrated model order programs as two MPI ranks on this machine do?

Run it on an idle machine: python benchmarks/mpi_rank_correlation.py
"""

import itertools
import statistics
import sys

import eqsat
from eqsat import ir
from eqsat.api.measure import time_us

RANKS, PASSES, TARGET = 2, 5, 0.9
MESH = eqsat.Mesh.of(x=RANKS)
X = MESH["x"]

# Each family is a set of equal programs over a, b: [rows, 256] and w: [256, 32].
FAMILIES = {
    "keep a slice": {
        "reduce, slice": lambda a, b, w: ir.all_slice(ir.all_reduce(a, X), X, 0),
        "reduce_scatter": lambda a, b, w: ir.reduce_scatter(a, X, 0),
    },
    "add two sums": {
        "reduce each": lambda a, b, w: ir.all_reduce(a, X) + ir.all_reduce(b, X),
        "reduce once": lambda a, b, w: ir.all_reduce(a + b, X),
    },
    "project a sum": {
        "reduce first": lambda a, b, w: ir.all_reduce(a, X) @ w,
        "reduce last": lambda a, b, w: ir.all_reduce(a @ w, X),
    },
    "project rows": {
        "gather first": lambda a, b, w: ir.all_gather(a, X, 0) @ w,
        "gather last": lambda a, b, w: ir.all_gather(a @ w, X, 0),
    },
    "reshard": {
        "gather, slice": lambda a, b, w: ir.all_slice(ir.all_gather(a, X, 0), X, 1),
        "all_to_all": lambda a, b, w: ir.all_to_all(a, X, 1, 0),
    },
}
ROWS = (192, 768, 3072)  # none gives a size that the calibration times


def ranked(numbers):
    return [sum(y < x for y in numbers) + numbers.count(x) / 2 for x in numbers]


def main():
    calibration = eqsat.calibrate(mpi=RANKS)
    print(calibration, end="\n\n")
    programs = {}
    for rows, (family, forms) in itertools.product(ROWS, FAMILIES.items()):
        types = [f"f32[{rows}, 256]"] * 2 + ["f32[256, 32] replicated(x)"]
        for form, body in forms.items():
            programs[rows, family, form] = eqsat.build(MESH, *types)(body)
    passes = [[time_us(x.main.body, RANKS) for x in programs.values()] for _ in range(PASSES)]
    measured = [statistics.median(times) for times in zip(*passes, strict=True)]
    modelled = [eqsat.price(x, hardware=calibration.hardware).time_us for x in programs.values()]
    print(f"{'rows':>5}  {'program':32}{'modelled us':>12}{'measured us':>12}")
    for (rows, family, form), model, time in zip(programs, modelled, measured, strict=True):
        print(f"{rows:5}  {f'{family}: {form}':32}{model:12.0f}{time:12.0f}")
    correlation = statistics.correlation(ranked(modelled), ranked(measured))
    pairs = range(0, len(programs), 2)
    agreed = sum((modelled[i] < modelled[i + 1]) == (measured[i] < measured[i + 1]) for i in pairs)
    print(f"\nSpearman's rank correlation over {len(programs)} programs: {correlation:.3f}")
    print(f"pairs of equal programs put in the measured order: {agreed} of {len(pairs)}")
    return int(correlation < TARGET)


if __name__ == "__main__":
    sys.exit(main())
