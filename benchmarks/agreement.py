"""Check a folder of workloads on every backend. Exits 1 if anything disagrees.

    python benchmarks/agreement.py ../shared/workloads

Each ``programs/*.small.mlir`` must give the same on numpy as XLA makes of the file itself, and must
equal its optimized form. Each ``traps/NAME.mlir`` must differ from ``NAME.wrong.mlir``.
"""

import sys
from collections import Counter
from pathlib import Path

import numpy as np

import eqsat
from eqsat import ir
from eqsat.backends import BACKENDS
from eqsat.checking import inputs


def gap_to_xla(program: eqsat.Program) -> float:
    """The worst error of a result on numpy, as a share of what its precision allows."""
    f, rng = program.main, np.random.default_rng(0)
    positive, trial = inputs.under_roots(f.body), inputs.Trial("", 0.3, 3)
    xs = [
        inputs.draw(ir.global_type(x.type, layout), trial, rng, i in positive or x.dtype.is_integer)
        for i, (x, layout) in enumerate(zip(f.body.params, f.in_shardings, strict=True))
    ]
    found, expected = (
        [x.astype(float) for x in eqsat.run(program, xs, backend=b)] for b in ("numpy", "xla")
    )
    errors = [abs(a - b).max() / (abs(b).max() or 1) for a, b in zip(found, expected, strict=True)]
    return np.max(errors) / (3e-2 if "f16>" in str(program) else 1e-3)


def main(folder: Path) -> int:
    passed, tried = Counter(), Counter()

    def note(what: str, name: str, holds: bool, detail: object) -> None:
        tried[what] += 1
        passed[what] += holds
        if not holds:
            print(f"{name}: not {what}: {detail}", flush=True)

    for path in sorted(folder.glob("programs/*.small.mlir")):
        program = eqsat.load(path)
        gap = gap_to_xla(program)
        note("the same on numpy and XLA", path.name, bool(gap <= 1), gap)
        optimized, exact = (
            eqsat.load(str(eqsat.optimize(program, numerics=numerics).program))
            for numerics in ("reassociate", "exact")
        )
        verdict = eqsat.check(program, exact, numerics="exact")
        note("bit-identical under exact", path.name, bool(verdict), verdict)
        for backend in BACKENDS:
            verdict = eqsat.check(program, optimized, backend=backend)
            note(f"equal on {backend}", path.name, bool(verdict), verdict)
    for wrong in sorted(folder.glob("traps/*.wrong.mlir")):
        trap = wrong.with_name(wrong.name.replace(".wrong", ""))
        for backend in BACKENDS:
            verdict = eqsat.check(trap, wrong, backend=backend)
            note(f"caught on {backend}", wrong.name, verdict.outcome == "different", verdict)
    for what, count in tried.items():
        print(f"{passed[what]} of {count} {what}")
    return int(not tried or passed != tried)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
