"""The numpy meaning of each op, against two references that share no code with it."""

import itertools
import random
import re
import runpy
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import eqsat
from eqsat import backends, ir
from eqsat.backends import Job
from eqsat.checking import heads
from eqsat.checking.sampler import Sampler, Scope
from eqsat.checking.widen import is_float, widen_array
from eqsat.errors import IllTyped

EXPECTATION = re.compile(
    r"check\.expect_(?:almost_)?eq_const (%[\w#]+),\s*(dense<.*?>\s*: (tensor<(?:[^<>]|<.*?>)*>))",
    re.S,
)
PARALLEL = re.compile(
    r'(%\w+)(?::(\d+))? = "interpreter.run_parallel"\((.*?)\) \{(.*?)\}.*?->.*?\n', re.S
)


def modelled(program):
    blocks = [f.body for f in program.functions]
    for block in blocks:
        for value in block.values:
            if isinstance(value.op, ir.Opaque | ir.OpaqueElementwise):
                return False
            blocks += getattr(value.op, "regions", ())
    return bool(blocks)


def returning(function, names, types, extra=""):
    """The text of a function without results, made to return these."""
    function = re.sub(r"@\w+\(\) *\{", f"@main() -> ({', '.join(types)}) {{", function, count=1)
    end = f"{extra}\nreturn {', '.join(names)} : {', '.join(types)}\n}}"
    return re.sub(r"(func\.)?return\s*\}\s*$", lambda _: end, function)


def constants(expectations):
    lines = [f"%e{i} = stablehlo.constant {x[1]}" for i, x in enumerate(expectations)]
    names, types = [f"%e{i}" for i in range(len(lines))], [x[2] for x in expectations]
    return eqsat.load(returning("func.func @f() { return }", names, types, "\n".join(lines)))


def replay(case):
    """What numpy computes and what the case expects, or None if the IR does not model it."""
    expectations = EXPECTATION.findall(case)
    case = re.sub(r"(?m)^\s*//.*$", "", EXPECTATION.sub("", case))
    functions = re.findall(r"(?ms)^( *)(func\.func .*?^\1\})$", case)
    others = [text for _, text in functions if not re.search(r"@\w+\(\) *\{|run_parallel", text)]
    (main,) = [text for _, text in functions if text not in others]
    expected = constants(expectations)
    if not (launch := PARALLEL.search(main)):
        main = returning(main, *([x[i] for x in expectations] for i in (0, 2)))
        private = "\n".join(others).replace("func.func @", "func.func private @")
        program = eqsat.load(f"{private}\n{main}")
        return (
            modelled(program)
            and modelled(expected)
            and (eqsat.run(program, []), eqsat.run(expected, []))
        )
    rows = re.findall(r"\[(@[^][]*)\]", launch[4])
    replicas, partitions = len(rows), rows[0].count("@")
    counts = f"mhlo.num_replicas = {replicas} : i32, mhlo.num_partitions = {partitions} : i32"
    program = eqsat.load(f"module attributes {{{counts}}} {{ {' '.join(others)} }}")
    if not modelled(program) or len(set(re.findall(r"@\w+", launch[4]))) > 1:
        return None
    given = {
        x[0]: x
        for x in re.findall(
            r"(%\w+) = stablehlo.constant (dense<.*?>\s*: (tensor<.*?>))", main, re.S
        )
    }
    operands = [given[name] for name in re.findall(r"%\w+", launch[3])]
    flat = eqsat.run(constants(operands), []) if operands else []
    name = re.search(r"@(\w+)", launch[4])[1]
    arity = len(flat) // (replicas * partitions)
    results = eqsat.run(program, [flat[i::arity] for i in range(arity)], function=name)
    flat = (
        [x for rank in zip(*results, strict=True) for x in rank]
        if len(rows) * partitions > 1
        else results
    )
    return [flat[int(x[0].partition("#")[2] or 0)] for x in expectations], eqsat.run(expected, [])


def test_numpy_gives_the_values_that_stablehlos_own_tests_expect(shared):
    agreed, left = Counter(), Counter()
    for path in sorted((shared / "upstream/stablehlo_interpret").glob("*.mlir")):
        for number, case in enumerate(path.read_text().split("// -----")):
            if not EXPECTATION.search(case):
                continue
            # An older JAX cannot parse the newest spelling of these ops, which the IR lacks anyway.
            if path.stem in ("collective_broadcast", "collective_reduce") or not (
                outcome := replay(case)
            ):
                left[path.stem] += 1
                continue
            for found, expected in zip(*outcome, strict=True):
                assert_close(found, expected, 1e-4, f"{path.name}, case {number}")
            agreed[path.stem] += 1
    print(f"{agreed.total()} cases agree; not modelled: {left.total()}, {dict(left)}")
    assert agreed.total() >= 258


