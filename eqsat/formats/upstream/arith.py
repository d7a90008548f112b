"""The arith and math dialects, in both directions.

Their integers have no sign and their ops do. eqsat's ops have none and its integers do, so an
unsigned op is read between bitcasts. Overflow and fast-math flags only narrow what an op promises
to do, and would not survive a move: they are dropped.
"""

from collections.abc import Callable, Sequence
from typing import Any

from eqsat import ir as I
from eqsat.ir import BOOL, DType, Op, Value

INDEX, I64 = I.dtype("index"), I.dtype("i64")
ASSERT = "cf.assert"  # read as an elementwise op whose kernel is an effect
SIGN_CAST = "builtin.unrealized_conversion_cast"  # how a scalar gains or loses its `ui`
FLAGS = ("overflowFlags", "fastmath", "isExact", "nonNeg")  # which are dropped

# An op's spelling for floats, signed integers, unsigned integers and booleans.
_ROWS = {
    "add": "addf addi addi ori",
    "subtract": "subf subi subi -",
    "multiply": "mulf muli muli andi",
    "divide": "divf divsi divui -",
    "remainder": "remf remsi remui -",
    "maximum": "maximumf maxsi maxui ori",
    "minimum": "minimumf minsi minui andi",
    "and": "- andi andi andi",
    "or": "- ori ori ori",
    "xor": "- xori xori xori",
    "negate": "negf - - -",
    "shift_left": "- shli shli -",
    "shift_right_logical": "- shrui shrui -",
    "shift_right_arithmetic": "- shrsi shrsi -",
    "select": "select select select select",
    "abs": "math.absf math.absi - -",
}
_MATH = {name: name for name in ("log", "tanh", "sqrt", "rsqrt", "floor", "ceil", "fma")} | {
    "exponential": "exp",
    "exponential_minus_one": "expm1",
    "log_plus_one": "log1p",
    "sine": "sin",
    "cosine": "cos",
    "power": "powf",
    "round_nearest_even": "roundeven",
    "is_finite": "isfinite",
}
_ROWS |= {name: f"math.{spelling} - - -" for name, spelling in _MATH.items()}
SPELLINGS: dict[tuple[Op, str], str] = {
    (Op.classes[name](), kind): spelling if "." in spelling else f"arith.{spelling}"
    for name, row in _ROWS.items()
    for kind, spelling in zip(("float", "int", "uint", "bool"), row.split(), strict=True)
    if spelling != "-"
}
_MEANINGS = {(spelling, kind): op for (op, kind), spelling in SPELLINGS.items()}

# Predicates, in the order of their numbers.
CMPI = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
_ORDERED = ("eq", "gt", "ge", "lt", "le", "ne")
CMPF = ("false", *(f"o{p}" for p in _ORDERED), "ord", *(f"u{p}" for p in _ORDERED), "uno", "true")
_OPPOSITE = {"eq": "ne", "gt": "le", "ge": "lt", "lt": "ge", "le": "gt"}
_CASTS = {"extf", "truncf", "sitofp", "fptosi", "extsi", "trunci", "index_cast"}
_UNSIGNED_CASTS = {"extui", "uitofp", "index_castui"}


def read(name: str, attributes: Any, xs: Sequence[Value], dtype: DType) -> Value | None:
    """An elementwise op with results of ``dtype``, on operands of any one shape."""
    short, kind = name.removeprefix("arith."), xs[-1].dtype.kind
    if op := _MEANINGS.get((name, kind)):
        return op(*xs)
    if kind == "int" and (op := _MEANINGS.get((name, "uint"))):
        return bitcast(op(*map(_unsigned, xs)), dtype)
    if short == "cmpf":
        return _compare_floats(CMPF[attributes["predicate"].value], *xs)
    if short == "cmpi":
        predicate = CMPI[attributes["predicate"].value]
        if kind == "bool" and predicate[0] == "s":
            return None
        return I.Compare(predicate[-2:])(*(map(_unsigned, xs) if predicate[0] == "u" else xs))
    if short == "bitcast":
        return bitcast(xs[0], dtype)
    if short == "fptoui" and dtype.is_integer:
        return bitcast(I.convert(xs[0], I.dtype(f"ui{dtype.bits}")), dtype)
    if short in _UNSIGNED_CASTS and dtype is not BOOL:
        return I.convert(_unsigned(xs[0]), dtype)
    if short not in _CASTS:
        return None
    if dtype is BOOL:  # keeps the lowest bit
        return I.Compare("ne")(I.And()(xs[0], I.full(xs[0].type, 1)), I.full(xs[0].type, 0))
    converted = I.convert(xs[0], dtype)
    return 0 - converted if kind == "bool" else converted  # true is -1, and false is not -0


