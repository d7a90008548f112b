import runpy
from collections import Counter
from pathlib import Path

import eqsat
from eqsat import ir
from eqsat.formats.stablehlo.module import frame_for

trial = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/fuzz.py"))["trial"]


def test_random_programs_keep_their_meaning_under_random_costs():
    outcomes = {seed: trial(seed) for seed in range(35, 65)}
    assert {seed: fault for seed, (_, fault) in outcomes.items() if fault} == {}
    assert Counter(outcome for outcome, _ in outcomes.values())["rewritten and equal"] >= 15


def test_the_fuzzer_notices_a_wrong_rule():
    wrong = runpy.run_path(str(Path(__file__).parent / "wrong_rules.py"))["gather_of_any_slice"]
    assert any(trial(seed, rules=[wrong])[0] == "different" for seed in range(1, 50))


def test_a_bitwise_reduction_does_not_become_a_collective_that_xla_lacks():
    text = """eqsat 1\nmesh(x=8)\ndef main(x: i32[8, 1048576]) {
        return reduce(all_gather(x, axes=x, dim=0), dims=[0], reducer=%s) }"""
    for reducer, reduces in (("add", True), ("xor", False)):
        body = eqsat.optimize(text % reducer).program.main.body
        assert any(isinstance(x.op, ir.Reducing) for x in body.values) == reduces


def test_exact_numerics_keep_xlas_own_partition(shared):
    program = eqsat.load(shared / "workloads/programs/auto_mesh2d_step.small.mlir")
    assert eqsat.check(program, eqsat.optimize(program, numerics="exact").program, numerics="exact")


def test_a_dynamic_slice_of_a_scalar_is_written_so_that_it_can_be_read():
    (x,) = ir.parameters([ir.Type((), ir.F32)])
    function = ir.Function("main", ir.Mesh(), ir.Block((x,), (ir.DynamicSlice(())(x),)))
    assert eqsat.run(frame_for([function]).write((function,)), [3]) == [3]
