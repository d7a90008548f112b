"""A user's rule has the powers of a built-in one, and its mistakes get short errors."""

import json
import re
from pathlib import Path

import pytest

import eqsat
from eqsat import ir
from eqsat.api.rules import load_rules
from eqsat.checking.soundness.verify import verify_rule
from eqsat.cli import main
from eqsat.rewrite import Equal, Regrouping, Tensor, each_value, rule

README = (Path(__file__).parents[1] / "rules/README.md").read_text()
FIRST, SEEDED = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
(TWO_PRODUCTS,) = re.findall(r"```eqs\n(.*?)```", README, re.DOTALL)
RESHARDED = """eqsat 1 mesh(d=4) def main(x: f32[512, 512]) {
  return all_gather(all_to_all(x, axes=d, split_dim=1, concat_dim=0), axes=d, dim=1) }"""
SUM = """eqsat 1 mesh(d=4) def main(x: f32[512, 512], y: f32[512, 512], z: f32[512, 512]) {
  return (x + y) + z, x + (z + y) }"""
IMPORTS = "import itertools; from eqsat.ir import *; from eqsat.rewrite import *\n"


def written(folder, name, text):
    (folder / name).write_text(text)
    return str(folder / name)


@pytest.mark.parametrize(
    ("source", "program"),
    [(FIRST, RESHARDED), (SEEDED, TWO_PRODUCTS)],
    ids=["plain", "seeded"],
)
def test_an_example_of_the_readme_works_when_pasted(tmp_path, capsys, source, program):
    rules, program = written(tmp_path, "mine.py", source), written(tmp_path, "p.eqs", program)
    assert main(["verify", rules, "--examples", "5"]) == 0
    assert ("seeds" in capsys.readouterr().out) == ("seeds=" in source)
    assert main(["optimize", program, "--rules", rules, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["after"]["time_us"] < 0.9 * report["before"]["time_us"]


def test_the_readmes_seed_changes_the_result_and_is_in_its_certificate(tmp_path):
    def optimized(source):
        rules = (*eqsat.choose_rules(), *load_rules(written(tmp_path, "mine.py", source)))
        return eqsat.optimize(TWO_PRODUCTS, rules=rules), rules

    seeded, rules = optimized(SEEDED)
    unseeded, _ = optimized(SEEDED.replace("(seeds=slices_of_every_value)", ""))
    assert seeded.after.time_us < 0.9 * unseeded.after.time_us
    assert "slice_of_prefix" in [step.rule for step in seeded.steps]
    certificate = written(tmp_path, "proof.json", seeded.certificate())
    assert eqsat.replay(TWO_PRODUCTS, seeded.program, certificate, rules=rules)


def seeded_by(seeder):
    @rule(seeds=seeder)
    def twice_negated(x: Tensor) -> Equal:
        return Equal(ir.Negate()(ir.Negate()(x)), x)

    return [twice_negated]


def regroup(given):
    yield Regrouping(*given.function.body.results)


@pytest.mark.parametrize(("numerics", "changed"), [("reassociate", True), ("exact", False)])
def test_a_users_regrouping_is_used_where_the_numerics_allow(numerics, changed):
    rules = [*eqsat.choose_rules(only=["regroup_sum"]), *seeded_by(regroup)]
    first, second = eqsat.optimize(SUM, rules=rules, numerics=numerics).program.main.body.results
    assert (first is second) == changed


def test_an_ill_typed_seed_is_skipped_and_the_next_tensor_is_visited():
    made = set()

    @each_value
    def transposes(value, given):
        yield (seed := ir.transpose(value, (1, 0)))
        made.add(seed.shape)

    program = "eqsat 1 def main(x: f32[4], y: f32[2, 4]) { return x, y }"
    eqsat.optimize(program, rules=seeded_by(transposes))
    assert made == {(4, 2)}


@pytest.mark.parametrize(
    ("body", "line", "complaint"),
    [
        ("yield 1 / 0", 4, "ZeroDivisionError"),
        ("raise SystemExit", 4, "SystemExit"),
        ("return", 2, "it must yield terms, but returns NoneType"),
        ("yield 'x'", 4, "it yields str, which is no term"),
        ("yield Step('commute', True, x, -x)", 4, "it yields Step, which is no term"),
        ("yield Regrouping(x + x, x - x)", 4, "not sums of the same terms"),
        ("yield Regrouping(x, -x)", 4, "not sums of the same terms"),
        ("yield -Param(7, x.type)()", 4, "a parameter that is not the program's"),
        ("yield all_reduce(x, Mesh.of(a=7)['a'])", 4, "axes that are not the mesh's"),
        ("yield (-x).head(reshape(x, (1, *x.shape)))", 4, "operands of other types"),
        ("yield reshape(x, (7, 11))", 4, "to skip such seeds"),
        ("yield from itertools.repeat(x)", 4, "it yields over"),
    ],
)
def test_a_faulty_seeder_is_named_with_its_line(tmp_path, body, line, complaint):
    source = f"""{IMPORTS}def sow(given):
    x = given.values[0]
    {body}
@rule(seeds=sow)
def twice_negated(x: Tensor): return Equal(Negate()(Negate()(x)), x)"""
    rules = load_rules(path := written(tmp_path, "mine.py", source))
    expected = f"{re.escape(path)}:{line}: seeder sow: .*{complaint}"
    with pytest.raises(eqsat.EqsatError, match=expected):
        eqsat.optimize(SUM, rules=rules)
    assert re.match(expected, verify_rule(rules[0], 3, xla=False, proofs=False).failure)


@pytest.mark.parametrize(
    ("options", "definition", "complaint"),
    [
        ("backward=ALWAYS", "(x: Tensor, y: Tensor): return Equal(x + y - y, x)", "show what y is"),
        (
            "backward=WRITTEN",
            "(x: Tensor, s: Shape): return Equal(reshape(x, s), x)",
            "backward=WRITTEN cannot be honoured, as the right side does not show what s is."
            " Leave backward= out, and offer the other side with seeds=",
        ),
        ("forward=NEARBY", "(x: Tensor): return Equal(computed(abs)(x), x)", "nothing to match"),
        ("forward=GROUPED", "(x: Tensor): return Equal(x + x, x * 2)", "is no collective"),
        ("forward='always'", "(x: Tensor): return Equal(x + x, x * 2)", "'always' is no trigger"),
        ("seeds=[]", "(x: Tensor): return Equal(x + x, x * 2)", "seeds= must be a function"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_an_error(
    tmp_path, capsys, options, definition, complaint
):
    path = written(tmp_path, "mine.py", f"{IMPORTS}@rule({options})\ndef mine{definition}")
    assert main(["rules", path]) == 2
    error = capsys.readouterr().err
    assert f"{path}:2: rule mine: " in error and complaint in error and error.count(path) == 1


@pytest.mark.parametrize(("format", "used"), [("eqs", True), ("stablehlo", False)])
def test_a_users_rule_can_keep_its_triggers_to_formats_with_kernels(format, used):
    @rule(needs_kernels=True)
    def twice_negated(x: Tensor) -> Equal:
        return Equal(ir.Negate()(ir.Negate()(x)), x)

    too_large_for_a_piece = " + ".join(["x"] * 9)
    body = f"return negate(negate(x)), {too_large_for_a_piece}"
    program = f"eqsat 1 def main(x: f32[512, 512]) {{ {body} }}"
    result = eqsat.optimize(eqsat.convert(program, format), rules=[twice_negated])
    assert ("twice_negated" in result.rules) == used
