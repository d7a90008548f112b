"""Reads a structured linalg op as a kernel of ordinary ops, each on the whole iteration domain."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from eqsat import ir as I
from eqsat.errors import IllTyped
from eqsat.formats.mlir.reader import Scope
from eqsat.formats.upstream.affine import Map, read_map
from eqsat.formats.upstream.arith import ASSERT, INDEX
from eqsat.formats.upstream.scalars import ScalarReader
from eqsat.ir import Block, Shape, Type, Value, require
from eqsat.ir.maxnum import written_out
from eqsat.ir.nest import filling

_SAME_INDEX = """abs add ceil copy div div_unsigned erf exp fill floor log map max min mul negf powf
reciprocal round rsqrt select sqrt square sub tanh"""
_ACCUMULATOR = 1 << 20  # the number of the first parameter that stands for one
_MAX_FOLDED = 4


def read(reader: ScalarReader, op: Any, xs: list[Value], scope: Scope) -> list[Value]:
    """The results. Raises ``IllTyped`` for an op that is no such kernel."""
    require(len(op.regions) == 1, "has no body")
    require(all(x.type.is_tensor for x in xs), "has an operand that is no plain tensor")
    maps, split = _maps(op, xs), len(xs) - len(op.results)
    sizes = {d: n for x, m in zip(xs, maps, strict=True) for d, n in zip(m, x.shape, strict=True)}
    domain = tuple(sizes[d] for d in range(len(sizes.keys() - {None})))
    xs = [_fitted(reader, x, m, domain, scope) for x, m in zip(xs, maps, strict=True)]
    loops = [tuple(d for d in m if d is not None) for m in maps]
    views = [_spread(I.load(x), m, domain) for x, m in zip(xs, loops, strict=True)]
    reducing = [i for i in range(split, len(xs)) if len(loops[i]) < len(domain)]
    for i in reducing:
        views[i] = I.Param(_ACCUMULATOR + i, views[i].type)()
    yielded, asserted = _body(reader, op.regions[0].blocks[0], views, domain, scope)
    if asserted:
        # Beside other work it could be a guard, which has to come first in each iteration.
        require(len(asserted) == 1 and not yielded, "does more than assert")
        scope.effects.append(I.store(asserted[0]))
        return []
    results = dict(enumerate(yielded, split))
    require([x.dtype for x in results.values()] == [x.dtype for x in xs[split:]], "wrong results")

    # A reduction that nothing reads need not be one that eqsat can model.
    needs = {i: {j for j in reducing if views[j] in I.body_of([x])} for i, x in results.items()}
    for i in reducing:
        if not list(op.results[i - split].uses) and not any(i in js for js in needs.values()):
            del results[i]
    require(results and not any(needs[i] for i in results if i not in reducing), "is a scan")
    operands = {views[i]: (I.load(xs[i]), loops[i]) for i in range(split)}
    for group in _coupled({i: needs[i] for i in reducing if i in results}):
        ends, starts, first = [results[i] for i in group], [views[i] for i in group], group[0]
        carried = _depending(ends, starts)
        if len(group) == 1 and (term := _term(ends[0], starts[0], carried)):
            if isinstance(combine := ends[0].op, I.Combining):
                results[first] = _accumulated(combine, xs[first], term, loops[first], operands)
            else:
                results[first] = _ignoring_nan(ends[0], starts[0], xs[first], loops[first], carried)
        else:
            require(len({loops[i] for i in group}) == 1, "reduces along different loops")
            initial = [_scalar(_initial(xs[i])) for i in group]
            folds = _folds(ends, starts, initial, loops[first], carried)
            results.update(zip(group, folds, strict=True))
    made = [
        x if i in reducing else _ordered(x, sorted(loops[i]), loops[i]) for i, x in results.items()
    ]
    stored = [I.store(made[0])] if len(made) == 1 else I.parts(I.Stores()(*made))
    given = dict(enumerate(xs)) | dict(zip(results, stored, strict=True))
    shapes = {
        i: tuple(1 if d is None else domain[d] for d in maps[i]) for i in range(split, len(xs))
    }
    return [given[i] if given[i].shape == s else I.reshape(given[i], s) for i, s in shapes.items()]


def _maps(op: Any, xs: Sequence[Value]) -> list[Map]:
    a, name = op.attributes, op.name.removeprefix("linalg.")
    for key in ("indexing_maps", "linalg.memoized_indexing_maps"):
        if key in a:
            return [read_map(attribute) for attribute in a[key]]
    if name == "transpose":
        order = list(a["permutation"])
        return [tuple(map(order.index, range(len(order)))), tuple(range(len(order)))]
    require(name in (*_SAME_INDEX.split(), "broadcast", "reduce"), "has unknown maps")
    every = tuple(range(max(x.type.rank for x in xs)))
    fewer = tuple(d for d in every if "dimensions" in a and d not in list(a["dimensions"]))
    return [every if x.type.rank == len(every) else fewer for x in xs]


def _fitted(reader: ScalarReader, x: Value, map: Map, domain: Shape, scope: Scope) -> Value:
    """An operand without the dimensions that are indexed by zero, which must have size one."""
    require(all(n == 1 for n, d in zip(x.shape, map, strict=True) if d is None), "reads a slice")
    x = reader.agree(x, tuple(1 if d is None else domain[d] for d in map), scope)
    return I.reshape(x, tuple(domain[d] for d in map if d is not None)) if None in map else x


def _spread(x: Value, loops: tuple[int, ...], domain: Shape) -> Value:
    if len(loops) < len(domain):
        return I.broadcast(x, domain, loops)
    return _ordered(x, loops, range(len(domain)))


def _ordered(x: Value, loops: Sequence[int], wanted: Sequence[int]) -> Value:
    """``x``, whose dimensions are ``loops``, with them in the order that is wanted."""
    return x if list(loops) == list(wanted) else I.transpose(x, tuple(map(loops.index, wanted)))


def _body(
    reader: ScalarReader, block: Any, views: Sequence[Value], domain: Shape, scope: Scope
) -> tuple[list[Value], list[Value]]:
    """What the body yields, and its assertions."""
    asserted = []
    known = dict(zip(block.arguments, views, strict=False))  # linalg.map once had none for outs

    def element(name: Any) -> Value:
        return known[name] if name in known else _everywhere(scope[name], domain)

    *ops, last = [view.operation for view in block.operations]
    for op in ops:
        if op.name == ASSERT:
            check = I.OpaqueElementwise(ASSERT, reader.attributes(op), I.BOOL)
            asserted.append(check(element(op.operands[0])))
            continue
        (result,) = op.results
        if not op.name.startswith(("arith.", "math.")) or op.name == "arith.constant":
            require(reader.knows_attributes(op), "has an op with an unknown attribute")
        if op.name == "linalg.index":
            known[result] = I.Iota(Type(domain, INDEX), op.attributes["dim"].value)()
        elif op.name == "arith.constant":
            known[result] = _everywhere(reader.literal(op), domain)
        elif op.name == "tensor.extract":
            table, *indices = op.operands
            known[result] = reader.element(scope[table], [*map(element, indices)], domain, I.load)
        else:
            known[result] = reader.elementwise(op, [*map(element, op.operands)], domain)
    return [element(x) for x in last.operands], asserted


def _everywhere(scalar: Value, domain: Shape) -> Value:
    require(scalar.type.is_tensor and not scalar.shape, "uses a tensor as a whole")
    type = Type(domain, scalar.dtype)
    if isinstance(scalar.op, I.Extent):
        return I.Extent(type, scalar.op.size)()
    if (element := I.splat(scalar)) is not None:
        return I.full(type, element)
    return _spread(I.load(scalar), (), domain)


def _coupled(needs: dict[int, set[int]]) -> list[list[int]]:
    """The accumulators, in groups of which none reads another's."""
    groups: list[set[int]] = []
    for i, others in needs.items():
        touched = [group for group in groups if group & {i, *others}]
        groups = [*(g for g in groups if g not in touched), {i, *others}.union(*touched)]
    return [sorted(group) for group in groups]


