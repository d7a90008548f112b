"""What a change replaced, in words and in JAX."""

import json
import string
from collections import Counter
from collections.abc import Iterable, Sequence

from eqsat import ir
from eqsat.cost import Transfer
from eqsat.formats.eqs import term
from eqsat.ir import Location, Mesh, Value
from eqsat.report.summary import size
from eqsat.rewrite.move import REGROUP_SUM
from eqsat.search.explain.changes import DISSOLVE, FORMS_KERNELS
from eqsat.search.explain.sequence import Change, Rewrite

_REDUCTIONS = {ir.SUM: "psum", ir.MAX: "pmax", ir.MIN: "pmin"}
# What was wasteful: the first entry whose rule a change uses, and whose collective it takes out.
_WASTE = (
    ("partition", "", "XLA's partition is dearer than another partitioner's"),
    ("sink_reduction", "", "every iteration reduces a term of a sum that can be reduced once"),
    ("hoist_collective", "", "every iteration repeats a collective that never changes"),
    ("peel_iteration", "", "the last iteration sends data that nothing uses"),
    ("batch_collectives", "", "independent small collectives each pay a launch"),
    ("gather_again", "", "a gathered tensor is held in memory for a late user"),
    ("reduce_after_gather", "all_reduce", "a small all_reduce takes twice a gather's rounds"),
    ("take_from_gather", "all_gather", "a table is gathered to look up a few rows"),
    ("split_search", "all_gather", "a tensor is gathered only to be searched"),
    ("fuse_reduce_scatter", "all_reduce", "a whole tensor is reduced where a slice would do"),
    ("fuse_all_to_all", "all_gather", "a tensor is gathered only to be sliced another way"),
    ("contract_gathered", "all_gather", "operands are gathered where partial results would do"),
    ("contract_gathered", "all_reduce", "partial results are sent where their operands would do"),
    ("fold_all_reduce", "all_reduce", "one reduction is split over two collectives"),
    ("pick_through", "", "more is computed than is used"),
)
# Moves whose sides differ in where ops are, more than in which they are.
_SIDES = {
    "sink_reduction": ("{} in every iteration", "{} after the loop"),
    "hoist_collective": ("{} in every iteration", "{} before the loop"),
    "peel_iteration": ("a loop", "the loop for one trip fewer, then what is used of its body"),
}
_MOST_KINDS = 4


def waste(change: Change) -> str:
    used = {rule for x in change.rewrites for rule in (x.rule, *x.others)}
    old, new = (transfers(xs) for xs in (change.removed, change.added))
    gone = {"", *(x.op.name for x in old)}
    if known := next((text for rule, op, text in _WASTE if rule in used and op in gone), None):
        return known
    if change.moves_loop:
        return "a loop is cheaper in another form"
    if used <= {DISSOLVE, *FORMS_KERNELS}:
        return "ops can be grouped into kernels another way"
    if is_local(change):
        return "local ops can be fewer or smaller"
    if len(new) < len(old):
        merged = "all_reduce_through" in used
        return "terms are reduced one by one" if merged else "fewer collectives can do the same"
    if sum(x.wire_bytes for x in new) < sum(x.wire_bytes for x in old):
        return "data is sent where it is larger than it need be"
    return "work is done on whole tensors that can be done on shards"


def sides(change: Change, mesh: Mesh) -> tuple[str, str]:
    """What went, and what came."""
    known = (_SIDES[x.rule] for x in change.rewrites if x.rule in _SIDES)
    old, new = next(known, ("a loop", "its new form") if change.moves_loop else ("{}", "{}"))
    was, now = (listed(xs, mesh, is_local(change)) for xs in (change.removed, change.added))
    return old.format(was), new.format(now)


def is_local(change: Change) -> bool:
    """Whether it changes what ranks compute, and not what they send."""
    old, new = (transfers(xs) for xs in (change.removed, change.added))
    return Counter(old) == Counter(new) and len(old + new) < len(change.removed + change.added)


def transfers(values: Iterable[Value]) -> list[Transfer]:
    return [transfer for x in values if (transfer := Transfer.of(x.head))]


