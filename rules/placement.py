"""Slices and gathers through any op that has factors. Together they change the parallelism."""

from collections.abc import Sequence

from eqsat.ir import Axes, Collective, Value, all_gather, all_reduce, all_slice
from eqsat.rewrite import (
    NEARBY,
    WRITTEN,
    Chosen,
    Contracted,
    Equal,
    Parallel,
    Picked,
    Tensors,
    computed,
    each,
    replicated,
    rule,
    variables,
)
from eqsat.rewrite.trace import among


@rule(forward=WRITTEN | NEARBY, backward=WRITTEN)
def slice_through(f: Parallel) -> Equal:
    """A slice of a result needs only the matching slices of the operands."""
    xs = variables(f.whole)
    return Equal(
        all_slice(f.whole(*xs), f.axes, f.dim),
        f.part(*each(all_slice, xs, f.axes, f.dims)),
        when=f.apart,
    )


@rule(forward=WRITTEN, backward=WRITTEN, origin="XLA CanonicalizeAllGatherForCSE")
def gather_through(f: Parallel) -> Equal:
    """Gathering a result is running the op on gathered operands, if ranks agree on the others."""
    xs = variables(f.part)
    return Equal(
        all_gather(f.part(*xs), f.axes, f.dim),
        f.whole(*each(all_gather, xs, f.axes, f.dims)),
        when=[replicated(f.uncut(xs), f.axes), f.apart],
    )


@rule(forward=NEARBY, backward=WRITTEN)
def split_contraction(f: Contracted) -> Equal:
    """Ranks that all hold the operands can each contract a slice, and reduce the parts."""
    xs = variables(f.whole)
    return Equal(
        f.whole(*xs),
        all_reduce(f.part(*each(all_slice, xs, f.axes, f.dims)), f.axes, f.reducer),
        when=replicated(xs, f.axes),
        exact=f.reducer.exact(f.whole.type.dtype),
        worth=f.reducer.travels(f.whole.type.dtype),
    )


@rule(forward=WRITTEN, backward=WRITTEN)
def contract_gathered(f: Contracted) -> Equal:
    """Contracting gathered operands is contracting the shards, and reducing the parts."""
    xs = variables(f.part)
    return Equal(
        f.whole(*each(all_gather, xs, f.axes, f.dims)),
        all_reduce(f.part(*xs), f.axes, f.reducer),
        exact=f.reducer.exact(f.whole.type.dtype),
        worth=f.reducer.travels(f.whole.type.dtype),
    )


@rule(forward=NEARBY | WRITTEN, backward=WRITTEN)
def pick_through(f: Picked) -> Equal:
    """A static slice of a result needs only the matching slices of the operands."""
    xs = variables(f.whole)
    return Equal(f.slice(f.whole(*xs)), f.part(*(among(xs, f, "operand") or f.each(xs))))


@rule(forward=NEARBY | WRITTEN)
def choose_through(f: Chosen, indices: Tensors) -> Equal:
    """So does a dynamic slice or a take, if the ranks that the op involves agree on the indices."""
    xs = variables(f.whole)
    return Equal(
        f.choice(f.whole(*xs), *indices),
        _chosen(f, xs, indices),
        when=replicated(indices, _communicates(f)),
    )


@computed
def _chosen(f: Chosen, xs: Sequence[Value], indices: Sequence[Value]) -> Value:
    return f.part(*f.each(xs, indices))


@computed
def _communicates(f: Chosen) -> Axes:
    return f.whole.op.axes if isinstance(f.whole.op, Collective) else Axes()
