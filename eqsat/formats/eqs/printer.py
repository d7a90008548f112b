"""Programs and terms as text. An op is spelled by its name and its dataclass fields."""

import itertools
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from eqsat import ir as I
from eqsat.formats.eqs.fields import FORMAT, INFIX, VERSION, default, elements, fields
from eqsat.ir import Axes, Block, Function, Mesh, Op, Sharding, Size, Type, Value

_SUM, _PRODUCT, _ATOM = range(3)  # how tightly an expression binds
_SIGNS = {name: sign for sign, name in INFIX.items()}
_BARE = re.compile(r"(?!(def|sharded|mesh|size|foreign)$)[A-Za-z_][\w.]*", re.ASCII)
_LONGEST_INLINED = 60  # characters
_MOST_LISTED = 64  # elements of a constant

Expression = tuple[str, int]


@dataclass(frozen=True)
class EqsFrame:
    text: str | None = None  # as it was read
    read: tuple[Function, ...] = ()
    format: str = FORMAT
    target = I.Target()

    def write(self, functions: tuple[Function, ...]) -> str:
        return self.text if self.text is not None and functions == self.read else text(functions)


def text(functions: Sequence[Function]) -> str:
    """A whole file."""
    lines, mesh, hints = [f"eqsat {VERSION}"], Mesh(), dict[str, int]()
    for function in functions:
        printer = _Printer(function.mesh)
        definition = printer.function(function)
        if function.mesh != mesh:
            mesh = function.mesh
            lines.append(f"mesh({', '.join(f'{_name(name)}={n}' for name, n in mesh.shape)})")
        new = {name: n for name, n in printer.hints.items() if hints.get(name) != n}
        if new:
            lines.append(f"size({', '.join(f'{_name(name)}={n}' for name, n in new.items())})")
        hints |= new
        lines += ["", definition]
    return "\n".join(lines) + "\n"


def term(value: Value, mesh: Mesh, names: Mapping[Value, str] | None = None, depth: int = 4) -> str:
    """A term on one line, down to the values in ``names`` or to ``depth`` ops."""
    printer = _Printer(mesh, brief=True)

    def spell(value: Value, depth: int) -> Expression:
        if names and value in names:
            return names[value], _ATOM
        if isinstance(value.op, I.Param):
            return f"x{value.op.index}", _ATOM
        if value.args and not depth:
            return "...", _ATOM
        return printer.expression(value, [spell(x, depth - 1) for x in value.args])

    return spell(value, depth)[0]


def attributes(op: Op, mesh: Mesh) -> str:
    """An op's attributes as they follow its operands or, for a constant, the whole of it."""
    if type(op) is I.Constant:
        return term(op(), mesh)
    return _Printer(mesh, brief=True)._call(op, (), []).removeprefix(f"{op.name}(")[:-1]


