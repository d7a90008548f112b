"""A rule's equation and guards, read from its source code.

The sides are kept only if they are made of nothing but parameters and ops. In a guard, a helper or
a family's member stands for the first sentence of its docstring.
"""

import ast
import inspect
import textwrap
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from eqsat import ir, rewrite
from eqsat.rewrite import Rule
from eqsat.rewrite.domains import is_family

_COMMON_GUARD = "it regroups no sum or product in f16 or fp8"
_NOT_STRAIGHT = (ast.If, ast.For, ast.While, ast.Match, ast.AugAssign)


class Statement(NamedTuple):
    sides: tuple[str, str] | None = None  # None if a helper or a family makes part of one
    guards: tuple[str, ...] | None = None  # None if the source cannot be read

    def guard(self, index: int) -> str:
        """After a rule's own guards comes the one that ``Direction.equations`` adds to all."""
        if self.guards is None:
            return f"guard {index}"
        return self.guards[index] if index < len(self.guards) else _COMMON_GUARD


def statement(rule: Rule) -> Statement:
    return _stated_by(rule.function, rule)


def _stated_by(function: Callable[..., object], rule: Rule) -> Statement:
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, SyntaxError, TypeError):
        return Statement()
    returns = (node.value for node in ast.walk(tree) if isinstance(node, ast.Return))
    if (call := next((x for x in returns if isinstance(x, ast.Call)), None)) is None:
        return Statement()
    names = function.__globals__
    if not (callee := ast.unparse(call.func)).endswith("Equal"):  # a helper that rules share
        helper = names.get(callee)
        if not inspect.isfunction(helper) or function is not rule.function:
            return Statement()
        return Statement(None, _stated_by(helper, rule).guards)
    parts = dict(zip(("lhs", "rhs", "when"), call.args, strict=False))
    parts |= {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
    if not parts.keys() >= {"lhs", "rhs"}:
        return Statement()
    inliner = _Inliner(tree)
    lhs, rhs, when = (inliner.visit(parts.get(x, ast.List([]))) for x in ("lhs", "rhs", "when"))
    is_straight = not any(isinstance(node, _NOT_STRAIGHT) for node in ast.walk(tree))
    is_plain = all(_is_plain(node, rule, names) for side in (lhs, rhs) for node in ast.walk(side))
    sides = (ast.unparse(lhs), ast.unparse(rhs)) if is_straight and is_plain else None
    guards = when.elts if isinstance(when, ast.List) else [when]
    in_words = _InWords(rule, names)
    return Statement(sides, tuple(ast.unparse(in_words.visit(guard)) for guard in guards))


def _is_plain(node: ast.AST, rule: Rule, names: Mapping[str, Any]) -> bool:
    """Whether a node of a side is anything but a loop, a family or a name from outside the IR."""
    if not isinstance(node, ast.Name):
        return not isinstance(node, ast.comprehension | ast.IfExp)
    if node.id in rule.parameters:
        return not is_family(rule.parameters[node.id])
    return node.id in names and names[node.id] is getattr(ir, node.id, ir)


class _Inliner(ast.NodeTransformer):
    """Puts local names' definitions in their place."""

    def __init__(self, tree: ast.AST) -> None:
        self.definitions: dict[str, ast.expr] = {}
        for node in ast.walk(tree):
            match node:
                case ast.Assign([ast.Name(name)], value):
                    self.definitions[name] = self.visit(value)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self.definitions.get(node.id, node)


class _InWords(ast.NodeTransformer):
    """Puts words in the place of what the manual does not explain."""

    def __init__(self, rule: Rule, names: Mapping[str, Any]) -> None:
        self.families = {name: x for name, x in rule.parameters.items() if is_family(x)}
        self.names = names

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node.func:
            case ast.Name(name) if self.names.get(name) is rewrite.variables:
                return ast.Name("the operands")
            case ast.Name(name) if name in self.names and not hasattr(rewrite, name):
                node.func = ast.Name(name.lstrip("_"))
                return _described(self.names[name]) or self.generic_visit(node)
            case ast.Attribute(ast.Name(name), member) if name in self.families:
                method = getattr(self.families[name], member, None)
                return _described(method) or self.generic_visit(node)
        return self.generic_visit(node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.operand, ast.Name) and " " in node.operand.id:
            node.operand = ast.Name(f"({node.operand.id})")
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        """A family's ``f.axes`` is just ``axes``."""
        owner = ast.unparse(node).partition(".")[0]
        if owner not in self.families:
            return self.generic_visit(node)
        return _described(getattr(self.families[owner], node.attr, None)) or ast.Name(node.attr)


def _described(helper: object) -> ast.Name | None:
    if not (inspect.isfunction(helper) or isinstance(helper, property)) or not helper.__doc__:
        return None
    sentence = " ".join(helper.__doc__.replace("`", "").split()).partition(". ")[0].rstrip(".")
    sentence = sentence.removeprefix("Whether ")
    return ast.Name(sentence[:1].lower() + sentence[1:])
