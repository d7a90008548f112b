import dataclasses
import enum
import re
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest

import eqsat
from eqsat import EqsatError, Mesh, ir
from eqsat.formats import eqs

MESH = Mesh.of(x=4, y=2)
HEADER = "eqsat 1\nmesh(x=4, y=2)\nsize(n=8)\n"


def function(text):
    return eqsat.load(HEADER + text).main


def reread(*functions):
    return eqsat.load(eqs.text(functions)).functions


def test_a_sharded_signature_gives_blocks_and_their_replication():
    f = function("sharded def f(a: f32[16/x, 6/y] donated, b: i32[8]) -> i32[32/x] { return b }")
    a, b = f.body.params
    assert (a.shape, a.varies, b.shape, b.varies) == ((4, 3), MESH.all.mask, (8,), 0)
    assert f.in_shardings == ((MESH["x"], MESH["y"]), (ir.Axes(),))
    assert (f.out_shardings, f.donated) == (((MESH["x"],),), {0})


def test_ranks_have_tensors_of_their_own_unless_they_are_replicated():
    f = function("def f(a: f32[2], b: f32[2] replicated(y), c: f32[2] replicated) { return a }")
    assert [x.varies for x in f.body.params] == [ir.EVERYWHERE, MESH["x"].mask, 0]


def test_operators_bind_as_in_python():
    f = function("def f(a: f32[2, 2], b: f32[2, 2]) { return a - b - -a @ b * 2 + 1/4 / (a + b) }")
    a, b = f.body.params
    assert f.body.results == (a - b - -a @ b * 2 + 0.25 / (a + b),)


@pytest.mark.parametrize(
    "text",
    [
        "def f(a: f32[2], b: f32[2]) { return a - (b - a), a / (b * a), (a + b) * a, 1 - a }",
        "def f(a: f32[2*n + 1, n*n]) { return slice(a, starts=[1, 0], limits=[n + 1, n*n],"
        " strides=[1, 1]), pad(a, f32[](0), low=[1 - n, 0], high=[n, 0], interior=[0, 0]) }",
        "sharded def f(a: f32[(4*n + 4)/x] donated) -> (f32[(2*n + 2)/x.1],) { return a }",
        "def f(a: f32[8] replicated(x.0, y)) { p, q = batch(a, a * a, each=all_reduce(axes=[y, x],"
        " reducer=maximum)) return all_to_all(p, axes=x, split_dim=0, concat_dim=0), q }",
        "def f(a: f32[]) { return collective_permute(a, axes=x, pairs=[[0, 1], [3, 0]]),"
        " rank_table(axes=y, table=[-1, 7], dtype=i8) }",
        "def f(a: f32[4]) { i, b = while(i32[](0), a, regions=[def(i: i32[], b: f32[4])"
        " { return compare(i, 3, direction=lt) }, def(i: i32[], b: f32[4]) { c = case(i, b,"
        " regions=[def(b: f32[4]) { return -b }]) return i + 1, c.0 }]) return b }",
        "def f(a: f32[4, 2]) { return fold(a, f32[](-inf), dims=0, body=def(p: f32[], q: f32[])"
        " { return maximum(p, q) * 2 }) }",
        'def "a b"(t: foreign("!token"), z: "complex<f32>"[2], q: "i4"[2]) {'
        ' u = opaque(t, spelling="my.say", attributes="{to = \\"#1\\"}", effect=2,'
        ' results=[foreign("!token")]) v = opaque(spelling="my.ring", attributes="", effect=1)'
        " return u.0, z, q }",
        "def f(a: f32[2]) { b = a * a keep -b, b return a }",
        "def f(a: f32[2]) { k = stores(tanh(load(a)), load(a) * 2) return store(-load(k.0)), k.1 }",
        'def f() { return f32[3](0.1, -0.0, nan), f32[]("0100c07f"), bf16[2](1e-3), i1[2](1, 0),'
        " ui64[](18446744073709551615), i64[](-9223372036854775807), f32[0]() }",
    ],
)
def test_what_is_printed_reads_back_the_same(text):
    f = function(text)
    assert reread(f) == (f,)


def test_a_parameter_that_is_a_size_and_an_undefined_tensor_stay_so():
    f = function(
        'def f(a: f32[n], k: index[] = 2*n) { return a + empty(type=f32[n], data="00000000") }'
    )
    (again,) = reread(f)
    assert again.sizes == {1: 2 * ir.symbol("n", 8)}
    assert isinstance(again.body.results[0].args[1].op, ir.Empty)


def test_effects_keep_the_order_in_which_they_are_written():
    say = 'opaque(spelling="my.say", attributes="", effect={})'.format
    f = function(f"def f() {{ a = {say(2)} b = {say(1)} return }}")
    assert [x.op.effect for x in reread(f)[0].body.effects] == [2, 1]


def test_functions_keep_their_own_meshes_and_hints():
    one = function("def f(a: f32[n]) { return all_reduce(a, axes=y) }")
    two = eqsat.load('eqsat 1 mesh("def"=3) size(n=5) def g(a: f32[n]) { return a }').main
    assert reread(one, two) == (one, two)


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32", "f64", "f8E4M3FN", "i8", "ui64"])
def test_constants_keep_every_bit(dtype):
    rng, dtype = np.random.default_rng(0), ir.dtype(dtype)
    types = [ir.Type((n,), dtype) for n in [1] * 50 + [5, 100]]
    constants = tuple(ir.Constant(t, rng.bytes(t.bytes))() for t in types)
    f = ir.Function("f", Mesh(), ir.Block((), constants))
    assert reread(f) == (f,)


