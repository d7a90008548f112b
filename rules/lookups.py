"""Lookups in a table that is sharded along the indexed dimension, and searches along one."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

import numpy as np

from eqsat import ir
from eqsat.errors import IllTyped
from eqsat.ir import Block, Factor, Fold, Indexed, ScatterAdd, Take, Type, Value
from eqsat.rewrite import (
    ALWAYS,
    NEARBY,
    WRITTEN,
    Context,
    Cut,
    Equal,
    computed,
    each,
    replicated,
    rule,
    variables,
)
from eqsat.rewrite.families import grown, shrunk
from eqsat.rewrite.floats import from_bits, sum_where, to_bits
from eqsat.rules.collectives import stackable


class Rows(Cut):
    """A take or scatter_add whose table is cut along ``dim``, in which each index picks one row."""

    @property
    def dim(self) -> int:
        return self.factor.result or self.factor.operands[0] or 0

    @property
    def size(self) -> int:
        """The rows that a rank holds."""
        table = self.part.operands[0] if isinstance(self.part.op, Take) else self.part.type
        return int(table.shape[self.dim])

    @classmethod
    def candidates(cls, seen: Mapping[str, Any], context: Context) -> Iterator[Self]:
        head = seen.get("whole") or seen["part"]
        groups = [seen["axes"]] if "axes" in seen else context.groups
        op, takes = head.op, isinstance(head.op, Take)
        table, windows = (head.operands[0], head.type) if takes else (head.type, head.operands[1])
        spanned = op.spanned(table.rank)
        for d, axes in itertools.product(op.index_map, groups):
            single = d not in spanned or windows.shape[spanned[d]] == 1
            if single and seen.get("dim", d) == d and table.is_static and table.elements:
                factor = Factor((d, None), None) if takes else Factor((None, None), d)
                with suppress(IllTyped):
                    other = (shrunk if "whole" in seen else grown)(head, factor, axes.size)
                    whole, part = (head, other) if "whole" in seen else (other, head)
                    yield cls(whole, part, factor, axes)


class Taken(Rows):
    ops = (Take,)


class Scattered(Rows):
    ops = (ScatterAdd,)


@rule(forward=ALWAYS, backward=WRITTEN)
def take_from_gather(f: Taken) -> Equal:
    """Each rank looks up the rows that it holds, and the ranks sum what they found."""
    table, indices = variables(f.part, 2)
    found = f.part(table, _own_rows(f, indices))
    nothing = ir.full(found.type, -0.0)
    return Equal(
        f.whole(ir.all_gather(table, f.axes, f.dim), indices),
        ir.all_reduce(ir.Select()(_holds(f, indices), found, nothing), f.axes),
        when=[replicated(indices, f.axes), _addressable(f, indices), not table.dtype.is_float],
    )


@rule(forward=ALWAYS)
def take_bits_from_gather(f: Taken) -> Equal:
    """In a table of floats the ranks sum the bits found, as a float sum flushes subnormals."""
    table, indices = variables(f.part, 2)
    found = to_bits(f.part(table, _own_rows(f, indices)))
    return Equal(
        f.whole(ir.all_gather(table, f.axes, f.dim), indices),
        from_bits(sum_where(_holds(f, indices), found, f.axes), table.dtype),
        when=[replicated(indices, f.axes), _addressable(f, indices)],
    )


@rule(forward=ALWAYS, backward=NEARBY)
def slice_of_scatter(f: Scattered) -> Equal:
    """A rank can scatter into its own rows only: updates to the others fall outside."""
    indices, updates = variables(f.part, 2)
    return Equal(
        ir.all_slice(f.whole(indices, updates), f.axes, f.dim),
        f.part(_own_rows(f, indices), updates),
        when=_addressable(f, indices),
    )


class Searched(Cut):
    """A fold, cut along the first dimension that it removes."""

    ops = (Fold,)

    @classmethod
    def admits(cls, factor: Factor, seen: Mapping[str, Any]) -> bool:
        return factor.result is None


@rule(forward=NEARBY | WRITTEN)
def split_search(f: Searched) -> Equal:
    """For argmax and the like, each rank finds its best, and all compare those in order."""
    xs = variables(f.whole)
    return Equal(
        f.whole(*xs),
        _runoff(f, each(ir.all_slice, xs, f.axes, f.dims)),
        when=[replicated(xs, f.axes), _selects_in_any_grouping(f.whole.op)],
        exact=f.whole.type.dtype.is_integer,  # of equal values, -0 may win over 0
    )


@computed
def _addressable(f: Rows, indices: Value) -> bool:
    """Whether the type of the indices can count the whole table's rows."""
    return f.size * f.axes.size <= np.iinfo(indices.dtype.numpy).max


