"""``eqsat optimize`` as users run it, and on the reference workloads."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import eqsat
from eqsat import ir
from eqsat.cli import main

EXAMPLES = Path(__file__).parents[2] / "examples"
BLOCK = str(EXAMPLES / "parallel_block.mlir")
FIGURES = {"time_us", "comm_us", "wire_bytes", "collectives", "kernels", "peak_bytes"}


def test_the_report_has_the_table_the_rules_and_why_it_stopped(capsys, tmp_path):
    assert main(["optimize", BLOCK, "-o", str(tmp_path / "out.mlir")]) == 0
    report = capsys.readouterr().out
    for words in (
        "modelled time",
        "wire bytes",
        "peak memory",
        "all_reduce_through",
        "trigger limit",
    ):
        assert words in report
    assert (tmp_path / "out.mlir").read_text().count("stablehlo.all_reduce") == 1


@pytest.mark.parametrize("to", ["eqs", "stablehlo", "hlo"])
def test_the_report_prices_both_files_as_they_read_back(to):
    given = eqsat.convert(
        "eqsat 1 mesh(d=8) def main(x: f32[4096, 4096], y: f32[4096, 4096], u: f32[4], v: f32[8]) {"
        " return all_reduce(x, axes=d) + all_reduce(y, axes=d),"
        " all_reduce(u, axes=d), all_reduce(v, axes=d) }",
        to,
    )
    result = eqsat.optimize(given)
    assert (result.before.collectives, result.after.collectives) == (4, 2 if to == "eqs" else 3)
    assert result.before == eqsat.price(str(given))
    assert result.after.comm_us == pytest.approx(eqsat.price(str(result.program)).comm_us)


def test_an_unrelated_small_collective_does_not_hide_a_merge():
    given = (
        "eqsat 1 mesh(d=8) def main(x: f32[65536], y: f32[65536], z: f32[4]) {"
        " return all_reduce(x, axes=d) + all_reduce(y, axes=d), all_reduce(z, axes=d) }"
    )
    assert eqsat.optimize(eqsat.convert(given, "stablehlo")).after.collectives == 2


def test_batches_that_xla_forms_are_no_gain():
    given = (
        "eqsat 1 mesh(d=8) def main(u: f32[40000], v: f32[80000]) {"
        " return all_reduce(u, axes=d), all_reduce(v, axes=d) }"
    )
    batched, left = eqsat.optimize(given), eqsat.optimize(eqsat.convert(given, "stablehlo"))
    assert batched.changed and not left.changed
    assert left.before.comm_us == batched.after.comm_us < batched.before.comm_us


def test_with_the_program_on_standard_output_the_report_goes_to_standard_error(capfd):
    assert main(["optimize", BLOCK, "-o", "-", "--json"]) == 0
    out, err = capfd.readouterr()
    report = json.loads(err)
    assert set(report["before"]) == set(report["after"]) == FIGURES
    assert report["after"]["comm_us"] == pytest.approx(report["before"]["comm_us"] / 2, 1e-3)
    assert report["stop_reason"] == "trigger limit" and "proven_optimal" in report
    assert {"read", "saturate", "extract", "write"} <= set(report["seconds"])
    assert eqsat.load(out).functions


@pytest.mark.parametrize("option", [["--effort", "0"], ["--time-limit", "-1"], ["--cost", "rng"]])
def test_a_bad_option_is_a_short_error(option, capsys):
    assert main(["optimize", BLOCK, *option]) == 2
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_an_optimized_program_comes_back_as_it_is():
    text = str(eqsat.optimize(BLOCK).program)
    assert str(eqsat.optimize(text).program) == text


def test_when_time_is_up_the_input_comes_back_and_the_report_says_so():
    result = eqsat.optimize(BLOCK, time_limit=0)
    assert (result.stop_reason, result.proven_optimal) == ("time limit", False)
    assert not result.changed and "best so far" in str(result)


def test_when_the_work_budget_ends_the_result_is_still_sound():
    result = eqsat.optimize(EXAMPLES / "lora_row.eqs", effort=0.02)
    assert result.stop_reason == "iteration limit"
    assert eqsat.check(result.input, result.program)


def test_processes_with_different_hash_seeds_write_the_same(shared):
    source = shared / "workloads/programs/transformer_1.full.mlir"
    command = [sys.executable, "-m", "eqsat", "optimize", source, "-o", "-"]
    first, second = (
        subprocess.run(
            command, env=os.environ | {"PYTHONHASHSEED": seed}, capture_output=True
        ).stdout
        for seed in ("1", "2")
    )
    assert first == second and first not in (b"", source.read_bytes())


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="threads cannot be counted")
def test_the_environment_cannot_give_egglog_more_threads():
    script = "import os, eqsat.search.egraph.engine; print(len(os.listdir('/proc/self/task')))"
    one, many = (
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"RAYON_NUM_THREADS": count}
        )
        for count in ("1", "4")
    )
    assert one == many


def test_a_program_too_large_for_its_slices_gives_way_to_one_that_fits():
    mesh = ir.Mesh.of(a=2, b=4)
    given = eqsat.build(mesh, "bf16[4094,16383]", "bf16[16383,4092]", out="bf16[4094,4092]")(
        lambda x, w: x @ w
    )
    result = eqsat.optimize(eqsat.convert(given, "stablehlo"))
    assert result.after.time_us < result.before.time_us / 2
    assert result.after.peak_bytes <= 1.15 * result.before.peak_bytes


def test_an_interrupt_ends_the_command_without_a_traceback(monkeypatch, tmp_path):
    monkeypatch.setattr(
        "eqsat.search.rounds.extract",
        lambda *_, **__: signal.default_int_handler(signal.SIGINT, None),
    )
    assert main(["optimize", BLOCK, "-o", str(tmp_path / "out")]) == 130
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("library", ["raise ImportError", "time.sleep(600)"])
def test_an_interrupt_that_a_library_mangles_or_drops_still_ends_the_command(library):
    script = f"""