def bitcast(x: Value, dtype: DType) -> Value:
    if isinstance(x.op, I.Load) and isinstance(x.args[0].op, I.Bitcast):
        x = I.load(x.args[0].args[0])
    x = x.args[0] if isinstance(x.op, I.Bitcast) else x
    return x if x.dtype is dtype else I.Bitcast(dtype)(x)


def sign_cast(x: Value, dtype: DType, depth: int = 2) -> Value:
    """A bitcast, moved in past ops that ignore signs, so that a sum of products is seen as one."""
    if (element := I.splat(x)) is not None:
        return I.full(I.Type(x.shape, dtype), element)
    ignores_sign = isinstance(x.op, I.Add | I.Multiply | I.And | I.Or | I.Xor)
    if depth and ignores_sign and any(isinstance(y.op, I.Bitcast) for y in x.args):
        return x.op(*(sign_cast(y, dtype, depth - 1) for y in x.args))
    return bitcast(x, dtype)


def signless(dtype: DType) -> DType:
    return I.dtype(f"i{dtype.bits}") if dtype.kind == "uint" else dtype


def cast_spelling(source: DType, target: DType) -> str | None:
    """The one op that converts, if there is one."""
    sign = "si" if source.kind == "int" else "ui"
    if target is BOOL:
        return None
    if INDEX in (source, target):
        whole = not (source.is_float or target.is_float)
        return f"arith.index_cast{sign.replace('si', '')}" if whole else None
    if source.is_float != target.is_float:
        to = "si" if target.kind == "int" else "ui"
        return f"arith.fpto{to}" if source.is_float else f"arith.{sign}tofp"
    if target.bits > source.bits or source is BOOL:
        return "arith.extf" if source.is_float else f"arith.ext{sign}"
    if target.bits < source.bits:
        return "arith.truncf" if source.is_float else "arith.trunci"
    return None


def expanded(op: Op, xs: Sequence[Value]) -> Value | None:
    """An op that has no spelling, in terms of ops that do."""
    x = xs[0]

    def full(number: float) -> Value:
        return I.full(x.type, number)

    def converted(dtype: DType) -> Value:
        if dtype is BOOL:
            return I.Compare("ne")(x, full(0))
        if x.dtype.is_integer and dtype.is_integer:
            return I.Bitcast(dtype)(x)
        return I.convert(I.convert(x, I64 if INDEX in (x.dtype, dtype) else I.F32), dtype)

    table: dict[type[Op], Callable[[], Value]] = {
        I.Negate: lambda: 0 - x,
        I.Not: lambda: I.Xor()(x, full(-1)),
        I.Logistic: lambda: 1 / (1 + I.Exponential()(-x)),
        I.Clamp: lambda: I.Minimum()(I.Maximum()(xs[1], x), xs[2]),
        I.Sign: lambda: I.Select()(
            I.Compare("gt")(x, full(0)),
            full(1),
            I.Select()(I.Compare("lt")(x, full(0)), full(-1), x),
        ),
    }
    if isinstance(op, I.Convert):
        return converted(op.dtype)
    return table[type(op)]() if type(op) in table else None


def _unsigned(x: Value) -> Value:
    return x if x.dtype is BOOL else bitcast(x, I.dtype(f"ui{x.dtype.bits}"))


def _compare_floats(predicate: str, x: Value, y: Value) -> Value:
    """An unordered comparison is the opposite of an ordered one."""
    if predicate in ("false", "true"):
        return I.full(I.Type(x.shape, BOOL), predicate == "true")
    if predicate == "une":
        return I.Compare("ne")(x, y)
    if predicate[0] == "u":
        opposite = "ord" if predicate == "uno" else f"o{_OPPOSITE[predicate[1:]]}"
        return I.Not()(_compare_floats(opposite, x, y))
    if predicate == "ord":
        return I.And()(I.Compare("eq")(x, x), I.Compare("eq")(y, y))
    if predicate == "one":
        return I.Or()(I.Compare("lt")(x, y), I.Compare("gt")(x, y))
    return I.Compare(predicate[1:])(x, y)


def comparison(direction: str, dtype: DType) -> tuple[str, str]:
    """The spelling and the attributes of a ``Compare``."""
    if dtype.is_float:
        number = CMPF.index("une" if direction == "ne" else f"o{direction}")
        return "arith.cmpf", f"predicate = {number}"
    sign = "" if direction in CMPI else "s" if dtype.kind == "int" else "u"
    return "arith.cmpi", f"predicate = {CMPI.index(sign + direction)}"
