"""Reading timings as people save them, and fitting profiles to them."""

import json

import pytest

import eqsat
from eqsat.api.models import cost_model
from eqsat.cli import main
from eqsat.cost.hardware import Group
from eqsat.costmodels import profiles, timings
from eqsat.costmodels.fitting import Timing

HEADER = "collective,ranks,nodes,bytes,time_us\n"
PAIR = Group("all_reduce", 2)
NEW_ROW = "  4096  1024  float  sum  -1  12.50  0.33  0.33  0  12.40  0.33  0.33  0\n"


def ranks(*hosts):
    lines = (
        f"#  Rank  {i} Group  0 Pid  7 on {x} device  0 [0x18] GPU\n" for i, x in enumerate(hosts)
    )
    return "# nThread 1 nGpus 1 minBytes 8\n# Using devices\n" + "".join(lines)


@pytest.fixture
def read(tmp_path):
    def read(text, name="run.txt", **given):
        (path := tmp_path / name).write_bytes(text.encode())
        return timings.read(path, timings.Given(**given), [])

    return read


@pytest.fixture
def table(tmp_path):
    """Two protocols, 5 us at 10 GB/s and 50 us at 100 GB/s, and one outlier."""
    sizes = [1 << n for n in range(8, 30)]
    rows = [(n, min(5 + n / 1e4, 50 + n / 1e5) * (3 if n == 4096 else 1)) for n in sizes]
    (path := tmp_path / "t.csv").write_text(
        HEADER + "".join(f"all_reduce,2,1,{n},{time}\n" for n, time in rows)
    )
    return path


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "all_reduce,2,1,4096,1234.5",
        "\ufeff" + (HEADER + "all_reduce,2,1,4096,1234.5\n\n").replace("\n", "\r\n"),
        "My run\n\nTime (us);Bytes;Nodes;Ranks;Collective\n1.234,5;4.096;1;2;AllReduce\n;;;;\n",
        HEADER + '"all-reduce", "2", "1", "4,096", "1,234.5"\n# done\n' + HEADER,
        HEADER + "all_reduce,2,1,4096,1234.5\nbroadcast,2,1,4096,9\nall_reduce,1,1,4096,1\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, text):
    assert read(text) == [Timing(PAIR, 4096, 1234.5)]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("all_reduce,2,1,4096,n/a", "'n/a' is not a number"),
        ("all_reduce,2,1,4096,nan", "cannot take nan"),
        ("all_reduce,2,1,4096,0", "cannot take 0"),
        ("all_reduce,2,4,4096,1", "2 ranks cannot lie on 4 nodes"),
        ("all_reduce,2,1,-8,1", "not a number of bytes"),
        ("all_reduce,2,1,4096,12,5", "6 cells"),
        ("all_reduce,2,1", "3 cells"),
        ('all_reduce,2,1,4096,"1,234"', "ambiguous"),
        ("all_redcue,2,1,4096,1", "'all_redcue' is none of"),
    ],
)
def test_a_bad_row_is_refused_with_its_line(read, row, message):
    with pytest.raises(eqsat.EqsatError, match=f"run.txt: line 2: .*{message}"):
        read(HEADER + row)


@pytest.mark.parametrize(
    "row",
    [
        NEW_ROW,
        NEW_ROW.replace("-1", "0"),
        "[1,0]<stdout>:" + NEW_ROW,
        "  4096  1024  float  sum  12.50  0.33  0.33  0e+00  12.40  0.33  0.33  0e+00\n",
        "  4096  1024  float  12.50  0.33  0.33  N/A  12.40  0.33  0.33  N/A\n",
    ],
)
def test_each_column_layout_of_nccl_tests_gives_the_out_of_place_time(read, row):
    noise = "Welcome!\na:1:2 [0] NCCL INFO Channel 00/02 : 0 1\nWARNING: 1 2 3\n"
    text = noise + ranks("a", "a") + noise + row + "# Avg bus bandwidth : 0.33\n"
    assert read(text, "all_reduce_2gpu.log") == [Timing(PAIR, 4096, 12.5)]


