"""Values as MLIR text in generic form. A dialect's writer adds the spelling of its ops."""

import itertools
import json
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from eqsat.errors import Unsupported
from eqsat.ir import (
    BOOL,
    Block,
    Constant,
    Get,
    Location,
    Opaque,
    OpaqueElementwise,
    Type,
    Value,
    dissolve,
)


class Writer:
    """Writes the blocks of one function."""

    def __init__(self, locations: Mapping[Value, Location]) -> None:
        self.locations = locations
        self.lines: list[str] = []
        self.names: dict[Value, str] = {}
        self.place = ""  # of the value being written
        self._numbers = itertools.count()
        self._types: dict[Type, str] = {}

    def known(self, value: Value) -> str | None:
        """Write a value whose operands are written, and return its name."""
        raise NotImplementedError

    def block(self, block: Block, names: Sequence[str], terminator: str) -> str:
        """The block's ops, its parameters being called ``names``."""
        block = dissolve(block)
        outer = self.lines, self.names, self.place
        self.lines, self.names = [], dict(zip(block.params, names, strict=True))
        for value in block.values:
            if value not in self.names:
                if at := self.locations.get(value):
                    self.place = f" loc({quoted(at.file)}:{at.line}:{at.column})"
                self.names[value] = self._write(value)
        self.op(terminator, block.results, ())
        text = "\n".join(self.lines)
        self.lines, self.names, self.place = outer
        return text

    def region(self, block: Block, terminator: str, captured: Sequence[Value] = ()) -> str:
        if not terminator:
            return "{}"
        own = block.params[: len(block.params) - len(captured)]
        names = [self.fresh() for _ in own]
        arguments = ", ".join(f"{n}: {self.type(x.type)}" for n, x in zip(names, own, strict=True))
        body = self.block(block, names + [self.names[x] for x in captured], terminator)
        return f"{{\n^bb0({arguments}):\n{body}\n}}"

    def name(self, value: Value) -> str:
        """The name of a small term that spells an op, writing whatever of it is new."""
        if value not in self.names:
            for operand in value.args:
                self.name(operand)
            self.names[value] = self._write(value)
        return self.names[value]

    def op(
        self,
        spelling: str,
        operands: Sequence[Value],
        results: Sequence[Type],
        attributes: str = "",
        regions: Iterable[str] = (),
    ) -> str:
        """Write one op; return the name of its results. ``attributes`` lacks its braces."""
        typed = [(self.name(x), self.type(x.type)) for x in operands]
        return self.emit(spelling, typed, [*map(self.type, results)], attributes, regions)

    def emit(
        self,
        spelling: str,
        operands: Sequence[tuple[str, str]],
        results: Sequence[str],
        attributes: str = "",
        regions: Iterable[str] = (),
    ) -> str:
        """The same, given each operand's name and type, and the results' types, as text."""
        names = ", ".join([name for name, _ in operands])
        nested = ", ".join(regions)
        name = self.fresh()
        self.lines.append(
            f'{f"{name}:{len(results)} = " if results else ""}"{spelling}"({names})'
            f"{nested and f' ({nested})'} {{{attributes}}}"
            f" : ({', '.join([type for _, type in operands])})"
            f" -> ({', '.join(results)}){self.place}"
        )
        return name

    def fresh(self) -> str:
        return f"%v{next(self._numbers)}"

    def type(self, type: Type) -> str:
        if type not in self._types:
            self._types[type] = spell_type(type)
        return self._types[type]

    def dense(self, constant: Constant) -> str:
        type = constant.type
        if type.dtype is BOOL:
            shape = () if constant.is_splat else type.concrete
            elements = json.dumps(constant.elements.reshape(shape).tolist())
        else:
            elements = f'"0x{constant.data.hex()}"' if type.elements else ""
        return f"dense<{elements}> : {self.type(type)}"

    def _write(self, value: Value) -> str:
        op, xs = value.op, value.args
        if isinstance(op, Get):
            return f"{self.names[xs[0]]}#{op.index}"
        if isinstance(op, Opaque):
            split = len(xs) - op.captures
            pairs = zip(op.regions, op.terminators, strict=True)
            regions = [self.region(region, end, xs[split:]) for region, end in pairs]
            return self.op(op.spelling, xs[:split], op.results, op.attributes[1:-1], regions)
        name = self.known(value)
        if name is None and isinstance(op, OpaqueElementwise):
            name = self.op(op.spelling, xs, [value.type], op.attributes[1:-1])
        if name is None:
            raise Unsupported(f"{op.name} has no spelling in this format")
        return name


def spell_type(type: Type) -> str:
    sizes = "".join(f"{n}x" if isinstance(n, int) else "?x" for n in type.shape)
    return type.foreign or f"tensor<{sizes}{type.dtype}>"


def array(numbers: Iterable[object]) -> str:
    listed = ", ".join(map(str, numbers))
    return f"array<i64{listed and ': '}{listed}>"


def matrix(rows: object, width: int) -> str:
    table = np.asarray(rows, np.int64).reshape(-1, width)
    return f"dense<{table.tolist() or ''}> : tensor<{len(table)}x{width}xi64>"


def quoted(text: str) -> str:
    escaped = (chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in text.encode())
    return f'"{"".join(escaped)}"'
