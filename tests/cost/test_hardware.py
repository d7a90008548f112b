"""Profiles, and the times of collectives under them."""

import statistics
from collections import defaultdict

import pytest

import eqsat
from eqsat import ir
from eqsat.api.models import cost_model
from eqsat.cost import Transfer
from eqsat.cost.hardware import Group
from eqsat.costmodels import Ring, profiles, timings
from eqsat.costmodels.fitting import calibrated

MIB = 1 << 20
KINDS = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all")
SWEEPS = [("h100", "h100_1node", 0.10), ("a100", "a100_1node", 0.10), ("h100", "h100_10node", 0.15)]


def measured(shared, name):
    return timings.read(shared / "timings" / f"{name}.csv", timings.Given(), [])


def mean_error(model, points):
    return statistics.fmean(abs(model.collective_time(g, n) / t - 1) for g, n, t in points)


def all_reduce(hardware, axes, size=256 * MIB):
    return cost_model("ring", hardware).time(Transfer(ir.AllReduce(axes, ir.SUM), size))


@pytest.mark.parametrize(("hardware", "name", "bound"), SWEEPS)
def test_ring_is_close_to_measured_times(shared, hardware, name, bound):
    assert mean_error(cost_model("ring", hardware), measured(shared, name)) < bound


@pytest.mark.parametrize(("hardware", "name", "bound"), SWEEPS)
@pytest.mark.parametrize("half", [0, 1])
def test_the_fit_predicts_sizes_that_it_was_not_given(shared, hardware, name, bound, half):
    sweeps = defaultdict(list)
    for point in measured(shared, name):
        sweeps[point.group].append(point)
    seen = [point for points in sweeps.values() for point in points[half::2]]
    unseen = [point for points in sweeps.values() for point in points[1 - half :: 2]]
    assert mean_error(Ring(calibrated(profiles.load(hardware), seen)), unseen) < bound


@pytest.mark.parametrize(("hardware", "extra"), [("h100", 0.33), ("a100", 0.06)])
def test_splitting_an_all_reduce_costs_more(hardware, extra):
    model = cost_model("ring", hardware)
    whole, gather, scatter = (model.collective_time(Group(k, 8), 512 * MIB) for k in KINDS[:3])
    assert (gather + scatter) / whole - 1 == pytest.approx(extra, abs=0.02)


@pytest.mark.parametrize("hardware", profiles.built_in())
def test_time_rises_with_size_on_every_group(hardware):
    model = cost_model("ring", hardware)
    for kind in KINDS:
        for ranks, nodes in [(2, 1), (3, 1), (8, 1), (2, 2), (16, 2), (4096, 512)]:
            times = [model.collective_time(Group(kind, ranks, nodes), 4**n) for n in range(18)]
            assert times == sorted(set(times))


def test_only_a_group_that_spans_nodes_pays_the_network():
    mesh = eqsat.Mesh.of(data=8, model=8)
    assert all_reduce("h100", mesh["model"]) == all_reduce("h100", eqsat.Mesh.of(x=8).all)
    assert all_reduce("h100", mesh["data"]) > 5 * all_reduce("h100", mesh["model"])
    # Eight members in each node use all of its adapters, and one member only its own.
    assert all_reduce("h100", mesh.all) < all_reduce("h100", mesh["data"]) / 4


def test_a_permute_pays_the_network_only_if_a_pair_crosses_it():
    axes, model = eqsat.Mesh.of(x=16).all, cost_model()
    near, far = (Transfer(ir.CollectivePermute(axes, ((0, to),)), 64 * MIB) for to in (7, 8))
    assert model.time(near) == model.collective_time(Group("all_to_all", 2), 128 * MIB)
    assert model.time(far) > 5 * model.time(near)


def test_a_setting_after_the_name_overrides_the_profile():
    axes = eqsat.Mesh.of(x=8).all
    assert all_reduce("h100:ranks_per_node=4", axes) > 2 * all_reduce("h100", axes)
    plain = "h100:node.bandwidth_gb_s=100:node.launch_us=5:node.step_us=1"
    assert all_reduce(plain, axes, 8_000_000) == pytest.approx(5 + 14 + 140)


@pytest.mark.parametrize("name", profiles.built_in())
def test_a_written_profile_reads_back_the_same_with_a_bom_and_crlf(name, tmp_path):
    hardware, path = profiles.load(name), tmp_path / "copy.toml"
    path.write_text(profiles.dumps(hardware), "utf-8-sig", newline="\r\n")
    assert profiles.load(path) == hardware


EXTENDS = 'version = 1\nextends = "h100"\n'
SWEEP = EXTENDS + "[[node.sweeps]]\nprotocols = [{latency_us = 1, bandwidth_gb_s = 1}]\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (EXTENDS + "[node]\nbandwith_gb_s = 1", "'node.bandwith_gb_s'.*'node.bandwidth_gb_s'"),
        (EXTENDS + "[netwrk]", "'netwrk'; did you mean 'network'"),
        (EXTENDS + "[node]\nstep_us = -1", "node.step_us must be a positive number"),
        (EXTENDS + "[node]\nstep_us = nan", "node.step_us must be a positive number"),
        (EXTENDS + "ranks_per_node = 1.5", "ranks_per_node must be a positive whole number"),
        (EXTENDS + "ranks_per_node = true", "ranks_per_node must be a positive whole number"),
        (EXTENDS + "device = 3", "device must be a table"),
        (SWEEP + 'collective = "all_reduce"\nranks = 1', r"node.sweeps\[0\]: its ranks"),
        (SWEEP + 'collective = "bcast"\nranks = 2', "collective must be one of all_reduce"),
        ('version = 1\nextends = "h200"', "extends must be one of a100"),
        ("version = 1", "ranks_per_node is missing; `extends`"),
        ("version = 2", "version = 1"),
        ("version = 1\nranks_per_node = = 8", "line 2"),
    ],
)
def test_a_wrong_profile_names_the_file_and_the_key(text, message, tmp_path):
    (path := tmp_path / "mine.toml").write_text(text)
    with pytest.raises(eqsat.EqsatError, match=f"mine.toml: .*{message}"):
        profiles.load(path)


def test_a_bandwidth_with_a_unit_is_told_the_unit_to_use():
    with pytest.raises(eqsat.EqsatError, match=r"gigabytes a second .* not '200Gb/s'"):
        profiles.load("a100:network.bandwidth_gb_s=200Gb/s")


def test_a_misspelt_name_suggests_the_nearest():
    with pytest.raises(eqsat.EqsatError, match="did you mean a100"):
        profiles.load("A100")
    with pytest.raises(eqsat.EqsatError, match="did you mean tpu-v5e"):
        profiles.load("tpu_v5e")
    with pytest.raises(eqsat.EqsatError, match="did you mean latency"):
        cost_model("latncy")