import signal, sys, time, eqsat.cli, eqsat.cli.example
def run(options):
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt:
        {library}
signal.signal(signal.SIGINT, signal.default_int_handler)
eqsat.cli.example.run = run
sys.exit(eqsat.cli.main())"""
    done = subprocess.run(
        [sys.executable, "-c", script, "example"], capture_output=True, timeout=60
    )
    assert (done.returncode, done.stderr) == (130, b"")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_under_standard_output_is_a_short_error():
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "eqsat", "example"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2 and done.stderr.startswith("eqsat: ")
    assert len(done.stderr.splitlines()) == 1


TWINS = """grad_accum_scan lora_row mesh2d_step parallel_block prefill_last_token report_xla13307
report_xla15207_manual ring_attention seq_parallel ulysses_attention vocab_argmax vocab_xent
zero1_adam auto_lora_row report_xla15207_auto report_xla47945"""


@pytest.mark.parametrize("name", TWINS.split())
def test_the_result_communicates_no_more_than_the_tuned_twin(name, shared):
    result = eqsat.optimize(shared / f"workloads/programs/{name}.full.mlir")
    twin = eqsat.price(shared / f"workloads/tuned/{name}.full.mlir")
    assert result.after.comm_us <= 1.02 * twin.comm_us
    assert result.after.time_us < result.before.time_us
    assert result.after.peak_bytes <= 1.15 * result.before.peak_bytes


def test_rematerialization_keeps_its_memory(shared):
    result = eqsat.optimize(shared / "workloads/programs/fsdp_remat.full.mlir")
    assert result.after.peak_bytes <= 1.02 * result.before.peak_bytes


def test_no_trap_is_taken(shared):
    traps = [p for p in sorted(shared.glob("workloads/traps/*.mlir")) if ".wrong" not in p.name]
    assert traps
    for path in traps:
        assert eqsat.check(path, eqsat.optimize(path, cost="bytes").program), path.name
