"""Moves are chosen and reported like rules, and a user's loop move has a built-in one's powers."""

import json
import re
from collections import Counter
from pathlib import Path

import pytest
from derivation_cases import CASES, EXAMPLES, HEAD, TWO_SUMS, loop, optimized

import eqsat
from eqsat import ir
from eqsat.api.rules import load_rules
from eqsat.checking.certificate import file
from eqsat.checking.moves import try_move
from eqsat.cli import main
from eqsat.errors import DoesNotFit
from eqsat.rewrite import LoopMove, loop_move

MANUAL = (Path(__file__).parents[1] / "rules/MOVES.md").read_text()
(UNROLL,) = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
(RUNNING_MAX,) = re.findall(r"```eqs\n(.*?)```", MANUAL, re.DOTALL)
FAMILIES = {
    "sink_reduction": "loops",
    "hoist_collective": "loops",
    "peel_iteration": "loops",
    "regroup_sum": "sums",
    "batch_collectives": "batching",
}


def written(folder, text):
    (folder / "my_moves.py").write_text(text)
    return folder / "my_moves.py"


@pytest.mark.parametrize(("name", "family"), FAMILIES.items())
def test_a_move_that_is_left_out_is_not_made(name, family):
    assert name in optimized(CASES[name]).rules
    assert name not in [x.name for x in eqsat.choose_rules(without=[family])]
    rules = eqsat.choose_rules(without=[name])
    assert name not in eqsat.optimize(CASES[name], rules=rules, memory_limit="64GiB").rules


def test_only_leaves_out_the_moves_that_it_does_not_name():
    for only, made in (("loops", True), ("hoist_collective", True), ("linear", False)):
        rules = eqsat.choose_rules(only=[only])
        result = eqsat.optimize(CASES["hoist_collective"], rules=rules, memory_limit="64GiB")
        assert ("hoist_collective" in result.rules) == made


def test_without_gathering_again_a_limit_that_needs_it_is_not_met():
    layers = EXAMPLES / "fsdp_layers.eqs"
    assert eqsat.optimize(layers, memory_limit="800MiB").rules["gather_again"] == 2
    with pytest.raises(DoesNotFit):
        eqsat.optimize(layers, memory_limit="600MiB", rules=eqsat.choose_rules(without=["memory"]))


def test_ablation_shows_what_moves_earn():
    rules = eqsat.choose_rules(only=["loops", "batching"])
    result = eqsat.optimize(CASES["hoist_collective"], rules=rules, memory_limit="64GiB")
    costs = result.ablation()
    assert costs["loops"].time_us > result.after.time_us == costs["batching"].time_us


def test_moves_are_listed_and_verified_among_the_rules(capsys):
    assert main(["rules", "loops", "sums", "batching", "memory", "--json"]) == 0
    listed = {x["name"]: x["family"] for x in json.loads(capsys.readouterr().out)}
    assert listed.items() >= (FAMILIES | {"gather_again": "memory"}).items()
    reports = eqsat.verify(*eqsat.choose_rules(only=["loops", "batching"]), examples=20)
    assert {x.name: x.tested["loops"] for x in reports if x} == {
        "hoist_collective": 20,
        "peel_iteration": 20,
    }
    with pytest.raises(eqsat.EqsatError, match="a certificate checks each use"):
        eqsat.verify("sink_reduction")


def test_the_manuals_example_works_when_pasted(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    written(tmp_path, UNROLL)
    Path("running_max.eqs").write_text(RUNNING_MAX)
    for command in re.findall(r"^\$ eqsat (.*)", MANUAL, re.MULTILINE):
        assert main(command.split()) == 0
    assert re.search(r"rules: .*unroll", capsys.readouterr().out)
    assert eqsat.price("out.eqs").collectives == 1
    assert eqsat.check("running_max.eqs", "out.eqs")
    assert "no such move" in eqsat.replay("running_max.eqs", "out.eqs", "proof.json").reason
    other = load_rules(written(tmp_path, UNROLL.replace("range(counted.trips)", "range(2)")))
    rules = (*eqsat.choose_rules(), *other)
    assert not eqsat.replay("running_max.eqs", "out.eqs", "proof.json", rules=rules)


def test_a_move_that_pays_only_with_other_rewrites_is_made_and_explained(tmp_path):
    result = eqsat.optimize(RUNNING_MAX, cost="bytes", rules=written(tmp_path, UNROLL))
    assert result.after.wire_bytes * 3 == result.before.wire_bytes
    assert result.steps[0].rule == "unroll"
    assert "a loop is cheaper in another form" in [x.waste for x in result.findings]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("range(counted.trips)", "range(max(1, counted.trips))", "of a loop changes"),
        ("range(counted.trips)", "range(counted.start, counted.trips)", "of a loop changes"),
        ("range(counted.trips)", "range(counted.trips * counted.step)", "of a loop changes"),
        ("yield state", "yield state[1:]", "for a loop that gives"),
        ("yield state", "yield loop", "must yield lists of values"),
        ("yield state", "return None", "must yield its results"),
        ("state = loop.args", "state = body.params", "parameter outside the region"),
        ("state = loop.args", "state = loop.arguments", r"my_moves.py:14: AttributeError"),
        ("counted.trips > 4", "counted.trips < 1000", "applies to none"),
        ("unroll", "peel_iteration", "has the name of another"),
        ("unroll", "inside", "has the name of"),
    ],
)
def test_a_wrong_move_is_refused_as_its_file_is_loaded(tmp_path, old, new, message):
    with pytest.raises(eqsat.EqsatError, match=message):
        eqsat.optimize(TWO_SUMS, rules=written(tmp_path, UNROLL.replace(old, new)))


