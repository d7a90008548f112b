"""Placements are chosen on all the axes of a mesh together."""

from dataclasses import replace

import pytest
from programs import collectives

import eqsat
from eqsat import ir, tuning
from eqsat.costmodels import profiles
from eqsat.formats.stablehlo.module import frame_for

H100 = profiles.load("h100")
# On this, products that are small enough to run in a test are worth dividing among the ranks.
SLOW = replace(H100, device=replace(H100.device, wide_matrix_tflops=1e-6))
TANH = ir.Tanh()


def mesh_of(*sizes):
    return ir.Mesh.of(**dict(zip("abcd", sizes, strict=False)))


def sharded(mesh, inputs, out, body):
    built = eqsat.build(mesh, *inputs, out=out)(body)
    return ir.Program(built.functions, frame_for(built.functions))


def mlp(mesh, batch=8192, width=4096, hidden=16384):
    inputs = f"bf16[{batch},{width}]", f"bf16[{width},{hidden}]", f"bf16[{hidden},{width}]"
    return sharded(mesh, inputs, inputs[0], lambda x, u, v: TANH(x @ u) @ v)


def replays(given, result):
    return eqsat.replay(given, result.program, result.certificate())


@pytest.fixture
def in_one_round(monkeypatch):
    """Optimizes with one e-graph, and checks the result by running it and by its certificate."""
    monkeypatch.setattr(tuning, "ROUNDS", 1)
    monkeypatch.setattr(tuning, "LARGE_OP_BYTES", 0)

    def optimize(given, **options):
        result = eqsat.optimize(given, hardware=SLOW, memory_limit=1 << 30, **options)
        assert eqsat.check(given, result.program)
        assert replays(given, result)
        return result.program

    return optimize


def products(program):
    """The operands' shapes of each matrix product that a rank computes."""
    dots = [value for value in program.main.body.values if isinstance(value.op, ir.Dot)]
    return [[x.shape for x in dot.args] for dot in dots]


@pytest.mark.parametrize("sizes", [(2, 2, 2), (2, 4), (4, 2), (2, 2, 2, 2), (4, 8)], ids=str)
def test_a_replicated_mlp_costs_no_more_than_on_a_flat_mesh(sizes):
    given = mlp(mesh_of(*sizes))
    flat = eqsat.optimize(mlp(mesh_of(given.main.mesh.size)))
    result = eqsat.optimize(given)
    assert result.after.time_us <= flat.after.time_us < flat.before.time_us / 5
    assert replays(given, result)


def test_an_mlp_with_odd_sizes_shards_its_batch_and_its_hidden_units():
    given = mlp(mesh_of(2, 2, 2), 8188, 4095, 16382)
    result = eqsat.optimize(given)
    assert products(result.program) == [[(2047, 4095), (4095, 8191)], [(2047, 8191), (8191, 4095)]]
    assert replays(given, result)


@pytest.mark.parametrize(
    ("sizes", "m", "k", "n", "local"),
    [
        ((2, 4), 14, 9, 12, [(7, 9), (9, 3)]),  # Shard(0) and Shard(1)
        ((4, 2), 28, 10, 11, [(7, 5), (5, 11)]),  # Shard(0) and Partial
        ((2, 2, 2), 14, 18, 10, [(7, 9), (9, 5)]),  # all three
        ((8,), 14, 18, 10, [(7, 9), (9, 5)]),  # the same on sub-axes
    ],
)
def test_axes_take_different_dimensions_where_none_divides_by_all_ranks(
    in_one_round, sizes, m, k, n, local
):
    inputs = f"f32[{m},{k}]", f"f32[{k},{n}]"
    given = sharded(mesh_of(*sizes), inputs, f"f32[{m},{n}]", lambda x, w: x @ w)
    assert products(in_one_round(given)) == [local]


@pytest.mark.parametrize("axis", "abc")
def test_an_input_that_is_sharded_on_one_axis_is_divided_over_the_others(in_one_round, axis):
    inputs = f"f32[28/{axis},9]", "f32[9,10]"
    given = sharded(mesh_of(2, 2, 2), inputs, f"f32[28/{axis},10]", lambda x, w: x @ w)
    assert products(in_one_round(given)) == [[(7, 9), (9, 5)]]


def swapped_and_back():
    """Axes a and b trade dimensions, and trade back. Each is in the way of the other's return."""
    mesh = mesh_of(4, 4)

    def swap(x, first, second):
        x = ir.all_to_all(x, mesh[first], 2, 0)
        return ir.all_to_all(ir.all_to_all(x, mesh[second], 0, 1), mesh[first], 1, 2)

    type = "f32[12/a,12/b,12]"
    return sharded(mesh, [type], type, lambda x: swap(TANH(swap(x, "a", "b")), "b", "a"))


def test_two_axes_change_at_once_where_neither_gains_alone(in_one_round, monkeypatch):
    given = swapped_and_back()
    assert collectives(in_one_round(given, cost="bytes")) == []
    monkeypatch.setattr(tuning, "COMBINED_TERMS", 0)
    assert (
        collectives(eqsat.optimize(given, cost="bytes", memory_limit=1 << 30).program)
        == ["all_to_all"] * 6
    )
