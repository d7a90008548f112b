"""Text as programs. Values are built while lark parses, so nothing recurses."""

import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import lark
from lark import Token

from eqsat import ir as I
from eqsat.errors import EqsatError
from eqsat.formats.eqs.fields import INFIX, VERSION, elements
from eqsat.formats.eqs.literals import ARITHMETIC, Keyword, Literals, Tensor, string, unknown
from eqsat.formats.eqs.printer import EqsFrame
from eqsat.formats.limits import MAX_NESTING, MAX_OPS
from eqsat.ir import Axes, Block, Function, Mesh, Program, Type, Value

Operand = Value | float
_HUGE = 1 << 1023  # no element type holds more
_lock = threading.Lock()


class Parameter(NamedTuple):
    name: Token
    tensor: Tensor
    replicated: Axes | None
    donated: bool
    holds: I.Size | None  # the size that an integer parameter is


@dataclass(frozen=True)
class Head:
    """A function's signature. It has ``results`` if it is sharded."""

    name: str
    mesh: Mesh
    declared: Sequence[Parameter]
    results: Sequence[Tensor] | None

    @functools.cached_property
    def params(self) -> tuple[Value, ...]:
        params = []
        for i, (_, tensor, replicated, *_) in enumerate(self.declared):
            if self.results is None:
                type, mask = tensor.unsplit, I.EVERYWHERE
            else:
                type, mask = tensor.type, sum(tensor.sharding, Axes()).mask
            if replicated is not None:
                mask = self.mesh.all.mask & ~replicated.mask
            params.append(I.Param(i, type, mask)())
        return tuple(params)

    def function(self, body: Block, locations: Mapping[Value, I.Location]) -> Function:
        ins = outs = None
        if self.results is not None:
            found, stated = [x.type for x in body.results], [x.type for x in self.results]
            I.require(found == stated, f"each rank returns {found}; the signature has {stated}")
            ins = tuple(p.tensor.sharding for p in self.declared)
            outs = tuple(tensor.sharding for tensor in self.results)
        donated = frozenset(i for i, p in enumerate(self.declared) if p.donated)
        sizes = {i: p.holds for i, p in enumerate(self.declared) if p.holds is not None}
        return Function(self.name, self.mesh, body, ins, outs, donated, locations, sizes)


def read(text: str, source: str, dims: Mapping[str, int]) -> Program:
    functions = _parse(text, "file", source, dims, Mesh(), {})
    return Program(functions, EqsFrame(text, functions))


def signature(text: str, mesh: Mesh, sizes: Mapping[str, int]) -> Head:
    """The part of a definition that comes before its body."""
    head: Head = _parse(text, "head", f"<{text}>", {}, mesh, sizes)
    return head


@dataclass
class _Scope:
    params: tuple[Value, ...]
    names: dict[str, Value]
    effects: dict[Value, None] = field(default_factory=dict)


