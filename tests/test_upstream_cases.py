"""The test inputs of the passes that eqsat subsumes, against what mlir-opt makes of them."""

import functools
import re
from dataclasses import replace

import pytest
from llvm_tools import agree, bufferizes, each_in_generic_form, execute, linalg_ops, needs_mlir_opt

import eqsat
from eqsat import ir

pytestmark = needs_mlir_opt

PASSES = {
    "linalg": ("--linalg-fuse-elementwise-ops", "--cse"),
    "shard": ("--test-grid-simplifications", "--canonicalize"),
}
CALLS = "generic_index_op2"  # mlir-opt reorders its calls to unknown functions; eqsat does not
FLOAT_MINIMUM = "all_reduce_arith_minimumf_endomorphism"  # mlir-opt's rewrite is wrong for NaN
SMALL = {f"n{i}": 3 for i in range(12)}


def pieces(folder):
    for path in sorted(folder.glob("*.mlir")):
        text = path.read_text()
        grids = "".join(re.findall(r"(?m)^shard\.grid.*\n", text))
        parts = re.split(r"(?m)^(?=func\.func)", re.sub(r"(?m)^shard\.grid.*\n", "", text))
        for part in [grids + part for part in parts] if grids else text.split("// -----"):
            if "func.func" in part:
                yield part


@functools.cache
def optimized(folder):
    """Each case's text, eqsat's result, its text, and mlir-opt's."""
    texts = each_in_generic_form(pieces(folder))
    theirs = each_in_generic_form(texts, *PASSES[folder.name])
    results = [eqsat.optimize(eqsat.load(text, dims=SMALL)) for text in texts]
    ours = [str(result.program) for result in results]
    return list(zip(texts, results, ours, theirs, strict=True))


def cost(text, result):
    functions = eqsat.load(text, dims=SMALL).functions
    return sum(result.settings.price(function).objective for function in functions)


def collectives(text):
    return len(re.findall(r"shard\.(?:all_reduce|all_gather|all_to_all|reduce_scatter)\b", text))


@pytest.mark.parametrize(("family", "count"), [("linalg", 92), ("shard", 37)])
def test_each_output_is_equal_and_no_dearer_than_mlir_opts(shared, family, count):
    cases = optimized(shared / "upstream" / family)
    assert len(cases) == count
    for text, result, ours, theirs in cases:
        name = result.input.functions[-1].name
        if result.changed:
            verdict = eqsat.check(result.input, eqsat.load(ours, dims=SMALL))
            assert verdict, f"{name}: {verdict}"
            assert cost(ours, result) == pytest.approx(result.after.objective), name
        else:
            assert ours == text
        if name not in (CALLS, FLOAT_MINIMUM):
            assert result.after.objective <= cost(theirs, result) + 1e-9, name


def test_what_bufferized_before_still_does(shared):
    changed = [x for x in optimized(shared / "upstream" / "linalg") if x[1].changed]
    able = [ours for text, _, ours, _ in changed if bufferizes(text)]
    assert len(able) > 20 and all(map(bufferizes, able))


def test_fewer_linalg_ops_are_left_than_by_mlir_opt(shared):
    texts, _, ours, theirs = zip(*optimized(shared / "upstream" / "linalg"), strict=True)
    assert [sum(map(linalg_ops, side)) for side in (texts, theirs)] == [124, 97]
    assert sum(map(linalg_ops, ours)) <= 93


def test_fewer_collectives_are_left_and_slices_of_reductions_are_fused(shared):
    cases = optimized(shared / "upstream" / "shard")
    assert sum(collectives(case[3]) for case in cases) == 24
    assert sum(collectives(case[2]) for case in cases) <= 20
    fused = [
        case for case in cases if "shard.all_slice" in case[0] and "shard.all_slice" not in case[2]
    ]
    assert {case[1].input.main.name.removeprefix("all_reduce_all_slice_") for case in fused} >= {
        "to_reduce_scatter",
        "max_reduction",
        "different_slice_axis",
        "type_promotion",
    }


def test_float_minima_share_one_all_reduce_of_a_concatenation(shared):
    cases = optimized(shared / "upstream" / "shard")
    (text,) = (case[0] for case in cases if case[1].input.main.name == FLOAT_MINIMUM)
    result = eqsat.optimize(text)
    assert collectives(str(result.program)) == 1 and "all_reduce_through" not in result.rules
    assert eqsat.check(text, str(result.program))


def test_mlir_runner_gives_the_same_for_each_input_and_its_output(shared):
    def undefined(function):  # it reads a tensor.empty, or it exists to fail an assertion
        return function.body.effects or any(
            isinstance(x.op, ir.Empty) for x in function.body.values
        )

    cases = optimized(shared / "upstream" / "linalg")
    changed = [x for x in cases if x[1].changed and not undefined(x[1].input.functions[-1])]
    assert len(changed) > 20
    agree([x[0] for x in changed], [x[2] for x in changed], dims=SMALL)


@pytest.mark.parametrize(("name", "wanted"), [("producer_reads_outs", 33), ("diag_outs", 7)])
def test_the_linalg_hazards_keep_their_value(shared, name, wanted):
    program = eqsat.optimize(shared / "hazards" / f"linalg_{name}.mlir").program
    # Another name has the function written afresh even if nothing in it has changed.
    renamed = program.with_functions(*(replace(f, name="") for f in program.functions))
    assert float(execute(str(renamed), "f32")) == wanted


def test_the_shard_hazards_are_not_taken(shared):
    path = shared / "hazards" / "shard_hazards.mlir"
    output = str(eqsat.optimize(path).program)
    minui, nsw, divergent = output.split("func.func")[1:]
    assert minui.rindex("all_reduce") < minui.index("arith.minui")
    assert collectives(nsw) == 1 and "nsw>" not in nsw
    assert collectives(divergent.partition("scf.if")[0]) == collectives(divergent) > 0
    assert eqsat.check(path, output)