def test_a_whole_number_of_microseconds_is_not_taken_for_the_root(read):
    row = "  4096  1024  float  sum  105854  0.33  0.33  2e-07  105000  0.33  0.33  2e-07\n"
    assert read(row, collective="all_reduce", ranks=2) == [Timing(PAIR, 4096, 105854)]


def test_each_run_in_a_log_has_its_own_collective_and_ranks(read):
    text = "".join(
        [
            "$ mpirun -np 2 ./build/all_gather_perf -b 8\n" + ranks("a", "a") + NEW_ROW,
            "# Collective test starting: broadcast_perf\n" + ranks("a", "a") + NEW_ROW,
            "# Collective test concluded: broadcast_perf\n",
            "# Collective test starting: alltoall_perf\n" + ranks(*"aabb") + NEW_ROW,
        ]
    )
    assert [x.group for x in read(text)] == [Group("all_gather", 2), Group("all_to_all", 4, 2)]


def test_a_run_that_does_not_say_what_it_is_is_not_guessed(read):
    named = "./all_gather_perf\n" + ranks("a", "a") + NEW_ROW
    with pytest.raises(eqsat.EqsatError, match=r"line 11: .*--collective"):
        read(named + ranks("a", "a") + NEW_ROW)
    with pytest.raises(eqsat.EqsatError, match="--ranks"):
        read(NEW_ROW, "all_reduce.log")


GROUP = "time algbw busbw #wrong"
GOOD, BAD = "12.50 0.33 0.33 0", "12.50 0.33 0.33 96"


def run(columns, *rows, failures=0):
    """Its rows are of 4096 bytes, then of 8192, and so on."""
    lines = [f"{4096 << i} 1024 float sum -1 {row}" for i, row in enumerate(rows)]
    header = f"# size count type redop root {columns}"
    footer = f"# Out of bounds values : {failures} {'FAILED' if failures else 'OK'}\n"
    return "./all_reduce_perf\n" + ranks("a", "a") + "\n".join([header, *lines, footer])


@pytest.mark.parametrize(
    ("columns", "good", "bad"),
    [
        (f"{GROUP} {GROUP}", f"{GOOD} {GOOD}", f"{BAD} {GOOD}"),
        (f"{GROUP} {GROUP}", f"{GOOD} 9.00 0.33 0.33 N/A", f"{GOOD} 9.00 0.33 0.33 1.04858e+06"),
        (GROUP, GOOD, BAD),
        (f"{GROUP} {GROUP} timestamp", f"{GOOD} {GOOD} 2026-01-02 03:04:05", f"{GOOD} {BAD} 2026"),
        (
            f"{GROUP} i_min i_max i_p99 i_cv% " * 2,
            f"{GOOD} 9.1 14.2 13.5 7.5 " * 2,
            f"{GOOD} 1 1 1 0 {BAD}",
        ),
        (f"{GROUP} #bitdiff " * 2, f"{GOOD} 0 " * 2, f"{GOOD} 0 {BAD} 0"),
    ],
)
def test_a_row_with_wrong_results_is_left_out_in_each_layout(read, columns, good, bad):
    assert read(run(columns, good, bad, failures=1)) == [Timing(PAIR, 4096, 12.5)]


def test_a_failed_run_that_does_not_say_which_rows_were_wrong_is_left_out(read):
    columns, row = "time algbw busbw error " * 2, "12.50 0.33 0.33 2e-03 " * 2
    assert read(run(columns, row) + run(columns, row, row, failures=2)) == [
        Timing(PAIR, 4096, 12.5)
    ]


def test_times_of_the_cpu_are_not_taken_for_those_of_the_collective(read, tmp_path):
    cpu = run(f"cpu{GROUP} cpu{GROUP}", "3.10 0.33 0.33 0 " * 2)
    assert read(cpu + run(f"{GROUP} {GROUP}", f"{GOOD} {GOOD}")) == [Timing(PAIR, 4096, 12.5)]
    (path := tmp_path / "cpu.log").write_text(cpu)
    with pytest.raises(eqsat.EqsatError, match=r"cpu.log: no usable timings.*CPU.*-C 1"):
        eqsat.calibrate(path)


