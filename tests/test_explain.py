import itertools
import json
from html.parser import HTMLParser

import networkx as nx
import pytest
from derivation_cases import CASES, EXAMPLES, HEAD, SCALED, TWO_SUMS, optimized

import eqsat
from eqsat.api.execute import check_as_read
from eqsat.cli import main
from eqsat.report.picture import Flow


def program(returned, params="x: f32[512, 512], y: f32[512, 512]"):
    return f"{HEAD}def main({params}) {{ return {returned} }}"


def layers(count):
    layer = "h = tanh(all_reduce(h @ x, axes=d) + all_reduce(tanh(h) @ y, axes=d))\n"
    params = "h: f32[512, 512], x: f32[512, 512], y: f32[512, 512]"
    return eqsat.convert(f"{HEAD}def main({params}) {{\n{layer * count}return h }}", "stablehlo")


def assert_real(result):
    assert result.steps[-1].program == result.program
    assert result.steps[-1].time_us == result.after.time_us
    for step in result.steps:
        written = eqsat.load(str(step.program))
        assert check_as_read(result.input, written), step
        assert eqsat.price(step.program).time_us == pytest.approx(step.time_us)


@pytest.mark.parametrize("name", CASES)
def test_every_step_is_a_program_that_equals_the_input(name):
    result = optimized(CASES[name])
    assert name in [step.rule for step in result.steps]
    assert_real(result)


@pytest.mark.parametrize("name", ["vocab_xent", "ulysses_attention", "report_xla13307"])
def test_the_steps_of_workloads_are_real(shared, name):
    assert_real(eqsat.optimize(shared / f"workloads/programs/{name}.small.mlir", cost="bytes"))


def test_the_parallel_block_points_at_its_two_psums():
    result = optimized(EXAMPLES / "parallel_block.mlir")
    source = (EXAMPLES / "parallel_block.py").read_text().splitlines()
    psums = [number for number, line in enumerate(source, 1) if "lax.psum(" in line]
    assert [at.line for at in result.findings[0].locations] == psums
    assert result.findings[0].jax == ('lax.psum(a + b, "model")',)
    assert len(result.steps) <= 8


def test_a_finding_in_every_layer_is_one_row_and_one_step():
    result = eqsat.optimize(layers(6))
    (finding,) = result.findings
    assert (finding.count, [step.count for step in finding.steps]) == (6, [6])
    assert finding.saving_us == pytest.approx(result.before.time_us - result.after.time_us)


def test_a_step_is_uphill_if_it_costs_more_than_the_one_before():
    result = optimized(EXAMPLES / "vocab_xent.mlir")
    times = [result.before.time_us, *(step.time_us for step in result.steps)]
    ratios = [b / a for a, b in itertools.pairwise(times)]
    clear = [
        (x.uphill, r > 1) for x, r in zip(result.steps, ratios, strict=True) if abs(r - 1) > 1e-3
    ]
    assert set(clear) == {(True, True), (False, False)}


@pytest.mark.parametrize(
    ("returned", "said"),
    [
        ("all_reduce(x, axes=d) * y", "replicated over d"),
        ("tanh(all_reduce(x, axes=d)), exponential(all_reduce(x, axes=d))", "2 users"),
        ("get(barrier(all_reduce(x, axes=d)), index=0)", "a barrier"),
        ("all_reduce(x, axes=d)", "a result"),
    ],
)
def test_obstacles_say_what_keeps_a_collective(returned, said):
    assert said in "\n".join(optimized(program(returned)).obstacles[0].reasons)


def test_obstacles_that_share_a_launch_share_its_time():
    sums = "all_reduce(x, axes=d), all_reduce(y, axes=d)"
    result = optimized(program(sums, "x: f32[512, 512], y: f32[256, 512]"))
    assert result.after.collectives == 1
    assert sum(x.time_us for x in result.obstacles) == pytest.approx(result.after.comm_us)


def test_obstacles_name_the_numerics_and_the_memory_limit():
    assert "exact numerics" in eqsat.optimize(TWO_SUMS, numerics="exact").explanation()
    assert "past the memory limit" in eqsat.optimize(CASES["peel_iteration"]).explanation()
    result = eqsat.optimize(EXAMPLES / "fsdp_layers.eqs", memory_limit="800MiB")
    assert "memory limit" in result.obstacles[0].reasons[0]