def test_a_new_op_needs_no_edit_of_the_format(monkeypatch):
    monkeypatch.setattr(ir.Op, "classes", dict(ir.Op.classes))

    class Edge(enum.StrEnum):
        WRAP = "wrap"

    class Span(NamedTuple):
        size: ir.Size
        edge: Edge

    class Blur(ir.Op):
        spans: tuple[Span, ...]
        sigma: float
        limit: int | None

        def infer(self, x):
            return x

    (x,) = params = ir.parameters([ir.Type((4,), ir.F32)])
    result = Blur((Span(3, Edge.WRAP),), 0.5, None)(Blur((), 2.0, 7)(x))
    f = ir.Function("f", Mesh(), ir.Block(params, (result,)))
    assert "spans=[[3, wrap]], sigma=0.5, limit=none" in eqs.text([f])
    assert reread(f) == (f,)


def test_every_form_of_jax_survives_the_text_form(forms):
    for path in forms:
        functions = eqsat.load(path).functions
        assert functions and reread(*functions) == functions, path.name


def test_a_long_expression_needs_no_recursion():
    f = function(f"def f(a: f32[2]) {{ return a{' + a' * 5000} }}")
    assert len(reread(f)[0].body.values) == 5001


@pytest.mark.parametrize(
    ("line", "column", "cause"),
    [
        ("b = all_reduse(a, axes=x)", 5, "unknown op 'all_reduse'; did you mean all_reduce?"),
        ("b = all_reduce(a, axes=z)", 5, "the mesh has no axis 'z'; it has x, y"),
        ("b = all_gather(a, axes=x)", 5, "all_gather needs dim="),
        ("b = all_gather(a, axis=x)", 5, "all_gather got axis= where it takes axes, dim"),
        ("b = all_slice(a, axes=x, dim=0)", 5, "6 is not a multiple of 4"),
        ("b = a + c", 9, "unknown value 'c'"),
        ("b = a + f32[3](1)", 7, "shapes differ"),
        ("b = a + * a", 9, "unexpected '*'; expected"),
        ("b = a $ a", 7, "unexpected '$'"),
        ("b = f23[6](1)", 5, "unknown element type 'f23'"),
        ("b = f32[m](1)", 9, "unknown size 'm'"),
        ("b = convert(a, dtype=i8) * 0.5", 26, "a number does not fit i8"),
        ("b = a * (1 / 0)", 12, "division by zero"),
        ("b = reshape(1, shape=[])", 5, "the number 1 needs a type"),
        ("b = case(i32[](0), regions=[def() { return a }])", 44, "only its own parameters"),
    ],
)
def test_an_error_gives_its_place_and_its_cause(line, column, cause):
    with pytest.raises(EqsatError, match=f"^<text>:5:{column}: .*{re.escape(cause)}"):
        function(f"def f(a: f32[6]) {{\n{line}\nreturn b }}")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("eqsat 2\n", "reads version 1, not 2"),
        ("def f() { return }\n", "expected `eqsat`"),
        (HEADER + "def f(a: f32[8/x]) { return a }", "only the signature of a `sharded def`"),
        (HEADER + "sharded def f(a: f32[8/x]) -> f32[8] { return a }", "each rank returns"),
        (HEADER + "sharded def f(a: f32[8/x, 8/x]) -> () { return }", "splits a tensor twice"),
        (HEADER + "def f() {", "unexpected end of the text"),
    ],
)
def test_a_wrong_version_or_signature_is_refused(text, cause):
    with pytest.raises(EqsatError, match=re.escape(cause)):
        eqsat.load(text)


def test_a_term_prints_on_one_line():
    f = function("def f(a: f32[8]) { return all_gather(tanh(-a + 1) * a, axes=x, dim=0) }")
    (result,), (a,) = f.body.results, f.body.params
    assert eqs.term(result, MESH, {a: "w"}, 5) == (
        "all_gather(tanh(negate(w) + 1.0) * w, axes=x, dim=0)"
    )
    assert eqs.term(result, MESH, depth=2) == "all_gather(... * x0, axes=x, dim=0)"


def test_the_builder_makes_the_same_program_as_the_text():
    @eqsat.build(MESH, "f32[n, 8/x]", "f32[8/x, 4]", out="f32[n, 4]", sizes={"n": 8})
    def built(a, w):
        return ir.all_reduce(a @ w, MESH["x"]) / 2

    written = function(
        "sharded def f(a: f32[n, 8/x], w: f32[8/x, 4]) -> f32[n, 4]"
        " { return all_reduce(a @ w, axes=x) / 2 }"
    )
    assert built.main == dataclasses.replace(written, name="main")
    assert eqsat.load(str(built)) == built


def test_the_builder_refuses_a_function_that_does_not_fit_its_types():
    with pytest.raises(EqsatError, match="1 input types are given"):
        eqsat.build(MESH, "f32[2]")(lambda a, b: a)
    with pytest.raises(EqsatError, match="each rank returns"):
        eqsat.build(MESH, "f32[8/x]", out="f32[8]")(lambda a: a)


def test_jupyter_shows_a_program_as_its_text():
    pretty = pytest.importorskip("IPython.lib.pretty").pretty
    program = eqsat.build(MESH, "f32[2]")(lambda a: a + a)
    assert pretty(program) == str(program)


def test_printing_imports_no_parser_and_reading_imports_no_jax():
    script = (
        "import sys, eqsat, eqsat.formats.eqs; assert 'lark' not in sys.modules;"
        "eqsat.load('eqsat 1 def f() { return }'); assert 'jaxlib' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
