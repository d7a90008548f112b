"""What a user's cost model sees: axis names, the schedule and the hardware."""

import dataclasses
import importlib
import re
from pathlib import Path

import pytest

import eqsat
from eqsat import costmodels, ir
from eqsat.cost import Cost, CostModel, Kernel, Region, Schedule, Step, Transfer

ROOT = Path(__file__).parents[2]
GATHER = ROOT / "examples/gather_or_multiply.eqs"
MANUAL = (ROOT / "docs/cost-models.md").read_text().partition("## Your own model")[2]
MANUAL = MANUAL.partition("\n## ")[0]
MESH = eqsat.Mesh.of(dcn=4, ici=2)


class Plain(CostModel):
    """From nothing but the profile's bandwidths and its rate of products."""

    def time(self, work):
        if isinstance(work, Transfer):
            return work.wire_bytes / (1e3 * self.hardware.node.bandwidth_gb_s)
        return work.launches + work.matrix_flops / (1e6 * self.hardware.device.matrix_tflops)


class WithoutArguments(Plain):
    def __init__(self):
        pass


class WithHardware(Plain):
    def __init__(self, hardware):
        self.link = Plain(hardware)

    def time(self, work):
        return self.link.time(work)


@dataclasses.dataclass(frozen=True)
class Scaled(Plain):
    factor: float = 1

    def time(self, work):
        return self.factor * super().time(work)


def test_the_manuals_examples_run(monkeypatch):
    monkeypatch.chdir(ROOT)
    namespace = {"__name__": "manual"}
    exec("\n".join(re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)), namespace)
    assert namespace["cost"].objective == namespace["cost"].schedule.exposed_us


def test_the_manual_describes_every_field():
    named = {
        word
        for text in re.findall(r"^\| (`.*?) \|", MANUAL, re.M)
        for word in re.findall(r"\w+", text)
    }
    fields = [*Transfer._fields, *Kernel._fields, *Step._fields, *Region._fields]
    fields += [field.name for kind in (Cost, Schedule) for field in dataclasses.fields(kind)]
    assert set(fields) <= named


@pytest.mark.parametrize(
    ("op", "names"),
    [
        (ir.AllReduce(MESH["ici"], ir.SUM), ("ici",)),
        (ir.AllGather(MESH["ici", "dcn"], 0), ("dcn", "ici")),
        (ir.AllGather(MESH["dcn.1"], 0), ("dcn",)),
        (ir.CollectivePermute(MESH.all, ((0, 1), (7, 6))), ("ici",)),
        (ir.CollectivePermute(MESH.all, ((0, 2),)), ("dcn",)),
    ],
)
def test_a_transfer_names_the_axes_along_which_data_travels(op, names):
    (step,) = eqsat.price(eqsat.build(MESH, "f32[8]")(lambda x: op(x))).schedule.steps
    assert step.work.axis_names == names


def test_every_transfer_that_a_model_is_asked_about_has_its_names():
    seen = set()

    class Watching(costmodels.Ring):
        def time(self, work):
            if isinstance(work, Transfer):
                seen.add((work.axes, work.axis_names))
            return super().time(work)

    def body(a, b):
        return ir.all_reduce(a, MESH["dcn"]), ir.all_reduce(b, MESH["dcn"])

    program = eqsat.build(MESH, "f32[8]", "f32[16]")(body)
    result = eqsat.optimize(program, cost=Watching)
    result.explanation(), eqsat.compare(program, [Watching, "bytes"])
    assert (MESH["dcn"], ("dcn",)) in seen
    assert all(("dcn" in names) != axes.disjoint(MESH["dcn"]) for axes, names in seen)


@pytest.mark.parametrize("model", [Plain, WithoutArguments, WithHardware, Scaled, Scaled(2)])
def test_any_model_follows_the_hardware_and_a_sweep_of_it(model):
    fast, slow = (
        eqsat.price(GATHER, cost=model, hardware=f"h100:node.bandwidth_gb_s={bandwidth}").comm_us
        for bandwidth in (100, 10)
    )
    assert slow == pytest.approx(10 * fast)
    sweep = eqsat.compare(GATHER, model, sweep="bandwidth=10,1000").sweep
    assert sweep.winners == (0, 1) and sweep.costs[0][0].comm_us == pytest.approx(slow)


def test_a_class_in_the_folder_of_models_is_in_use(tmp_path, monkeypatch):
    (tmp_path / "flat.py").write_text(
        "from eqsat.costmodels import Ring\nclass Flat(Ring):\n  def time(self, work): return 1"
    )
    monkeypatch.setattr(costmodels, "__path__", [*costmodels.__path__, str(tmp_path)])
    importlib.invalidate_caches()
    assert list(costmodels._discovered()) == [*costmodels.MODELS, "flat"]


def test_the_schedule_alone_can_turn_a_rewrite_down():
    def sends_late(cost):
        return any(isinstance(x.work, Transfer) and x.waits_for for x in cost.schedule.steps)

    class SendsFirst(costmodels.Ring):
        def objective(self, cost):
            return cost.objective * (9 if sends_late(cost) else 1)

    assert sends_late(eqsat.optimize(GATHER).after)
    assert not sends_late(eqsat.optimize(GATHER, cost=SendsFirst).after)