def test_greedy_merges_adjacent_sums_and_misses_what_needs_a_detour():
    assert eqsat.optimize(TWO_SUMS, search="greedy").after.collectives == 1
    greedy = eqsat.optimize(SCALED, search="greedy")
    assert (greedy.after.collectives, optimized(SCALED).after.collectives) == (2, 1)
    merged = eqsat.optimize(layers(2), search="greedy")
    assert eqsat.replay(merged.input, merged.program, merged.certificate())
    assert_real(merged)


def test_rules_are_chosen_by_name_or_family_and_ablation_shows_what_they_earn():
    chosen = {x.name for x in eqsat.choose_rules(["linear", "commute"], ["widen_sum"])}
    assert {"all_reduce_through", "commute"} <= chosen and not {"widen_sum", "associate"} & chosen
    with pytest.raises(eqsat.EqsatError, match="did you mean linear"):
        eqsat.choose_rules(without=["linaer"])
    result = optimized(TWO_SUMS)
    costs = result.ablation()
    assert costs["linear"].time_us > result.after.time_us == costs["permutes"].time_us


def test_the_top_programs_are_ranked_distinct_and_equal():
    result = optimized(SCALED)
    best = result.top(3)
    assert len(best) == 3 and best[0].program == result.program
    assert sorted(x.cost.time_us for x in best) == [x.cost.time_us for x in best]
    assert len({(x.cost.wire_bytes, x.cost.collectives, x.cost.kernels) for x in best}) == 3
    assert all(eqsat.check(SCALED, x.program) for x in best)


def test_a_sequence_between_two_programs_is_found_either_way_or_reported_missing():
    merged = program("all_reduce(x + y, axes=d)")
    for a, b, direction in ((TWO_SUMS, merged, "forward"), (merged, TWO_SUMS, "backward")):
        result = eqsat.explain(a, b)
        assert [(x.rule, x.direction) for x in result.steps] == [("all_reduce_through", direction)]
        assert result.program == eqsat.load(b)
    assert eqsat.explain(TWO_SUMS, program("all_reduce(x - y, axes=d)")) is None


def test_a_program_is_a_graph_with_its_regions():
    graph = eqsat.graph(eqsat.load(CASES["sink_reduction"]))
    (reduction,) = (n for n, kind in graph.nodes(data="kind") if kind == "collective")
    assert nx.is_directed_acyclic_graph(graph)
    assert "while" in {graph.nodes[n]["op"] for n in nx.descendants(graph, reduction)}
    assert eqsat.dot(graph).count(" -> ") == graph.number_of_edges()


def test_repeated_layers_are_drawn_once():
    few, many = (Flow(f.body, f.mesh).svg(()) for f in (layers(n).main for n in (20, 40)))
    assert ">x40<" in many and few.count("<rect") == many.count("<rect")


def test_names_from_the_input_stay_text_and_the_page_fetches_nothing():
    name = json.dumps('<img src="x">')
    text = SCALED.replace("mesh(d=", f"mesh({name}=").replace("axes=d", f"axes={name}")
    result, tags = eqsat.optimize(text.replace("main", name)), []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.extend([tag, *dict(attributes)])
    parser.feed(result.html("<script>") + result._repr_html_())
    assert "svg" in tags and not {"img", "script", "link", "src", "href"} & set(tags)
    assert '"x"' not in eqsat.dot(eqsat.graph(result.program))


def test_the_command_reports_as_json_and_writes_its_exports(tmp_path, capsys):
    (source := tmp_path / "a.eqs").write_text(TWO_SUMS)
    exports = [f"--{x}={tmp_path / x}" for x in ("html", "dot", "egraph-dot", "egglog")]
    assert main(["explain", str(source), "--json", "--top", "2", *exports]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (
        report["steps"][-1]["time_us"] == report["after"]["time_us"] == report["top"][0]["time_us"]
    )
    assert (
        report["steps"][0].items() >= {"rule": "all_reduce_through", "direction": "forward"}.items()
    )
    assert report["findings"][0]["locations"] == [{"file": str(source), "line": 4}]
    assert len(list(tmp_path.iterdir())) == 5
    assert main(["optimize", str(source), "--json", "--only", "axes,permutes"]) == 0
    assert (
        json.loads(capsys.readouterr().out)["after"]["wire_bytes"] == report["before"]["wire_bytes"]
    )
    (other := tmp_path / "b.eqs").write_text(TWO_SUMS.replace("+", "*"))
    assert main(["explain", str(source), str(other)]) == 1
    assert "no sequence" in capsys.readouterr().out
