"""Affine maps: those that index by whole loops, and those that compute a number."""

import ast
import re
from collections.abc import Sequence
from typing import Any, TypeAlias

from eqsat import ir as I
from eqsat.errors import IllTyped
from eqsat.ir import Value

Map: TypeAlias = tuple[int | None, ...]  # the loop that indexes each dimension; None for index 0


def read_map(attribute: Any) -> Map:
    results = [str(expression) for expression in attribute.value.results]
    loops = [text for text in results if text != "0"]
    if len(set(loops)) < len(loops) or not all(re.fullmatch(r"d\d+", text) for text in loops):
        raise IllTyped("the map is no projected permutation")
    return tuple(None if text == "0" else int(text[1:]) for text in results)


def spell_map(loops: int, map: Map) -> str:
    results = ", ".join("0" if d is None else f"d{d}" for d in map)
    return f"affine_map<({', '.join(f'd{d}' for d in range(loops))}) -> ({results})>"


def apply(attribute: Any, xs: Sequence[Value], type: I.Type) -> Value:
    """``affine.apply``. With two operators respelled, an affine expression is one of Python's."""
    (expression,), dims = attribute.value.results, attribute.value.n_dims
    text = str(expression).replace("floordiv", "//").replace("mod", "%")

    def value(node: ast.expr) -> Value:
        match node:
            case ast.Name(name):
                first = int(dims) if name.startswith("s") else 0  # symbols follow dimensions
                return xs[first + int(name[1:])]
            case ast.Constant(int(number)):
                return I.full(type, number)
            case ast.UnaryOp(ast.USub(), operand):
                return 0 - value(operand)
            case ast.BinOp(left, operator, right):
                x, y = value(left), value(right)
                rest = I.Remainder()(I.Remainder()(x, y) + y, y)
                results = {ast.Add: x + y, ast.Sub: x - y, ast.Mult: x * y, ast.Mod: rest}
                return results.get(operator.__class__, (x - rest) / y)
        raise IllTyped("an unknown affine expression")

    if "ceildiv" in text:
        raise IllTyped("an unknown affine expression")
    return value(ast.parse(text, mode="eval").body)
