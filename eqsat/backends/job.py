"""What a backend is given, and what it gives back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from eqsat.errors import EqsatError, Unsupported
from eqsat.ir import Array, Block

PerRank: TypeAlias = list[Array]  # a tensor on each rank


class Surroundings(NamedTuple):
    """What opaque ops need to know of the module that they were read from."""

    symbols: str = ""  # the functions that they may call, as MLIR
    replicas: bool = False  # whether ranks are its replicas, not its partitions


NO_SURROUNDINGS = Surroundings()


@dataclass(frozen=True)
class Job:
    block: Block
    ranks: int
    inputs: Sequence[PerRank]
    ordered: bool = False  # sum each dot in a fixed order, which is slower
    surroundings: Surroundings = NO_SURROUNDINGS
    repeats: int = 0  # further runs to time, on the numpy and mpi backends
    iterations: int | None = None  # a lower limit than usual for those of all its loops


class Effect(NamedTuple):
    """An op with a side effect. It is noted, with its tensor operands, and not carried out."""

    op: str
    operands: list[dict[int, Array]]  # on each rank that reached it


class Outcome(NamedTuple):
    results: list[PerRank]
    effects: list[Effect]
    seconds: tuple[float, ...] = ()  # of the slowest process, in each repeat


class Endless(Unsupported):
    """The loops run for longer than a run may take."""


class Deadlock(EqsatError):
    """Some members of a group reach a collective and others do not."""
