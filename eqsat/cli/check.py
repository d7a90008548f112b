"""Run two programs on the same inputs. Exits 0 if equal, 1 if different, 2 if it cannot tell."""

import argparse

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
    files.add_reading_options(parser)


def run(options: argparse.Namespace) -> int:
    import dataclasses
    import json

    from eqsat.api.execute import check

    a, b = files.read(options.first, options), files.read(options.second, options)
    verdict = check(a, b, backend=options.backend, numerics=options.numerics, seed=options.seed)
    print(json.dumps(dataclasses.asdict(verdict)) if options.json else verdict)
    return verdict.exit_code
