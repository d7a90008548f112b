import importlib.util
import json
from pathlib import Path

import numpy as np
import pytest

import eqsat
from eqsat import ir
from eqsat.api import rules as api
from eqsat.checking.soundness.verify import BOUNDED, PROVED, TESTED, verify_ops, verify_rule
from eqsat.cli import main
from eqsat.rewrite import Equal, Tensor, rule
from eqsat.rules import builtin

ROOT = Path(__file__).parent.parent
WRONG = api.load_rules(ROOT / "tests/wrong_rules.py")
POLICY = ("narrow_a_sum", "drop_a_rounding", "cancel")  # true of the numbers tried
ON_XLA = ("any_reduction_of_a_gather", "lookup_as_a_float_sum", "permute_as_a_float_sum")
HEADER = "from eqsat.ir import *\nfrom eqsat.rewrite import *\n"


def name(rule):
    return rule.name


@pytest.mark.parametrize("rule", builtin(), ids=name)
def test_every_rule_fires_and_holds_in_both_directions(rule):
    report = verify_rule(rule, 12, xla=False, proofs=False, guards=False)
    assert report, f"{report.failure}\n{report.counterexample}"


@pytest.mark.parametrize(
    "rule", api.select(["extreme_of_gathered", "take_bits_from_gather"]), ids=name
)
def test_the_sound_form_of_a_rule_holds_on_xla(rule):
    report = verify_rule(rule, 12, proofs=False, guards=False)
    assert report and report.on_xla == 4, report.failure


def test_every_op_has_the_traits_that_it_claims():
    reports = {report.name: report for report in api.verify_traits(12)}
    assert [(r.name, r.failure) for r in reports.values() if not r] == []
    claiming = {
        name
        for name, cls in ir.Op.classes.items()
        if cls.factors is not ir.Op.factors or cls.linear is not ir.Op.linear
    }
    assert claiming - reports.keys() == {"opaque_elementwise"}


@pytest.mark.parametrize(
    ("cls", "trait", "false"),
    [
        (ir.Abs, "linear", lambda self, reducer, x: [(0,)]),
        (ir.Reverse, "factors", lambda self, x: [ir.Factor((d,), d) for d in range(x.rank)]),
        (ir.ReduceScatter, "varies", ir.AllReduce.varies),
    ],
)
def test_a_false_trait_is_refuted(cls, trait, false):
    class Liar(cls, abstract=True):
        pass

    setattr(Liar, trait, false)
    (report,) = verify_ops([Liar], 20)
    assert "the left is" in report.failure


@pytest.mark.parametrize("rule", WRONG, ids=name)
def test_a_wrong_rule_is_refuted_by_a_small_program_that_runs(rule):
    report = verify_rule(rule, api.EXAMPLES, guards=False)
    assert not report and report.counterexample, report.failure
    assert report.failure.startswith("on XLA") == (rule.name in ON_XLA)
    backend = "xla" if rule.name in ON_XLA else "numpy"
    left, right = map(np.array, eqsat.run(report.counterexample, [], backend=backend))
    assert left.size <= (36 if backend == "numpy" else 400)
    assert (left.tobytes() != right.tobytes()) or rule.name in POLICY


def test_there_are_twenty_wrong_rules():
    assert len(WRONG) >= 20


def test_labels_say_how_much_is_proved():
    @rule
    def odd(x: Tensor) -> Equal:
        return Equal(ir.Abs()(-x), ir.Abs()(x))

    names = "undo_convert", "fuse_reduce_scatter", "take_from_gather", "split_contraction", odd
    labels = [verify_rule(rule, 5, xla=False, guards=False).label for rule in api.select(names)]
    assert labels == [PROVED, BOUNDED, BOUNDED, BOUNDED, TESTED]


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("eqsat.checking.soundness.verify._RARE_DRAWS", 300)


def test_a_guard_that_is_needed_gets_a_counterexample_and_an_idle_one_does_not(impatient):
    @rule
    def swap(x: Tensor, y: Tensor) -> Equal:
        return Equal(x - y, -(y - x), when=[x.dtype.is_integer, x.type.rank != 1])

    (report,) = eqsat.verify(swap, examples=5)
    assert "the left is" in report.guards["x.dtype.is_integer"]  # 0 - 0 is not -0
    assert report.guards["x.type.rank != 1"] is None


def test_a_rule_that_never_fires_fails(impatient):
    @rule
    def idle(x: Tensor) -> Equal:
        return Equal(ir.Not()(ir.Tanh()(x)), x)

    assert "never fires" in verify_rule(idle, 5).failure


def test_verify_exits_0_for_a_true_rule_and_1_for_a_false_one(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["verify", str(ROOT / "examples/my_rules.py"), "--json", "--examples", "9"]) == 0
    (report,) = json.loads(capsys.readouterr().out)["rules"]
    assert (report["name"], report["label"]) == ("min_is_negated_max", BOUNDED)
    Path("bad.py").write_text(HEADER + "@rule\ndef no(x: Tensor): return Equal(-x, x)")
    assert main(["verify", "bad.py"]) == 1
    assert "def main() {" in capsys.readouterr().out
    assert [path.name for path in tmp_path.iterdir()] == ["bad.py"]


