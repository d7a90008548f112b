"""The ``eqsat`` command.

Each subcommand is a module here with a docstring (its help), ``EXAMPLE``, ``configure(parser)`` and
``run(options)``. They import the rest of eqsat inside ``run``, so that help is quick. One that
writes files names them with ``outputs.add_option``, and ends in ``outputs.deliver``.
"""

import argparse
import atexit
import gc
import importlib
import sys
from collections.abc import Sequence

from eqsat import __version__
from eqsat.cli import files, interrupt, outputs
from eqsat.errors import EqsatError

COMMANDS = (
    "optimize",
    "explain",
    "cost",
    "compare",
    "calibrate",
    "convert",
    "check",
    "rules",
    "verify",
    "example",
)


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="eqsat", description="A superoptimizer for sharded tensor programs."
    )
    top.add_argument("--version", action="version", version=f"eqsat {__version__}")
    commands = top.add_subparsers(required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        summary, example = module.__doc__, f"example: {module.EXAMPLE}"
        command = commands.add_parser(name, help=summary, description=summary, epilog=example)
        module.configure(command)
        command.set_defaults(run=module.run, command=command)
    return top


def main(arguments: Sequence[str] | None = None) -> int:
    options, unknown = parser().parse_known_args(arguments)
    if unknown:  # argparse would show the usage of eqsat, which lacks the command's options
        options.command.error(f"unrecognized arguments: {' '.join(unknown)}")
    if arguments is None:
        # The process ends with the command, so collecting cyclic garbage is rarely worth its time.
        # The search of a 32-layer model keeps 1.3 million objects.
        gc.set_threshold(10_000_000)
        atexit.register(gc.freeze)
        interrupt.watch()
    try:
        files.start_worker(options)
        outputs.refuse_mistakes(options)
        status = int(options.run(options))
        print(end="", flush=True)  # so that a failure to write is caught here
        return status
    except EqsatError as problem:
        print(f"eqsat: {problem}", file=sys.stderr)
        return 2
    except OSError as problem:
        outputs.discard_standard_output()
        if isinstance(problem, BrokenPipeError):  # as in `eqsat ... | head`
            return 141
        print(f"eqsat: {problem}", file=sys.stderr)
        return 2
    except MemoryError:
        print("eqsat: there is not enough memory for this input", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return interrupt.STATUS
    except Exception:
        if not interrupt.pressed.is_set():
            raise
        return interrupt.STATUS
