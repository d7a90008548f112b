import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from mutate import mutant, outcome

import eqsat
from eqsat.formats import limits

EXAMPLES = Path(__file__).parents[2] / "examples"
T = "tensor<2xf32>"
# The process, and any that it starts, is killed if it takes more than this.
CAPPED = """import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
from eqsat.cli import main
for path in sys.argv[1:]:
    assert main(["optimize", path]) == 2, path
"""


def function(name, body):
    return f"func.func @{name}(%a: {T}) -> {T} {{\n{body}\nreturn %b : {T}\n}}\n"


def calls(depth, each):
    def call(i):
        lines = [f"%{r} = call @f{i + 1}(%{x}) : ({T}) -> {T}" for x, r in each]
        return function(f"f{i}", "\n".join(lines))

    return "".join(map(call, range(depth))) + function(f"f{depth}", f"%b = stablehlo.abs %a : {T}")


def test_input_past_a_limit_is_refused_within_caps_on_memory_and_time(tmp_path):
    deep, brackets = 100_000, "brackets nest deeper than the limit of 256"
    cases = {
        "size": ("", "larger than the limit of 1,024 MiB"),
        "ops": (function("f", f"%b = stablehlo.abs %a : {T}\n" * 1_000_001), "1,000,000 ops"),
        "calls": (calls(40, ["ac", "cb"]), "1,000,000 ops, calls inlined"),
        "modules": ("// deep\n" + "module {" * deep, f"modules:2: {brackets}"),
        "attributes": ('module attributes {a.b = "]]", a.c = ' + "[" * deep, brackets),
        "types": ("func.func private @f(" + "tuple<" * deep, brackets),
        "affine": ("module attributes {a.b = affine_map<(d) -> (" + "-" * deep, "affine map"),
        "hlo": ("HloModule m\nENTRY e { a = " + "(" * deep, brackets),
        "eqs": ("eqsat 1 def f() { return " + "(" * deep, brackets),
        "regions": (
            "eqsat 1 def f(i: i32[]) {" + " c = case(i, i, regions=def(i: i32[]) {" * 70,
            "regions nest more than 64 deep",
        ),
        "mesh": ("eqsat 1 mesh(x=1024, y=1024)", "1,048,576 devices; the limit is 65,536"),
        "prime": (f"module attributes {{mhlo.num_partitions = {2**61 - 1}}} {{}}", "limit is"),
        "tensor": ("eqsat 1 def f(a: f32[4294967296, 4294967296]) { return }", "2^63 bytes"),
    }
    for name, (text, _) in cases.items():
        (tmp_path / name).write_text(text)
    with (tmp_path / "size").open("wb") as sparse:
        sparse.truncate(limits.MAX_BYTES + 1)
    command = [sys.executable, "-c", CAPPED, *cases]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    for line, (name, (_, cause)) in zip(done.stderr.splitlines(), cases.items(), strict=True):
        assert line.startswith(f"eqsat: {name}:") and cause in line


def test_a_stream_is_refused_once_it_passes_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 1 << 20)
    with pytest.raises(eqsat.EqsatError, match="larger than the limit"):
        eqsat.load("/dev/zero")


def test_calls_that_nest_too_deep_or_recurse_are_left_as_they_are():
    for text in (calls(70, ["ab"]), calls(3, ["ac", "cb"]).replace("call @f3", "call @f0")):
        program = eqsat.optimize(text).program
        assert str(program) == text and "more than 64 deep" in program.notes[0]


def test_regions_as_deep_as_the_limit_are_optimized_and_written():
    body = "return all_slice(all_reduce(a, axes=x), axes=x, dim=0)"
    head = "def(i: i32[] replicated, a: f32[8000]) {"
    for _ in range(limits.MAX_NESTING - 2):
        body = f"c = case(i32[](0), i, a, regions=[{head} {body} }}]) return c.0"
    program = eqsat.optimize(f"eqsat 1 mesh(x=8) def f{head[3:]} {body} }}").program
    for format in ("eqs", "stablehlo"):
        text = str(eqsat.convert(program, format))
        assert "reduce_scatter" in text and eqsat.load(text).functions


def test_brackets_in_strings_and_comments_do_not_count():
    many = "(" * 1000
    text = f'// {many}\nmodule attributes {{a.b = "\\"{many}"}} {{}}'
    assert str(eqsat.load(text)) == text


@pytest.mark.parametrize("format", ["eqs", "stablehlo", "mhlo", "hlo"])
def test_each_mutant_of_an_example_gives_a_result_or_a_located_error(format):
    sources = (EXAMPLES / name for name in ("row_parallel.eqs", "scaled_sums.hlo"))
    texts = [str(eqsat.convert(source, format)) for source in sources]
    outcomes = Counter(outcome(mutant(texts[seed % 2], seed)) for seed in range(40))
    assert outcomes["result"] and outcomes["error at a line"]


def test_each_mutant_of_a_workload_gives_a_result_or_a_located_error(shared):
    names = ("cond", "while", "kv_cache", "debug_print", "two_axes", "sort")
    texts = [(shared / f"workloads/forms/{name}.mlir").read_text() for name in names]
    outcomes = Counter(outcome(mutant(texts[seed % 6], seed)) for seed in range(60))
    assert outcomes["result"] and outcomes["error at a line"]
