"""How much of a file was read, and so what the figures about it are worth."""

import re
from collections.abc import Iterable
from typing import Literal, TypeAlias

from eqsat.errors import Unsupported
from eqsat.ir import Opaque, Program, Type, nested_values

Coverage: TypeAlias = Literal["all", "part", "none"]

# Reasons for stopping, in place of "saturated"
NOT_READ, PARTLY_READ = "not read", "partly read"
PART_ONLY = "the figures are only of the part of the program that was read"
_GROUPS = re.compile("replica_groups|source_target_pairs|grid_axes")


def coverage(program: Program) -> Coverage:
    if not program.functions:
        return "none"
    return "all" if program.whole and not _unpriced(program) else "part"


def notes(program: Program) -> tuple[str, ...]:
    """What could not be optimized, and why."""
    if not program.functions:
        return tuple(program.notes) or ("it has no function that eqsat reads",)
    if unpriced := ", ".join(_unpriced(program)):
        return (*program.notes, f"the work of {unpriced} has no price here", PART_ONLY)
    return tuple(program.notes) if program.whole else (*program.notes, PART_ONLY)


def require_read(program: Program, consequence: str) -> None:
    if coverage(program) == "none":
        why = "; ".join(notes(program))
        raise Unsupported(f"the program was not read, so {consequence} ({why})")


def _unpriced(program: Program) -> list[str]:
    """The names of the ops that are carried through, and do more than their tensors' sizes tell."""
    return sorted(
        {
            value.op.spelling
            for function in program.functions
            for value in nested_values(function.body)
            if isinstance(value.op, Opaque) and _hides_work(value.op, value.head.operands)
        }
    )


def _hides_work(op: Opaque, operands: Iterable[Type]) -> bool:
    """A call that was not inlined, a collective that is not modelled, or an op on buffers."""
    if op.spelling.startswith("bufferization."):  # it has a tensor of the buffer's size
        return False
    on_buffers = any(type.foreign.startswith("memref") for type in operands)
    return op.spelling == "func.call" or bool(_GROUPS.search(op.attributes)) or on_buffers
