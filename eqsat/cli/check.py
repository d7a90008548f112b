"""Run two programs on the same inputs. Exits 0 if equal, 1 if different, 2 if it cannot tell."""

import argparse
from pathlib import Path

from eqsat.cli import files

EXAMPLE = "eqsat check step.mlir faster.mlir"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", metavar="A")
    parser.add_argument("second", metavar="B")
    parser.add_argument(
        "--backend", choices=("numpy", "mpi", "xla"), default="numpy", help="default: numpy"
    )
    parser.add_argument(
        "--numerics",
        choices=("exact", "reassociate"),
        default="reassociate",
        help="exact compares every bit; reassociate (default) allows sums in another order",
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="of the inputs")
    parser.add_argument("--json", action="store_true", help="print the verdict as one object")
    parser.add_argument(
        "--certificate", metavar="FILE", help="replay this derivation of B from A, and run nothing"
    )
    parser.add_argument(
        "--rules", action="append", metavar="FILE.py", help="your rules that the certificate uses"
    )
    files.add_reading_options(parser)


def run(options: argparse.Namespace) -> int:
    import dataclasses
    import json

    from eqsat.api.execute import check

    a, b = files.read(options.first, options), files.read(options.second, options)
    if options.certificate:
        from eqsat.api.certificates import replay
        from eqsat.api.rules import with_verified

        verdict = replay(
            a,
            b,
            Path(options.certificate),
            numerics=options.numerics,
            rules=with_verified(options.rules) if options.rules else None,
            dims=dict(options.dim),
            mlir_opt=options.mlir_opt,
        )
    else:
        verdict = check(a, b, backend=options.backend, numerics=options.numerics, seed=options.seed)
    print(json.dumps(dataclasses.asdict(verdict)) if options.json else verdict)
    return verdict.exit_code