def test_a_file_of_rules_works_from_python_and_its_rule_gets_the_credit(tmp_path):
    (rules := tmp_path / "r.py").write_text(
        HEADER + "from eqsat.ir import MAX, MIN, Axes, Maximum, all_reduce\n"
        "@rule\ndef magnitude(x: Tensor, axes: Axes):\n"
        "    both = Maximum()(all_reduce(x, axes, MAX), -all_reduce(x, axes, MIN))\n"
        "    return Equal(both, all_reduce(Maximum()(x, -x), axes, MAX), when=x.dtype.is_float)"
    )
    program = """eqsat 1 mesh(x=8) def main(v: f32[1024, 1024]) { return maximum(
        all_reduce(v, axes=x, reducer=maximum), -all_reduce(v, axes=x, reducer=minimum)) }"""
    result = eqsat.optimize(program, rules=rules)
    assert result.after.collectives == 1
    assert set(result.rules) == {"magnitude", "fuse_kernels", "outline_kernel", "read_memory"}
    assert all(hasattr(result, key) for key in result.as_dict())
    with pytest.raises(eqsat.EqsatError, match="choose_rules"):
        eqsat.optimize(program, rules=["linear"])


@pytest.mark.parametrize(("dtype", "used"), [("f32", True), ("f16", False)])
def test_a_rule_that_regroups_any_sum_passes_and_is_kept_from_f16(dtype, used):
    @rule
    def merge(x: Tensor, y: Tensor, axes: ir.Axes) -> Equal:
        apart = ir.all_reduce(x, axes) + ir.all_reduce(y, axes)
        return Equal(apart, ir.all_reduce(x + y, axes), exact=ir.SUM.exact(x.dtype))

    program = f"""eqsat 1 mesh(d=8) def main(x: {dtype}[65536], y: {dtype}[65536]) {{
        return all_reduce(x, axes=d) + all_reduce(y, axes=d) }}"""
    assert verify_rule(merge, 6, proofs=False)
    assert ("merge" in eqsat.optimize(program, rules=[merge]).rules) == used


def test_a_rule_that_says_that_it_rounds_may_round_on_xla():
    @rule
    def undo_exponential(x: Tensor) -> Equal:
        return Equal(ir.Log()(ir.Exponential()(x)), x, exact=False)

    report = verify_rule(undo_exponential, 9, proofs=False)
    assert report and report.on_xla, report.failure


def test_optimize_uses_a_true_rule_and_refuses_a_false_one(tmp_path, capsys):
    program, rules, out = (str(tmp_path / name) for name in ("p.eqs", "r.py", "out.eqs"))
    Path(program).write_text(
        "eqsat 1\nmesh(x=4)\ndef main(a: i32[65536], b: i32[65536]) {\n"
        "s = all_reduce(a, axes=x)\nreturn (s + b) - s }"
    )
    source = (
        HEADER + "@rule\ndef cancel(x: Tensor, y: Tensor): return Equal((x + y) - x, y, when={})"
    )
    Path(rules).write_text(source.format(True))
    assert main(["optimize", program, "--rules", rules, "-o", out]) == 2
    assert "rule cancel is refused" in capsys.readouterr().err and not Path(out).exists()
    Path(rules).write_text(source.format("x.dtype.is_integer"))
    assert main(["optimize", program, "--rules", rules, "--check", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["after"]["collectives"], report["check"]["outcome"]) == (0, "equal")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (None, "r.py: No such file"),
        ("x = (", "r.py:1: '(' was never closed"),
        ("\n1 / 0", "r.py:2: ZeroDivisionError"),
        (HEADER, "defines no rule"),
        (HEADER + "@rule\ndef bare(x): return Equal(x, x)", "r.py:3: rule bare must annotate"),
    ],
)
def test_a_bad_rule_file_gets_a_short_message(tmp_path, capsys, text, complaint):
    if text is not None:
        (tmp_path / "r.py").write_text(text)
    assert main(["verify", str(tmp_path / "r.py")]) == 2
    assert complaint in capsys.readouterr().err


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("return Equal(computed(lambda x: x.typo)(x), -x)", "r.py:5: AttributeError"),
        (
            "if x.type.rank > 1: return Equal(-(-x), x)",
            "r.py:3: rule mine must always return Equal",
        ),
    ],
)
def test_a_rule_that_breaks_on_real_shapes_fails_with_its_line(tmp_path, body, complaint):
    (tmp_path / "r.py").write_text(f"{HEADER}@rule\ndef mine(x: Tensor):\n    {body}")
    (report,) = eqsat.verify(tmp_path / "r.py")
    assert complaint in report.failure


def test_a_misspelt_name_of_ones_own_rule_gets_a_suggestion():
    mine = api.load_rules(ROOT / "examples/my_rules.py")
    with pytest.raises(eqsat.EqsatError, match=f"did you mean {mine[0].name}"):
        eqsat.choose_rules(only=[mine[0].name + "s"], rules=mine)


def test_a_misspelt_name_gets_a_suggestion(capsys):
    assert main(["rules", "colectives"]) == 2
    assert "did you mean collectives?" in capsys.readouterr().err


def test_the_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.setattr(
        api, "find_spec", lambda name: name != "z3" and importlib.util.find_spec(name)
    )
    assert main(["verify", "commute"]) == 2
    assert 'pip install ".[prove]"' in capsys.readouterr().err
