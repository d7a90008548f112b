"""Files of several modules with ``// -----`` between them, as MLIR's tests are written."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from eqsat.errors import EqsatError
from eqsat.ir import Function, Program, Target

MARKER = re.compile(r"^(// -----[ \t]*(?:\r?\n|\Z))", re.MULTILINE)


@dataclass(frozen=True)
class SplitFrame:
    pieces: tuple[Program | str, ...]  # a string is a marker, or a piece of only comments

    @property
    def programs(self) -> list[Program]:
        return [piece for piece in self.pieces if isinstance(piece, Program)]

    @property
    def format(self) -> str:
        return Counter(p.frame.format for p in self.programs).most_common(1)[0][0]

    @property
    def target(self) -> Target:
        return next(p.frame.target for p in self.programs if p.frame.format == self.format)

    def filled(self, functions: tuple[Function, ...]) -> Iterator[Program | str]:
        """The pieces, with these functions in place of their own."""
        rest = iter(functions)
        for piece in self.pieces:
            if isinstance(piece, str):
                yield piece
            else:
                own = [replace(next(rest), name=old.name) for old in piece.functions]
                yield piece.with_functions(*own)

    def write(self, functions: tuple[Function, ...]) -> str:
        *texts, last = map(str, self.filled(functions))
        return "".join(text.removesuffix("\n") + "\n" for text in texts if text) + last


def read(text: str, read_piece: Callable[[str], Program | None]) -> Program | None:
    pieces, lines = list[Program | str](), 0
    for piece in MARKER.split(text):
        try:
            pieces.append(read_piece(piece) or piece)
        except EqsatError:
            read_piece("\n" * lines + piece)  # the same error, at its line in the whole file
            raise
        lines += piece.count("\n")
    return join(SplitFrame(tuple(pieces)))


def join(frame: SplitFrame) -> Program | None:
    """One program with every piece's functions. Those that share a name are numbered."""
    if not (programs := frame.programs):
        return None
    functions = [function for program in programs for function in program.functions]
    uses, numbers = Counter(function.name for function in functions), itertools.count(1)
    named = (
        replace(f, name=f"{f.name}.{next(numbers)}") if uses[f.name] > 1 else f for f in functions
    )
    notes = dict.fromkeys(note for program in programs for note in program.notes)
    return Program(tuple(named), frame, all(program.whole for program in programs), tuple(notes))
