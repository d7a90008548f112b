"""LLVM's own tools as an oracle, and a short way to write linalg."""

import math
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import eqsat
from eqsat.formats.upstream.text import find_mlir_opt

MLIR_OPT = find_mlir_opt(None)
needs_mlir_opt = pytest.mark.skipif(
    MLIR_OPT is None and not os.environ.get("CI"), reason="mlir-opt is not on PATH"
)
_LOWER = """--convert-shape-to-std --convert-elementwise-to-linalg
--one-shot-bufferize=bufferize-function-boundaries --convert-linalg-to-loops
--expand-strided-metadata --lower-affine --convert-scf-to-cf --convert-to-llvm
--reconcile-unrealized-casts"""


def mlir_opt(text, *flags):
    done = subprocess.run([MLIR_OPT, *flags], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def bufferizes(text):
    flags = "--convert-elementwise-to-linalg", "--one-shot-bufferize=bufferize-function-boundaries"
    done = subprocess.run([MLIR_OPT, *flags], input=text, capture_output=True, text=True)
    return done.returncode == 0


def each_in_generic_form(texts, *flags):
    """What mlir-opt makes of each text, from one process."""
    flags = ("--split-input-file", "--mlir-print-op-generic", "--mlir-print-local-scope", *flags)
    return mlir_opt("\n// -----\n".join(texts), *flags).split("// -----")


def linalg_ops(text):
    return len(re.findall(r"(?<![#\w])(?:linalg\.(?!yield|index|memoized)\w+|tensor\.pad)", text))


def generic(result, ins, out, maps, body, reduced=""):
    """A ``linalg.generic``. ``maps`` is an einsum; the body's arguments are %a, %b and so on."""
    specs = re.split(",|->", maps)
    loops = sorted(set("".join(specs)))
    spelled = ", ".join(f"affine_map<({', '.join(loops)}) -> ({', '.join(s)})>" for s in specs)
    kinds = ", ".join('"reduction"' if d in reduced else '"parallel"' for d in loops)
    names, types = zip(*(x.split(": ") for x in [*ins, out]), strict=True)
    elements = [re.search(r"(?:b?f|u?i)\d+(?=>?$)", type)[0] for type in types]
    arguments = ", ".join(f"%{n}: {type}" for n, type in zip("abcdefgh", elements, strict=False))
    inputs = f"ins({', '.join(names[:-1])} : {', '.join(types[:-1])})" if ins else ""
    return f"""{result} = linalg.generic {{indexing_maps = [{spelled}], iterator_types = [{kinds}]}}
      {inputs} outs({names[-1]} : {types[-1]}) {{
      ^bb0({arguments}):
        {body}
        linalg.yield %y : {elements[-1]}
      }} -> {types[-1]}
    """


def arguments(function):
    """Small whole numbers, which the driver below makes in the same way."""
    made = []
    for i, x in enumerate(function.body.params):
        numbers = (np.arange(x.type.elements) * (i + 3) + i) % 11 % 4 + 1
        numbers = np.array(int(function.sizes[i])) if i in function.sizes else numbers
        made.append(numbers.reshape(x.type.concrete).astype(x.dtype.numpy))
    return made


def digest(results):
    """What ``run`` gives for these results."""
    sums = ((x.shape, x.ravel().astype(float) @ (np.arange(x.size) % 97 + 1)) for x in results)
    return [number for shape, total in sums for number in (*shape, total)]


def run(calls):
    """For each (module text, function), each result's shape and weighted sum, from mlir-runner."""
    modules, lines, counts = [], [], []
    texts, functions = zip(*calls, strict=True)
    for k, (text, function) in enumerate(zip(each_in_generic_form(texts), functions, strict=True)):
        header = re.search(
            rf'function_type = \((.*?)\) -> (.*?), sym_name = "{function.name}"', text
        )
        ins, outs = (re.findall(r"tensor<.*?>|\w+", side) for side in header.groups())
        text = re.sub(r'(sym_name = "|callee = @)', rf"\1m{k}_", text)
        modules += text.strip().split("\n")[1:-1]
        lines += _call(k, function, ins, outs)
        counts.append(sum(x.type.rank + 1 for x in function.body.results))
    module = "\n".join([*modules, _DRIVER, "func.func @main() {", *lines, "return }"])
    printed = execute(module, "void").split()
    numbers = np.array(printed, np.int64).view(np.float64).tolist()
    assert len(numbers) == sum(counts)
    return [numbers[end - n : end] for n, end in zip(counts, np.cumsum(counts), strict=True)]


def execute(module, result):
    """What the module's ``main`` prints."""
    home = Path(shutil.which(MLIR_OPT)).resolve().parent
    library = min((home.parent / "lib").glob("libmlir_c_runner_utils.so*"))
    command = [home / "mlir-runner", f"--entry-point-result={result}", f"--shared-libs={library}"]
    lowered = mlir_opt(module, *_LOWER.split())
    done = subprocess.run(command, input=lowered, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def agree(texts, outputs=None, **options):
    """Assert that each module, its optimized form and eqsat's own run give the same numbers."""
    programs = [eqsat.load(text, **options) for text in texts]
    outputs = outputs or [str(eqsat.optimize(program).program) for program in programs]
    functions = [program.functions[-1] for program in programs]
    found = run([*zip(texts, functions, strict=True), *zip(outputs, functions, strict=True)])
    for i, (program, function) in enumerate(zip(programs, functions, strict=True)):
        assert found[i + len(texts)] == pytest.approx(found[i], rel=1e-5), outputs[i]
        if not any(x.op.name.startswith("opaque") for x in function.body.values):
            ours = eqsat.run(program, arguments(function), function=function.name)
            assert digest(ours) == pytest.approx(found[i], rel=1e-5), texts[i]
    return outputs


def _call(k, function, ins, outs):
    lines = []
    for i, (x, written) in enumerate(zip(function.body.params, ins, strict=True)):
        at, element, shape = f"%c{k}_{i}", x.dtype.name, x.type.concrete
        if i in function.sizes or not written.startswith("tensor"):
            number = arguments(function)[i].item()
            lines.append(f"{at} = arith.constant {number} : {written}")
            continue
        flat, whole = f"tensor<{math.prod(shape)}x{element}>", _tensor(shape, element)
        cast = "sitofp" if x.dtype.is_float else "trunci" if element != "i64" else "bitcast"
        body = f"""%i = linalg.index 0 : index
            %seed = arith.constant {i} : index
            %n = func.call @number(%i, %seed) : (index, index) -> i64
            %y = arith.{cast} %n : i64 to {element}"""
        groups = [list(range(len(shape)))]
        reshape = f"expand_shape {at}f {groups} output_shape {list(shape)} : {flat} into"
        if len(shape) < 2:
            reshape = (
                f"cast {at}f : {flat} to" if shape else f"collapse_shape {at}f [] : {flat} into"
            )
        lines += [
            f"{at}e = bufferization.alloc_tensor() : {flat}",
            generic(f"{at}f", [], f"{at}e: {flat}", "i", body),
            f"{at}w = tensor.{reshape} {whole}",
            f"{at} = tensor.cast {at}w : {whole} to {written}",
        ]
    operands = ", ".join(f"%c{k}_{i}" for i in range(len(ins)))
    signature = f"({', '.join(ins)}) -> ({', '.join(outs)})"
    lines.append(f"%r{k}:{len(outs)} = func.call @m{k}_{function.name}({operands}) : {signature}")
    for i, (x, written) in enumerate(zip(function.body.results, outs, strict=True)):
        lines += _print(f"%r{k}#{i}", f"%p{k}_{i}", written, x.dtype, x.type.rank)
    return lines


def _print(result, at, written, dtype, rank):
    lines, loops = [], "ijklmnopqrst"[:rank]
    position = "%at0 = arith.constant 0 : index\n"
    for d in range(rank):
        lines += [
            f"{at}c{d} = arith.constant {d} : index",
            f"{at}d{d} = tensor.dim {result}, {at}c{d} : {written}",
            f"func.call @size({at}d{d}) : (index) -> ()",
        ]
        position += f"""%i{d} = linalg.index {d} : index
            %s{d} = arith.muli %at{d}, {at}d{d} : index
            %at{d + 1} = arith.addi %s{d}, %i{d} : index\n"""
    if dtype.name == "index":
        return [f"func.call @size({result}) : (index) -> ()"]
    cast = "sitofp" if not dtype.is_float else "extf" if dtype.bits < 64 else "bitcast"
    body = f"""{position}%x = arith.{cast} %a : {dtype} to f64
        %y = func.call @weigh(%b, %x, %at{rank}) : (f64, f64, index) -> f64"""
    return [
        *lines,
        f"{at}z = arith.constant dense<0.0> : tensor<f64>",
        generic(at, [f"{result}: {written}"], f"{at}z: tensor<f64>", f"{loops}->", body, loops),
        f"{at}s = tensor.extract {at}[] : tensor<f64>",
        f"func.call @show({at}s) : (f64) -> ()",
    ]


def _tensor(shape, element):
    return f"tensor<{''.join(f'{n}x' for n in shape)}{element}>"


_DRIVER = """
func.func private @printI64(i64)
func.func private @printNewline()
func.func @show(%x: f64) {
  %bits = arith.bitcast %x : f64 to i64
  func.call @printI64(%bits) : (i64) -> ()
  func.call @printNewline() : () -> ()
  return
}
func.func @size(%n: index) {
  %i = arith.index_cast %n : index to i64
  %x = arith.sitofp %i : i64 to f64
  func.call @show(%x) : (f64) -> ()
  return
}
func.func @number(%i: index, %seed: index) -> i64 {
  %step = affine.apply affine_map<(s) -> (s + 3)>(%seed)
  %far = arith.muli %i, %step : index
  %n = affine.apply affine_map<(x, s) -> ((x + s) mod 11 mod 4 + 1)>(%far, %seed)
  %y = arith.index_cast %n : index to i64
  return %y : i64
}
func.func @weigh(%total: f64, %x: f64, %at: index) -> f64 {
  %n = affine.apply affine_map<(i) -> (i mod 97 + 1)>(%at)
  %i = arith.index_cast %n : index to i64
  %weight = arith.sitofp %i : i64 to f64
  %term = arith.mulf %x, %weight : f64
  %y = arith.addf %total, %term : f64
  return %y : f64
}
"""
