"""Ops, and the hash-consed DAG of values that they form."""

import enum
import re
import threading
import weakref
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias, dataclass_transform

import ml_dtypes
import numpy as np

from eqsat.errors import IllTyped, Unsupported
from eqsat.ir.order import depth_first
from eqsat.ir.sizes import Shape, Size
from eqsat.ir.types import BOOL, Array, DType, Type

# ``Value.varies`` has a bit for each digit of the mesh along which ranks may hold different data.
# A tuple has a lane of such bits for each of its parts.
LANE = 32
EVERYWHERE = (1 << LANE) - 1

Resize: TypeAlias = Callable[[Size], Size]


class Reducer(enum.StrEnum):
    """An associative and commutative op. The value is the name of that elementwise op."""

    SUM = "add"
    PRODUCT = "multiply"
    MAX = "maximum"
    MIN = "minimum"
    AND = "and"
    OR = "or"
    XOR = "xor"

    @property
    def op(self) -> "Op":
        return Op.classes[self.value]()

    @property
    def ufunc(self) -> np.ufunc:
        bitwise = self in (Reducer.AND, Reducer.OR, Reducer.XOR)
        function: np.ufunc = getattr(np, f"bitwise_{self.value}" if bitwise else self.value)
        return function

    @property
    def idempotent(self) -> bool:
        return self in (Reducer.MAX, Reducer.MIN, Reducer.AND, Reducer.OR)

    def accepts(self, dtype: DType) -> bool:
        bitwise = self in (Reducer.AND, Reducer.OR, Reducer.XOR)
        return dtype.is_integer or dtype is BOOL or (dtype.is_float and not bitwise)

    def travels(self, dtype: DType) -> bool:
        """Whether XLA and NCCL have collectives that reduce so."""
        if self in (Reducer.AND, Reducer.OR):
            return dtype is BOOL
        if self is Reducer.SUM:
            # NCCL adds booleans as bytes, which leaves numbers that are neither true nor false.
            return dtype is not BOOL
        return self is not Reducer.XOR

    def exact(self, dtype: DType) -> bool:
        """Whether the order of the terms is invisible in the result."""
        return self.idempotent or not dtype.is_float

    def identity(self, dtype: DType) -> Array:
        if self in (Reducer.MAX, Reducer.MIN) and dtype is not BOOL:
            if dtype.is_integer:
                limits = np.iinfo(dtype.numpy)
                return np.array(limits.min if self is Reducer.MAX else limits.max, dtype.numpy)
            top = np.array(np.inf).astype(dtype.numpy)
            top = np.array(ml_dtypes.finfo(dtype.numpy).max) if np.isnan(top) else top
            return np.asarray(-top if self is Reducer.MAX else top)
        number = {Reducer.PRODUCT: 1, Reducer.MIN: 1, Reducer.AND: -1}.get(self, 0)
        return np.array(number).astype(dtype.numpy)


class Factor(NamedTuple):
    """An index of an op, as in einsum: the dimension that it is in each operand and in the result.

    Cut the operands into equal blocks along it and apply the op to each set of blocks: the results
    are the blocks of the whole result or, if it is contracted, combine to it under ``reducer``
    (under the op's own body, if that is None).
    """

    operands: tuple[int | None, ...]
    result: int | None
    reducer: Reducer | None = None


@dataclass_transform(frozen_default=True, eq_default=False)
class Op:
    """An operation with its attributes. Subclasses are frozen dataclasses.

    A subclass that sets ``abstract=True`` is a family; every other one is known by its name in
    snake case.
    """

    classes: ClassVar[dict[str, type["Op"]]] = {}
    name: ClassVar[str]
    fusible: ClassVar[bool] = False  # can be computed element by element inside another's kernel

    def __init_subclass__(cls, abstract: bool = False) -> None:
        if any("ClassVar" not in str(hint) for hint in cls.__annotations__.values()):
            dataclass(frozen=True, eq=False, repr=False)(cls)
        if not abstract:
            cls.name = re.sub(r"(?<!^)(?=[A-Z])", "_", cls.__name__).lower()
            Op.classes[cls.name] = cls

    def infer(self, *xs: Type) -> Type:
        """The result's type. Raises ``IllTyped`` for operands that the op does not take."""
        raise NotImplementedError

    def evaluate(self, out: Type, *xs: Array) -> Array:
        """The op's meaning on one rank. The caller casts the result to ``out``."""
        raise Unsupported(f"{self.name} has no meaning on a single rank")

    def factors(self, *xs: Type) -> Iterable[Factor]:
        return ()

    def resized(self, factor: Factor, resize: Resize) -> Self:
        """The same op for operands whose extent along ``factor`` has changed."""
        return self

    def linear(self, reducer: Reducer, *xs: Type) -> Iterable[tuple[int, ...]]:
        """Each set of operands in which the op distributes over ``reducer``, the rest fixed."""
        return ()

    def flops(self, out: Type, *xs: Type) -> int:
        return 0

    def varies(self, masks: Sequence[int]) -> int:
        """The digits along which the result may differ between ranks, given the operands'."""
        total = 0
        for mask in masks:
            total |= mask
        return total

    def __call__(self, *xs: "Value") -> "Value":
        return Head.of(self, *[x.type for x in xs])(*xs)

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((type(self), *vars(self).values()))

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(f'{k}={v}' for k, v in vars(self).items())})"


