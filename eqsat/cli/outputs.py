"""The files that a command writes: checked before it starts, and written together at its end."""

import argparse
import os
import sys
from collections.abc import Hashable, Iterable, Iterator, Mapping

from eqsat.api import writing
from eqsat.api.writing import STANDARD_INPUT, STANDARD_OUTPUT, STANDARD_STREAM, identity
from eqsat.cli import interrupt, pricing
from eqsat.errors import EqsatError

_IN_PLACE = "-o", "the input"  # the only output that may replace an input, and that input


def add_option(
    parser: argparse._ActionsContainer,
    *flags: str,
    help: str,
    metavar: str = "FILE",
    default: str | None = None,
) -> None:
    """An option that names a file to write."""
    action = parser.add_argument(*flags, metavar=metavar, default=default, help=help)
    parser.set_defaults(outputs=[*(parser.get_default("outputs") or ()), action])


def refuse_mistakes(options: argparse.Namespace) -> None:
    """An output that cannot be written, or that would replace an input or another output."""
    taken: dict[Hashable, str] = {}
    for flag, path in _outputs(options):
        writing.require_writable(path)
        if path != STANDARD_STREAM and identity(path) == identity(os.devnull):
            continue
        file = identity(STANDARD_OUTPUT if path == STANDARD_STREAM else path)
        if file in taken:
            raise EqsatError(f"{path}: {taken[file]} and {flag} would both write to it")
        taken[file] = flag
        for role, source in _inputs(options):
            read = STANDARD_INPUT if source == STANDARD_STREAM else source
            regular = os.path.isfile(read)  # noqa: PTH113 - a terminal may be both read and written
            if regular and identity(read) == file and (flag, role) != _IN_PLACE:
                raise EqsatError(f"{path}: {flag} would overwrite {role}")


def deliver(
    options: argparse.Namespace, contents: Mapping[str, str | bytes], report: str | None = None
) -> None:
    """Write each path's contents, and print the report. It must be a command's last act.

    What goes to a stream cannot be taken back, so files are replaced only after that.
    """
    data = {path: x.encode() if isinstance(x, str) else x for path, x in contents.items()}
    files: dict[writing.File, bytes] = {}
    for path in data:
        if writing.is_stream(path):
            writing.write(data[path], path)
        else:
            files[path] = data[path]
    if report is not None:
        taken = any(writing.is_standard_output(path) for _, path in _outputs(options))
        try:
            print(report, file=sys.stderr if taken else sys.stdout, flush=True)
        except BrokenPipeError:
            if not files:
                raise
            discard_standard_output()  # `| head` has seen enough, but the files are still wanted
    if files:
        interrupt.ignore()
        writing.replace_all(files)


def discard_standard_output() -> None:
    """After a failure to write to it, or Python would try again as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _outputs(options: argparse.Namespace) -> Iterator[tuple[str, str]]:
    for action in getattr(options, "outputs", ()):
        if (path := getattr(options, action.dest)) is not None:
            yield action.option_strings[0], path


def _inputs(options: argparse.Namespace) -> Iterator[tuple[str, str]]:
    """Each file that the command line has the command read, after what it is."""
    from eqsat.api.models import model_file
    from eqsat.costmodels.profiles import profile_file

    def given(name: str) -> list[str]:
        value = getattr(options, name, None)
        return [value] if isinstance(value, str) else value or []

    def listed(name: str) -> list[str]:
        value = getattr(options, name, None)
        return pricing.names(value) if isinstance(value, list) else given(name)

    paths: dict[str, Iterable[str | None]] = {
        "the input": given("input"),
        "the other program": given("other"),
        "a file of timings": given("timings"),
        "a file of rules": given("rules"),
        "a cost model's file": map(model_file, listed("cost")),
        "a hardware profile": map(profile_file, listed("hardware") + given("base")),
        "mlir-opt": given("mlir_opt"),
    }
    return ((role, path) for role in paths for path in paths[role] if path)
