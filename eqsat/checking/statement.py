"""A rule's equation in the words of its source code."""

import ast
import inspect
import textwrap
from collections.abc import Callable
from typing import NamedTuple

from eqsat.rewrite import Rule

_COMMON_GUARD = "it regroups no sum or product in f16 or fp8"


class Statement(NamedTuple):
    lhs: str
    rhs: str
    guards: tuple[str, ...] = ()

    def guard(self, index: int) -> str:
        """After a rule's own guards comes the one that ``Direction.equations`` adds to all."""
        if self is _UNKNOWN:
            return f"guard {index}"
        return self.guards[index] if index < len(self.guards) else _COMMON_GUARD


def statement(rule: Rule) -> Statement:
    return _stated_by(rule.function)


def _stated_by(function: Callable[..., object]) -> Statement:
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, SyntaxError, TypeError):
        return _UNKNOWN
    returns = (node.value for node in ast.walk(tree) if isinstance(node, ast.Return))
    if (call := next((x for x in returns if isinstance(x, ast.Call)), None)) is None:
        return _UNKNOWN
    if not (callee := ast.unparse(call.func)).endswith("Equal"):  # a helper that rules share
        helper = function.__globals__.get(callee)
        return _stated_by(helper) if helper and helper is not function else _UNKNOWN
    parts = dict(zip(("lhs", "rhs", "when"), call.args, strict=False))
    parts |= {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
    if not parts.keys() >= {"lhs", "rhs"}:
        return _UNKNOWN
    inliner = _Inliner(tree)
    lhs, rhs, when = (
        inliner.visit(parts.get(name, ast.List([]))) for name in ("lhs", "rhs", "when")
    )
    guards = when.elts if isinstance(when, ast.List) else [when]
    return Statement(ast.unparse(lhs), ast.unparse(rhs), tuple(map(ast.unparse, guards)))


_UNKNOWN = Statement("?", "?")


class _Inliner(ast.NodeTransformer):
    """Puts local names' definitions in their place, but for those of the variables."""

    def __init__(self, tree: ast.AST) -> None:
        self.definitions: dict[str, ast.expr] = {}
        for node in ast.walk(tree):
            match node:
                case ast.Assign([ast.Name(name)], value) if "variables(" not in ast.unparse(value):
                    self.definitions[name] = self.visit(value)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self.definitions.get(node.id, node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        """``twice.shape`` says more than all of ``twice`` over again."""
        return node if isinstance(node.value, ast.Name) else self.generic_visit(node)
