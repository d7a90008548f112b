import json
import subprocess
import sys

import pytest
from derivation_cases import CASES, EXAMPLES, HEAD, SCALED, TWO_SUMS, loop, optimized

import eqsat
from eqsat import ir
from eqsat.checking.certificate import file
from eqsat.checking.certificate.equations import Equations
from eqsat.checking.certificate.model import Equation, Move, Rejected
from eqsat.checking.certificate.replay import replay
from eqsat.cli import main
from eqsat.rewrite import Numerics
from eqsat.rewrite.sums import is_regrouping
from eqsat.rules import builtin

AXES = eqsat.Mesh.of(d=4)["d"]


def chain(text):
    return file.loads(optimized(text).certificate(), "", AXES.digits).chains[0]


def link(name, kind=None):
    """A move of one of the cases, and the block before it."""
    _, start, moves = chain(CASES[name])
    blocks = [start, *(move.after for move in moves)]
    return next((b, m) for b, m in zip(blocks, moves, strict=False) if m.kind == (kind or name))


def check(block, move, numerics=Numerics.REASSOCIATE):
    replay(block, [move], Equations(builtin(), numerics))


def body(text):
    return eqsat.load(text).main.body


def the_loop(block):
    return next(x for x in block.values if isinstance(x.op, ir.While))


@pytest.mark.parametrize("name", CASES)
def test_each_kind_of_move_replays_against_the_written_result(name):
    result = optimized(CASES[name])
    assert name in result.certificate()
    assert eqsat.replay(CASES[name], str(result.program), result.certificate())


def test_gathering_again_replays_and_only_its_own_barriers_may_be_bypassed():
    result = eqsat.optimize(EXAMPLES / "fsdp_layers.eqs", memory_limit="800MiB")
    assert eqsat.replay(result.input, str(result.program), result.certificate())
    *_, last = result.outcomes[0].stages
    with pytest.raises(Rejected, match="does not give"):
        check(last.after, Move("gather_again", last.before, values=last.barriers))


@pytest.mark.parametrize("name", ["auto_mesh2d_step", "grad_accum_scan", "zero1_adam"])
def test_full_size_results_replay(shared, name):
    result = eqsat.optimize(shared / f"workloads/programs/{name}.full.mlir")
    assert result.changed
    assert eqsat.replay(result.input, str(result.program), result.certificate())


def test_a_result_replays_once_reformatted_or_converted():
    result = optimized(EXAMPLES / "parallel_block.mlir")
    for text in (f"// a comment\n{result.program}", str(eqsat.convert(result.program, "eqs"))):
        assert eqsat.replay(result.input, text, result.certificate())


def test_a_certificate_binds_both_programs():
    result = optimized(TWO_SUMS)
    written, certificate = str(result.program), result.certificate()
    other = eqsat.replay(TWO_SUMS, written.replace("+", "-"), certificate)
    assert not other and "other than the second" in other.reason
    other = eqsat.replay(TWO_SUMS.replace("+", "-"), written, certificate)
    assert not other and "other than the first" in other.reason


@pytest.mark.parametrize("name", CASES)
def test_no_move_can_be_made_to_change_a_result(name):
    _, block, moves = chain(CASES[name])
    for move in moves:
        wrong = move.after.with_roots([-x for x in move.after.roots])
        with pytest.raises(Rejected):
            check(block, move._replace(after=wrong))
        block = move.after


def test_every_equation_is_needed_and_must_be_of_its_rule():
    block, move = link("all_reduce_through", "rewrite")
    assert len(move.equations) > 1
    for i, equation in enumerate(move.equations):
        renamed, unknown = (equation._replace(rule=name) for name in ("same_order", "trust_me"))
        negated = equation._replace(target=-equation.target)
        for instead in ((), (renamed,), (unknown,), (negated,)):
            equations = move.equations[:i] + instead + move.equations[i + 1 :]
            with pytest.raises(Rejected):
                check(block, move._replace(equations=equations))


def test_a_replication_guard_is_checked_again():
    for declared, sound in (("replicated", True), ("", False)):
        block = body(
            f"{HEAD}def main(x: f32[8] {declared})"
            " { return all_gather(all_slice(x, axes=d, dim=0), axes=d, dim=0) }"
        )
        equation = Equation("gather_of_slice", True, *block.results, *block.params)
        move = Move("rewrite", block.with_roots(block.params), (equation,))
        if sound:
            check(block, move)
        else:
            with pytest.raises(Rejected, match="replicated"):
                check(block, move)


def test_an_equation_may_be_recognised_from_its_other_side():
    block = body(f"{HEAD}def main(x: f32[8]) {{ return tanh(x) }}")
    sliced = ir.slice_dim(*block.results, 0, 0, 8)
    equation = Equation("pick_through", False, *block.results, sliced)
    check(block, Move("rewrite", block.with_roots([sliced]), (equation,)))


