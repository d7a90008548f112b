"""Many small collectives share launches, as far as memory allows."""

import itertools

import pytest

import eqsat
from eqsat import ir
from eqsat.checking.certificate.replay import separate

MESH = eqsat.Mesh.of(x=4, y=2)


def halved_sums(count, dtypes=("f32",), axes=(MESH.all,)):
    def body(*xs):
        return tuple(ir.all_reduce(x, a) * 0.5 for x, a in zip(xs, itertools.cycle(axes)))

    types = [f"{dtype}[{i + 1}]" for i, dtype in zip(range(count), itertools.cycle(dtypes))]
    return eqsat.build(MESH, *types)(body)


@pytest.mark.parametrize(
    ("program", "most"),
    [
        (halved_sums(60), 8),
        (halved_sums(60, ("f32", "bf16"), (MESH["x"], MESH["y"], MESH.all)), 16),
    ],
    ids=["alike", "mixed types and axes"],
)
def test_reductions_that_do_not_fit_in_one_launch_get_several(program, most):
    result = eqsat.optimize(program)
    assert result.after.collectives <= most
    assert result.after.peak_bytes <= 1.15 * result.before.peak_bytes
    assert eqsat.replay(program, result.program, result.certificate())


def test_scatters_and_permutes_are_batched_too():
    def body(a, b, c, d):
        scattered = (ir.reduce_scatter(x, MESH.all, 0) for x in (a, b))
        return *scattered, *(ir.collective_permute(x, MESH.all, ((0, 1),)) for x in (c, d))

    program = eqsat.build(MESH, *["f32[65536]"] * 4)(body)
    result = eqsat.optimize(program)
    assert (result.before.collectives, result.after.collectives) == (4, 2)
    assert eqsat.check(program, str(result.program))


def test_a_target_without_batches_reduces_a_concatenation():
    def body(large, *small):
        return ir.Exponential()(large), *(ir.all_reduce(x, MESH["x"]) for x in small)

    built = eqsat.build(MESH, "f32[4096]", "f32[4,3]", "f32[]", "f32[7]")(body)
    text = str(eqsat.convert(built, "mlir"))
    result = eqsat.optimize(text)
    output = str(result.program)
    assert output.count("shard.all_reduce") == 1
    assert eqsat.check(text, output) and eqsat.replay(text, output, result.certificate())


def test_only_the_exact_piece_of_a_reduced_concatenation_counts_as_its_operand():
    params = x, y = ir.parameters([ir.Type((4,), ir.F32)] * 2)
    whole = ir.all_reduce(ir.concatenate([x, y], 0), MESH["x"])
    second, between, strided = (ir.slice_dim(whole, 0, *at) for at in [(4, 8), (2, 6), (0, 8, 2)])
    found = separate(ir.Block(params, (second, between, strided))).results
    assert found == (ir.all_reduce(y, MESH["x"]), between, strided)
