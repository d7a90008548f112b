"""``optimize`` takes each rewrite of the five source passes from either side to the other.

Those that only move kernels' boundaries are with the tests of fusion.
"""

import re
from pathlib import Path

import pytest

import eqsat
from eqsat.costmodels import Ring

PAGE = Path(__file__).parents[1] / "docs/source-passes.md"
KERNEL_RULES = {"fuse_kernels", "outline_kernel", "read_memory"}

XY = "x: f32[8, 12], y: f32[8, 12]"
FINE = "x: f32[8, 3, 4], y: f32[8, 12]"
DYNAMIC = "x: f32[12], e: index[2]"
TURN = "permutation=[1, 0]"


def merged_reductions(op, dtype):
    reduced = f"all_reduce({{}}, axes=d, reducer={op})".format
    apart = f"{op}({reduced('x')}, {reduced('y')})"
    return "all_reduce_through", f"x: {dtype}[8], y: {dtype}[8]", apart, reduced(f"{op}(x, y)")


def spread(x, dims="[1]"):
    return f"dynamic_broadcast({x}, e, shape=[n, 12], dims={dims})"


def padded(x, rank):
    edge = [2] + [0] * (rank - 1)
    return f"pad({x}, f32[](0), low={edge}, high={edge}, interior={[0] * rank})"


# The rules that make the rewrite; any that tidy up after it. Then parameters, and the two sides.
REWRITES = {
    "Shard: reduce_scatter": (
        "fuse_reduce_scatter",
        "x: f32[8]",
        "all_slice(all_reduce(x, axes=d), axes=d, dim=0)",
        "reduce_scatter(x, axes=d, dim=0)",
    ),
    "Shard: addf": merged_reductions("add", "f32"),
    "Shard: addi": merged_reductions("add", "i32"),
    "Shard: minsi": merged_reductions("minimum", "i32"),
    "Shard: minui": merged_reductions("minimum", "ui32"),
    "Shard: maxsi": merged_reductions("maximum", "i32"),
    "Shard: maxui": merged_reductions("maximum", "ui32"),
    "Shard: grid_shape": (
        "fold_grid_shape",
        "",
        "rank_table(axes=d, table=[4, 4, 4, 4], dtype=index)",
        "index[](4)",
    ),
    "Shard: no axes": ("group_of_one", "x: i32[8]", "all_reduce(x, axes=[])", "x"),
    "Shard: all_gather of a sum": (
        "gather_through",
        XY,
        "all_gather(x, axes=d, dim=0) + all_gather(y, axes=d, dim=0)",
        "all_gather(x + y, axes=d, dim=0)",
    ),
    "Shard: slice of a gather": (
        "slice_of_gather",
        "x: f32[8]",
        "all_slice(all_gather(x, axes=d, dim=0), axes=d, dim=0)",
        "x",
    ),
    "Shard: gather of a slice": (
        "gather_of_slice",
        "x: f32[8, 8] replicated",
        "all_gather(all_slice(x @ x, axes=d, dim=0), axes=d, dim=0)",
        "x @ x",
    ),
    "XLA: all_gather and a unit dimension": (
        "gather_through",
        "x: f32[8]",
        "all_gather(reshape(x, shape=[1, 8]), axes=d, dim=1)",
        "reshape(all_gather(x, axes=d, dim=0), shape=[1, 32])",
    ),
    "XLA: two reshapes": (
        "compose_reshapes",
        "x: f32[8, 12]",
        "reshape(reshape(x, shape=[96]), shape=[4, 24])",
        "reshape(x, shape=[4, 24])",
    ),
    "XLA: idle reshape": (
        "same_shape",
        "x: f32[8]",
        "reshape(x, shape=[8])",
        "x",
    ),
    "linalg: transposed producer": (
        "transpose_through",
        XY,
        f"transpose(x + y, {TURN})",
        f"transpose(x, {TURN}) + transpose(y, {TURN})",
    ),
    "linalg: two transposes": (
        "compose_transposes",
        FINE,
        "transpose(transpose(x, permutation=[2, 1, 0]), permutation=[1, 0, 2])",
        "transpose(x, permutation=[1, 2, 0])",
    ),
    "linalg: transposed broadcast": (
        "transpose_broadcast",
        "x: f32[8]",
        f"transpose(broadcast(x, shape=[8, 3], dims=[0]), {TURN})",
        "broadcast(x, shape=[3, 8], dims=[1])",
    ),
    "linalg: broadcast transpose": (
        "broadcast_transpose",
        XY,
        f"broadcast(transpose(x, {TURN}), shape=[8, 12, 2], dims=[1, 0])",
        "broadcast(x, shape=[8, 12, 2], dims=[0, 1])",
    ),
    "linalg: expansion": (
        "reshape_result",
        XY,
        "reshape(x * y, shape=[8, 3, 4])",
        "reshape(x, shape=[8, 3, 4]) * reshape(y, shape=[8, 3, 4])",
    ),
    "linalg: collapsing": (
        "reshape_operand",
        FINE,
        "reshape(x, shape=[8, 12]) + y",
        "reshape(x + reshape(y, shape=[8, 3, 4]), shape=[8, 12])",
    ),
    "linalg: named op": (
        "reshape_result",
        "x: f32[12, 8], y: f32[8, 5]",
        "reshape(x @ y, shape=[3, 4, 5])",
        "reshape(x, shape=[3, 4, 8]) @ y",
    ),
    "linalg: parallel loops collapse": (
        "reshape_operand reshape_result; compose_reshapes same_shape",
        FINE,
        "reshape(tanh(reshape(x, shape=[8, 12])), shape=[8, 3, 4])",
        "tanh(x)",
    ),
    "linalg: reduction loops collapse": (
        "reshape_operand; same_shape",
        FINE,
        "reduce(reshape(x, shape=[8, 12]), dims=[1])",
        "reduce(x, dims=[1, 2])",
    ),
    "linalg: pad and expand_shape": (
        "reshape_result",
        XY,
        padded("reshape(x, shape=[8, 3, 4])", 3),
        f"reshape({padded('x', 2)}, shape=[12, 3, 4])",
    ),
    "linalg: pad and collapse_shape": (
        "reshape_result",
        FINE,
        padded("reshape(x, shape=[8, 12])", 2),
        f"reshape({padded('x', 3)}, shape=[12, 12])",
    ),
    "linalg: index": (
        "fold_index",
        "",
        "broadcast(iota(type=index[4], dim=0), shape=[3, 4], dims=[1])",
        "iota(type=index[3, 4], dim=1)",
    ),
    "linalg: splat": ("fold_splat", XY, "x * broadcast(f32[](7), shape=[8, 12])", "x * 7"),
    "MHLO: static broadcast": (
        "broadcast_through",
        "x: f32[12]",
        "broadcast(tanh(x), shape=[8, 12], dims=[1])",
        "tanh(broadcast(x, shape=[8, 12], dims=[1]))",
    ),
    "MHLO: dynamic broadcast": (
        "dynamic_broadcast_through",
        DYNAMIC,
        spread("tanh(x)"),
        f"tanh({spread('x')})",
    ),
    "MHLO: two broadcasts": (
        "compose_broadcasts",
        "x: f32[12]",
        "broadcast(broadcast(x, shape=[8, 12], dims=[1]), shape=[2, 8, 12], dims=[1, 2])",
        "broadcast(x, shape=[2, 8, 12], dims=[2])",
    ),
    "MHLO: two dynamic broadcasts": (
        "compose_dynamic_broadcasts",
        DYNAMIC,
        spread(spread("x"), "[0, 1]"),
        spread("x"),
    ),
    "MHLO: static and dynamic broadcast": (
        "absorb_broadcast",
        DYNAMIC,
        spread("broadcast(x, shape=[1, 12], dims=[1])", "[0, 1]"),
        spread("x"),
    ),
}