class _Printer:
    def __init__(self, mesh: Mesh, brief: bool = False) -> None:
        self.mesh, self.brief = mesh, brief
        self.hints: dict[str, int] = {}
        self._numbers = itertools.count()
        self._depth = 0

    def function(self, function: Function) -> str:
        body, ins, outs = function.body, function.in_shardings, function.out_shardings
        params = [
            self._parameter(f"x{i}", x, None if ins is None else ins[i])
            + (" donated" if i in function.donated else "")
            + (f" = {self._size(function.sizes[i])}" if i in function.sizes else "")
            for i, x in enumerate(body.params)
        ]
        head = f"def {_name(function.name)}{_listed(params)}"
        if ins is not None and outs is not None:
            results = [self.type(x.type, s) for x, s in zip(body.results, outs, strict=True)]
            head = f"sharded {head} -> {results[0] if len(results) == 1 else _listed(results)}"
        return f"{head} {self._body(body, 'x')}"

    def _parameter(self, name: str, value: Value, sharding: Sharding | None = None) -> str:
        every = self.mesh.all
        implied = every.mask if sharding is None else sum(sharding, Axes()).mask
        written = f"{name}: {self.type(value.type, sharding)}"
        if value.varies & every.mask == implied:
            return written
        same = Axes(tuple(d for d in every.digits if not d.mask & value.varies))
        if same == every:
            return f"{written} replicated"
        return f"{written} replicated({', '.join(self._axes(same))})"

    def _body(self, block: Block, prefix: str) -> str:
        self._depth += 1
        known = {x: (f"{prefix}{i}", _ATOM) for i, x in enumerate(block.params)}
        uses = Counter(itertools.chain(block.roots, *(value.args for value in block.values)))
        lines = []
        for value in block.values:
            if value in known:
                continue
            if isinstance(value.op, I.Get) and "." not in (whole := known[value.args[0]][0]):
                known[value] = f"{whole}.{value.op.index}", _ATOM
                continue
            known[value] = written, _ = self.expression(value, [known[x] for x in value.args])
            cheap = isinstance(value.op, I.Load) or I.splat(value) is not None
            once = value.op.fusible and value.type.is_tensor and uses[value] == 1
            if len(written) > _LONGEST_INLINED or not (cheap or once):
                known[value] = name, _ = f"v{next(self._numbers)}", _ATOM
                comment = f"  # {value.type}" if value.type.is_tensor else ""
                lines.append(f"{name} = {written}{comment}")
        implied = tuple(x for x in block.values if isinstance(x.op, I.Nested) and x.op.effectful)
        if block.effects != implied:
            lines.append(f"keep {', '.join(known[x][0] for x in block.effects)}")
        lines.append(f"return {', '.join(known[x][0] for x in block.results)}".rstrip())
        self._depth -= 1
        indent = "  " * self._depth
        return "{\n" + "".join(f"{indent}  {line}\n" for line in lines) + indent + "}"

    def expression(self, value: Value, operands: list[Expression]) -> Expression:
        op, xs = value.op, value.args
        if type(op) is I.Constant:
            numbers = _numbers(op) or ["..." if self.brief else f'"{op.data.hex()}"']
            return f"{self.type(op.type)}({', '.join(numbers)})", _ATOM
        if isinstance(op, I.Elementwise) and len(xs) == 2 and xs[0].type is xs[1].type:
            for i in (1, 0):  # a number takes its type from the other operand
                fill = xs[i].op
                if type(fill) is I.Constant and fill.is_splat and _numbers(fill):
                    operands[i] = _numbers(fill)[0], _ATOM
                    break
        sign = _SIGNS.get(op.name)
        if isinstance(op, I.Dot) and op == I.Dot((xs[0].type.rank - 1,), (0,), (), (), xs[0].dtype):
            sign = "@"
        if sign is None:
            return self._call(op, xs, [written for written, _ in operands]), _ATOM
        binds = _SUM if sign in "+-" else _PRODUCT
        left, right = (f"({x})" if b < binds + i else x for i, (x, b) in enumerate(operands))
        return f"{left} {sign} {right}", binds

    def _call(self, op: Op, xs: Sequence[Value], operands: list[str]) -> str:
        for name, (hint, declared) in fields(op.name).items():
            attribute = getattr(op, name)
            if hint is I.DType or attribute != default(hint, declared, xs):
                operands.append(f"{name}={self._attribute(attribute)}")
        return f"{op.name}({', '.join(operands)})"

    def _attribute(self, x: object) -> str:
        match x:
            case bool() | None:
                return json.dumps(x).replace("null", "none")
            case int() | I.Symbolic():
                return self._size(x)
            case str():
                return _name(x)
            case bytes():
                return f'"{x.hex()}"'
            case tuple():
                return f"[{', '.join(map(self._attribute, x))}]"
            case Axes():
                names = self._axes(x)
                return names[0] if len(names) == 1 else f"[{', '.join(names)}]"
            case I.DType():
                return _dtype(x)
            case Type():
                return self.type(x)
            case Op():
                return self._call(x, (), [])
            case Block() if self.brief:
                return "{...}"
            case Block():
                prefix = "abcde"[(self._depth - 1) % 5]
                params = (self._parameter(f"{prefix}{i}", p) for i, p in enumerate(x.params))
                return f"def({', '.join(params)}) {self._body(x, prefix)}"
        return str(x)

    def _axes(self, axes: Axes) -> list[str]:
        return list(map(_name, self.mesh.names(axes)))

    def _size(self, size: Size) -> str:
        if not isinstance(size, I.Symbolic):
            return str(size)
        terms = []
        for monomial, scale in reversed(size.terms):
            self.hints.update(monomial)
            factors = [] if scale == 1 and monomial else [str(scale)]
            terms.append("*".join(factors + [_name(name) for name, _ in monomial]))
        return " + ".join(terms).replace(" + -", " - ")

    def type(self, type: Type, sharding: Sharding | None = None) -> str:
        """With a sharding, each size is the global one over the axes that split it."""
        if type.foreign:
            return f"foreign({json.dumps(type.foreign)})"
        if not type.is_tensor:
            return f"({', '.join(map(self.type, type.parts))})"
        sizes = []
        for size, axes in zip(type.shape, sharding or [Axes()] * type.rank, strict=True):
            whole = self._size(size * axes.size)
            whole = f"({whole})" if axes and " " in whole else whole
            sizes.append("/".join([whole, *self._axes(axes)]))
        return f"{_dtype(type.dtype)}[{', '.join(sizes)}]"


def _name(name: str) -> str:
    return str(name) if _BARE.fullmatch(name) else json.dumps(name)


def _dtype(dtype: I.DType) -> str:
    return json.dumps(dtype.name) if dtype.kind in ("other", "complex") else dtype.name


def _listed(items: Sequence[str]) -> str:
    line = ", ".join(items)
    return f"({line})" if len(line) < 72 else "(\n" + "".join(f"  {x},\n" for x in items) + ")"


def _numbers(constant: I.Constant) -> list[str]:
    """The elements in decimal, if there are few and they read back bit for bit."""
    dtype, held = constant.type.dtype, constant.elements
    if len(held) > _MOST_LISTED or dtype.kind in ("complex", "other"):
        return []
    if not dtype.is_float:
        return [str(int(x)) for x in held]
    written = [str(x) for x in held]
    return written if elements(list(map(float, written)), dtype).tobytes() == constant.data else []
