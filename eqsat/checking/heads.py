"""A random use of any op.

By default an op's attributes are drawn by their annotations, and its operands have one type. An op
whose attributes and operands have to agree in other ways has a recipe here.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from eqsat import ir
from eqsat.checking.sampler import Sampler
from eqsat.errors import IllTyped
from eqsat.formats.eqs.fields import REQUIRED, fields
from eqsat.ir import Head, Op, Size, Type

Drawn: TypeAlias = tuple[dict[str, Any], Sequence[Type]]  # some attributes, and the operands
Recipe: TypeAlias = Callable[[Sampler, Type], Drawn]
R = TypeVar("R", bound=Recipe)

MOST_ELEMENTS = 5_000  # in a tensor of a term that is drawn
_RECIPES: dict[type[Op], Recipe] = {}
_ELEMENTWISE_SHARE = 0.25  # they are most of the ops, and much alike


def head(s: Sampler, cls: type[Op], x: Type, given: Mapping[str, Any] | None = None) -> Head:
    """``x`` is one of its operands or, if it has none, its type. May raise ``IllTyped``."""
    recipe = next((_RECIPES[base] for base in cls.__mro__ if base in _RECIPES), None)
    attributes, operands = recipe(s, x) if recipe else ({}, [x] * getattr(cls, "arity", 1))
    attributes |= given or {}
    for name, hint in _required(cls).items():
        if name not in attributes:
            attributes[name] = _attribute(s, hint, x)
    return Head.of(cls(**attributes), *operands)


def pick_class(s: Sampler, classes: Sequence[type[Op]]) -> type[Op]:
    plain = [cls for cls in classes if issubclass(cls, ir.Elementwise) and not _has_traits(cls)]
    others = [cls for cls in classes if cls not in plain]
    return s.pick(plain if not others or (plain and s.chance(_ELEMENTWISE_SHARE)) else others)


def _has_traits(cls: type[Op]) -> bool:
    return cls.linear is not Op.linear or bool(_required(cls))


def _required(cls: type[Op]) -> dict[str, Any]:
    return {name: hint for name, (hint, default) in fields(cls.name).items() if default is REQUIRED}


def _attribute(s: Sampler, hint: Any, x: Type) -> Any:
    ways: dict[Any, Callable[[], Any]] = {
        ir.Axes: s.axes,
        ir.Reducer: s.reducer,
        ir.DType: s.dtype,
        ir.Shape: s.shape,
        Size: s.size,
        Type: lambda: x,
        bool: lambda: s.chance(0.5),
        int: lambda: s.pick(range(x.rank or len(x.parts))),
        tuple[int, ...]: lambda: tuple(sorted(s.some(range(x.rank)))),
    }
    if hint not in ways:
        raise IllTyped(f"no way is known to draw a {hint}")
    return ways[hint]()


def _recipe(*classes: type[Op]) -> Callable[[R], R]:
    def register(recipe: R) -> R:
        _RECIPES.update(dict.fromkeys(classes, recipe))
        return recipe

    return register


@_recipe(ir.Generated)
def _generated(s: Sampler, x: Type) -> Drawn:
    return {}, []


@_recipe(ir.Constant)
def _constant(s: Sampler, x: Type) -> Drawn:
    if x.is_static and 0 < x.elements <= MOST_ELEMENTS and s.chance(0.3):  # a head is kept for good
        return {"data": s.elements(x, extreme=False).tobytes()}, []
    element = np.array(
        s.pick([0, 0, 1, 2, -1, -0.0, 0.5] if x.dtype.is_float else [0, 0, 1, 2, -1])
    )
    return {"data": element.astype(x.dtype.numpy).tobytes()}, []


@_recipe(ir.RankTable)
def _table(s: Sampler, x: Type) -> Drawn:
    axes = s.axes()
    table = tuple(s.between(0, 4) for _ in range(axes.size))
    return {"axes": axes, "table": table, "dtype": x.dtype if x.dtype.is_integer else ir.I32}, []


@_recipe(ir.CollectivePermute)
def _permute(s: Sampler, x: Type) -> Drawn:
    axes = s.axes()
    ranks = range(axes.size)
    pairs = list(zip(ranks, ranks if s.chance(0.15) else s.shuffled(ranks), strict=True))
    return {"axes": axes, "pairs": tuple(pairs if s.chance(0.6) else s.some(pairs))}, [x]


@_recipe(ir.Batch)
def _batch(s: Sampler, x: Type) -> Drawn:
    return {"each": head(s, s.pick([ir.AllReduce, ir.AllGather]), x).op}, [x] * s.between(1, 3)


@_recipe(ir.Compare)
def _compare(s: Sampler, x: Type) -> Drawn:
    return {"direction": s.pick(["eq", "ne", "lt", "le", "gt", "ge"])}, [x, x]


@_recipe(ir.Select)
def _select(s: Sampler, x: Type) -> Drawn:
    return {}, [Type(x.shape, ir.BOOL), x, x]


@_recipe(ir.Reshape)
def _reshape(s: Sampler, x: Type) -> Drawn:
    shape = list(x.shape)
    for _ in range(s.between(0, 2)):
        at, move = s.between(0, len(shape)), s.pick(["merge", "split", "split", "add"])
        if move == "add" or at == len(shape):
            shape.insert(at, 1)
        elif move == "merge":
            shape[at : at + 2] = [ir.product(shape[at : at + 2])]
        else:
            size = int(shape[at])
            minor = s.pick([n for n in range(1, size + 2) if size % n == 0])
            shape[at : at + 1] = [ir.divide(shape[at], minor), minor]
    return {"shape": tuple(s.shuffled(shape) if s.chance(0.2) else shape)}, [x]


@_recipe(ir.Broadcast)
def _broadcast(s: Sampler, x: Type) -> Drawn:
    shape = list(s.shape(x.rank + s.between(0, 2 if x.rank == 0 else 1)))
    dims = s.some(range(len(shape)), x.rank)
    dims = dims if s.chance(0.3) else sorted(dims)
    for size, dim in zip(x.shape, dims, strict=True):
        if size != 1 or s.chance(0.4):
            shape[dim] = size
    return {"shape": tuple(shape), "dims": tuple(dims)}, [x]


@_recipe(ir.DynamicBroadcast)
def _dynamic_broadcast(s: Sampler, x: Type) -> Drawn:
    attributes, _ = _broadcast(s, x)
    return attributes, [x, Type((len(attributes["shape"]),), ir.dtype("index"))]


@_recipe(ir.Transpose)
def _transpose(s: Sampler, x: Type) -> Drawn:
    return {"permutation": tuple(s.shuffled(range(x.rank)))}, [x]


def _kept(s: Sampler, size: Size) -> Size:
    """How much of a dimension a window spans."""
    if not isinstance(size, int) or size == 0 or s.chance(0.5):
        return size
    return s.between(0 if s.scope.oddity == "empty" else 1, size)


def _columns(names: str, rows: Sequence[Sequence[Size]]) -> dict[str, Any]:
    return {name: tuple(row[i] for row in rows) for i, name in enumerate(names.split())}


@_recipe(ir.Slice)
def _slice(s: Sampler, x: Type) -> Drawn:
    spans = []
    for size in x.shape:
        kept = _kept(s, size)
        start = s.between(0, int(size - kept))
        spans.append((start, start + kept, 1 + s.chance(0.15)))
    return _columns("starts limits strides", spans), [x]


@_recipe(ir.Pad)
def _pad(s: Sampler, x: Type) -> Drawn:
    amounts = [
        (s.between(-1, 2), s.between(-1, 2), int(s.chance(0.3))) if s.chance(0.5) else (0, 0, 0)
        for _ in x.shape
    ]
    return _columns("low high interior", amounts), [x, Type((), x.dtype)]


@_recipe(ir.Concatenate)
def _concatenate(s: Sampler, x: Type) -> Drawn:
    dim = s.pick(range(x.rank))
    others = [x if s.chance(0.5) else x.with_size(dim, s.size()) for _ in range(s.between(0, 2))]
    return {"dim": dim}, s.shuffled([x, *others])


@_recipe(ir.DynamicSlice)
def _dynamic_slice(s: Sampler, x: Type) -> Drawn:
    sizes = tuple(_kept(s, size) for size in x.shape)
    return {"sizes": sizes}, [x, *[Type((), s.index_dtype())] * x.rank]


@_recipe(ir.DynamicUpdateSlice)
def _dynamic_update_slice(s: Sampler, x: Type) -> Drawn:
    window, (_, *starts) = _dynamic_slice(s, x)
    return {}, [x, Type(window["sizes"], x.dtype), *starts]


@_recipe(ir.Take)
def _take(s: Sampler, x: Type) -> Drawn:
    ir.require(x.rank and x.elements, "has nothing to take")
    dims = s.shuffled(range(x.rank))
    count = 2 if x.rank > 1 and s.chance(0.25) else 1
    indexed, rest = dims[:count], dims[count:]
    batch = rest[:1] if s.chance(0.3) else []
    collapsed = sorted(d for d in indexed if s.chance(0.7))
    absent = batch + collapsed
    sizes = tuple(1 if d in absent else _kept(s, n) for d, n in enumerate(x.shape))
    shape = [*(x.shape[d] for d in batch), *s.shape(s.between(0, 1))]
    vector, outer = len(shape), len(shape)
    if count > 1 or s.chance(0.5):
        shape.insert(vector := s.between(0, len(shape)), count)
    windows = x.rank - len(absent)
    attributes = {
        "window_dims": tuple(sorted(s.some(range(windows + outer), windows))),
        "collapsed_dims": tuple(collapsed),
        "table_batch_dims": tuple(batch),
        "index_batch_dims": (int(vector == 0),) * len(batch),
        "index_map": tuple(indexed),
        "index_vector_dim": vector,
        "sizes": sizes,
    }
    return attributes, [x, Type(tuple(shape), s.index_dtype())]


@_recipe(ir.ScatterAdd)
def _scatter_add(s: Sampler, x: Type) -> Drawn:
    """The transpose of a take: into a table like ``x``, or with ``x`` as rows."""
    ir.require(x.dtype is not ir.BOOL, "sums numbers")
    if x.rank and s.chance(0.5):
        numbers = (tuple(range(1, x.rank)), (0,), (), (), (0,), 1, (s.size() or 1, *x.shape[1:]))
        op = ir.ScatterAdd(*numbers)
        return dict(vars(op)), [Type(x.shape[:1], s.index_dtype()), x]
    take = head(s, ir.Take, x)
    attributes = {name: value for name, value in vars(take.op).items() if name != "sizes"}
    return attributes | {"shape": x.shape}, [take.operands[1], take.type]


def _product_dtype(s: Sampler, x: Type) -> ir.DType:
    ir.require(x.dtype is not ir.BOOL, "multiplies numbers")
    wider = ir.F32 if x.dtype.is_float else ir.I32
    return wider if wider.holds(x.dtype) and s.chance(0.25) else x.dtype


@_recipe(ir.Dot)
def _dot(s: Sampler, x: Type) -> Drawn:
    first, free = s.chance(0.6), list(s.shape(s.pick([0, 1, 1, 1, 2])))
    shared: list[int]
    if x.rank and s.chance(0.5):  # a plain matrix product
        shared, summed = [x.rank - 1 if first else 0], 1
        places = [0 if first else len(free)]
    else:
        shared = s.some(range(x.rank))
        summed = s.between(min(1, len(shared)), len(shared))
        places = s.some(range(len(shared) + len(free)), len(shared))
    sizes = dict(zip(places, (x.shape[d] for d in shared), strict=True))
    shape = tuple(sizes[d] if d in sizes else free.pop() for d in range(len(places) + len(free)))
    lhs, rhs = (shared, places) if first else (places, shared)
    dims = (tuple(d) for d in (lhs[:summed], rhs[:summed], lhs[summed:], rhs[summed:]))
    names = "lhs_contracting", "rhs_contracting", "lhs_batch", "rhs_batch"
    attributes = dict[str, Any](zip(names, dims, strict=True), dtype=_product_dtype(s, x))
    return attributes, [x, Type(shape, x.dtype)][:: 1 if first else -1]


@_recipe(ir.Convolution)
def _convolution(s: Sampler, x: Type) -> Drawn:
    ir.require(x.rank >= 2, "needs a batch and features")
    lhs, rhs, out = (tuple(s.shuffled(range(x.rank))) for _ in range(3))
    space, groups = range(x.rank - 2), 1 + s.chance(0.25)
    kernel = [s.size() * groups, ir.divide(x.shape[lhs[1]], groups)]
    kernel += [s.between(1, 2) for _ in space]
    attributes: dict[str, Any] = {
        name: tuple(1 + s.chance(0.3) for _ in space)
        for name in ("strides", "lhs_dilation", "rhs_dilation")
    }
    attributes |= {"lhs_dims": lhs, "rhs_dims": rhs, "out_dims": out, "groups": groups}
    attributes["padding"] = tuple((s.between(0, 1), s.between(0, 1)) for _ in space)
    attributes["dtype"] = _product_dtype(s, x)
    return attributes, [x, Type(tuple(kernel[i] for i in np.argsort(rhs)), x.dtype)]


@_recipe(ir.Fold)
def _fold(s: Sampler, x: Type) -> Drawn:
    """A reducer from any initial value, or an argmax as JAX spells it."""
    scalars = [Type((), x.dtype), Type((), ir.I32)][: s.between(1, 2)]
    params = ir.parameters(scalars * 2)
    results: tuple[ir.Value, ...]
    if len(scalars) == 1:
        results = (s.reducer().op(*params),)
    else:
        best, place, other, later = params
        wins = ir.Or()(ir.Compare("gt")(best, other), ir.Compare("ne")(best, best))
        earlier = ir.And()(ir.Compare("eq")(best, other), ir.Compare("lt")(place, later))
        results = ir.Select()(wins, best, other), ir.Select()(ir.Or()(wins, earlier), place, later)
    attributes = {"body": ir.Block(params, results), "index": s.pick(range(len(scalars)))}
    return attributes, [Type(x.shape, t.dtype) for t in scalars] + scalars