@computed
def _own_rows(f: Rows, indices: Value) -> Value:
    """The indices, counted from this rank's first row."""
    op = f.part.op
    assert isinstance(op, Indexed)
    first = ir.broadcast(ir.axis_index(f.axes, indices.dtype, f.size), indices.shape)
    if len(op.index_map) > 1:
        vector = Type((len(op.index_map),), indices.dtype)
        component = ir.Constant.of(vector, np.equal(op.index_map, f.dim))
        first = first * ir.broadcast(component, indices.shape, (op.index_vector_dim,))
    return indices - first


@computed
def _holds(f: Rows, indices: Value) -> Value:
    """Whether each element's row is this rank's. The ends also take what is clamped to them."""
    op, limits = f.part.op, np.iinfo(indices.dtype.numpy)
    assert isinstance(op, Indexed)
    batched = op.batched(indices.type.rank)
    if len(op.index_map) > 1:
        component = op.index_map.index(f.dim)
        indices = ir.slice_dim(indices, op.index_vector_dim, component, component + 1)
    rows = ir.reshape(indices, tuple(indices.shape[d] for d in batched))
    starts = range(f.size, f.size * f.axes.size, f.size)
    low, high = (
        ir.broadcast(ir.RankTable(f.axes, table, rows.dtype)(), rows.shape)
        for table in ((int(limits.min), *starts), (*(n - 1 for n in starts), int(limits.max)))
    )
    inside = ir.And()(ir.Compare("ge")(rows, low), ir.Compare("le")(rows, high))
    return ir.broadcast(inside, f.part.type.shape, tuple(batched.values()))


@computed
def _runoff(f: Cut, xs: Sequence[Value]) -> Value:
    op, count = f.part.op, len(xs) // 2
    assert isinstance(op, Fold)
    winners = (stackable(replace(op, index=i)(*xs)) for i in range(count))
    return replace(op, dims=(0,))(*(ir.all_gather(x, f.axes, 0) for x in winners), *xs[count:])


@computed
def _selects_in_any_grouping(op: ir.Op) -> bool:
    """Whether the fold's body only compares and selects, and is associative."""
    assert isinstance(op, Fold)
    return _is_regroupable(op.body)


@functools.lru_cache(64)
def _is_regroupable(body: Block) -> bool:
    """Whether a body is associative, and starting over from the initial value changes nothing.

    A body that only compares and selects its arguments sees nothing of them but their order. So
    three distinct values and NaN in each of up to two types stand for all inputs.
    """
    allowed = (ir.Param, ir.Compare, ir.Select, ir.And, ir.Or, ir.Not, ir.Maximum, ir.Minimum)
    types = [x.dtype for x in body.results]
    bitwise = (
        x.dtype is not ir.BOOL for x in body.values if isinstance(x.op, ir.And | ir.Or | ir.Not)
    )
    if (
        len(types) > min(2, len(set(types)))
        or any(bitwise)
        or not all(isinstance(x.op, allowed) for x in body.values)
    ):
        return False
    samples = [[-1, 0, 1, np.nan] if t.is_float else [0, 1, 2] for t in types]
    grid = np.array(list(itertools.product(*samples * 3))).T
    columns = [column.astype(t.numpy) for column, t in zip(grid, types * 3, strict=True)]
    first, a, b = (columns[i : i + len(types)] for i in range(0, len(columns), len(types)))

    def same(xs: Sequence[ir.Array], ys: Sequence[ir.Array]) -> bool:
        return all(x.tobytes() == y.tobytes() for x, y in zip(xs, ys, strict=True))

    with np.errstate(invalid="ignore"):
        started = body.map(*first, *a)
        plain = body.map(*started, *b)
        again = body.map(*body.map(*first, *started), *body.map(*first, *b))
        return same(plain, body.map(*first, *body.map(*a, *b))) and same(plain, again)
