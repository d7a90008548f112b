"""What release 851b848 wrote, and what its manual had users write, keeps working.

Nothing in ``released/`` is ever edited. The manual's code blocks are in ``released/docs``, and take
too long for this suite: ``python .ci/docs.py tests/released/docs/*.md`` runs them.
"""

import tomllib
from pathlib import Path

import pytest
from llvm_tools import needs_mlir_opt

import eqsat
from eqsat.api.models import cost_model
from eqsat.cli import main
from eqsat.cost.hardware import Group
from eqsat.costmodels import profiles

RELEASED = Path(__file__).parent / "released"
LORA = RELEASED / "lora_row.eqs"


@pytest.mark.parametrize(
    ("name", "suffix"),
    [
        ("lora_row", "eqs"),
        ("loop", "mlir"),
        pytest.param("linalg_moments", "mlir", marks=needs_mlir_opt),
    ],
)
def test_a_released_certificate_replays_and_only_for_its_own_result(name, suffix, capsys):
    before, after = (str(RELEASED / f"{name}.{end}") for end in (suffix, f"out.{suffix}"))
    certificate = ["--certificate", str(RELEASED / f"{name}.proof.json")]
    assert main(["check", before, after, *certificate]) == 0, capsys.readouterr()
    assert main(["check", before, before, *certificate]) == 2


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("maximum", "contract_gathered"),
        ("lookup", "take_from_gather"),
        ("permutes", "permute_by_gather"),
        ("division", "all_reduce_through"),
        ("f16_product", "contract_gathered"),
        ("bf16_scatter", "contract_gathered"),
        ("bf16_loop", "sink_reduction"),
    ],
)
def test_a_released_certificate_that_takes_an_unsound_step_is_refused_as_such(name, step):
    files = (RELEASED / f"unsound/{name}.{end}" for end in ("eqs", "out.eqs", "proof.json"))
    verdict = eqsat.replay(*files)
    assert not verdict and f"({step}): this form of it is unsound" in verdict.reason


@pytest.mark.parametrize(
    ("name", "collectives", "results"),
    [("kernels", 0, 2), ("loop", 5, 5), ("lora_row", 2, 1), ("row_parallel", 1, 1)],
)
def test_a_released_eqs_file_opens_whole(name, collectives, results):
    program = eqsat.load(RELEASED / f"{name}.eqs")
    body = program.main.body
    assert sum(isinstance(x.op, eqsat.ir.Collective) for x in body.values) == collectives
    assert len(body.results) == results and not program.notes
    assert not any(x.op.name.startswith("opaque") for x in body.values)


def test_a_released_eqs_file_computes_what_the_module_that_it_came_from_does():
    assert eqsat.check(RELEASED / "loop.eqs", RELEASED / "loop.out.mlir")


def test_a_released_eqs_file_keeps_its_kernels_and_sizes():
    program = eqsat.load(RELEASED / "kernels.eqs", dims={"n0": 3})
    assert eqsat.price(program).kernels == 1
    assert program.main.body.params[0].type.concrete == (3, 1024)


def test_a_released_calibration_loses_no_key_and_gives_back_its_timings():
    path = RELEASED / "calibrated.toml"
    written, read = map(tomllib.loads, (path.read_text(), profiles.dumps(profiles.load(path))))
    for key, value in written.items():
        assert value.items() <= read[key].items() if isinstance(value, dict) else value == read[key]
    model = cost_model("measured", path)
    assert model.collective_time(Group("all_reduce", 2), 256) == pytest.approx(221.646)


@pytest.mark.parametrize(
    ("name", "base", "ranks", "bandwidth"),
    [("cluster", "h100", 4, 11), ("a100_nodes", "a100", 8, 3.125)],
)
def test_a_released_profile_extends_a_built_in_one(name, base, ranks, bandwidth):
    hardware = profiles.load(RELEASED / f"{name}.toml")
    assert (hardware.ranks_per_node, hardware.network.bandwidth_gb_s) == (ranks, bandwidth)
    assert hardware.device == profiles.load(base).device


def test_the_released_examples_of_a_cost_model_and_a_rule_are_accepted():
    result = eqsat.optimize(LORA, cost=RELEASED / "energy_model.py", rules=RELEASED / "my_rules.py")
    assert result.settings.model.name == "energy" and result.after.objective > 0
    assert "min_is_negated_max" in [rule.name for rule in result.settings.rules]
