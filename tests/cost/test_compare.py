"""Models that disagree, memory limits, and comparing them."""

import itertools
import json
from pathlib import Path

import pytest

import eqsat
from eqsat import ir
from eqsat.api.models import cost_model
from eqsat.api.quantities import memory_bytes, sweep_range
from eqsat.cli import main
from eqsat.costmodels import Ring
from eqsat.errors import DoesNotFit
from eqsat.search.moves.regather import late_uses, regather

EXAMPLES = Path(__file__).parents[2] / "examples"
GATHER, LAYERS = (str(EXAMPLES / name) for name in ("gather_or_multiply.eqs", "fsdp_layers.eqs"))
MIB = 1 << 20


@pytest.fixture(scope="module")
def gather():
    return eqsat.saturate(GATHER)


@pytest.fixture(scope="module")
def layers():
    return eqsat.saturate(LAYERS)


def test_cost_prints_the_figures_of_the_program_as_it_stands(capsys):
    assert main(["cost", GATHER, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found.pop("time_us") - found.pop("comm_us") == pytest.approx(2 + 2**40 / 7e8)
    assert found == {
        "wire_bytes": 56 * MIB,
        "collectives": 1,
        "kernels": 1,
        "peak_bytes": (8 + 128 + 64 + 256) * MIB,
    }


def test_two_kinds_of_hardware_choose_different_programs():
    assert eqsat.optimize(GATHER, hardware="h100").after.wire_bytes == 224 * MIB
    assert eqsat.optimize(GATHER, hardware="ethernet").after.wire_bytes == 56 * MIB


def test_bytes_gives_up_time_for_volume(gather):
    assert gather.extract("bytes").after.wire_bytes == 56 * MIB


def test_latency_counts_rounds():
    model = cost_model("latency")
    assert model.figure(eqsat.price(LAYERS, cost=model)) == 4 * 7


def test_a_kept_e_graph_is_not_saturated_again(gather, monkeypatch):
    monkeypatch.setattr("eqsat.search.egraph.cache.saturate", None)
    comparison = gather.compare(hardware=["h100", "a100"], pareto=True, sweep="latency=1,100")
    assert len(comparison.winners) == 10


def test_regret_is_zero_for_the_right_model_and_the_ratio_for_a_wrong_one(gather):
    c = gather.compare("ring", ["h100", "ethernet"])
    assert c.winners == {"ring@h100": "A", "ring@ethernet": "input"}
    slow, fast = (eqsat.price(c.programs[x], hardware="ethernet").time_us for x in ("A", "input"))
    assert c.regret("A", "ring@ethernet") == pytest.approx(slow / fast - 1)
    assert c.regret("A", "ring@h100") == 0
    assert c.as_dict()["differences"] == {
        "all_gather over data: bf16[1024,16384], 256.0 MiB": {"input": 0, "A": 1},
        "all_gather over data: bf16[1024,4096], 64.0 MiB": {"input": 1, "A": 0},
    }


def test_a_sweep_finds_the_bandwidth_at_which_two_programs_tie(gather):
    sweep = gather.sweep("bandwidth=10..1000")
    ((value, below, above),) = sweep.crossings
    hardware = cost_model().hardware
    model = Ring(hardware.scaled(bandwidth=value / hardware.node.bandwidth_gb_s))
    a, b = (eqsat.price(sweep.programs[i], cost=model) for i in (below, above))
    assert a.wire_bytes < b.wire_bytes
    assert a.time_us == pytest.approx(b.time_us, rel=0.01)


def test_the_front_trades_time_for_memory(layers):
    costs = [point.cost for point in layers.pareto()]
    assert (costs[0].peak_bytes, costs[-1].peak_bytes) == (1024 * MIB, 576 * MIB)
    for a, b in itertools.pairwise(costs):
        assert a.time_us < b.time_us and a.peak_bytes > b.peak_bytes


@pytest.mark.parametrize(("limit", "gathers"), [("1GiB", 4), ("900MiB", 5), ("800MiB", 6)])
def test_a_limit_adds_only_the_gathers_that_it_needs(layers, limit, gathers):
    result = layers.extract(memory_limit=limit)
    assert result.after.peak_bytes <= memory_bytes(limit)
    assert result.after.collectives == gathers
    assert eqsat.price(str(result.program)) == result.after


def test_the_memory_model_finds_the_least_peak(layers):
    assert layers.extract("memory").after.peak_bytes == 576 * MIB


def test_a_limit_that_nothing_meets_gives_the_least_peak_and_no_file(layers, tmp_path, capsys):
    with pytest.raises(DoesNotFit) as caught:
        layers.extract(memory_limit=MIB)
    assert caught.value.least_peak_bytes == 576 * MIB
    assert main(["optimize", LAYERS, "--memory-limit", "1MiB", "-o", str(tmp_path / "out")]) == 2
    assert "least peak found is 576.0 MiB" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_gathering_again_changes_no_result():
    small = Path(LAYERS).read_text().replace("32768", "16").replace("8192", "8")
    program = eqsat.load(small)
    body = program.main.body
    stage = regather(body, late_uses(body))
    assert len(stage.barriers) == 4
    lean = program.with_functions(program.main.with_body(stage.after))
    assert eqsat.check(program, str(lean), numerics="exact").outcome == "equal"
    bypassed = {}
    for x in stage.after.values:
        if isinstance(x.op, ir.Get) and x.args[0] in stage.barriers:
            bypassed[x] = bypassed[x.args[0].args[x.op.index]]
        else:
            bypassed[x] = x.head(*[bypassed[y] for y in x.args])
    assert tuple(bypassed[x] for x in stage.after.results) == body.results


@pytest.mark.parametrize(
    ("text", "size"), [("70GiB", 70 << 30), ("1.5 gb", 1.5e9), ("2G", 2 << 30), (4096, 4096)]
)
def test_sizes_are_read_in_their_units(text, size):
    assert memory_bytes(text) == size


@pytest.mark.parametrize("text", ["lots", "-1GiB", "0", "nan", "1e999", "70GiBs", ""])
def test_a_limit_that_is_no_size_is_refused(text):
    with pytest.raises(eqsat.EqsatError, match="memory limit"):
        memory_bytes(text)


def test_a_sweep_takes_units_factors_and_ranges():
    assert sweep_range("bandwidth=400Gb/s,200,4x", 100, 1) == ("bandwidth", [0.5, 2, 4])
    assert sweep_range("latency=1..256us", 1, 2)[1] == pytest.approx([2**n / 2 for n in range(9)])
    for text in ("speed=1", "latency=0", "latency=1GB/s", "bandwidth=1..2..3"):
        with pytest.raises(eqsat.EqsatError):
            sweep_range(text, 1, 1)


def test_the_command_prints_json_and_draws(tmp_path, capsys):
    pytest.importorskip("matplotlib")
    models = f"ring,bytes,{EXAMPLES / 'energy_model.py'}"
    extras = ["--pareto", "--sweep", "bandwidth=10,1000", "--plot", str(tmp_path / "p.svg")]
    assert main(["compare", GATHER, "--cost", models, "--json", *extras]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["winners"] == {"ring": "A", "bytes": "input", "energy": "A"}
    assert found["regret"]["ring"]["bytes"] == 3
    assert [point["winner"] for point in found["sweep"]["points"]] == ["input", "A"]
    assert "Time against memory" in (tmp_path / "p.svg").read_text()


def test_a_models_name_stays_text_in_html(gather):
    class Marked(Ring):
        name = "<b>mine</b>"

    html = gather.compare([Marked, "bytes"])._repr_html_()
    assert "&lt;b&gt;mine" in html and "<b>" not in html


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1", "m.py: defines no subclass"),
        ("x = 1\nx / 0", "m.py:3: ZeroDivisionError"),
        ("class A(CostModel): pass", "must define time"),
        ("class A(CostModel):\n  def time(self, work): return -1", "not negative"),
        ("class A(CostModel): pass\nclass B(A): pass", "m.py:NAME with one of A, B"),
    ],
)
def test_a_faulty_model_file_is_refused_with_the_cause(source, message, tmp_path):
    (path := tmp_path / "m.py").write_text(f"from eqsat.cost import CostModel\n{source}")
    with pytest.raises(eqsat.EqsatError, match=message):
        cost_model(path)


@pytest.mark.parametrize("objective", ["cost.schedule", "None", "float('nan')"])
def test_an_objective_that_is_no_number_is_refused(objective, tmp_path):
    (path := tmp_path / "m.py").write_text(
        "from eqsat.costmodels import Ring\n"
        f"class A(Ring):\n  def objective(self, cost): return {objective}"
    )
    with pytest.raises(eqsat.EqsatError, match=r"m\.py: objective must give a number"):
        eqsat.price("eqsat 1 def main(x: f32[8]) { return -x }", cost=path)


def test_a_comparison_that_ran_out_of_time_says_so():
    assert "stopped: time limit" in str(eqsat.compare(GATHER, time_limit=0))
