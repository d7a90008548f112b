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


def test_commands_say_why_they_refuse_a_program_that_was_left_alone(tmp_path, capsys):
    (path := tmp_path / "in.mlir").write_text(BRANCHES)
    for command in (["compare", path], ["explain", path, path]):
        assert main(list(map(str, command))) == 2
        error = capsys.readouterr().err
        assert "several blocks" in error and "memory" not in error


def stablehlo(body, rest=""):
    return f"""module attributes {{mhlo.num_replicas = 4 : i32}} {{
      func.func @main(%a: tensor<8xf32>) -> tensor<8xf32> {{
        %b = {body} : (tensor<8xf32>) -> tensor<8xf32>
        return %b : tensor<8xf32> }}
      {rest} }}"""


TANH = '"stablehlo.tanh"(%a)'
CALLED = f"""func.func private @f(%a: tensor<8xf32>) -> tensor<8xf32> {{
  %b = {TANH} : (tensor<8xf32>) -> tensor<8xf32>
  return %b : tensor<8xf32> }}"""
HIDDEN = {
    "@g": stablehlo(TANH, 'func.func @g() { "vendor.jump"()[^end] : () -> ()\n^end: return }'),
    "func.call": stablehlo('call @f(%a) {mhlo.frontend_attributes = {stream = "1"}}', CALLED),
    "collective_broadcast": stablehlo(
        '"stablehlo.collective_broadcast"(%a) {replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>}'
    ),
    "memref.copy": """"func.func"() <{function_type = (memref<9xf32>) -> (), sym_name = "f"}> ({
^bb0(%a: memref<9xf32>):
  "memref.copy"(%a, %a) : (memref<9xf32>, memref<9xf32>) -> ()
  "func.return"() : () -> ()
}) : () -> ()
""",
}


@pytest.mark.parametrize("name", HIDDEN)
def test_work_that_has_no_price_is_named_and_nothing_is_called_optimal(name):
    result = eqsat.optimize(HIDDEN[name])
    assert (result.read, result.proven_optimal) == ("part", False) and name in result.notes[0]


def test_a_call_that_only_says_its_layout_is_read_and_priced():
    called = stablehlo('call @f(%a) {xla_shape = "f32[8]{0}"}', CALLED)
    assert eqsat.load(called).functions == eqsat.load(stablehlo(TANH)).functions


def test_a_tensor_too_large_to_address_has_no_price():
    result = eqsat.optimize(stablehlo(TANH).replace("8x", f"{2**62}x" * 20))
    assert result.read == "none" and "2^63 bytes" in result.notes[0]
