"""``eqsat rules``, and the page that it writes."""

import json
import re
from pathlib import Path

import pytest

import eqsat
from eqsat import ir
from eqsat.api.rules import describe
from eqsat.checking.soundness.verify import verify_rule
from eqsat.cli import main
from eqsat.rewrite import ALWAYS, Equal, Tensor, computed, rule

PAGE = (Path(__file__).parents[1] / "docs/rules.md").read_text()
EXAMPLES = re.findall(r"\| `(\w+)`.*For example(.*?):<br>`(.*?)`<br>= `(.*?)`", PAGE)


def test_the_table_in_the_docs_is_current(capsys):
    assert main(["rules", "--markdown"]) == 0
    assert capsys.readouterr().out == PAGE, "eqsat rules --markdown > docs/rules.md"


def test_no_row_shows_a_helper_or_a_familys_parts():
    assert not re.findall(r"`\?`|\b_\w+|\*\w|\bf\.\w+\(|\bxs\b|isinstance", PAGE)


def test_every_example_in_the_table_is_a_true_equation_in_eqs():
    assert len(EXAMPLES) > 30
    for name, where, *sides in EXAMPLES:
        # Some guards ask for replication, so this is the case that all of them allow.
        params = ", ".join(f"{x} replicated" for x in re.findall(r"`(\w+: .*?)`", where))
        head = f"eqsat 1 mesh(i=2, j=2) def main({params})"
        if "{...}" not in sides[0]:  # a fold's body is left out
            assert eqsat.check(*(f"{head} {{ return {side} }}" for side in sides)), name


def test_a_plain_rule_is_listed_with_its_equation_and_guards(capsys):
    assert main(["rules", "gather_of_slice", "--json"]) == 0
    (listed,) = json.loads(capsys.readouterr().out)
    assert listed["lhs"] == "all_gather(all_slice(x, axes, d), axes, d)"
    assert (listed["rhs"], listed["guards"]) == ("x", ["replicated(x, axes)"])


@computed
def _twice_reversed(x):
    return ir.Reverse((0,))(ir.Reverse((0,))(x))


@computed
def _is_matrix(x):
    """Whether x is a matrix. This sentence is left out."""
    return x.type.rank == 2


def test_a_users_rule_with_helpers_is_shown_by_an_example_and_in_words():
    @rule(forward=ALWAYS)
    def mine(x: Tensor) -> Equal:
        return Equal(x, _twice_reversed(x), when=_is_matrix(x))

    row = describe(mine)
    assert (row["lhs"], row["rhs"]) == ("x", "reverse(reverse(x, dims=[0]), dims=[0])")
    assert row["is_example"] and row["guards"] == ("x is a matrix",)
    assert re.fullmatch(r"x: f32\[\d+,\d+\]", *row["where"])
    assert verify_rule(mine, 3, xla=False, proofs=False, guards=False)


def test_a_side_that_a_loop_builds_is_shown_as_it_comes_out():
    @rule
    def mine(x: Tensor) -> Equal:
        negated = x
        for _ in range(2):
            negated = -negated
        return Equal(negated, x)

    assert describe(mine)["lhs"] == "negate(negate(x))"


def test_a_rule_that_raises_on_an_instance_is_named():
    @rule
    def mine(x: Tensor) -> Equal:
        return Equal(-x, computed(lambda x: 1 / 0)(x))

    with pytest.raises(eqsat.EqsatError, match=r"py:\d+: rule mine raises ZeroDivisionError"):
        describe(mine)
