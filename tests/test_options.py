"""Options at their extremes, and rules whose names are those of built-in ones."""

from pathlib import Path

import pytest

import eqsat
from eqsat.cli import main

EXAMPLES = Path(__file__).parent.parent / "examples"
PROGRAM = str(EXAMPLES / "gather_or_multiply.eqs")
RULE = """
from eqsat.ir import Negate
from eqsat.rewrite import ALWAYS, Equal, Tensor, rule

@rule(forward=ALWAYS)
def {name}(x: Tensor) -> Equal:
    return Equal(Negate()(Negate()(x)), x, when=x.dtype.is_float)
"""
NEGATES = "eqsat 1 def main(x: f32[4096], w: f32[4096]) { return negate(negate(x)), w }"


@pytest.mark.parametrize(
    "options",
    [
        *({"effort": x} for x in (1e308, 10**400, float("nan"), 0, -1, "2", None)),
        *({"time_limit": x} for x in (float("nan"), -1, "2")),
        *({"memory_limit": x} for x in (10**400, "1e308T", 0)),
    ],
    ids=lambda options: str(options)[:30],
)
def test_a_number_out_of_range_is_refused_by_name(options):
    (name,) = options
    with pytest.raises(eqsat.EqsatError, match=name.replace("_", " ")):
        eqsat.optimize(PROGRAM, **options)


@pytest.mark.parametrize(
    "options", [{"effort": 1e12}, {"time_limit": 10**400}], ids=["effort", "time"]
)
def test_the_largest_budgets_give_the_usual_result(options):
    assert eqsat.optimize(PROGRAM, **options).program == eqsat.optimize(PROGRAM).program


@pytest.fixture
def rules_file(tmp_path):
    def write(file, name="negate_twice"):
        (tmp_path / file).write_text(RULE.format(name=name))
        return str(tmp_path / file)

    (tmp_path / "in.eqs").write_text(NEGATES)
    return write


def test_a_file_named_after_a_built_in_family_is_a_family_of_its_own(rules_file, tmp_path, capsys):
    path = rules_file("fusion.py")
    program = eqsat.convert(NEGATES, "stablehlo")
    rules = eqsat.optimize(program, rules=path).settings.rules
    assert "negate_twice" in [x.name for x in eqsat.choose_rules(without=["fusion"], rules=rules)]
    assert main(["optimize", str(tmp_path / "in.eqs"), "--rules", path, "--only", path]) == 0
    assert "rules: negate_twice" in capsys.readouterr().out


def test_choosing_a_file_that_was_not_added_is_an_error(rules_file, capsys):
    assert main(["optimize", PROGRAM, "--only", rules_file("mine.py")]) == 2
    assert "--rules" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["fuse_kernels", "fusion", "regroup_sum"])
def test_a_rule_may_not_take_a_name_that_is_in_use(rules_file, name):
    with pytest.raises(eqsat.EqsatError, match=f"mine.py: rule {name} has the name of"):
        eqsat.optimize(PROGRAM, rules=rules_file("mine.py", name))


@pytest.mark.parametrize("option", ["rules", "cost"])
def test_a_file_that_exits_does_not_end_the_process(option, tmp_path):
    (path := tmp_path / "mine.py").write_text("raise SystemExit(0)\n")
    with pytest.raises(eqsat.EqsatError, match=r"mine.py:1: SystemExit"):
        eqsat.optimize(PROGRAM, **{option: path})


@pytest.mark.parametrize("price", ["float('inf')", "float('nan')", "-5.0", "None", "1 / 0"])
def test_a_cost_model_that_fails_only_on_large_work_gives_an_error_that_names_it(price, tmp_path):
    (model := tmp_path / "model.py").write_text(
        "from eqsat.cost import CostModel\n"
        "class Model(CostModel):\n"
        "    def time(self, work):\n"
        f"        return {price} if getattr(work, 'wire_bytes', 0) > 1000 else 1.0\n"
    )
    text = "eqsat 1 mesh(x=4) def f(a: f32[4096]) { return all_reduce(a, axes=x) }"
    with pytest.raises(eqsat.EqsatError, match=r"model\.py"):
        eqsat.optimize(text, cost=model)
