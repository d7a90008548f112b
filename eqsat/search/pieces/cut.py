"""Which parts of a block are small enough to saturate freely."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from eqsat import ir, tuning
from eqsat.ir import Block, Value

_LINEAR_ALGEBRA = (ir.Combining, ir.Subtract, ir.Negate, ir.Dot, ir.Transpose, ir.OnAxes)


@dataclass(frozen=True)
class Occurrence:
    """A place where ``values`` are a piece's results for these ``operands``."""

    values: tuple[Value, ...]
    operands: tuple[Value, ...]


def is_small(block: Block) -> bool:
    """Whether the whole block is one piece."""
    ops = [value for value in block.values if value.args]
    only_tensors = all(value.type.is_tensor for value in block.values)
    has_regions = any(isinstance(value.op, ir.Nested) for value in ops)
    return only_tensors and not has_regions and not block.effects and _fits(ops)


def can_be_regrouped(block: Block) -> bool:
    """Whether it has a sum, a product or a chain of matrix products with three terms or more."""
    return any(
        _chain(value.op) is not None and _chain(value.op) is _chain(operand.op)
        for value in block.values
        for operand in value.args
    )


def pieces(block: Block) -> dict[Block, list[Occurrence]]:
    """Each distinct piece of linear algebra and collectives, with the places where it stands.

    A piece has one result, and nothing outside it uses its other values. Those that cannot be
    regrouped are left out, since triggers reach their other forms.
    """
    roots = set(block.roots)
    piece_of: dict[Value, list[Value]] = {}  # its values, the result first
    found: list[list[Value]] = []
    for value in reversed(block.values):
        if not isinstance(value.op, _LINEAR_ALGEBRA) or not value.args:
            continue
        users = block.users[value]
        piece = None if value in roots or not users else piece_of.get(users[0])
        used_only_there = all(piece_of.get(user) is piece for user in users)
        if piece is None or not used_only_there or not _fits([*piece, value]):
            piece = []
            found.append(piece)
        piece.append(value)
        piece_of[value] = piece
    distinct: dict[Block, list[Occurrence]] = {}
    for values in reversed(found):
        # Fusible ops around a single product or collective cost the same in any order.
        if sum(not value.op.fusible for value in values) > 1:
            closed, occurrence = _closed(values[::-1])
            if can_be_regrouped(closed):
                distinct.setdefault(closed, []).append(occurrence)
    return distinct


def _fits(ops: Collection[Value]) -> bool:
    operands_as_written = 1 + sum(len(value.args) - 1 for value in ops)
    return operands_as_written <= tuning.PIECE_OPERANDS and len(ops) <= tuning.PIECE_OPS


def _chain(op: ir.Op) -> type[ir.Op] | None:
    """The associative op that this one is, or is the inverse of."""
    if isinstance(op, ir.Subtract):
        return ir.Add
    return type(op) if isinstance(op, ir.Combining | ir.Dot) else None


def _closed(values: Iterable[Value]) -> tuple[Block, Occurrence]:
    """The values, which come operands first, as a block with a parameter for each other operand."""
    inside: dict[Value, Value] = {}
    params: dict[Value, Value] = {}
    for value in values:
        for x in value.args:
            if x not in inside:
                inside[x] = params[x] = ir.Param(len(params), x.type, x.varies)()
        inside[value] = value.head(*[inside[x] for x in value.args])
    return Block(tuple(params.values()), (inside[value],)), Occurrence((value,), tuple(params))
