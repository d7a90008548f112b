"""No command loses a file: not to a slip on the command line, and not by failing halfway."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import eqsat
from eqsat.api import writing
from eqsat.checking.verdict import Verdict
from eqsat.cli import main

EXAMPLES = Path(__file__).parent.parent / "examples"
EXPORTS = ["--html", "--dot", "--egraph-dot", "--egglog"]


@pytest.fixture
def untouched(tmp_path, monkeypatch):
    """Enters a folder of inputs and old outputs, and tells whether they all are as they were."""
    monkeypatch.chdir(tmp_path)
    for name in ("in.eqs", "other.eqs", "in.svg"):
        shutil.copy(EXAMPLES / "lora_row.eqs", name)
    for name in ("my_rules.py", "energy_model.py", "cluster.toml"):
        shutil.copy(EXAMPLES / name, name)
    Path("t.csv").write_text("collective,ranks,nodes,bytes,time_us\nall_reduce,2,1,8,7\n")
    Path("old").write_text("old")
    Path("soft").symlink_to("in.eqs")
    Path("hard").hardlink_to("in.eqs")
    Path("dangling").symlink_to("new")
    Path("loop").symlink_to("loop")
    Path("folder").mkdir()

    def state():
        return {x: x.is_file() and x.read_bytes() for x in tmp_path.rglob("*")}

    before = state()
    return lambda: state() == before


@pytest.mark.parametrize(
    ("command", "message"),
    [
        *((f"explain in.eqs {x} in.eqs", f"{x} would overwrite the input") for x in EXPORTS),
        *(
            (f"optimize in.eqs --certificate {x}", "would overwrite the input")
            for x in ("in.eqs", "soft", "hard", "./folder/../in.eqs", "absent/../in.eqs")
        ),
        ("compare in.svg --plot in.svg", "would overwrite the input"),
        ("explain in.eqs other.eqs --html other.eqs", "the other program"),
        ("optimize in.eqs --rules my_rules.py -o my_rules.py", "rules"),
        ("optimize in.eqs --cost energy_model.py:Energy -o energy_model.py", "cost model"),
        ("optimize in.eqs --cost measured:t.csv -o t.csv", "cost model"),
        ("optimize in.eqs --hardware cluster.toml:ranks_per_node=2 -o cluster.toml", "profile"),
        ("compare in.eqs --hardware h100,in.svg --plot in.svg", "profile"),
        ("convert in.eqs --to eqs --mlir-opt old -o old", "mlir-opt"),
        ("calibrate t.csv -o ./t.csv", "timings"),
        ("calibrate t.csv --base cluster.toml -o cluster.toml", "profile"),
        ("optimize in.eqs -o new --certificate folder/../new", "-o and --certificate"),
        ("optimize in.eqs -o new --certificate dangling", "both write"),
        ("optimize other.eqs -o soft --certificate hard", "both write"),
        ("optimize in.eqs -o - --certificate -", "both write"),
        ("explain in.eqs --dot - --egglog /dev/stdout", "both write"),
        ("optimize in.eqs --certificate old -o absent/out", "absent/out: No such"),
        ("optimize in.eqs --certificate old -o old/out", "old/out: Not a directory"),
        ("optimize in.eqs -o folder", "directory"),
        ("optimize in.eqs -o new/", "directory"),
        ("optimize in.eqs --output=", "directory"),
        ("optimize in.eqs -o loop", "loop: Too many"),
        pytest.param(f"explain in.eqs --html {'x' * 300}", "too long", id="long name"),
    ],
)
def test_a_slip_is_refused_before_any_work(command, message, untouched, monkeypatch, capsys):
    monkeypatch.setattr(f"eqsat.cli.{command.split()[0]}.run", lambda _: pytest.fail("it ran"))
    assert main(command.split()) == 2
    assert message in capsys.readouterr().err and untouched()


@pytest.mark.parametrize("problem", [eqsat.EqsatError("no"), KeyboardInterrupt()])
@pytest.mark.parametrize(
    ("command", "step"),
    [
        ("optimize in.eqs -o in.eqs --certificate old --vs-xla", "eqsat.api.vs_xla.compiled"),
        ("optimize in.eqs -o new --certificate old --to hlo", "eqsat.api.files.convert"),
        ("explain in.eqs --html old --egglog new", "eqsat.api.optimize.Result.egglog"),
    ],
)
def test_a_late_failure_changes_no_file(command, step, problem, untouched, monkeypatch):
    def fail(*_, **__):
        raise problem

    monkeypatch.setattr(step, fail)
    assert main(command.split()) in (2, 130) and untouched()


@pytest.mark.parametrize("outcome", ["different", "cannot tell"])
def test_a_check_that_does_not_pass_changes_no_file(outcome, untouched, monkeypatch, capsys):
    monkeypatch.setattr("eqsat.api.check_result.check_result", lambda *_: Verdict(outcome, ""))
    assert main(["optimize", "in.eqs", "-o", "in.eqs", "--certificate", "old", "--check"]) != 0
    assert "nothing was written" in capsys.readouterr().out and untouched()


def test_files_are_put_back_if_the_last_cannot_be_replaced(untouched, monkeypatch):
    def replace(draft, target):
        if target.name == "other.eqs":
            raise PermissionError(1, "Operation not permitted")
        draft.rename(target)

    monkeypatch.setattr(Path, "replace", replace)
    assert main(["explain", "in.eqs", "--html", "old", "--dot", "new", "--egglog", "other.eqs"])
    assert untouched()


def test_the_report_makes_way_for_any_output_on_standard_output(untouched, capsys):
    discarded = ["--html", os.devnull, "--egglog", os.devnull]
    assert main(["explain", "in.eqs", "--dot", "-", *discarded]) == 0
    out, err = capsys.readouterr()
    assert out.startswith("digraph") and "Findings" not in out and "Findings" in err


def test_each_output_gets_its_own_contents(untouched):
    assert main(["optimize", "in.eqs", "-o", "in.eqs", "--certificate", "old"]) == 0
    assert eqsat.replay("other.eqs", "in.eqs", "old") and not list(Path().glob(".eqsat*"))


def start(*arguments, **streams):
    environment = os.environ | {"PYTHONPATH": str(EXAMPLES.parent)}
    command = [sys.executable, "-m", "eqsat", *arguments]
    return subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, **streams)


def test_an_input_on_standard_input_is_not_overwritten(untouched):
    with Path("in.eqs").open() as file, start("explain", "-", "--dot", "hard", stdin=file) as run:
        assert b"would overwrite the input" in run.stderr.read()
    assert untouched()


def test_a_report_that_cannot_be_printed_changes_no_file(untouched):
    with (
        Path("/dev/full").open("w") as full,
        start("calibrate", "t.csv", "-o", "old", stdout=full) as run,
    ):
        assert b"No space" in run.stderr.read()
    assert run.returncode == 2 and untouched()


def test_a_reader_that_stops_early_does_not_cost_the_files(untouched):
    with start("calibrate", "t.csv", "-o", "old", stdout=subprocess.PIPE) as run:
        run.stdout.close()
        assert run.stderr.read() == b""
    assert run.returncode == 0 and "version = 1" in Path("old").read_text()


def test_two_names_that_turn_out_to_be_one_file_leave_nothing_written(tmp_path):
    with pytest.raises(eqsat.EqsatError, match="the same file as"):
        writing.replace_all({f"{tmp_path}/new": b"first", f"{tmp_path}/./new": b"second"})
    assert not list(tmp_path.glob("*new*")) and not list(tmp_path.glob(".eqsat*"))