def test_a_move_that_changes_last_bits_must_say_so_and_exact_numerics_leave_it_out():
    def rounded(loop):
        parts = ir.parts(loop)
        yield [(x + x + x) - x - x if x.dtype.is_float else x for x in parts]

    assert "exact=False" in try_move(loop_move(rounded), 20).failure
    assert try_move(loop_move(exact=False)(rounded), 20).failure is None

    @loop_move(exact=False)
    def never_asked(loop):
        raise ValueError("asked")

    eqsat.optimize(RUNNING_MAX, rules=[never_asked], numerics="exact")
    with pytest.raises(eqsat.EqsatError, match=r"test_moves.py:\d+: move never_asked: ValueError"):
        eqsat.optimize(RUNNING_MAX, rules=[never_asked])


def test_a_move_that_leaves_ranks_waiting_is_refused():
    @loop_move
    def synchronize(loop):
        (condition, body), everyone = loop.op.regions, ir.Mesh.of(a=2, b=2).all
        results = [x if x.shape else ir.all_reduce(x, everyone, ir.MAX) for x in body.results]
        yield ir.parts(ir.While((condition, body.with_roots(results)))(*loop.args))

    assert "never reaches" in try_move(synchronize, 50).failure


def test_a_move_for_rare_loops_is_tested_on_its_example():
    def skip(loop):
        if loop.args[1].shape == (512, 512):
            yield loop.args

    assert "applies to none" in try_move(loop_move(skip), 1).failure
    assert "changes" in try_move(loop_move(example=RUNNING_MAX)(skip), 1).failure


def test_a_loops_effects_are_neither_dropped_nor_repeated():
    (x,) = state = ir.parameters([ir.Type((), ir.BOOL)])
    printed = ir.Opaque((), "print", "", (), effect=1)(x)
    condition, quiet = ir.Block(state, state), ir.Block(state, state)
    noisy = ir.While((condition, ir.Block(state, state, (printed,))))(x)
    block = ir.Block(state, tuple(ir.parts(noisy)), (noisy,))

    def dropping(loop):
        yield ir.parts(ir.While((condition, quiet))(*loop.args))

    def repeating(loop):
        yield ir.parts(loop.op(*ir.parts(loop)))

    assert not list(LoopMove(dropping).offers(block, noisy))
    for wrong in (dropping, repeating):
        with pytest.raises(eqsat.EqsatError, match="effect"):
            list(LoopMove(wrong, keeps_effects=True).offers(block, noisy))


def certified(moves):
    for move in moves:
        yield from (equation.rule for equation in move.equations)
        yield from certified(move.inner)
        if move.kind not in ("rewrite", "inside"):
            yield move.kind


@pytest.mark.parametrize("name", CASES)
def test_a_report_names_the_steps_of_the_certificate(name):
    result = optimized(CASES[name])
    (chain,) = file.loads(result.certificate(), name, result.input.main.mesh.all.digits).chains
    steps = Counter(certified(chain.moves))
    of_kernels = {"fuse_kernels", "outline_kernel", "read_memory"}  # one move stands for them all
    assert name in result.rules
    assert set(result.rules) - of_kernels == set(steps) - of_kernels
    assert result.rules.get("all_reduce_through") == steps.get("all_reduce_through")


def test_greedy_forms_no_kernels_without_the_rules_for_them():
    rules = eqsat.choose_rules(without=["fusion"])
    assert "fuse_kernels" in eqsat.optimize(CASES["fuse_kernels"], search="greedy").rules
    result = eqsat.optimize(CASES["fuse_kernels"], search="greedy", rules=rules)
    assert not result.changed and not result.rules


def test_a_region_that_cannot_be_searched_does_not_count_as_saturated():
    state = "n: i32[], x: f32[8, 8]"
    uneven = f"""{HEAD}def main({state}) {{
      t = while(n, x, regions=[
        def({state}) {{ return compare(n, 6, direction=lt) }},
        def({state}) {{ return n + 1, all_reduce(x, axes=d) + all_reduce(tanh(x), axes=d) }}])
      return t.1 }}"""
    assert eqsat.optimize(uneven).stop_reason == "partly searched"
    assert eqsat.optimize(loop("s + x, x, y")).stop_reason != "partly searched"
