import io
import os
import stat
import sys
from pathlib import Path

import jax
import pytest

import eqsat
from eqsat import EqsatError
from eqsat.cli import main
from eqsat.formats.mlir.context import parse, stablehlo

EXAMPLES = Path(__file__).parents[2] / "examples"
EQS, HLO = ((EXAMPLES / name).read_text() for name in ("row_parallel.eqs", "scaled_sums.hlo"))
MLIR = """func.func @main(%a: tensor<?xf32>) -> tensor<?xf32> {
  %b = stablehlo.add %a, %a : tensor<?xf32>
  return %b : tensor<?xf32>
}
"""
LINALG = """"func.func"() <{function_type = (tensor<2xf32>) -> tensor<2xf32>, sym_name = "f"}> ({
^bb0(%a: tensor<2xf32>):
  %b = "arith.negf"(%a) : (tensor<2xf32>) -> tensor<2xf32>
  "func.return"(%b) : (tensor<2xf32>) -> ()
}) : () -> ()
"""
TEXTS = {
    "eqs": EQS,
    "hlo": HLO,
    "stablehlo": MLIR,
    "mhlo": MLIR.replace("stablehlo", "mhlo"),
    "mlir": LINALG,
}


@pytest.mark.parametrize("format", TEXTS)
def test_the_format_is_told_from_the_content_however_the_file_was_saved(format, tmp_path):
    comment = "#" if format == "eqs" else "//"
    text = f"\n{comment} def f: stablehlo.add (or linalg.add) and HloModule, é\n{TEXTS[format]}"
    path = tmp_path / "mon modèle.txt"
    path.write_text(text, "utf-8-sig", newline="\r\n")
    program = eqsat.load(path)
    assert (program.frame.format, str(program)) == (format, text)
    assert program == eqsat.load(TEXTS[format]) == eqsat.load(path.read_bytes())


def test_a_dash_is_standard_input_and_output(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(EQS.encode())))
    assert main(["optimize", "-", "-o", "-", "--to", "hlo"]) == 0
    out = capsys.readouterr().out
    assert out.startswith("HloModule") and "reduce-scatter" in out


@pytest.mark.parametrize("portable", [False, True])
def test_bytecode_is_read(portable):
    module, file = parse(MLIR, "module"), io.BytesIO()
    module.operation.write_bytecode(file)
    version = stablehlo.get_current_version()
    code = stablehlo.serialize_portable_artifact(module, version) if portable else file.getvalue()
    assert eqsat.load(code) == eqsat.load(MLIR)
    with pytest.raises(EqsatError, match=r"<bytes>: its MLIR bytecode is damaged"):
        eqsat.load(code[: len(code) // 2])


def test_an_export_artifact_gives_its_function_and_not_its_gradient():
    exported = jax.export.export(jax.jit(jax.numpy.sin))(jax.numpy.ones(2))
    (result,) = eqsat.load(exported.serialize(vjp_order=1)).main.body.results
    assert result.op == eqsat.ir.Sine()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", ": it is empty"),
        (b"// nothing\n", ": it is empty"),
        (b"\xff\xfem\0", ": it is not UTF-8 text"),
        (MLIR.replace("%a, %a", "%a, %c").encode(), ":2:26: use of undeclared SSA value"),
        (HLO.replace("add(a, b)", "add(a b)").encode(), ":7:22: "),
        ((MLIR + "// -----\n" + MLIR).encode(), ":6:1: redefinition .*--split-input-file"),
    ],
)
def test_bad_input_is_named_and_overwrites_nothing(data, cause, tmp_path, capsys):
    (tmp_path / "in").write_bytes(data)
    with pytest.raises(EqsatError, match=f"^{tmp_path}/in{cause}"):
        eqsat.load(tmp_path / "in")
    assert main(["optimize", str(tmp_path / "in"), "-o", str(tmp_path / "in")]) == 2
    assert (tmp_path / "in").read_bytes() == data


def test_what_is_no_program_is_refused(tmp_path):
    for source, cause in [(tmp_path, "directory"), ("absent.mlir", "No such"), (len, "lower")]:
        with pytest.raises(EqsatError, match=cause):
            eqsat.load(source)


