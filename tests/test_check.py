import json
from dataclasses import replace

import numpy as np
import pytest

import eqsat
from eqsat import ir
from eqsat.api.execute import fits
from eqsat.cli import main

X = np.arange(8, dtype=np.float32)


def eqs(body, params="x: f32[4]", mesh="x=2"):
    return f"eqsat 1\nmesh({mesh})\ndef main({params}) {{\nreturn {body}\n}}"


def sharded(body, params="x: f32[8/x]", results="f32[4]"):
    return f"eqsat 1\nmesh(x=2)\nsharded def main({params}) -> {results} {{\nreturn {body}\n}}"


def test_a_sharded_program_takes_and_gives_global_arrays():
    (total,) = eqsat.run(sharded("all_reduce(x, axes=x)"), [X])
    assert total.tolist() == [4, 6, 8, 10]


def test_a_program_without_shardings_takes_and_gives_an_array_for_each_rank():
    (swapped,) = eqsat.run(eqs("collective_permute(x, axes=x, pairs=[[0, 1]])"), [[X[:4], X[4:]]])
    assert [x.tolist() for x in swapped] == [[0, 0, 0, 0], [0, 1, 2, 3]]


@pytest.mark.parametrize(
    ("inputs", "complaint"),
    [
        ([], "takes 1 inputs, not 0"),
        ([3], "must be 2 arrays"),
        ([[]], "must be 2 arrays"),
        ([[X[:4]]], "must be 2 arrays"),
        ([[X[:4], X]], r"input 0 of rank 1 must be i8\[4\]: its shape is \[8\]"),
        ([[X[:4], X[:4] + 200]], "values that the type cannot hold"),
    ],
)
def test_wrong_inputs_are_refused(inputs, complaint):
    with pytest.raises(eqsat.EqsatError, match=complaint):
        eqsat.run(eqs("x", "x: i8[4]"), inputs)


def test_every_trap_differs_from_its_twin(shared):
    twins = sorted((shared / "workloads/traps").glob("*.wrong.mlir"))
    assert len(twins) >= 15
    for twin in twins:
        verdict = eqsat.check(twin.with_name(twin.name.replace(".wrong", "")), twin)
        assert verdict.outcome == "different", twin.name


@pytest.mark.parametrize("name", ["zero1_adam", "mixed_precision", "vocab_argmax", "auto_lora_row"])
def test_a_workload_equals_its_tuned_twin(shared, name):
    a, b = (shared / f"workloads/{folder}/{name}.small.mlir" for folder in ("programs", "tuned"))
    assert "on 8 ranks (numpy)" in eqsat.check(a, b).reason


@pytest.mark.parametrize("name", ["composite", "lapack", "sort", "debug_print"])
def test_opaque_ops_run(shared, name):
    path = shared / f"workloads/forms/{name}.mlir"
    assert "on 8 ranks (numpy)" in eqsat.check(path, path).reason


def test_dropping_a_side_effect_is_a_difference(shared):
    program = eqsat.load(shared / "workloads/forms/debug_print.mlir")
    silent = program.with_functions(
        *(f.with_body(replace(f.body, effects=())) for f in program.functions)
    )
    assert "side effects" in eqsat.check(program, silent).reason


def test_of_a_file_that_is_modelled_only_in_regions_the_rest_must_be_the_same(shared):
    text = (shared / "workloads/forms/debug_print.mlir").read_text()
    end = "return %0 : tensor<8x16xf32>"
    text = text.replace(end, "%9 = stablehlo.abs %0 : tensor<8x16xf32>\n" + end.replace("%0", "%9"))
    program = eqsat.load(text)
    assert not program.whole
    (f,) = program.functions

    def scaled(factor):
        body = replace(f.body, results=(f.body.results[0] * factor,))
        return str(program.with_functions(f.with_body(body)))

    assert eqsat.check(program, scaled(1))
    assert eqsat.check(program, scaled(2)).outcome == "different"
    assert eqsat.check(program, scaled(1).replace("o.abs", "o.tanh")).outcome == "cannot tell"


def test_a_difference_on_one_replica_is_found_and_located():
    own = (
        "x + broadcast(convert(rank_table(axes=x, table=[0, 1], dtype=i32), dtype=f32), shape=[4])"
    )
    verdict = eqsat.check(sharded("x", "x: f32[4]"), sharded(own, "x: f32[4]"))
    assert (verdict.outcome, verdict.result, verdict.rank, verdict.index) == (
        "different",
        0,
        1,
        (0,),
    )


def test_results_are_compared_as_global_tensors():
    assert eqsat.check(
        sharded("x", results="f32[8/x]"), sharded("all_gather(x, axes=x, dim=0)", results="f32[8]")
    )


def test_reordering_a_sum_is_equal_unless_numerics_are_exact():
    params = "x: bf16[64], y: bf16[64]"
    a = eqs("all_reduce(x, axes=x) + all_reduce(y, axes=x)", params)
    b = eqs("all_reduce(x + y, axes=x)", params)
    assert eqsat.check(a, b)
    assert eqsat.check(a, b, numerics="exact").outcome == "different"


def test_a_slice_of_a_product_keeps_every_bit():
    params = "x: f32[64, 96] replicated, w: f32[96, 50]"
    a, b = "all_slice(x @ w, axes=x, dim=0)", "all_slice(x, axes=x, dim=0) @ w"
    assert eqsat.check(eqs(a, params, "x=64"), eqs(b, params, "x=64"), numerics="exact")


