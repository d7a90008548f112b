"""The meaning of what is written outside expressions: sizes, types and attributes."""

import difflib
import enum
import json
import operator
import typing
from collections.abc import Iterable, Mapping, Sequence
from types import GenericAlias
from typing import Any, NamedTuple

from lark import Token

from eqsat import ir as I
from eqsat.errors import EqsatError
from eqsat.formats.eqs.fields import REQUIRED, default, fields
from eqsat.ir import Axes, Mesh, Op, Sharding, Size, Type, Value

ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_WORDS = {"true": True, "false": False, "none": None}
_MAX_RANK = 64  # numpy's
_MAX_SIZE = (1 << 63) - 1


class Tensor(NamedTuple):
    """A type as written: that of one rank's block, and how the whole is split."""

    type: Type
    sharding: Sharding = ()

    @property
    def unsplit(self) -> Type:
        if any(self.sharding):
            raise EqsatError("only the signature of a `sharded def` splits sizes over axes")
        return self.type


class Keyword(NamedTuple):
    name: Token
    written: Any


def string(token: Token) -> str:
    """A name, bare or in quotes."""
    name = str(json.loads(token) if token.type == "STRING" else token)
    name.encode()  # refuses half of a surrogate pair
    return name


def unknown(what: str, name: str, known: Iterable[str]) -> EqsatError:
    close = difflib.get_close_matches(name[:80], list(known)[-1000:], 1)
    return EqsatError(
        f"unknown {what} {name[:80]!r}" + "".join(f"; did you mean {x}?" for x in close)
    )


class Literals:
    """A public method named as a rule of the grammar is called with that rule's children."""

    def begin(self, dims: Mapping[str, int], mesh: Mesh) -> None:
        self.dims, self.current_mesh = dims, mesh
        self.symbols: dict[str, Size] = {}

    def number(self, token: Token) -> float:
        return int(token) if token.isdigit() else float(token)

    def negative(self, minus: Token, token: Token) -> float:
        return -self.number(token)

    def binding(self, name: Token, number: Token) -> tuple[str, int]:
        return string(name), self._convert(self.number(number), int)

    def mesh(self, *axes: tuple[str, int]) -> None:
        self.current_mesh = Mesh(axes)

    def sizes(self, *hints: tuple[str, int]) -> None:
        self.symbols |= {name: I.symbol(name, self.dims.get(name, hint)) for name, hint in hints}

    def axes(self, *names: Token) -> Axes:
        return self.current_mesh[map(string, names)]

    def size_infix(self, left: Any, sign: Token, right: Any) -> Any:
        return ARITHMETIC[sign](self._size(left), self._size(right))

    def extent(self, size: Any, *names: Token) -> tuple[Size, Axes]:
        axes = self.axes(*names)
        return I.divide(self._size(size), axes.size), axes

    def open_extent(self, *sum: Any) -> tuple[Size, Axes]:
        return self.extent(self.size_infix(*sum))

    def tensor(self, name: Token, *extents: tuple[Size, Axes]) -> Tensor:
        shape, sharding = tuple(n for n, _ in extents), tuple(axes for _, axes in extents)
        every = sum(sharding, Axes())
        I.require(len(shape) <= _MAX_RANK, f"a tensor has more than {_MAX_RANK} dimensions")
        I.require(all(int(n) >= 0 for n in shape), "a size is negative")
        I.require(len(set(every.digits)) == len(every.digits), "an axis splits a tensor twice")
        type = Type(shape, self._convert(name, I.DType))
        I.require(type.bytes <= _MAX_SIZE, "a tensor has more than 2^63 bytes")
        return Tensor(type, sharding)

    def foreign(self, spelling: Token) -> Tensor:
        return Tensor(I.foreign(string(spelling)))

    def types(self, *tensors: Tensor) -> list[Tensor]:
        return list(tensors)

    def items(self, *items: Any) -> list[Any]:
        return list(items)

    def keyword(self, name: Token, written: Any) -> Keyword:
        return Keyword(name, written)

    def nested_op(self, name: Token, *keywords: Keyword) -> Op:
        return self._op(name, keywords, ())

    def _op(self, name: Token, keywords: Sequence[Keyword], operands: Sequence[Value]) -> Op:
        cls = Op.classes.get(name)
        if cls is None or cls is I.Param:
            raise unknown("op", name, Op.classes.keys() - {"param"})
        declared, given = fields(cls.name), dict[str, Any]()
        for key, written in keywords:
            if key not in declared or key in given:
                takes = ", ".join(declared) or "no attributes"
                raise EqsatError(f"{name} got {key}= where it takes {takes}")
            try:
                given[str(key)] = self._convert(written, declared[key][0])
            except EqsatError as problem:
                raise EqsatError(f"{key} of {name}: {problem}") from None
        for field in declared:
            if given.setdefault(field, default(*declared[field], operands)) is REQUIRED:
                raise EqsatError(f"{name} needs {field}=")
        return cls(**given)

    def _size(self, written: Any) -> Size:
        if isinstance(written, Token):
            if (name := string(written)) not in self.symbols:
                raise EqsatError(f"unknown size {name!r}; declare it with a hint: size({name}=8)")
            return self.symbols[name]
        if isinstance(written, I.Symbolic):
            return written
        return int(self._convert(written, int))

    def _convert(self, written: Any, hint: Any) -> Any:
        """What is written for an attribute, as a value of the type that its field declares."""
        origin, options = typing.get_origin(hint), typing.get_args(hint)
        word = string(written) if isinstance(written, Token) else None
        if origin is tuple:
            listed = written if isinstance(written, list) else [written]
            hints = options[:1] * len(listed) if options[-1] is ... else options
            I.require(len(hints) == len(listed), f"expected a list of {len(hints)}")
            return tuple(map(self._convert, listed, hints))
        if word in _WORDS and isinstance(_WORDS[word], options or hint) and hint is not int:
            return _WORDS[word]
        if options:
            sized = I.Symbolic in options
            return self._size(written) if sized else self._convert(written, options[0])
        if hint is Axes:
            return self.current_mesh[self._convert(written, tuple[str, ...])]
        if hint is Type and isinstance(written, list):
            return I.tuple_of(*(self._convert(x, Tensor).unsplit for x in written))
        if hint is Type and isinstance(written, Tensor):
            return written.unsplit
        if word is not None:
            if hint is I.DType:
                if word not in I.DTYPES and (written.type == "NAME" or word == "tuple"):
                    raise unknown("element type", word, I.DTYPES)
                return I.dtype(word)
            if issubclass(hint, enum.Enum) and word not in list(hint):
                raise EqsatError(f"expected one of {', '.join(map(str, hint))}")
            if issubclass(hint, str | bytes):
                return bytes.fromhex(word) if hint is bytes else hint(word)
        elif isinstance(written, list) and hasattr(hint, "_fields"):
            each = GenericAlias(tuple, tuple(typing.get_type_hints(hint).values()))
            return hint(*self._convert(written, each))
        elif isinstance(written, hint):
            I.require(hint is not int or abs(written) <= 2 * _MAX_SIZE + 1, "a number is too large")
            return written
        raise EqsatError(f"expected {'a region' if hint is I.Block else hint.__name__.lower()}")