def _depending(roots: Sequence[Value], sources: Sequence[Value]) -> set[Value]:
    """What in a body depends on ``sources``."""
    found = set(sources)
    for value in I.body_of(roots):
        if not found.isdisjoint(value.args):
            found.add(value)
    return found


def _term(end: Value, start: Value, carried: set[Value]) -> Value | None:
    """What an iteration adds to an accumulator, if that is all that it does to it."""
    combines = isinstance(end.op, I.Combining) or written_out(end.op, end.args)
    if not combines or start not in end.args:
        return None
    term = end.args[1] if end.args[0] is start else end.args[0]
    return None if term in carried else term


def _initial(outs: Value) -> Value:
    """Filling the accumulator is part of a reduction's own region."""
    inner = outs.args[0] if isinstance(outs.op, I.Reshape) else outs
    inner = inner.args[0] if isinstance(inner.op, I.Store) else inner
    if (isinstance(inner.op, I.Broadcast) and not inner.args[0].shape) or isinstance(
        inner.op, I.Load
    ):
        source = filling(inner) or inner
        if isinstance(source.op, I.Load) and not source.shape:
            return _everywhere(source.args[0], outs.shape)
    if isinstance(inner.op, I.Empty):
        return I.Empty.like(outs.type)
    element = I.splat(inner)
    return I.load(outs) if element is None else I.full(outs.type, element)


def _scalar(initial: Value) -> Value:
    if isinstance(initial.op, I.Empty):
        return I.Empty.like(Type((), initial.dtype))
    if (element := I.splat(initial)) is not None:
        return I.full(Type((), initial.dtype), element)
    scalar = filling(initial) or initial
    require(not scalar.shape, "starts from a tensor")
    return scalar


