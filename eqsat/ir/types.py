"""Element types and tensor types. Both are interned, so ``is`` compares them."""

import functools
import math
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt

from eqsat.ir.sizes import Shape, Size

Array: TypeAlias = npt.NDArray[Any]
Kind: TypeAlias = Literal["bool", "int", "uint", "float", "complex", "other"]


@dataclass(frozen=True, eq=False)
class DType:
    """An element type, named as MLIR names it."""

    name: str
    kind: Kind
    numpy: np.dtype[Any]

    @property
    def bits(self) -> int:
        return 8 * self.numpy.itemsize

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @property
    def overflows_easily(self) -> bool:
        """Whether programs scale values down to keep their sums in range: f16 and fp8."""
        return self.is_float and ml_dtypes.finfo(self.numpy).maxexp < 128

    def holds(self, other: "DType") -> bool:
        """Whether every value of ``other`` converts to this type unchanged."""
        if self.is_float and other.is_float:
            wide, narrow = ml_dtypes.finfo(self.numpy), ml_dtypes.finfo(other.numpy)
            roomy = wide.nmant >= narrow.nmant and wide.maxexp >= narrow.maxexp
            return self is other or (roomy and self.bits > other.bits)
        whole = self.is_integer and (other.is_integer or other is BOOL)
        return self is other or (whole and np.can_cast(other.numpy, self.numpy))

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return dtype, (self.name,)


_NUMPY: dict[Kind, dict[str, Any]] = {
    "bool": {"i1": np.bool_},
    "int": {f"i{n}": f"int{n}" for n in (8, 16, 32, 64)} | {"index": np.int64},
    "uint": {f"ui{n}": f"uint{n}" for n in (8, 16, 32, 64)},
    "float": {f"f{n}": f"float{n}" for n in (16, 32, 64)}
    | {"bf16": ml_dtypes.bfloat16}
    | {"f8E4M3FN": ml_dtypes.float8_e4m3fn, "f8E5M2": ml_dtypes.float8_e5m2},
    "complex": {"complex<f32>": np.complex64, "complex<f64>": np.complex128},
}
DTYPES = {
    name: DType(name, kind, np.dtype(numpy))
    for kind, names in _NUMPY.items()
    for name, numpy in names.items()
}


@functools.cache
def dtype(name: str) -> DType:
    """The element type of that name. One that eqsat does not know is carried, never computed on."""
    return DTYPES.get(name) or DType(name, "other", np.dtype("V1"))


BOOL, I32, F32, F64 = map(dtype, ("i1", "i32", "f32", "f64"))
TUPLE = dtype("tuple")


class Type:
    """The type of a value on one rank: a tensor, a tuple of ``parts``, or a ``foreign`` type."""

    __slots__ = ("bytes", "dtype", "elements", "foreign", "parts", "rank", "shape")
    _interned: ClassVar[dict[tuple[Any, ...], "Type"]] = {}

    shape: Shape
    dtype: DType
    parts: tuple["Type", ...]
    foreign: str  # how a type that is no plain tensor is spelled in its format: a token, a memref
    rank: int
    elements: int  # at the hints of any symbols, like ``bytes``
    bytes: int

    def __new__(
        cls, shape: Shape, dtype: DType, parts: tuple["Type", ...] = (), foreign: str = ""
    ) -> "Type":
        key = (shape, dtype, parts, foreign)
        self = cls._interned.get(key)
        if self is None:
            self = super().__new__(cls)
            self.shape, self.dtype, self.parts, self.foreign = key
            self.rank = len(shape)
            self.elements = math.prod(map(int, shape))
            self.bytes = sum(p.bytes for p in parts) or self.elements * dtype.numpy.itemsize
            self = cls._interned.setdefault(key, self)
        return self

    @property
    def is_tensor(self) -> bool:
        return self.dtype is not TUPLE and not self.foreign

    @property
    def concrete(self) -> tuple[int, ...]:
        """The shape, with each symbol at its hint."""
        return tuple(map(int, self.shape))

    @property
    def is_static(self) -> bool:
        return all(isinstance(size, int) for size in self.shape)

    def with_size(self, dim: int, size: Size) -> "Type":
        return Type(replaced(self.shape, dim, size), self.dtype)

    def __repr__(self) -> str:
        if self.dtype is TUPLE:
            return f"({', '.join(map(repr, self.parts))})"
        return self.foreign or f"{self.dtype}[{','.join(map(str, self.shape))}]"

    def __reduce__(self) -> tuple[Any, ...]:
        return Type, (self.shape, self.dtype, self.parts, self.foreign)


def tuple_of(*parts: Type) -> Type:
    return Type((), TUPLE, parts)


def foreign(spelling: str) -> Type:
    return Type((), dtype(spelling), foreign=spelling)


def replaced(shape: Shape, dim: int, size: Size) -> Shape:
    return (*shape[:dim], size, *shape[dim + 1 :])