def test_the_first_versions_printed_milliseconds(read):
    text = "#   Rank  0 on a device 0\n#   Rank  1 on a device 1\n# bytes N type op "
    text += "time algbw busbw res " * 2 + "\n 4096 1024 float sum " + "0.125 0.03 0.03 0e+00 " * 2
    assert read(text, "all_reduce.log") == [Timing(PAIR, 4096, 125)]


def test_the_json_report_gives_what_the_text_does(read):
    groups = [{"time": 12.5, "nwrong": 0}, {"time": 9, "nwrong": 3}, {"cpu_time": 3, "nwrong": 0}]
    report = {
        "args": ["./build/all_reduce_perf", "-J", "run.json"],
        "config": {"devices": [{"rank": i, "group": 0, "hostname": "a"} for i in range(2)]},
        "results": [{"size": 4096, "out_of_place": x, "in_place": x} for x in groups],
    }
    assert read(json.dumps(report)) == [Timing(PAIR, 4096, 12.5)]
    with pytest.raises(eqsat.EqsatError, match="not as nccl-tests writes it"):
        read(json.dumps(report | {"results": [{}]}))


def test_the_fit_recovers_the_protocols_despite_an_outlier(table):
    (sweep,) = eqsat.calibrate(table).sweeps
    assert [(p.latency_us, p.bandwidth_gb_s) for p in sweep.protocols] == [(5, 10), (50, 100)]


@pytest.mark.parametrize("rows", [["8,7"], ["8,7", "64,7"], ["8,9", "64,8", "512,7"]])
def test_too_little_to_fit_still_gives_a_valid_profile(rows, tmp_path):
    (path := tmp_path / "t.csv").write_text(HEADER + "\n".join(f"all_reduce,2,1,{x}" for x in rows))
    assert main(["calibrate", str(path), "-o", str(out := tmp_path / "p.toml")]) == 0
    assert cost_model("ring", out).collective_time(PAIR, 8) == pytest.approx(7, rel=0.3)


def test_the_command_writes_a_profile_and_prints_its_error(table, tmp_path, capsys):
    out = tmp_path / "mine.toml"
    assert main(["calibrate", str(table), "--base", "a100", "-o", str(out)]) == 0
    assert f"mean error of the fit: {2 / 3 / 22:.1%}" in capsys.readouterr().out
    hardware = profiles.load(out)
    assert (hardware.name, hardware.device) == ("mine", profiles.load("a100").device)
    assert cost_model("ring", out).collective_time(PAIR, 10**9) == pytest.approx(10050)


def test_the_command_does_not_overwrite_its_input(table):
    before = table.read_text()
    assert main(["calibrate", str(table), "-o", str(table)]) == 2
    assert table.read_text() == before


def test_measured_returns_the_table_where_ring_smooths_it(table):
    model = cost_model(f"measured:{table}")
    low, outlier = 5.2048, 3 * 5.4096
    assert model.collective_time(PAIR, 4096) == pytest.approx(outlier)
    assert model.collective_time(PAIR, 2048 * 2**0.5) == pytest.approx((low * outlier) ** 0.5)
    assert model.collective_time(PAIR, 1 << 30) == pytest.approx(2 * (50 + 2**29 / 1e5))
    with pytest.raises(eqsat.EqsatError, match="h100 holds no timings"):
        cost_model("measured")


def test_calibrating_on_mpi_measures_every_collective_and_the_device(monkeypatch):
    pytest.importorskip("mpi4py")
    monkeypatch.setattr("eqsat.api.measure._SIZES", [1 << 8, 1 << 12, 1 << 16])
    monkeypatch.setattr("eqsat.api.measure._SWEEPS", 1)
    result = eqsat.calibrate(mpi=2)
    assert [(s.ranks, len(s.timings)) for s in result.sweeps] == [(2, 3)] * 4
    assert result.hardware.device != profiles.load("h100").device