def test_reassociation_is_rejected_under_exact_numerics():
    result = optimized(SCALED)
    verdict = eqsat.replay(SCALED, result.program, result.certificate(), numerics="exact")
    assert not verdict and "exact numerics" in verdict.reason
    claimed = result.certificate().replace("reassociate", "exact")
    assert not eqsat.replay(SCALED, result.program, claimed)


def test_a_regrouping_keeps_each_term_and_its_sign():
    a, b, c = ir.parameters([ir.Type((2,), ir.F32)] * 3)
    twice = a + b
    assert is_regrouping(a - (b - c), (a + c) - b)
    assert is_regrouping(twice + twice, (a + a) + (b + b))
    assert not is_regrouping(a - (b - c), (a - c) - b)
    assert not is_regrouping((a + b) + (c - c), a + b)
    assert not is_regrouping(twice + twice, twice)
    assert not is_regrouping(a + b, ir.Maximum()(a, b))


def test_a_sum_cannot_be_sunk_with_its_first_value_counted_on_every_rank():
    block, move = link("sink_reduction")
    old, new = move.values
    counted = new.op(*old.args)
    tampered = move._replace(values=(old, counted), after=move.after.rewritten({new: counted}))
    with pytest.raises(Rejected, match="do not sum"):
        check(block, tampered)
    with pytest.raises(Rejected, match="do not join"):
        check(block, move._replace(equations=()))
    claimed = tuple(ir.Param(i, x.type, 0)() for i, x in enumerate(move.params))
    with pytest.raises(Rejected, match="replicated"):
        check(block, move._replace(params=claimed))


def test_what_changes_between_iterations_cannot_be_hoisted():
    _, move = link("hoist_collective")
    block = body(CASES["hoist_collective"].replace("all_reduce(x", "all_reduce(s"))
    with pytest.raises(Rejected, match="something else"):
        check(block, move._replace(values=(the_loop(block), move.values[1])))


def test_a_peeled_loop_must_run_one_trip_fewer():
    _, move = link("peel_iteration")
    block = body(CASES["peel_iteration"].replace("(i, 6,", "(i, 7,"))
    with pytest.raises(Rejected, match="does not give"):
        check(block, move._replace(values=(the_loop(block),)))


def test_a_region_that_ranks_enter_apart_cannot_have_its_collectives_changed():
    text = loop("all_reduce(s, axes=d), x, y").replace(
        "compare(i, 6,", "compare(reduce(x, dims=[0, 1]), 6,"
    )
    block = body(text)
    with pytest.raises(Rejected, match="may not all enter"):
        check(block, Move("inside", block, values=(the_loop(block),), parts=(1,)))


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        (lambda text: text[: len(text) // 2], "not a certificate"),
        (lambda text: text.replace('"version":1', '"version":2'), "version is 2"),
        (lambda text: text.replace('["Digit",1,2]', '["Digit",1,4]'), "mesh"),
        (lambda text: text.replace('"Move","rewrite"', '"Move",7'), "wrong type"),
        (lambda text: "[1]\n", "malformed"),
    ],
)
def test_a_damaged_file_is_a_short_error(edit, said):
    result = optimized(TWO_SUMS)
    with pytest.raises(eqsat.EqsatError, match=said):
        eqsat.replay(TWO_SUMS, result.program, edit(result.certificate()) + "\n")


def test_changing_any_operand_in_the_file_never_proves_a_wrong_result():
    result = optimized(SCALED)
    document = json.loads(result.certificate())
    terms = [row for row in document["table"] if isinstance(row[0], int) and len(row) == 3]
    assert len(terms) > 4
    for row in terms:
        row[2], kept = row[1], row[2]
        assert not eqsat.replay(SCALED, result.program, json.dumps(document) + "\n")
        row[2] = kept


def test_the_commands_save_and_replay_without_the_search(tmp_path, capsys):
    source = str(EXAMPLES / "parallel_block.mlir")
    output, certificate = str(tmp_path / "out.mlir"), str(tmp_path / "proof.json")
    assert main(["optimize", source, "-o", output, "--certificate", certificate, "--check"]) == 0
    assert "check: equal: replayed the certificate" in capsys.readouterr().out
    code = (
        "import sys; from eqsat.cli import main; assert not main(sys.argv[1:]);"
        "assert not [m for m in sys.modules if m.startswith(('egglog', 'ortools', 'eqsat.search'))]"
    )
    arguments = ["check", source, output, "--certificate", certificate]
    subprocess.run([sys.executable, "-c", code, *arguments], check=True)
    assert main(["check", source, source, "--certificate", certificate]) == 2