def assert_close(found, expected, tolerance, where):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype), where
    if is_float(found):
        found, expected = widen_array(found), widen_array(expected)
        scale = min(1, abs(expected[np.isfinite(expected)]).max(initial=0))
        np.testing.assert_allclose(found, expected, tolerance, tolerance * scale, err_msg=where)
    else:
        np.testing.assert_array_equal(found, expected, where)


@pytest.mark.parametrize("name", ["moe", "vocab_argmax", "ring_attention", "auto_grad_accum_scan"])
def test_numpy_agrees_with_xla_on_the_file_itself(shared, name):
    gap_to_xla = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/agreement.py"))[
        "gap_to_xla"
    ]
    assert gap_to_xla(eqsat.load(shared / f"workloads/programs/{name}.small.mlir")) <= 1


def test_a_fold_sums_in_the_order_of_the_reduce_that_it_is_read_back_as():
    a, b, x = ir.parameters([ir.Type((), ir.F32)] * 2 + [ir.Type((11, 50), ir.F32)])
    fold = ir.Fold((0,), ir.Block((a, b), (a + b,)))(x, ir.full(a.type, 0))
    terms = np.random.default_rng(0).normal(size=(11, 50)).astype(np.float32)
    results = backends.run(Job(ir.Block((x,), (fold, ir.reduce(x, (0,)))), 1, [[terms]])).results
    np.testing.assert_array_equal(*results)


def test_integer_corner_cases_are_xlas():
    x, y = ir.parameters([ir.Type((6,), ir.I32)] * 2)
    ops = ir.Divide, ir.Remainder, ir.ShiftLeft, ir.ShiftRightLogical, ir.ShiftRightArithmetic
    block = ir.Block((x, y), tuple(op()(x, y) for op in ops))
    pairs = np.array([(-(2**31), -1), (7, 0), (-7, 2), (7, -2), (-1, 32), (-(2**31), 31)], np.int32)
    job = Job(block, 1, [[column] for column in pairs.T])
    found = backends.run(job).results
    assert found[0][0].tolist() == [-(2**31), -1, -3, -3, 0, -69273666]
    np.testing.assert_array_equal(found, backends.run(job, "xla").results)


@pytest.mark.parametrize("dtype", ["bf16", "f8E5M2"])
def test_short_constants_of_narrow_floats_are_read(dtype):
    type, infinity = f"tensor<2x2x{dtype}>", {"bf16": "0x7F80", "f8E5M2": "0x7C"}[dtype]
    constant = f"%c = stablehlo.constant dense<[[1.5, -0.0], [{infinity}, 3.0]]> : {type}"
    (found,) = eqsat.run(f"func.func @main() -> {type} {{ {constant}\n return %c : {type} }}", [])
    assert repr(found.astype(float).tolist()) == "[[1.5, -0.0], [inf, 3.0]]"


def test_a_complex_constant_is_carried_through():
    type = "tensor<2xcomplex<f32>>"
    constant = f"%c = stablehlo.constant dense<[(1.0, 2.0), (3.0, -4.0)]> : {type}"
    (found,) = eqsat.run(f"func.func @main() -> {type} {{ {constant}\n return %c : {type} }}", [])
    assert found.tolist() == [1 + 2j, 3 - 4j]


@pytest.mark.parametrize("dtype", ["f32", "i32", "ui8", "i1"])
def test_numpy_agrees_with_xla_on_random_ops_at_their_edges(dtype):
    """NaN, infinities, wrap-around, division by zero, long shifts and indices out of range."""
    s = Sampler(Scope(ir.Mesh.of(x=2, y=2), ir.dtype(dtype), 2, 2), random.Random(0))
    native = (ir.Elementwise, ir.OnAxes, ir.Layout, ir.Reduction, ir.Bilinear, ir.Indexed)
    classes = [
        c
        for c in ir.Op.classes.values()
        if issubclass(c, (*native, ir.DynamicSlice, ir.DynamicUpdateSlice))
    ]
    params, results = [], []
    for cls, _ in itertools.product(classes, range(2)):
        try:
            head = heads.head(s, cls, s.type())
        except IllTyped:
            continue
        travels = not isinstance(head.op, ir.Reducing) or head.op.reducer.travels(head.type.dtype)
        if (
            travels
            and cls not in (ir.Fma, ir.DynamicBroadcast)
            and head.type.dtype.name != "f8E5M2"
        ):
            own = [ir.Param(len(params) + i, x)() for i, x in enumerate(head.operands)]
            params += own
            results.append(head(*own))
    arguments = [[s.elements(x.type, extreme=True) for _ in range(4)] for x in params]
    job = Job(ir.Block(tuple(params), tuple(results)), 4, arguments)
    pairs = zip(results, *(backends.run(job, b).results for b in ("numpy", "xla")), strict=True)
    for value, found, expected in pairs:
        assert_close(np.stack(found), np.stack(expected), 1e-3, repr(value))
    assert len(results) > 40
