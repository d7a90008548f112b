"""What is left out of pyproject.toml is silently left out of the wheel."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import networkx as nx
import pytest

import eqsat
from eqsat.cli import main

ROOT = Path(__file__).parent.parent
SETUPTOOLS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
FILES = [
    Path(folder, name)
    for folder, _, names in os.walk(ROOT / "eqsat", followlinks=True)
    for name in names
    if "__pycache__" not in folder
]
EXAMPLES = [x for x in FILES if x.parent.name == "examples" and x.suffix in (".eqs", ".mlir")]


def test_every_folder_of_python_files_is_a_listed_package():
    folders = {".".join(x.parent.relative_to(ROOT).parts) for x in FILES if x.suffix == ".py"}
    assert folders == set(SETUPTOOLS["packages"])


def test_every_data_file_is_listed():
    listed = {
        path
        for package, patterns in SETUPTOOLS["package-data"].items()
        for pattern in patterns
        for path in ROOT.joinpath(*package.split(".")).glob(pattern)
    }
    assert {x for x in FILES if x.suffix not in (".py", ".md")} <= listed


def test_the_package_and_its_metadata_have_one_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["version"] == eqsat.__version__


def test_example_lists_every_program(capsys):
    assert main(["example"]) == 0
    names = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert set(names) >= {path.stem for path in EXAMPLES} >= {"parallel_block", "lora_row"}


def test_an_unknown_example_is_refused_with_the_known_ones(capsys):
    assert main(["example", "../__init__.py"]) == 2
    assert "parallel_block" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["parallel_block", "lora_row", "zero_update"])
def test_a_printed_example_is_a_program_with_something_to_gain(name, capsys):
    assert main(["example", name]) == 0
    result = eqsat.optimize(capsys.readouterr().out)
    assert result.after.comm_us < 0.8 * result.before.comm_us


def test_the_locations_in_parallel_block_are_lines_of_its_source():
    function = eqsat.load(ROOT / "examples/parallel_block.mlir").main
    source = (ROOT / "examples/parallel_block.py").read_text().splitlines()
    places = [at for x, at in function.locations.items() if isinstance(x.op, eqsat.ir.AllReduce)]
    assert [at.file for at in places] == ["parallel_block.py"] * 2
    assert all("lax.psum" in source[at.line - 1] for at in places)


@pytest.mark.parametrize(
    ("arguments", "unneeded"),
    [
        (["--help"], {"numpy", "egglog", "ortools", "jax"}),
        (["cost", str(ROOT / "tests/released/row_parallel.eqs")], {"egglog", "ortools", "jax"}),
    ],
)
def test_a_command_does_not_wait_for_libraries_that_it_does_not_need(arguments, unneeded):
    command = [sys.executable, "-X", "importtime", "-m", "eqsat", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "eqsat.cli" in imported and not imported & unneeded


def test_no_module_imports_itself_by_way_of_others():
    """The import linter compares siblings, and so misses a circle through an ``__init__.py``."""
    modules = pytest.importorskip("grimp").build_graph("eqsat", cache_dir=None)
    imports = nx.DiGraph({x: modules.find_modules_directly_imported_by(x) for x in modules.modules})
    assert imports.has_edge("eqsat.ir.block", "eqsat.ir.value")
    assert [sorted(x) for x in nx.strongly_connected_components(imports) if len(x) > 1] == []