class Indifferent(Ring):
    """Nothing gains, so the search keeps its input, and its e-graph is that of the input."""

    def charge(self, work):
        return 0


def programs(params, sides):
    mesh = "mesh(d=4)" if "axes" in "".join(sides) else ""
    head = f"eqsat 1 {mesh} size(n=8) def main({params})"
    return [eqsat.load(f"{head} {{ return {side} }}") for side in sides]


def operands(graph, node):
    edges = graph.in_edges(node, data="operand")
    return tuple(x for x, _, _ in sorted(edges, key=lambda edge: edge[2]))


def e_class(egraph, program):
    """The class that holds a program's result, or None."""
    table = {
        (data["label"], data["type"], operands(egraph, node)): next(egraph.successors(node))
        for node, data in egraph.nodes(data=True)
        if data["kind"] != "class"
    }
    graph, classes = eqsat.graph(program), {}
    for node, data in graph.nodes(data=True):
        children = tuple(classes[x] for x in operands(graph, node))
        classes[node] = table.get((data["label"], data["type"], children))
    return next(classes[node] for node, result in graph.nodes(data="result") if result == 0)


def reaches(start, goal, rules):
    egraph = eqsat.optimize(start, cost=Indifferent(), rules=rules).egraph()
    assert e_class(egraph, start) is not None
    return e_class(egraph, start) == e_class(egraph, goal)


@pytest.mark.parametrize("direction", ["forward", "backward"])
@pytest.mark.parametrize("name", REWRITES)
def test_optimize_reaches_the_other_side_and_not_without_the_rule(name, direction):
    rules, params, *sides = REWRITES[name]
    start, goal = programs(params, sides if direction == "forward" else sides[::-1])
    every = {rule.name: rule for rule in eqsat.choose_rules()}
    own, _, others = rules.partition(";")
    own, helpers = ([every[name] for name in names.split()] for names in (own, others))
    assert reaches(start, goal, None)
    assert reaches(start, goal, own + helpers)
    assert not reaches(start, goal, helpers)


def test_every_rule_that_the_page_names_has_a_rewrite_here():
    names = {rule.name for rule in eqsat.choose_rules()}
    listed = names & set(re.findall(r"`(\w+)`", PAGE.read_text()))
    assert listed - KERNEL_RULES == {
        x for rules, *_ in REWRITES.values() for x in rules.partition(";")[0].split()
    }
