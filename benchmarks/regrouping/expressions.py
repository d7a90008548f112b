"""Random expressions, and the other ways of grouping and ordering each."""

import random
from typing import NamedTuple

import eqsat
from eqsat import ir

MESH = ir.Mesh.of(a=4)
AXES = MESH["a"]
SIZES = (64, 512, 2048)


class Expression(NamedTuple):
    """An operand's number, or an op on ``parts``. Sums and products have any number of those."""

    kind: str
    parts: tuple


def draw(seed, most=8):
    """An expression, and the types of its operands."""
    rng, types = random.Random(seed), []

    def operand(rows, columns):
        text = f"f32[{rows},{columns}]"
        alike = [i for i, other in enumerate(types) if other.startswith(text)]
        if alike and rng.random() < 0.25:
            return Expression("operand", (rng.choice(alike),))
        types.append(text + rng.choice(["", "", " replicated(a)"]))
        return Expression("operand", (len(types) - 1,))

    def grow(count, rows, columns, above=None):
        if above not in UNARY and rng.random() < 0.35:
            kind = rng.choice(["all_reduce"] * 3 + ["transpose"] * 2 + list(UNARY))
            shape = {
                "transpose": (columns, rows),
                "all_gather": (rows // AXES.size, columns),
                "reduce_scatter": (rows * AXES.size, columns),
            }.get(kind, (rows, columns))
            if 16 <= shape[0] <= 8192:
                return Expression(kind, (grow(count, *shape, kind),))
        if count == 1:
            return operand(rows, columns)
        kind = rng.choice([x for x in ("sum", "sum", "product", "matmul", "matmul") if x != above])
        cuts = sorted(rng.sample(range(1, count), rng.randint(1, min(count - 1, 4))))
        counts = [b - a for a, b in zip([0, *cuts], [*cuts, count], strict=True)]
        if kind != "matmul":
            return Expression(kind, tuple(grow(n, rows, columns, kind) for n in counts))
        sizes = [rows, *(rng.choice(SIZES) for _ in cuts), columns]
        factors = (grow(n, *sizes[i : i + 2], kind) for i, n in enumerate(counts))
        return Expression(kind, tuple(factors))

    return grow(rng.randint(3, most), rng.choice(SIZES), rng.choice(SIZES)), types


UNARY = {
    "transpose": lambda x: ir.transpose(x, (1, 0)),
    "all_reduce": lambda x: ir.all_reduce(x, AXES),
    "all_gather": lambda x: ir.all_gather(x, AXES, 0),
    "reduce_scatter": lambda x: ir.reduce_scatter(x, AXES, 0),
}
BINARY = {
    "sum": lambda x, y: x + y,
    "product": lambda x, y: x * y,
    "matmul": lambda x, y: x @ y,
}


def written(expression, types, seed):
    """A program that computes the expression, grouped and ordered at random."""
    rng = random.Random(seed)

    def write(part, operands):
        if part.kind == "operand":
            return operands[part.parts[0]]
        values = [write(x, operands) for x in part.parts]
        if part.kind in UNARY:
            return UNARY[part.kind](*values)
        if part.kind != "matmul":
            rng.shuffle(values)
        while len(values) > 1:
            i = rng.randrange(len(values) - 1)
            values[i : i + 2] = [BINARY[part.kind](values[i], values[i + 1])]
        return values[0]

    return eqsat.build(MESH, *types)(lambda *operands: write(expression, operands))