def test_exact_numerics_see_the_sign_of_zero():
    a, b = eqs("x + 0", "x: f32[16]"), eqs("x", "x: f32[16]")
    assert eqsat.check(a, b, numerics="exact").reason.endswith("(special inputs)")


def test_a_missing_clip_shows_whatever_the_seed():
    for seed in range(8):
        assert eqsat.check(eqs("minimum(x, 60)"), eqs("x"), seed=seed).outcome == "different"


def test_only_ties_tell_lt_from_le():
    a, b = (eqs(f"compare(x, y, direction={d})", "x: f32[9], y: f32[9]") for d in ("lt", "le"))
    assert eqsat.check(a, b).reason.endswith("(tied inputs)")


def test_a_mask_does_not_hide_small_differences():
    a, b = (eqs(f"concatenate({x}, f32[1](-1e30), dim=0)") for x in ("x", "x * 1.001"))
    assert eqsat.check(a, b).outcome == "different"


def test_terms_that_cancel_are_not_a_difference():
    assert eqsat.check(eqs("x / 3 * 7 - x * 7 / 3"), eqs("x * 7 / 3 - x / 3 * 7"))


def test_results_that_are_never_numbers_prove_nothing():
    a, b = (eqs(f"sqrt(negate(exponential({x})))") for x in ("x", "x + 1"))
    assert eqsat.check(a, b).outcome == "cannot tell"


def test_a_collective_in_a_branch_that_ranks_disagree_on_is_a_difference():
    mesh = ir.Mesh.of(x=2)
    (x,) = ir.parameters([ir.Type((4,), ir.F32)])

    def program(operand, taken):
        branches = ir.Block((x,), (x * 0,)), ir.Block((x,), (taken,))
        results = ir.parts(ir.Case(branches)(ir.axis_index(mesh.all), operand))
        return eqsat.load(eqs("x")).with_functions(
            ir.Function("main", mesh, ir.Block((x,), (*results,)))
        )

    total = ir.all_reduce(x, mesh.all)
    assert (
        "the second would hang: rank 0" in eqsat.check(program(total, x), program(x, total)).reason
    )


def test_a_loop_that_never_ends_cannot_be_told(monkeypatch):
    monkeypatch.setattr("eqsat.backends.interpreter.MAX_ITERATIONS", 10)
    program = eqsat.load(eqs("x"))
    (x,) = program.main.body.params
    always = ir.Block((x,), (ir.full(ir.Type((), ir.BOOL), True),))
    (result,) = ir.parts(ir.While((always, ir.Block((x,), (x,))))(x))
    endless = program.with_functions(program.main.with_body(ir.Block((x,), (result,))))
    assert (
        str(eqsat.check(program, endless)) == "cannot tell: its loops run more than 10 iterations"
    )


def test_each_function_is_compared_with_its_namesake():
    f, g = "\ndef f(x: f32[4]) { return x + x }", "\ndef g(x: f32[4]) { return x * x }"
    assert eqsat.check("eqsat 1" + f + g, "eqsat 1" + g + f.replace("x + x", "x * 2"))
    assert eqsat.check("eqsat 1" + f + g, "eqsat 1" + f + g.replace("*", "+")).function == "g"
    assert "only one has a function g" in eqsat.check("eqsat 1" + f + g, "eqsat 1" + f).reason


def test_a_deep_program_needs_no_recursion():
    program = eqsat.load(eqs("x", "x: i32[]", "x=1"))
    y = x = program.main.body.params[0]
    for _ in range(5_000):
        y = y + 1
    deep = program.with_functions(program.main.with_body(ir.Block((x,), (y,))))
    assert eqsat.run(deep, [2]) == [5_002]


@pytest.mark.parametrize(
    ("second", "params", "code", "says"),
    [
        ("x * 2", "x: f32[4]", 0, "equal"),
        ("x * 3", "x: f32[4]", 1, "result 0, rank 0, index [0]"),
        ("convert(x, dtype=f16)", "x: f32[4]", 1, "result 0 is f32[4] in the first and f16[4]"),
        ("x * 2", "x: f32[1000000, 1000000]", 2, "too large to run"),
    ],
)
def test_the_command_exits_with_its_verdict(tmp_path, capsys, second, params, code, says):
    a, b = tmp_path / "a.eqs", tmp_path / "b.eqs"
    a.write_text(eqs("x + x", params))
    b.write_text(eqs(second, params))
    assert main(["check", str(a), str(b), "--json"]) == code
    assert says in str(json.loads(capsys.readouterr().out))
    assert fits(a) == (code != 2)


def test_optimize_does_not_write_a_result_that_fails_its_check(tmp_path, monkeypatch, capsys):
    source, out = tmp_path / "a.eqs", tmp_path / "out.eqs"
    source.write_text(eqs("x + x"))
    wrong = replace(eqsat.optimize(source), program=eqsat.load(eqs("x")))
    monkeypatch.setattr("eqsat.api.optimize.optimize", lambda *_, **__: wrong)
    assert main(["optimize", str(source), "-o", str(out), "--check"]) == 1
    assert "check: different" in capsys.readouterr().out and not out.exists()
