"""How much of a file was read, and so what the figures about it are worth."""

from typing import Literal, TypeAlias

from eqsat.errors import Unsupported
from eqsat.ir import Program

Coverage: TypeAlias = Literal["all", "part", "none"]

# Reasons for stopping, in place of "saturated"
NOT_READ, PARTLY_READ = "not read", "partly read"
PART_ONLY = "the figures are only of the part of the program that was read"


def coverage(program: Program) -> Coverage:
    if not program.functions:
        return "none"
    return "all" if program.whole else "part"


def notes(program: Program) -> tuple[str, ...]:
    """What could not be optimized, and why."""
    if coverage(program) == "part":
        return (*program.notes, PART_ONLY)
    if coverage(program) == "none" and not program.notes:
        return ("it has no function that eqsat reads",)
    return tuple(program.notes)


def require_read(program: Program, consequence: str) -> None:
    if coverage(program) == "none":
        why = "; ".join(notes(program))
        raise Unsupported(f"the program was not read, so {consequence} ({why})")