class _Rules(Literals):
    def start(self, source: str) -> None:
        self.source, self.ops = source, 0
        self.scopes: list[_Scope] = []
        self.locations: dict[Value, I.Location] = {}

    def file(self, *statements: Function | None) -> tuple[Function, ...]:
        functions = tuple(filter(None, statements))
        I.require(functions, "the file defines no function")
        I.require(len({f.name for f in functions}) == len(functions), "two functions share a name")
        return functions

    def version(self, number: Token) -> None:
        I.require(number == str(VERSION), f"this eqsat reads version {VERSION}, not {number}")

    def head(
        self, sharded: Token | None, name: Token, declared: list[Parameter], results: Any
    ) -> Head:
        I.require(bool(sharded) != (results is None), "`sharded def` and `->` go together")
        results = [results] if isinstance(results, Tensor) else results
        head = Head(string(name), self.current_mesh, declared, results)
        names = {str(p.name): value for p, value in zip(declared, head.params, strict=True)}
        I.require(len(names) == len(declared), "two parameters share a name")
        I.require(len(self.scopes) < MAX_NESTING, f"regions nest more than {MAX_NESTING} deep")
        self.scopes.append(_Scope(head.params, names))
        return head

    def function(self, head: Head, body: Block) -> Function:
        locations, self.locations = self.locations, {}
        return head.function(body, locations)

    def region_head(self, declared: list[Parameter]) -> None:
        self.head(None, Token("NAME", ""), declared, None)

    def region(self, head: None, body: Block) -> Block:
        return body

    def parameters(self, *declared: Parameter) -> list[Parameter]:
        return list(declared)

    def parameter(
        self, name: Token, type: Tensor, same: Axes | None, donated: Any, holds: Any
    ) -> Parameter:
        size = None if holds is None else self._size(holds)
        return Parameter(name, type, same, bool(donated), size)

    def replicated(self, word: Token, axes: Axes | None) -> Axes:
        return self.current_mesh.all if axes is None else axes

    def body(self, *children: Any) -> Block:
        scope = self.scopes.pop()
        results = _typed([x for x in children if isinstance(x, Value | int | float)], None)
        I.require(all(x.dtype is not I.TUPLE for x in results), "return a tuple's parts, not it")
        return Block(scope.params, tuple(results), tuple(scope.effects))

    def assign(self, *children: Any) -> None:
        *names, written = children
        (value,) = _typed([written], None)
        values = I.parts(value) if len(names) > 1 else [value]
        I.require(len(values) == len(names), f"{value.type} does not have {len(names)} parts")
        self.scopes[-1].names.update(zip(map(str, names), values, strict=True))

    def keep(self, *written: Operand) -> None:
        effects = self.scopes[-1].effects
        for value in _typed(written, None):
            effects[value] = effects.pop(value, None)  # it moves to the end

    def variable(self, name: Token) -> Operand:
        names = self.scopes[-1].names
        if (value := names.get(name)) is not None:
            return value
        whole, _, part = name.rpartition(".")
        if whole in names and part.isdecimal():
            return I.Get(int(part))(names[whole])
        if name in ("inf", "nan"):
            return float(name)
        if any(name in scope.names for scope in self.scopes):
            raise EqsatError(f"a region sees only its own parameters; pass {name} as an operand")
        raise unknown("value", name, names)

    def infix(self, left: Operand, sign: Token, right: Operand) -> Operand:
        if sign == "@":
            left, right = _typed([left, right], None)
            return self._made(left @ right, sign)
        if not isinstance(left, Value) and not isinstance(right, Value):
            number: float = ARITHMETIC[sign](left, right)  # integers stay exact
            I.require(not isinstance(number, int) or abs(number) < _HUGE, "a number is too large")
            return number
        return self._apply(I.Op.classes[INFIX[sign]](), [left, right], sign)

    def negate(self, sign: Token, x: Operand) -> Operand:
        if isinstance(x, Value):
            return self._made(-x, sign)
        return -x if x else -float(x)  # an integer has no minus zero

    def call(self, name: Token, *arguments: Operand | Keyword) -> Value:
        keywords = [x for x in arguments if isinstance(x, Keyword)]
        operands = [x for x in arguments if not isinstance(x, Keyword)]
        op = self._op(name, keywords, [x for x in operands if isinstance(x, Value)])
        return self._apply(op, operands, name)

    def constant(self, tensor: Tensor, *written: Any) -> Value:
        type = tensor.unsplit
        if len(written) == 1 and isinstance(written[0], Token):
            return I.Constant(type, self._convert(written[0], bytes))()
        I.require(all(isinstance(x, int | float) for x in written), "a constant holds numbers")
        return I.Constant(type, elements(written, type.dtype).tobytes())()

    def _apply(self, op: I.Op, operands: Sequence[Operand], at: Token) -> Value:
        values = [x.type for x in operands if isinstance(x, Value)]
        like = values[-1] if values and isinstance(op, I.Elementwise) else None
        value = op(*_typed(operands, like))
        I.require(all(t.dtype is not I.TUPLE for t in value.type.parts), "tuples do not nest")
        if isinstance(op, I.Nested) and op.effectful:
            self.scopes[-1].effects[value] = None
        return self._made(value, at)

    def _made(self, value: Value, at: Token) -> Value:
        self.ops += 1
        I.require(self.ops <= MAX_OPS, f"it has more than {MAX_OPS:,} ops")
        if not self.source.startswith("<"):
            self.locations.setdefault(value, I.Location(self.source, at.line or 0, at.column or 0))
        return value


def _typed(operands: Sequence[Operand], like: Type | None) -> list[Value]:
    """The operands, with each bare number filling a tensor of the type ``like``."""
    values = []
    for x in operands:
        if not isinstance(x, Value):
            if like is None:
                raise EqsatError(f"the number {x} needs a type here, as in f32[]({x})")
            x = I.Constant(like, elements([x], like.dtype).tobytes())()
        values.append(x)
    return values


class _Misplaced(Exception):
    """A rule's complaint, and a token of that rule if it has one."""


def _callback(method: Callable[..., Any]) -> Callable[[list[Any]], Any]:
    def call(children: list[Any]) -> Any:
        try:
            return method(*children)
        except (EqsatError, ValueError, ArithmeticError) as problem:
            at = next((x for x in children if isinstance(x, Token)), None)
            raise _Misplaced(problem, at) from None

    return call


@functools.cache
def _parser() -> tuple[lark.Lark, _Rules]:
    rules, grammar = _Rules(), Path(__file__).with_name("grammar.lark").read_text("utf-8")
    callbacks = {name: _callback(getattr(rules, name)) for name in dir(rules) if name[0] != "_"}
    options = {"parser": "lalr", "start": ["file", "head"]}
    return lark.Lark(grammar, transformer=SimpleNamespace(**callbacks), **options), rules


def _parse(
    text: str, rule: str, source: str, dims: Mapping[str, int], mesh: Mesh, sizes: Mapping[str, int]
) -> Any:
    with _lock:
        parser, rules = _parser()
        rules.begin(dims, mesh)
        rules.start(source)
        rules.sizes(*sizes.items())
        running: Any = parser.parse_interactive(text, rule)
        try:
            return running.resume_parse()
        except _Misplaced as problem:
            cause, at = problem.args
            at = at or running.lexer_thread.state.last_token
        except lark.UnexpectedInput as problem:
            cause, at = _complaint(problem, parser, text), problem
        finally:
            rules.start("")
    raise EqsatError(f"{source}:{at.line}:{at.column}: {cause}")


def _complaint(problem: lark.UnexpectedInput, parser: lark.Lark, text: str) -> str:
    if not isinstance(problem, lark.UnexpectedToken):
        return f"unexpected {text[problem.pos_in_stream or 0]!r}"
    patterns = {name: parser.get_terminal(name).pattern for name in problem.expected - {"$END"}}
    wanted = [f"`{p.value}`" if p.type == "str" else f"a {n.lower()}" for n, p in patterns.items()]
    found = "end of the text" if problem.token.type == "$END" else repr(str(problem.token)[:40])
    return f"unexpected {found}; expected {' or '.join(sorted(wanted))}"
