"""Certificates as JSON.

``table`` lists each type, op, term and record once, the certificate itself last. A term is a row of
row numbers: its op's, then its operands'. Any other row is a name and fields, each of which is a
plain value, a list, or ``{"row": n}``.
"""

import dataclasses
import functools
import json
import typing
from collections.abc import Callable, Collection
from typing import Any

from eqsat import ir
from eqsat.checking.certificate.model import Certificate, Chain, Equation, Move
from eqsat.errors import EqsatError
from eqsat.ir import Value

FORMAT, VERSION = "eqsat certificate", 1

_RECORDS = (Certificate, Chain, Move, Equation, ir.Block, ir.Axes, ir.Digit, ir.Symbolic)
# For each class that is no record: its fields, and how to make it of them.
_OTHERS: dict[type, tuple[Callable[[Any], tuple[Any, ...]], Callable[..., Any]]] = {
    ir.Type: (lambda x: (x.shape, x.dtype, x.parts, x.foreign), ir.Type),
    ir.DType: (lambda x: (x.name,), ir.dtype),
    ir.Reducer: (lambda x: (x.value,), ir.Reducer),
    bytes: (lambda x: (x.hex(),), bytes.fromhex),
}


def dumps(certificate: Certificate) -> str:
    table: list[list[Any]] = []
    rows: dict[object, int] = {}

    def field(x: Any) -> Any:
        if type(x) is tuple:
            return list(map(field, x))
        return x if x is None or type(x) in (bool, int, str) else {"row": row(x)}

    def row(x: Any) -> int:
        if isinstance(x, Value):
            stack = [x]
            while stack:
                if missing := [y for y in stack[-1].args if y not in rows]:
                    stack += missing
                elif (term := stack.pop()) not in rows:
                    table.append([row(term.op), *[rows[y] for y in term.args]])
                    rows[term] = len(table) - 1
            return rows[x]
        if (key := (type(x), x)) not in rows:
            if type(x) in _OTHERS:
                fields = _OTHERS[type(x)][0](x)
            else:
                fields = tuple(getattr(x, name) for name in _hints(x.__class__))
            table.append([type(x).__name__, *map(field, fields)])
            rows[key] = len(table) - 1
        return rows[key]

    row(certificate)
    document = {"format": FORMAT, "version": VERSION, "table": table}
    return json.dumps(document, separators=(",", ":")) + "\n"


def loads(data: str | bytes, source: str, digits: Collection[ir.Digit]) -> Certificate:
    """``digits`` are those of the mesh. No other axes may appear."""
    classes = {c.__name__: c for c in (*_RECORDS, *_OTHERS, *ir.Op.classes.values())}
    made: list[Any] = []

    def field(x: Any) -> Any:
        if isinstance(x, list):
            return tuple(map(field, x))
        return made[x["row"]] if isinstance(x, dict) else x

    def thing(first: Any, *rest: Any) -> Any:
        if isinstance(first, int):
            ir.require(isinstance(made[first], ir.Op), "a term has no op")
            return made[first](*[made[i] for i in rest])
        cls, fields = classes[first], field(list(rest))
        if cls in _OTHERS:
            return _OTHERS[cls][1](*fields)
        ir.require(all(map(_fits, fields, _hints(cls).values())), "a field has the wrong type")
        ir.require(cls is not ir.Digit or fields in digits, "an axis is not of the program's mesh")
        ir.require(cls is not ir.Block or _is_closed(cls(*fields)), "a block is not closed")
        return cls(*fields)

    try:
        document = json.loads(data)
        ir.require(document["format"] == FORMAT, "it is some other JSON")
        version = document["version"]
        ir.require(version == VERSION, f"its version is {version!r:.20}, not {VERSION}")
        for row in document["table"]:
            made.append(thing(*row))
        ir.require(isinstance(made[-1], Certificate), "it ends early")
    except (EqsatError, ValueError, TypeError, LookupError, AttributeError, RecursionError) as why:
        place = f"row {len(made)}: " * bool(made)
        cause = why if isinstance(why, EqsatError) else "it is malformed"
        cause = f"it is not JSON ({why})" if isinstance(why, json.JSONDecodeError) else cause
        raise EqsatError(f"{source}: not a certificate for this program: {place}{cause}") from None
    return typing.cast(Certificate, made[-1])


def _is_closed(block: ir.Block) -> bool:
    found = [(x, x.op.index) for x in block.values if isinstance(x.op, ir.Param)]
    return found == [(x, i) for i, x in enumerate(block.params)]


@functools.cache
def _hints(cls: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(cls)
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    return {name: hints[name] for name in getattr(cls, "_fields", [f.name for f in fields])}


def _fits(x: Any, hint: Any) -> bool:
    origin, options = typing.get_origin(hint), typing.get_args(hint)
    if origin is tuple and type(x) is tuple:
        each = options[:1] * len(x) if options[-1] is ... else options
        return len(each) == len(x) and all(map(_fits, x, each))
    if origin is typing.Literal:
        return x in options
    if origin is None:
        return isinstance(x, hint)
    return origin is not tuple and any(_fits(x, option) for option in options)