def _accumulated(
    combine: I.Combining,
    outs: Value,
    term: Value,
    kept: tuple[int, ...],
    operands: dict[Value, tuple[Value, tuple[int, ...]]],
) -> Value:
    reducer, dims = combine.reducer, tuple(d for d in range(term.type.rank) if d not in kept)
    total = _product(term, kept, operands) if reducer is I.SUM else None
    total = total or _ordered(I.reduce(term, dims, reducer), sorted(kept), kept)
    initial = _initial(outs)
    # Compared as bits, since a sum that starts from -0.0 may differ from one that starts from 0.0.
    neutral = initial is I.full(initial.type, reducer.identity(term.dtype))
    return total if neutral else combine(initial, total)


def _ignoring_nan(
    end: Value, start: Value, outs: Value, kept: tuple[int, ...], carried: set[Value]
) -> Value:
    """A reduction with ``maxnumf`` or ``minnumf``. A fold cannot start from a whole tensor."""
    initial = _initial(outs)
    if I.splat(initial) is not None or not (filling(initial) or initial).shape:
        return _folds([end], [start], [_scalar(initial)], kept, carried)[0]
    (total,) = _folds([end], [start], [I.full(Type((), end.dtype), np.nan)], kept, carried)
    return end.op(initial, total)


def _product(
    term: Value, kept: tuple[int, ...], operands: dict[Value, tuple[Value, tuple[int, ...]]]
) -> Value | None:
    """The sum of ``term`` as a dot, if it is a product of two operands that share those loops."""
    widens = [isinstance(x.op, I.Convert) and x.dtype.holds(x.args[0].dtype) for x in term.args]
    sides = [x.args[0] if wide else x for x, wide in zip(term.args, widens, strict=True)]
    if term.op != I.Multiply() or term.dtype is I.BOOL or not all(x in operands for x in sides):
        return None
    (lhs, left), (rhs, right) = (operands[x] for x in sides)
    summed = [d for d in range(term.type.rank) if d not in kept]
    if not {*summed} <= {*left} & {*right} or not {*kept} <= {*left, *right}:
        return None
    batch = [d for d in kept if d in left and d in right]
    free = [d for d in left if d not in right] + [d for d in right if d not in left]
    if not free:  # it is no matrix product, and as a plain sum can share its loops with others
        return None
    a, b, c, d = (tuple(map(x.index, ds)) for ds in (summed, batch) for x in (left, right))
    return _ordered(I.Dot(a, b, c, d, term.dtype)(lhs, rhs), batch + free, kept)


def _folds(
    ends: list[Value],
    starts: list[Value],
    initial: list[Value],
    kept: tuple[int, ...],
    carried: set[Value],
) -> list[Value]:
    """A reduction with any body: split it into the terms, and the part that combines them."""
    values = I.body_of(ends)
    used = {x for value in values if value in carried for x in value.args}.union(ends) - carried
    used = {x.args[0] if isinstance(x.op, I.Bitcast) else x for x in used}
    terms, inside = list[Value](), set(carried)
    for value in values:
        derived = isinstance(value.op, I.Elementwise) and inside.issuperset(value.args)
        constant = I.splat(value) is not None
        if (derived and any(I.splat(x) is None for x in value.args)) or constant or value in used:
            if not constant and not derived:
                terms.append(value)
            inside.add(value)
    require(len(terms) == len(starts) <= _MAX_FOLDED and inside >= {*ends}, "combines no terms")
    params = I.parameters([x.type for x in initial] * 2)
    for order in itertools.permutations(terms):
        if [x.dtype for x in order] != [x.dtype for x in starts]:
            continue
        scalars = dict(zip([*starts, *order], params, strict=True))
        for value in values:
            if value in inside and value not in scalars:
                xs = [scalars[x] for x in value.args]
                scalar = written_out(value.op, xs) or (value.op(*xs) if xs else _scalar(value))
                require(not isinstance(scalar.op, I.OpaqueElementwise), "has an unknown op")
                scalars[value] = scalar
        body = Block(params, tuple(scalars[x] for x in ends))
        if _seems_associative(body):
            dims = tuple(d for d in range(order[0].type.rank) if d not in kept)
            folds = (I.Fold(dims, body, i)(*order, *initial) for i in range(len(ends)))
            return [_ordered(x, sorted(kept), kept) for x in folds]
    raise IllTyped("the order of its terms matters")


def _seems_associative(body: Block) -> bool:
    """No rewrite relies on this, and the loop is written back in order. Only running does."""
    random = np.random.default_rng(0)
    a, b, c = (
        [random.integers(-3, 4, 512).astype(x.dtype.numpy) for x in body.results] for _ in range(3)
    )
    with np.errstate(all="ignore"):
        sides = body.map(*body.map(*a, *b), *c), body.map(*a, *body.map(*b, *c))
    return all(np.allclose(x.astype(float), y.astype(float)) for x, y in zip(*sides, strict=True))
