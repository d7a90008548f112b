"""Slices and gathers through any op that has factors. Together they change the parallelism."""

from collections.abc import Mapping, Sequence
from typing import Any

from eqsat.ir import (
    Axes,
    Collective,
    Factor,
    Reduce,
    ScatterAdd,
    Value,
    all_gather,
    all_reduce,
    all_slice,
    reduce,
)
from eqsat.placement.picks import picks
from eqsat.placement.seeds import placements
from eqsat.rewrite import (
    ALWAYS,
    NEARBY,
    NEVER,
    WRITTEN,
    Chosen,
    Contracted,
    Equal,
    Parallel,
    Picked,
    Tensors,
    computed,
    each,
    keeps_nan,
    replicated,
    rule,
    variables,
)
from eqsat.rewrite.floats import scatter_in_f32, scatters_narrowly
from eqsat.rewrite.trace import among
from eqsat.rules.collectives import stackable


@rule(forward=WRITTEN | NEARBY, backward=WRITTEN, seeds=placements)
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
        when=[
            replicated(xs, f.axes),
            keeps_nan(f.reducer, f.whole.type.dtype),
            not scatters_narrowly(f.whole),
        ],
        exact=f.reducer.exact(f.whole.type.dtype),
    )


@rule(forward=WRITTEN, backward=WRITTEN)
def contract_gathered(f: Contracted) -> Equal:
    """Contracting gathered operands is contracting the shards, and reducing the parts."""
    xs = variables(f.part)
    return Equal(
        f.whole(*each(all_gather, xs, f.axes, f.dims)),
        all_reduce(f.part(*xs), f.axes, f.reducer),
        when=[keeps_nan(f.reducer, f.whole.type.dtype), not scatters_narrowly(f.whole)],
        exact=f.reducer.exact(f.whole.type.dtype),
    )


class Scattering(Contracted):
    """A scatter_add, cut along its updates."""

    ops = (ScatterAdd,)


@rule(forward=ALWAYS, backward=NEVER)
def scatter_gathered_wide(f: Scattering) -> Equal:
    """A rank that scatters all the ranks' bf16 updates adds them in f32."""
    xs = variables(f.part)
    return Equal(
        all_reduce(f.part(*xs), f.axes),
        scatter_in_f32(f.whole, each(all_gather, xs, f.axes, f.dims)),
        when=scatters_narrowly(f.whole),
        exact=False,
    )


class Extreme(Contracted):
    """A float maximum or minimum, cut along a dimension that it removes."""

    ops = (Reduce,)

    @classmethod
    def admits(cls, factor: Factor, seen: Mapping[str, Any]) -> bool:
        dtype = (seen.get("whole") or seen["part"]).type.dtype
        return factor.reducer is not None and not keeps_nan(factor.reducer, dtype)


@rule(forward=NEARBY)
def split_extreme(f: Extreme) -> Equal:
    """Ranks that split a float maximum or minimum gather its parts: an all_reduce drops NaN."""
    xs = variables(f.whole)
    parts = f.part(*each(all_slice, xs, f.axes, f.dims))
    return Equal(f.whole(*xs), _best(f, parts), when=replicated(xs, f.axes))


@rule(forward=WRITTEN)
def extreme_of_gathered(f: Extreme) -> Equal:
    """The maximum of a gather is the maximum of the ranks' gathered maxima. So for a minimum."""
    xs = variables(f.part)
    return Equal(f.whole(*each(all_gather, xs, f.axes, f.dims)), _best(f, f.part(*xs)))


@rule(forward=NEARBY | WRITTEN, backward=WRITTEN, seeds=picks)
def pick_through(f: Picked) -> Equal:
    """A static slice of a result needs only the matching slices of the operands."""
    xs = variables(f.whole)
    return Equal(f.slice(f.whole(*xs)), f.part(*(among(xs, f, "operand") or f.each(xs))))


@rule(forward=NEARBY | WRITTEN, seeds=picks)
def choose_through(f: Chosen, indices: Tensors) -> Equal:
    """So does a dynamic slice or a take, if the ranks that the op involves agree on the indices."""
    xs = variables(f.whole)
    return Equal(
        f.choice(f.whole(*xs), *indices),
        _chosen(f, xs, indices),
        when=replicated(indices, _communicates(f)),
    )


@computed
def _best(f: Extreme, parts: Value) -> Value:
    return reduce(all_gather(stackable(parts), f.axes, 0), (0,), f.reducer)


@computed
def _chosen(f: Chosen, xs: Sequence[Value], indices: Sequence[Value]) -> Value:
    return f.part(*f.each(xs, indices))


@computed
def _communicates(f: Chosen) -> Axes:
    """The axes along which the op communicates."""
    return f.whole.op.axes if isinstance(f.whole.op, Collective) else Axes()
