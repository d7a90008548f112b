"""``Result.egglog()``, run by egglog itself."""

import json
import re
import tempfile

import pytest
from derivation_cases import CASES, EXAMPLES, HEAD, SCALED, optimized
from egglog import bindings

import eqsat
from eqsat.ir import Negate
from eqsat.rewrite import Equal, Tensor, rule

WIDE = f"""{HEAD}def main(x: f32[4, 512], y: f32[64, 512]) {{
  wide = concatenate({", ".join(["x"] * 16)}, dim=0)
  return all_reduce(wide, axes=d) + all_reduce(y, axes=d) }}"""


def run(text):
    """The number of e-nodes that the program builds. A check that fails raises."""
    egraph = bindings.EGraph()
    with tempfile.NamedTemporaryFile("w", suffix=".egg") as file:
        print(text, file=file, flush=True)
        egraph.run_program(*egraph.parse_program(f'(include "{file.name}")'))
    tables = egraph.freeze().functions
    return sum(len(t.rows) for name, t in tables.items() if name[0].isupper() and name != "Results")


def size(result):
    return sum(kind != "class" for _, kind in result.egraph().nodes(data="kind"))


@pytest.mark.parametrize(
    "source",
    [*CASES.values(), WIDE, EXAMPLES / "lora_row.eqs"],
    ids=[*CASES, "many operands", "lora_row"],
)
def test_the_export_builds_the_same_egraph_and_passes_its_check(source):
    result = optimized(source)
    text = result.egglog()
    assert text.endswith("(check (= $input $result))\n")
    assert run(text) == size(result)


def test_the_export_of_a_search_that_ran_out_of_budget_stops_where_that_did():
    result = eqsat.optimize(SCALED, effort=0.03)
    assert "limit" in result.stop_reason and "(iteration 1)" in result.egglog()
    assert run(result.egglog()) == size(result) < size(optimized(SCALED))


def test_rules_stand_under_their_names_with_their_guards():
    text = optimized(SCALED).egglog()
    assert "; all_reduce_through: An op that distributes over the reducer" in text
    assert re.search(
        r"\(rewrite \(Multiply \(AllReduce x \"axes=d\"\) y\)\s+"
        r"\(AllReduce \(Multiply x y\) \"axes=d\"\)\s+"
        r":when .*\(replicated y \"d\"\) \(finite y\).*\s+:ruleset all_reduce_through\)",
        text,
    )


@pytest.mark.parametrize("removed", [r"\(rewrite .*\n.*\n.*\n.*\n", r"\(finite \$\w+\)"])
def test_the_check_fails_without_the_rewrites_or_what_their_guards_ask(removed):
    with pytest.raises(bindings.EggSmolError, match="Check failed"):
        run(re.sub(removed, "", optimized(SCALED).egglog()))


def test_the_result_that_is_checked_has_the_kernels_that_were_chosen():
    text = optimized(CASES["fuse_kernels"]).egglog()
    assert ":ruleset outline_kernel" in text and re.search(r"\(let \$r\d+ \(Store ", text)


def test_names_from_the_input_and_from_rules_stay_text():
    hostile = '\\")\n(panic "escaped")\r; \u202e\\'

    def twice(x: Tensor) -> Equal:
        return Equal(Negate()(Negate()(x)), x)

    twice.__name__, twice.__doc__ = hostile, hostile
    name = json.dumps(hostile)
    text = SCALED.replace("mesh(d=", f"mesh({name}=").replace("axes=d", f"axes={name}")
    text = text.replace("main", name).replace("* w", "* negate(negate(w))")
    result = eqsat.optimize(text, rules=[*eqsat.choose_rules(), rule(twice)])
    exported = result.egglog()
    assert "(rewrite (Negate (Negate x))" in exported and exported.isascii()
    assert run(exported) == size(result)
