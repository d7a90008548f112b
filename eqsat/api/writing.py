"""Writing files so that a failure leaves every one of them as it was."""

import contextlib
import errno
import os
import secrets
import shutil
import stat
import sys
from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path
from typing import TypeAlias

from eqsat.errors import EqsatError

File: TypeAlias = str | os.PathLike[str]

STANDARD_STREAM = "-"
STANDARD_INPUT, STANDARD_OUTPUT = 0, 1  # their file descriptors


def write(data: bytes, path: File) -> None:
    """Send the data to a stream, or replace a file with it in one step."""
    with naming(path):
        if is_standard_output(path):
            sys.stdout.flush()
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
        elif is_stream(path):
            Path(path).write_bytes(data)
        else:
            replace_all({path: data})


def replace_all(contents: Mapping[File, bytes]) -> None:
    """Give each regular file its new contents or, if any one fails, none of them."""
    with contextlib.ExitStack() as temporaries, contextlib.ExitStack() as undo:
        drafts = {path: temporaries.enter_context(_draft(path, x)) for path, x in contents.items()}
        written: dict[Hashable, File] = {}
        for number, (path, draft) in enumerate(drafts.items(), 1):
            with naming(path):
                target = _target(path)
                # A file system that ignores case shows two new names to be one only now.
                if (earlier := written.get(identity(target))) is not None:
                    raise EqsatError(f"{path}: it is the same file as {earlier}")
                written[identity(draft)] = path
                if not target.exists():
                    draft.replace(target)
                    undo.callback(target.unlink)
                elif number == len(drafts):  # nothing can fail after it, so it needs no copy
                    draft.replace(target)
                else:
                    old = temporaries.enter_context(_draft(path, target.read_bytes()))
                    shutil.copystat(target, old)
                    draft.replace(target)
                    undo.callback(old.replace, target)
        undo.pop_all()


def require_writable(path: File) -> None:
    """Raise now what writing to ``path`` would raise later."""
    with naming(path):
        if not is_stream(path):
            with _draft(path, b""):
                pass
        elif not is_standard_output(path) and not os.access(path, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))


def is_standard_output(path: File) -> bool:
    """Under any name, such as /dev/stdout or that of the file to which it is redirected."""
    if path == STANDARD_STREAM:
        return True
    return identity(path) == identity(STANDARD_OUTPUT) != identity(os.devnull)


def is_stream(path: File) -> bool:
    """Whether it is written to and not replaced, as a device or a pipe is."""
    if is_standard_output(path):
        return True
    try:
        mode = Path(path).stat().st_mode
    except FileNotFoundError:
        return False
    return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode))


def identity(file: File | int) -> Hashable:
    """The same for all names of one file, whether or not it exists yet."""
    with contextlib.suppress(OSError):
        found = os.stat(file)  # noqa: PTH116 - it also takes a file descriptor
        return found.st_dev, found.st_ino
    if isinstance(file, int):
        return file
    target = _target(file)
    if target != Path(file):  # `missing/../name` may still lead to a file that exists
        return identity(target)
    return identity(target.parent), target.name


@contextlib.contextmanager
def naming(path: File) -> Iterator[None]:
    """Turns the system's errors into ones that name the file."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as problem:
        raise EqsatError(f"{os.fspath(path)[:200]}: {problem.strerror or problem}") from None


def _target(path: File) -> Path:
    """A symbolic link stays, and the file that it leads to is replaced."""
    return Path(os.path.realpath(path))


@contextlib.contextmanager
def _draft(path: File, data: bytes) -> Iterator[Path]:
    """A temporary file with this data, which can be renamed to ``path``."""
    target = _target(path)
    if os.fspath(path).endswith((os.sep, f"{os.sep}.")) or target.is_dir():
        raise EqsatError(f"{os.fspath(path) or repr('')}: it names a directory, not a file")
    draft = target.with_name(f".eqsat-{secrets.token_hex(8)}")
    try:
        with naming(path), draft.open("xb") as file:
            if target.exists():
                target.open("ab").close()  # renaming alone would overwrite a read-only file
                shutil.copymode(target, draft)
            file.write(data)
        yield draft
    finally:
        with contextlib.suppress(OSError):  # it was renamed, or could never be made
            draft.unlink()
