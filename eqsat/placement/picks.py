"""Seeds that compute only the part of a value that a later slice or take keeps."""

from collections import defaultdict

from eqsat import ir
from eqsat.ir import Value
from eqsat.rewrite import Chosen, Given, Picked
from eqsat.rewrite.picks import chosen_dim


def picks(given: Given) -> list[Value]:
    """Slices and takes, moved up through each value of which they keep all that is used."""
    block, values = given.function.body, given.values
    wanted: dict[Value, list[Value]] = defaultdict(list, {x: [x] for x in block.roots})
    seeds = []
    for value in reversed(values):
        uses, parts = wanted.pop(value, []), list(value.args)
        if len(uses) >= len(block.users[value]) and len(set(uses)) == 1 and uses[0] is not value:
            parts = _parts(value, uses[0])
            seeds += [uses[0], *parts]
        picking = isinstance(value.op, ir.Slice) or chosen_dim(value.head) is not None
        if picking and parts == list(value.args) and value.type.bytes < parts[0].type.bytes:
            parts[0] = value
        for operand, part in zip(value.args, parts, strict=True):
            wanted[operand].append(part)
    return seeds


def _parts(value: Value, pick: Value) -> list[Value]:
    """What a pick from a value needs of each of its operands."""
    if isinstance(pick.op, ir.Slice):
        picked = Picked.of(value.head, pick.head)
        return picked.each(value.args) if picked else list(value.args)
    chosen = Chosen.of(value.head, pick.head)
    return chosen.each(value.args, pick.args[1:]) if chosen else list(value.args)
