"""The shapes of program on which unrestrained rules explode."""

import pytest
from programs import collectives, program

import eqsat
from eqsat import ir
from eqsat.api.optimize import configure
from eqsat.api.search import for_target
from eqsat.ir import all_reduce
from eqsat.search.egraph.saturate import saturate

LINE, CUBE = ir.Mesh.of(a=8), ir.Mesh.of(a=2, b=2, c=2)


def long_sum(n, plain_first=False):
    @program(LINE, "f32[64,64] replicated(a)", *["f32[64,64]"] * n)
    def total(first, *xs):
        terms = [first] * plain_first + [all_reduce(x, LINE["a"]) for x in xs]
        return sum(terms[1:], terms[0])

    return total


def replicated_stack(n, mesh=LINE, size=64):
    @program(mesh, *[f"f32[{size},{size}] replicated({', '.join(mesh.axes)})"] * (n + 1))
    def stack(x, *ws):
        for w in ws:
            x = x + x @ w
        return x

    return stack


SHAPES = {
    "a sum of all_reduces": long_sum,
    "the same after a plain term": lambda n: long_sum(n, True),
    "a replicated stack": replicated_stack,
    "the same on three axes": lambda n: replicated_stack(n, CUBE),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_egraph_saturates_in_linear_size(shape):
    sizes = []
    for n in (8, 16, 32):
        given = SHAPES[shape](n)
        space = saturate(given.main, for_target(configure(), given))
        assert space.stop_reason == "trigger limit"
        sizes.append(space.size)
    assert sizes[2] - sizes[1] <= 2.05 * (sizes[1] - sizes[0])
    assert sizes[2] <= 45 * len(given.main.body.values)


@pytest.mark.parametrize("size", [4096, 4094], ids=["divisible", "indivisible"])
def test_placements_on_several_axes_at_once_keep_the_egraph_linear(size):
    sizes = []
    for n in (8, 32):
        given = replicated_stack(n, CUBE, size)
        space = saturate(given.main, for_target(configure(), given))
        assert space.stop_reason != "node limit"
        sizes.append(space.size)
    assert sizes[1] <= 4.1 * sizes[0]
    assert sizes[1] <= 80 * len(given.main.body.values)


@pytest.mark.parametrize("plain_first", [False, True])
def test_a_long_sum_needs_one_reduction(plain_first):
    result = eqsat.optimize(long_sum(32, plain_first), cost="bytes")
    assert collectives(result.program) == ["all_reduce"]


def blocks(widths):
    """Two-branch layers, each of which reduces twice where once would do."""

    @program(
        LINE,
        "bf16[2048,1024] replicated(a)",
        *[t for n in widths for t in (f"bf16[1024,{n}]", f"bf16[{n},1024]") * 2],
    )
    def stack(x, *ws):
        for i in range(0, len(ws), 4):
            a, b = (all_reduce(ir.Tanh()(x @ ws[j]) @ ws[j + 1], LINE["a"]) for j in (i, i + 2))
            x = ir.Tanh()(x + a + b)
        return x

    return stack


def saving(result):
    return result.before.time_us - result.after.time_us


def test_distinct_layers_save_what_each_saves_alone():
    widths = range(1024, 1024 + 8 * 32, 8)
    alone = [eqsat.optimize(blocks([n]), effort=2) for n in widths]
    assert all(result.proven_optimal for result in alone)
    assert saving(eqsat.optimize(blocks(widths))) >= 0.99 * sum(map(saving, alone))


@pytest.mark.parametrize("growth", [0, 8])
def test_a_sample_of_repeated_layers_finds_the_saving_in_all(growth):
    result = eqsat.optimize(blocks([1024 + growth * i for i in range(200)]))
    assert len(result.egraphs.spaces) > len(result.outcomes[0].spaces)
    assert result.after.collectives == 200


def test_past_the_most_that_is_searched_the_rest_is_kept_and_the_result_says_so(monkeypatch):
    monkeypatch.setattr("eqsat.tuning.MOST_SEARCHED", 90)
    monkeypatch.setattr("eqsat.tuning.MOST_PIECES", 0)
    result = eqsat.optimize(blocks([1024] * 8))
    assert 8 < result.after.collectives < 16
    assert result.stop_reason == "node limit"


def test_a_deep_program_needs_no_recursion():
    @program(LINE, "f32[8,8]")
    def deep(x):
        for _ in range(3000):
            x = ir.Tanh()(x)
        return ir.all_slice(all_reduce(x, LINE["a"]), LINE["a"], 0)

    assert collectives(eqsat.optimize(deep, cost="bytes").program) == ["reduce_scatter"]