def listed(values: Sequence[Value], mesh: Mesh, others: bool) -> str:
    """Such as "2 all_reduce over model (4.0 MiB)". With ``others``, the ops that send nothing."""
    if others:
        names = Counter("kernel" if ir.is_kernel(x) else x.op.name for x in values if x.args)
        said = [f"{count} {name}" for name, count in names.most_common()]
    else:
        kinds: dict[str, list[int]] = {}
        for x in transfers(values):
            kinds.setdefault(collective(x, mesh), []).append(x.bytes)
        ranked = sorted(kinds.items(), key=lambda item: -sum(item[1]))
        said = [f"{len(sizes)} {name} ({size(sum(sizes))})" for name, sizes in ranked]
    if len(said) > _MOST_KINDS:
        said[_MOST_KINDS:] = ["..."]
    return ", ".join(said) or ("no op" if others else "no collective")


def collective(transfer: Transfer, mesh: Mesh) -> str:
    return f"{transfer.op.name} over {'*'.join(mesh.names(transfer.axes)) or 'one rank'}"


def lines(change: Change) -> list[Location]:
    """Of the collectives that went or, for a local change, of all that went."""
    values = [x for x in change.removed if Transfer.of(x.head)]
    values = change.removed if is_local(change) else values
    return sorted({at._replace(column=0) for x in values if (at := change.locations.get(x))})


def terms(rewrite: Rewrite, change: Change, mesh: Mesh) -> tuple[str, str]:
    """Both sides of a rewrite, with letters for what it leaves alone."""
    if rewrite.rule == DISSOLVE:
        return "ops in kernels", "the same ops in no kernel"
    if rewrite.rule in FORMS_KERNELS:
        return "ops in no kernel", "the same ops in kernels"
    if (event := rewrite.example) is None:
        return sides(change, mesh)
    letters, operands = iter(string.ascii_lowercase), set(event.operands)
    if event.rule == REGROUP_SUM.name:  # its point is where the reductions end up
        operands = {x.args[0] if isinstance(x.op, ir.AllReduce) else x for x in operands}
    names = dict[Value, str]()
    for value in (
        event.source,
        event.target,
    ):  # depth first, so that the letters come in the order of the text
        stack = [value]
        while stack and len(names) < len(string.ascii_lowercase):
            if (x := stack.pop()) not in operands:
                stack += x.args[::-1]
            elif x not in names and ir.splat(x) is None:
                names[x] = next(letters)
    return term(event.source, mesh, names, 5), term(event.target, mesh, names, 5)


def in_jax(change: Change, mesh: Mesh) -> list[str]:
    """The new collectives as they are written inside ``shard_map``, the largest first."""
    largest = sorted([] if is_local(change) else change.added, key=lambda x: -x.type.bytes)
    spelled = dict.fromkeys(filter(None, (_in_jax(x, mesh) for x in largest)))
    return list(spelled)[:_MOST_KINDS]


def _in_jax(value: Value, mesh: Mesh) -> str | None:
    if not (transfer := Transfer.of(value.head)):
        return None
    op, names = transfer.op, mesh.names(transfer.axes)
    if not names or any(name not in mesh.axes for name in names):
        return None  # JAX has no name for a part of an axis
    axis = json.dumps(names[0]) if len(names) == 1 else f"({json.dumps(names)[1:-1]})"
    x = "a + b" if isinstance(value.args[0].op, ir.Add) else "x"
    x = "(a, b, ...)" if isinstance(value.op, ir.Batch) else x
    match op:
        case ir.AllReduce() if op.reducer in _REDUCTIONS:
            return f"lax.{_REDUCTIONS[op.reducer]}({x}, {axis})"
        case ir.ReduceScatter() if op.reducer is ir.SUM:
            return f"lax.psum_scatter({x}, {axis}, scatter_dimension={op.dim}, tiled=True)"
        case ir.AllGather():
            x = x if isinstance(value.op, ir.Batch) else "x"
            return f"lax.all_gather({x}, {axis}, axis={op.dim}, tiled=True)"
        case ir.AllToAll():
            return f"lax.all_to_all(x, {axis}, {op.split_dim}, {op.concat_dim}, tiled=True)"
        case ir.CollectivePermute():
            return f"lax.ppermute(x, {axis}, {list(op.pairs)})"
    return None
