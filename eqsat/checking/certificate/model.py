"""What a certificate holds: for each function, a chain of blocks and why each equals the last."""

from typing import NamedTuple

from eqsat.ir import Axes, Block, Value


class Rejected(Exception):
    """A certificate does not show what it claims."""


def demand(condition: object, otherwise: str) -> None:
    if not condition:
        raise Rejected(otherwise)


def demand_sound(condition: object, because: str) -> None:
    """For a step that an earlier release took, so that its certificate is not just called wrong."""
    demand(condition, f"this form of it is unsound: {because}. Optimize the program again")


class Equation(NamedTuple):
    rule: str
    forward: bool
    source: Value
    target: Value
    witnesses: tuple[Value, ...] = ()  # terms equal to its operands that plainly meet its guards


class Move(NamedTuple):
    """One link of the chain. Its ``kind`` says which of the other fields it uses."""

    kind: str
    after: Block
    equations: tuple[Equation, ...] = ()
    groups: tuple[Axes, ...] = ()  # what to try for a rule's axes where its source does not say
    values: tuple[Value, ...] = ()  # the op with regions, and what it becomes; or new barriers
    parts: tuple[int, ...] = ()  # of a loop's state, or the region's number
    axes: Axes = Axes()
    params: tuple[Value, ...] = ()  # that the equations of an induction are stated on
    inner: tuple["Move", ...] = ()


class Chain(NamedTuple):
    partitioner: str | None  # whose partition it starts from, if that is not XLA's
    start: Block
    moves: tuple[Move, ...]


class Certificate(NamedTuple):
    numerics: str
    chains: tuple[Chain, ...]
