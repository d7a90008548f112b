"""What a file holds once it is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple, Protocol

from eqsat.errors import Unsupported
from eqsat.ir.block import Block, Param
from eqsat.ir.mesh import Axes, Mesh, Sharding
from eqsat.ir.sizes import Size
from eqsat.ir.target import Target
from eqsat.ir.types import Type
from eqsat.ir.value import Value, pickled_after, walk


class Location(NamedTuple):
    """The user's line of source that a value came from."""

    file: str
    line: int
    column: int = 0


@dataclass(frozen=True)
class Function:
    """A block that every rank of a mesh runs.

    Where shardings are given, arguments and results are blocks of global tensors. Where they are
    None, each rank has tensors of its own. ``out_shardings`` is a claim that nothing has checked.
    """

    name: str
    mesh: Mesh
    body: Block
    in_shardings: tuple[Sharding, ...] | None = None
    out_shardings: tuple[Sharding, ...] | None = None
    donated: frozenset[int] = frozenset()
    locations: Mapping[Value, Location] = field(default_factory=dict, compare=False, repr=False)
    # The integer parameters that are sizes of tensors, by position.
    sizes: Mapping[int, Size] = field(default_factory=dict, compare=False, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        given = (getattr(self, each.name) for each in fields(self))
        return pickled_after(walk(self.locations), Function, *given)

    def with_body(self, body: Block) -> "Function":
        return replace(self, body=body)


class Frame(Protocol):
    """All of a file but its functions' bodies: what it takes to write them back into it."""

    @property
    def format(self) -> str:
        """The format's name."""

    @property
    def target(self) -> Target:
        """What compiles files of this format."""

    def write(self, functions: tuple[Function, ...]) -> str:
        """The file's text with these functions; for the ones that were read, the text as it was."""


@dataclass(frozen=True)
class Program:
    """Per-device functions, and the file around them. ``str()`` gives it in its own format."""

    functions: tuple[Function, ...]
    frame: Frame = field(compare=False, repr=False)
    whole: bool = True  # False if the functions are only regions of what the file computes
    notes: tuple[str, ...] = ()  # what a report should say about how it was read
    # For a program that leaves partitioning to the compiler, ``main`` is XLA's partition, and
    # these are the other partitioners', by name.
    partitions: Mapping[str, Function] | None = field(default=None, compare=False, repr=False)

    @property
    def main(self) -> Function:
        """The function that a caller of the program calls."""
        named = [f for f in self.functions if f.name == "main" or len(self.functions) == 1]
        if not self.whole or not named:
            why = "; ".join(self.notes) or "it has several functions, and none is named main"
            raise Unsupported(f"the program is not one per-device function: {why}")
        return named[0]

    def with_functions(self, *functions: Function) -> "Program":
        return replace(self, functions=functions, partitions=None)

    def __str__(self) -> str:
        return self.frame.write(self.functions)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """Jupyter shows a program as its text."""
        printer.text(str(self))


def global_type(local: Type, sharding: Sharding) -> Type:
    """The type of the tensor of which each rank holds a block of type ``local``."""
    if not local.is_tensor:
        return local
    return Type(tuple(n * a.size for n, a in zip(local.shape, sharding, strict=True)), local.dtype)


def sharded_parameters(types: Sequence[Type], shardings: Sequence[Sharding]) -> tuple[Value, ...]:
    """Blocks of global tensors: each is replicated along the axes that do not split it."""
    pairs = enumerate(zip(types, shardings, strict=True))
    return tuple(Param(i, type, sum(layout, Axes()).mask)() for i, (type, layout) in pairs)
