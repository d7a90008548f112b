from dataclasses import replace

import numpy as np
import pytest

import eqsat
from eqsat import ir
from eqsat.api.optimize import configure
from eqsat.cost import CostModel, Kernel
from eqsat.search.egraph.saturate import saturate

ROW, GRID, EXTENTS = "tensor<?xf32>", "tensor<?x?xf32>", "tensor<2xindex>"


class Arithmetic(CostModel):
    def time(self, work):
        return work.flops if isinstance(work, Kernel) else 1


def spread(x, dims="1", source=ROW):
    count = len(dims.split(","))
    return (
        f'"mhlo.dynamic_broadcast_in_dim"({x}, %s) {{broadcast_dimensions = dense<[{dims}]> :'
        f" tensor<{count}xi64>}} : ({source}, {EXTENTS}) -> {GRID}"
    )


def module(body):
    return eqsat.load(
        f"func.func @main(%a: {ROW}, %b: {ROW}, %s: {EXTENTS}, %w: !shape.witness) -> {GRID} {{\n"
        f"{body}\nreturn %r : {GRID}\n}}"
    )


def rewritten(program):
    return replace(program.frame, text=None).write(program.functions)


def sides(parameters, left, right):
    header = f"eqsat 1 size(n=4, m=3, k=4, j=2) def main({parameters})"
    return [eqsat.load(f"{header} {{ return {side} }}").main for side in (left, right)]


def joined(function, other):
    return saturate(function, configure()).equal(function.body.results[0], other.body.results[0])


STATIC = "a: f32[4], b: f32[4], p: i1[4]"
DYNAMIC = "a: f32[n], b: f32[n], p: i1[n], s: index[2]"
wide = "broadcast({}, shape=[3, 4], dims=1)".format
dynamic = "dynamic_broadcast({}, s, shape=[m, k], dims=1)".format


@pytest.mark.parametrize(
    ("parameters", "broadcast", "term"),
    [
        (STATIC, wide, "{a} - {b}"),
        (STATIC, wide, "select({p}, {a}, {b})"),
        (STATIC, wide, "compare({a}, {a}, direction=ne)"),
        (DYNAMIC, dynamic, "convert({a}, dtype=bf16)"),
        (DYNAMIC, dynamic, "select({p}, tanh({a} + {b}) / ({a} + {b}), -{b}) * {a}"),
    ],
)
def test_a_broadcast_moves_through_elementwise_ops_from_either_side(parameters, broadcast, term):
    after = broadcast(term.format(a="a", b="b", p="p"))
    left, right = sides(parameters, after, term.format(**{x: broadcast(x) for x in "abp"}))
    assert joined(left, right) and joined(right, left)


@pytest.mark.parametrize(
    ("parameters", "inner", "outer"),
    [
        (STATIC, wide("a"), "broadcast({}, shape=[4, 2, 3], dims={})"),
        (
            DYNAMIC + ", t: index[3]",
            dynamic("a"),
            "dynamic_broadcast({}, t, shape=[k,j,m], dims={})",
        ),
        (STATIC + ", t: index[3]", wide("a"), "dynamic_broadcast({}, t, shape=[k,j,m], dims={})"),
    ],
)
def test_broadcasts_compose(parameters, inner, outer):
    two, one = sides(parameters, outer.format(inner, [2, 0]), outer.format("a", 0))
    assert joined(two, one)
    # One broadcast has lost the shape in between, so from that side both are loaded.
    results = one.body.results + two.body.results
    both = one.with_body(ir.Block(one.body.params, results))
    assert saturate(both, configure()).equal(*results)


def test_operands_that_may_differ_in_size_are_not_combined_before_their_broadcasts():
    program = module(f"%x = {spread('%a')}\n%y = {spread('%b')}\n%r = mhlo.add %x, %y : {GRID}")
    a, b, *_ = program.main.body.params
    assert a.type is not b.type  # either may have one element
    assert not eqsat.optimize(program).changed


def test_a_broadcast_moves_inside_a_region_and_never_across_it():
    program = module(
        f"""%c = mhlo.add %a, %b : {ROW}
        %r = shape.assuming %w -> {GRID} {{
          %x = {spread("%c")}
          %y = mhlo.tanh %x : {GRID}
          %z = mhlo.exponential %y : {GRID}
          shape.assuming_yield %z : {GRID}
        }}"""
    )
    result = eqsat.optimize(program, cost=Arithmetic())
    ops = [word for word in str(result.program).replace('"', " ").split() if "." in word]
    assert [op.partition(".")[2] for op in ops if op.startswith(("mhlo.", "shape."))] == [
        *("add", "assuming", "tanh", "exponential", "dynamic_broadcast_in_dim", "assuming_yield")
    ]
    assert eqsat.check(program, str(result.program)).exit_code == 0


def test_sizes_that_a_format_needs_as_data_are_taken_from_the_arguments():
    text = """eqsat 1 size(n=4, m=2) def main(a: f32[n], b: f32[m, n]) {
      c = broadcast(a * 2, shape=[m, n], dims=1) + b + iota(type=f32[m, n], dim=0)
      return c, broadcast(f32[](1), shape=[2*n*m + 1]) }"""
    written = str(eqsat.convert(text, "stablehlo"))
    assert written.count("dynamic_broadcast_in_dim") == 3 and "dynamic_iota" in written
    program = eqsat.load(written, dims={"n0": 4, "n1": 2, "n2": 4})
    body = program.main.body
    extents = program.main.with_body(ir.Block(body.params, body.results[1].args[1:]))
    inputs = np.ones(4, np.float32), np.ones((2, 4), np.float32)
    assert eqsat.run(program.with_functions(extents), inputs) == [17]


def test_the_cases_of_mhlos_pass_are_read_optimized_and_written(shared):
    path = shared / "upstream/mhlo/broadcast_propagation.mlir"
    pieces = path.read_text().split("// -----\n")
    assert len(pieces) == len(eqsat.load(path, split_input_file=True).functions) == 10
    for piece in pieces:
        result = eqsat.optimize(piece)
        text = rewritten(result.program)
        assert "mhlo.dynamic_broadcast_in_dim" in text and "stablehlo" not in text
        assert not any(isinstance(x.op, ir.Opaque) for x in result.program.main.body.values)
        assert eqsat.check(piece, text).exit_code == 0