class Head:
    """An op together with its operands' types: a term without its children. Interned."""

    __slots__ = ("__weakref__", "_factors", "op", "operands", "type")
    _interned: ClassVar["weakref.WeakValueDictionary[Any, Head]"] = weakref.WeakValueDictionary()

    op: Op
    operands: tuple[Type, ...]
    type: Type
    _factors: tuple[Factor, ...] | None

    @staticmethod
    def of(op: Op, *operands: Type) -> "Head":
        key = type(op), *vars(op).values(), operands  # which hashes faster than the op itself
        self = Head._interned.get(key)
        if self is None:
            self = Head()
            self.op, self.operands, self._factors = op, operands, None
            # Tracing a rule passes placeholders for types, and gets one back.
            placeholders = [t for t in operands if type(t) is not Type]
            try:
                self.type = placeholders[0] if placeholders else op.infer(*operands)
            except (IllTyped, IndexError, TypeError, ValueError) as problem:
                why = problem if isinstance(problem, IllTyped) else "wrong operands or attributes"
                raise IllTyped(f"{op.name}({', '.join(map(repr, operands))}): {why}") from None
            with _INTERNING:
                self = Head._interned.setdefault(key, self)
        return self

    @property
    def factors(self) -> tuple[Factor, ...]:
        if self._factors is None:
            self._factors = tuple(self.op.factors(*self.operands))
        return self._factors

    def resized(self, factor: Factor, resize: Resize) -> "Head":
        operands = (
            t if d is None else t.with_size(d, resize(t.shape[d]))
            for t, d in zip(self.operands, factor.operands, strict=True)
        )
        return Head.of(self.op.resized(factor, resize), *operands)

    def __call__(self, *args: "Value") -> "Value":
        """The value with this head and these children, whose types must be ``operands``."""
        value = _VALUES.get(key := (self, args))
        if value is None:
            value = Value()
            value.head, value.op, value.type, value.args = self, self.op, self.type, args
            known = type(self.type) is Type
            value.varies = self.op.varies([x.varies for x in args]) if known else 0
            with _INTERNING:
                value = _VALUES.setdefault(key, value)
        return value

    def __repr__(self) -> str:
        return f"{self.op!r}: {self.type!r}"

    def __reduce__(self) -> tuple[Any, ...]:
        return Head.of, (self.op, *self.operands)


class Value:
    """A node of the DAG. Equal terms are the same object."""

    __slots__ = ("__weakref__", "args", "head", "op", "type", "varies")
    __array_ufunc__ = None

    head: Head
    op: Op
    args: tuple["Value", ...]
    type: Type
    varies: int

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    def _with(self, name: str, *operands: "Value | float") -> "Value":
        splat: Any = Op.classes["constant"]
        xs = (x if isinstance(x, Value) else splat.full(self.type, x) for x in operands)
        return Op.classes[name]()(*xs)

    def __add__(self, other: "Value | float") -> "Value":
        return self._with("add", self, other)

    def __radd__(self, other: float) -> "Value":
        return self._with("add", other, self)

    def __sub__(self, other: "Value | float") -> "Value":
        return self._with("subtract", self, other)

    def __rsub__(self, other: float) -> "Value":
        return self._with("subtract", other, self)

    def __mul__(self, other: "Value | float") -> "Value":
        return self._with("multiply", self, other)

    def __rmul__(self, other: float) -> "Value":
        return self._with("multiply", other, self)

    def __truediv__(self, other: "Value | float") -> "Value":
        return self._with("divide", self, other)

    def __rtruediv__(self, other: float) -> "Value":
        return self._with("divide", other, self)

    def __neg__(self) -> "Value":
        return self._with("negate", self)

    def __matmul__(self, other: "Value") -> "Value":
        dot: Any = Op.classes["dot"]
        op: Op = dot((self.type.rank - 1,), (0,), (), (), self.dtype)
        return op(self, other)

    def __repr__(self) -> str:
        return f"<{self.head!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return self.head, self.args


_VALUES: "weakref.WeakValueDictionary[Any, Value]" = weakref.WeakValueDictionary()
_INTERNING = threading.Lock()


def walk(roots: Iterable[Value]) -> list[Value]:
    """Everything that ``roots`` depend on, operands first."""
    return depth_first(roots, attrgetter("args"))


def unknown(terms: Iterable[Value], known: Container[Value]) -> Iterator[Value]:
    """What ``known`` lacks of these terms, operands first. The caller adds each as it comes."""
    for term in terms:
        stack = [term]
        while stack:
            top = stack[-1]
            if top in known:
                stack.pop()
            elif missing := [x for x in top.args if x not in known]:
                stack += missing
            else:
                yield stack.pop()


def pickled_after(values: list[Value], make: Callable[..., Any], *args: Any) -> tuple[Any, ...]:
    """What ``__reduce__`` returns for ``make(*args)``, given a ``walk`` of the values in those.

    Pickle recurses into operands that it has not seen yet, and programs are too deep for that.
    """
    return _unpickle, (values, make, args)


def _unpickle(values: list[Value], make: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    return make(*args)


def substitute(order: Iterable[Value], changes: dict[Value, Value]) -> dict[Value, Value]:
    """What each value of a ``walk`` becomes once ``changes`` are made beneath it."""
    new = dict(changes)
    for value in order:
        if value not in new:
            args = tuple([new.get(x, x) for x in value.args])
            new[value] = value if args == value.args else value.op(*args)
    return new


def require(condition: object, why: str) -> None:
    if not condition:
        raise IllTyped(why)


def distinct_dims(dims: Sequence[int], rank: int) -> None:
    require(len(set(dims)) == len(dims), f"dimensions {list(dims)} repeat")
    require(all(0 <= d < rank for d in dims), f"dimensions {list(dims)} are not all below {rank}")
