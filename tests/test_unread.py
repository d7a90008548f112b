"""A program that was not read, or only in part, is never said to be free or optimal."""

import json

import pytest

import eqsat
from eqsat.cli import main

READABLE = """"func.func"() <{function_type = (tensor<2xf32>) -> tensor<2xf32>, sym_name = "f"}> ({
^bb0(%a: tensor<2xf32>):
  %b = "arith.negf"(%a) : (tensor<2xf32>) -> tensor<2xf32>
  "func.return"(%b) : (tensor<2xf32>) -> ()
}) : () -> ()
"""
BRANCHES = READABLE.replace('"f"', '"g"').replace(
    '  "func.return"', '  "cf.br"()[^bb1] : () -> ()\n^bb1:\n  "func.return"'
)
FOREIGN = """"util.func"() ({ %c = "arith.constant"() <{value = 1 : i32}> : () -> i32
  "util.return"() : () -> () }) {function_type = () -> (), sym_name = "g"} : () -> ()
"""
DECLARATION = """"func.func"() <{function_type = () -> (), sym_name = "d",
  sym_visibility = "private"}> ({}) : () -> ()
"""
CLAIMS = ("0.0 us", "saturated", "optimal")


@pytest.mark.parametrize("text", [BRANCHES, DECLARATION + FOREIGN], ids=["blocks", "dialect"])
def test_a_program_that_was_not_read_has_no_price(text, tmp_path, capsys):
    result = eqsat.optimize(text)
    assert (result.read, result.stop_reason, result.proven_optimal) == ("none", "not read", False)
    assert str(result.program) == text and "@g is left as it is" in result.notes[0]
    for report in (str(result), result.explanation(), result.html(), result._repr_html_()):
        assert "not read" in report and not any(claim in report for claim in CLAIMS)
    (path := tmp_path / "in.mlir").write_text(text)
    for command in (
        "cost",
        "compare",
        "explain --top 2",
        "explain --ablation",
        "optimize --memory-limit 1GiB",
    ):
        assert main([*command.split(), str(path)]) == 2
        out, err = capsys.readouterr()
        assert not out and "not read" in err


def test_two_modules_without_functions_are_not_joined_by_rewrites():
    with pytest.raises(eqsat.EqsatError, match="not read"):
        eqsat.explain("module {}", 'module attributes {a.b = "c"} {}')


@pytest.mark.parametrize("rest", [BRANCHES, FOREIGN], ids=["blocks", "dialect"])
def test_the_figures_of_a_program_that_was_read_in_part_say_so(rest, tmp_path, capsys):
    (path := tmp_path / "in.mlir").write_text(READABLE + rest)
    result = eqsat.optimize(path)
    assert (result.stop_reason, result.proven_optimal) == ("partly read", False)
    with pytest.warns(UserWarning, match="only of the part"):
        assert eqsat.price(path) == result.before
    for command in ("optimize", "explain", "cost", "compare"):
        assert main([command, str(path)]) == 0
        report = capsys.readouterr().out
        assert "only of the part" in report
        assert "saturated" not in report and "optimal" not in report
        assert main([command, str(path), "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["read"] == "part"