def test_dim_gives_a_dynamic_size_its_hint(tmp_path, capsys):
    (tmp_path / "in").write_text(MLIR)
    main(["convert", str(tmp_path / "in"), "--to", "eqs", "--dim", "n0=100", "--dim", "b=2"])
    text, warning = capsys.readouterr()
    assert "size(n0=100)" in text and "no size is named b; it has n0" in warning
    assert eqsat.load(text, dims={"n0": 3}).main.body.params[0].type.bytes == 12
    with pytest.raises(EqsatError, match="positive"):
        eqsat.load(MLIR, dims={"n0": 0})


def test_the_pieces_of_a_split_file_are_optimized_in_their_places():
    gains = str(eqsat.convert(EQS, "stablehlo"))
    text = f"// header\n// -----\n{MLIR}// -----\n{gains}// -----\n{MLIR}"
    program = eqsat.load(text, split_input_file=True)
    assert [f.name for f in program.functions] == ["main.1", "main.2", "main.3"]
    assert str(program) == text
    header, first, changed, last = str(eqsat.optimize(program).program).split("// -----\n")
    assert (header, first, last) == ("// header\n", MLIR, MLIR)
    assert "reduce_scatter" in changed and "@main(" in changed
    assert str(eqsat.convert(program, "mhlo")).count(" mhlo.add %arg0, %arg0 : tensor<?") == 2


def test_an_error_in_a_split_file_gives_its_line_in_the_whole():
    with pytest.raises(EqsatError, match=r"^<text>:7:"):
        eqsat.load(f"{MLIR}// -----\n{MLIR.replace('add', 'ad')}", split_input_file=True)


@pytest.mark.parametrize("to", TEXTS)
@pytest.mark.parametrize("text", [EQS, HLO], ids=["eqs", "hlo"])
def test_conversion_keeps_the_computation(text, to):
    text = text.replace("4096", "16").replace("8192", "16").replace("2048", "4").replace("512", "2")
    converted = eqsat.load(str(eqsat.convert(text, to)))
    assert converted.frame.format == to
    assert collectives(converted) == collectives(eqsat.load(text))
    if to != "mlir" and (to != "hlo" or text.startswith("Hlo")):  # those two lose shardings
        assert converted.main.body == eqsat.load(text).main.body


def collectives(program):
    return [x.head for x in program.main.body.values if isinstance(x.op, eqsat.ir.OnAxes)]


@pytest.mark.parametrize(("op", "to"), [("stablehlo.sort", "mlir"), ("linalg.softmax", "hlo")])
def test_conversion_names_the_op_that_has_no_spelling(op, to):
    call = f'opaque(a, spelling={op}, attributes="", results=f32[2])'
    with pytest.raises(EqsatError, match=f"{op} has no spelling in {to}"):
        eqsat.convert(f"eqsat 1 def f(a: f32[2]) {{ b = {call} return b.0 }}", to)


def test_output_replaces_the_input_through_a_link_and_keeps_its_mode(tmp_path):
    real, link = tmp_path / "real.eqs", tmp_path / "link.eqs"
    real.write_text(EQS)
    real.chmod(0o640)
    link.symlink_to(real)
    assert main(["optimize", str(link), "-o", str(link)]) == 0
    assert link.is_symlink() and "reduce_scatter" in real.read_text()
    assert stat.S_IMODE(real.stat().st_mode) == 0o640
    assert sorted(tmp_path.iterdir()) == [link, real]


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "out").write_text("old")
    monkeypatch.setattr(Path, "replace", fail)
    with pytest.raises(EqsatError, match="out: No space left"):
        eqsat.save("new", path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        eqsat.save("text", path)
        assert reader.read() == b"text" and path.is_fifo()


def test_a_python_file_is_told_how_to_become_a_program(tmp_path):
    (tmp_path / "train.py").write_text("import jax\n")
    with pytest.raises(EqsatError, match=r"train.py: .*jax.jit\(f\).lower"):
        eqsat.load(tmp_path / "train.py")


def test_a_misspelt_option_shows_the_options_of_its_command(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["optimize", "in.mlir", "--hardwre", "a100"])
    said = capsys.readouterr().err
    assert "--hardware" in said and "unrecognized arguments: --hardwre" in said
