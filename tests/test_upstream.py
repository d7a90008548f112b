"""Reading and writing upstream MLIR."""

import re
from pathlib import Path

import numpy as np
import pytest
from llvm_tools import agree, arguments, digest, generic, linalg_ops, mlir_opt, needs_mlir_opt, run

import eqsat
from eqsat import ir
from eqsat.formats.mlir.symbols import Symbols

EXAMPLES = Path(__file__).parent.parent / "examples"
ROW, GRID = "tensor<?xf32>", "shard.grid @g(shape = 2x4)\n"


def function(arguments, body, type, name="f"):
    return f"func.func @{name}({arguments}) -> {type} {{\n{body}\nreturn %r : {type}\n}}\n"


def mapped(result, x, body="%y = math.exp %a : f32", type=ROW, out=None):
    return generic(result, [f"{x}: {type}"], f"{out or x}: {type}", "i->i", body)


CHAIN = function(f"%x: {ROW}", mapped("%e", "%x") + mapped("%r", "%e"), ROW)
GENERIC = """"func.func"() <{function_type = (tensor<4xf32>) -> tensor<4xf32>, sym_name = "f"}> ({
^bb0(%x: tensor<4xf32>):
  %0 = "linalg.negf"(%x, %x) <{operandSegmentSizes = array<i32: 1, 1>}> ({
  ^bb0(%a: f32, %b: f32):
    %y = "arith.negf"(%a) : (f32) -> f32
    "linalg.yield"(%y) : (f32) -> ()
  }) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %1 = "math.exp"(%0) : (tensor<4xf32>) -> tensor<4xf32>
  "func.return"(%1) : (tensor<4xf32>) -> ()
}) : () -> ()
"""


def shapes(text, **options):
    return [list(map(str, x.shape)) for x in eqsat.load(text, **options).main.body.params]


def test_generic_form_needs_no_mlir_opt(monkeypatch):
    monkeypatch.setenv("PATH", "")
    output = str(eqsat.optimize(GENERIC).program)
    assert output.count('"linalg.generic"') == linalg_ops(output) == 1
    assert eqsat.check(GENERIC, output)


def test_custom_syntax_without_mlir_opt_says_how_to_get_it(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(eqsat.EqsatError, match=r"<text>:2:\d+: .*mlir-22-tools.*--mlir-opt"):
        eqsat.load(CHAIN)


def test_an_mlir_opt_that_does_not_exist_is_named():
    with pytest.raises(eqsat.EqsatError, match="nowhere/mlir-opt: no such program"):
        eqsat.load(CHAIN, mlir_opt="nowhere/mlir-opt")


@pytest.mark.parametrize(
    ("equation", "sizes"),
    [
        (lambda a, b: (a, b), ["n0", "n0"]),
        (lambda a, b: (a, 5), ["5", "n0"]),
        (lambda a, b: (a, b * 20), ["20*n0", "n0"]),
        (lambda a, b: (a + 2, b), ["n0", "2+n0"]),
        (lambda a, b: (a * 7, b * 8), ["8*n0", "7*n0"]),
    ],
)
def test_an_equation_between_sizes_is_solved_in_whole_numbers(equation, sizes):
    symbols = Symbols({})

    def read():
        found = [symbols.size(key, given=True) for key in "ab"]
        symbols.equate(*equation(*found))
        return found

    assert list(map(str, symbols.settle(read))) == sizes


@needs_mlir_opt
class TestCustomSyntax:
    def test_an_error_has_its_place_in_the_file(self):
        with pytest.raises(eqsat.EqsatError, match=r"^<text>:5:\d+: .*math.nothing"):
            eqsat.load(CHAIN.replace("math.exp", "math.nothing"))

    def test_a_module_with_nothing_to_gain_comes_back_byte_for_byte(self):
        text = "// note\n" + function(f"%x:  {ROW}", mapped("%r", "%x"), ROW)
        assert str(eqsat.optimize(text).program) == text

    def test_each_function_is_optimized_and_one_with_branches_is_kept(self):
        branches = "func.func @h(%x: f32) -> f32 {\ncf.br ^next\n^next:\nreturn %x : f32\n}\n"
        text = CHAIN + CHAIN.replace("@f", "@g") + branches
        result = eqsat.optimize(text)
        assert linalg_ops(str(result.program)) == 2 and "cf.br" in str(result.program)
        assert "@h is left as it is: it has several blocks" in str(result)
        assert eqsat.check(text, str(result.program))

    def test_sizes_are_equal_only_where_an_op_says_so(self):
        text = function(f"%x: {ROW}, %z: {ROW}, %w: {ROW}", mapped("%r", "%x", out="%w"), ROW)
        assert shapes(text) == [["n0"], ["n1"], ["n0"]]
        assert eqsat.load(text, dims={"n1": 3}).main.body.params[1].type.concrete == (3,)

    def test_an_op_that_may_not_run_says_nothing_about_sizes(self):
        body = f"""%r = scf.if %c -> {ROW} {{ {mapped("%e", "%x", out="%w")} scf.yield %e : {ROW} }}
            else {{ scf.yield %x : {ROW} }}"""
        assert shapes(function(f"%x: {ROW}, %w: {ROW}, %c: i1", body, ROW)) == [["n0"], ["n1"], []]

    def test_an_assertion_about_sizes_survives_the_ops_that_rely_on_it(self):
        body = f"""%c0 = arith.constant 0 : index
            %m = tensor.dim %x, %c0 : {ROW}
            %n = tensor.dim %w, %c0 : {ROW}
            %same = arith.cmpi eq, %m, %n : index
            cf.assert %same, "sizes differ"
            %new = tensor.empty(%n) : {ROW}
            {mapped("%e", "%x", out="%new")} {mapped("%r", "%e")}"""
        text = function(f"%x: {ROW}, %w: {ROW}", body, ROW)
        output = str(eqsat.optimize(text).program)
        guard = output.partition("cf.assert")[0]
        assert "dim %arg0" in guard and "dim %arg1" in guard and linalg_ops(output) == 1
        assert eqsat.check(text, output)

    def test_a_producer_fuses_into_a_loop_that_only_asserts(self):
        body = f"""{mapped("%e", "%x")}
            linalg.generic {{indexing_maps = [affine_map<(i) -> (i)>],
              iterator_types = ["parallel"]}} ins(%e : {ROW}) {{ ^bb0(%a: f32):
              %fine = arith.cmpf ogt, %a, %s : f32
              cf.assert %fine, "not a number"
              linalg.yield
            }}
            %r = tensor.cast %x : {ROW} to {ROW}"""
        text = function(f"%x: {ROW}, %s: f32", body, ROW)
        output = str(eqsat.optimize(text).program)
        assert linalg_ops(output) == 1 and "not a number" in output
        assert eqsat.check(text, output)
        assert not eqsat.check(text, output.replace("ogt", "olt"))

    def test_the_sizes_of_uneven_shards_are_still_summed(self):
        body = f"""%c0 = arith.constant 0 : index
            %n = tensor.dim %x, %c0 : {ROW}
            %t = tensor.from_elements %n : tensor<index>
            %r = shard.all_reduce %t on @g grid_axes = [0] : tensor<index> -> tensor<index>"""
        assert not eqsat.optimize(GRID + function(f"%x: {ROW}", body, "tensor<index>")).changed

    def test_unread_outs_are_dropped(self):
        body = "%c0 = arith.constant 0 : index\n%n = tensor.dim %x, %c0 : tensor<?xf32>\n"
        body += f"%new = tensor.empty(%n) : {ROW}\n"
        texts = (
            function(f"%x: {ROW}", body + mapped("%r", "%x", out=x), ROW) for x in ("%x", "%new")
        )
        assert len({eqsat.load(text).main.body for text in texts}) == 1

    def test_check_tells_a_wrong_kernel(self):
        assert eqsat.check(CHAIN, CHAIN.replace("math.exp", "math.tanh", 1)).outcome == "different"
        unknown = [CHAIN.replace("math.exp", name, 1) for name in ("math.erf", "math.tan")]
        assert eqsat.check(*unknown).outcome == "cannot tell"

    def test_what_is_not_modelled_passes_through_and_computes_the_same(self):
        four = "tensor<4xf32>"
        double = "%y = arith.addf %a, %a : f32"
        chain = mapped("%p", "%x", double, four) + mapped(
            "%q", "%p", "%y = math.erf %a : f32", four
        )
        chain = chain.replace("math.erf %a", "arith.maxnumf %a, %s")
        loop = f"""%c0 = arith.constant 0 : index
            %c1 = arith.constant 1 : index
            %r = scf.for %i = %c0 to %n step %c1 iter_args(%t = %q) -> {four} {{
              %u = tensor.insert %s into %t[%c1] : {four}
              %v = arith.addf %u, %q : {four}
              scf.yield %v : {four}
            }}"""
        memory = f"""%m = memref.alloca() : memref<f32>
            %c0 = arith.constant 0 : index
            %first = tensor.extract %q[%c0] : {four}
            memref.store %s, %m[] : memref<f32>
            %big = arith.cmpf ogt, %first, %s : f32
            scf.if %big {{ memref.store %first, %m[] : memref<f32> }}
            %got = memref.load %m[] : memref<f32>
            {mapped("%r", "%q", "%y = arith.mulf %a, %got : f32", four)}"""
        reverse = mapped("%r", "%q", double, four).replace("-> (i)>,", "-> (3 - i)>,")
        sized = f"""%c0 = arith.constant 0 : index
            %first = tensor.extract %q[%c0] : {four}
            %whole = arith.fptosi %first : f32 to i32
            %count = arith.index_cast %whole : i32 to index
            %new = tensor.empty(%count) : {ROW}
            %filled = linalg.fill ins(%s : f32) outs(%new : {ROW}) -> {ROW}
            {mapped("%r", "%filled", double)}"""
        arguments = f"%x: {four}, %s: f32, %n: index"
        texts = [function(arguments, chain + rest, four) for rest in (loop, memory, reverse)]
        texts.append(function(arguments, chain + sized, ROW))
        for text, output in zip(texts, agree(texts), strict=True):
            assert linalg_ops(output) < linalg_ops(text)
            assert eqsat.check(text, output)

    def test_integer_and_comparison_ops_mean_what_llvm_runs(self):
        binary = "divsi divui remsi remui minsi minui maxsi maxui andi ori xori shli shrsi shrui"
        bodies = [f"%y = arith.{name} %p, %a : i32" for name in binary.split()]
        select = "\n%y = arith.select %t, %a, %p : i32"
        bodies += [
            f"%t = arith.cmpi {p}, %p, %a : i32{select}" for p in ("slt", "ult", "uge", "ne")
        ]
        floats = """%f = arith.sitofp %p : i32 to f32
            %g = math.sqrt %f : f32
            %h = arith.uitofp %a : i32 to f32\n"""
        predicates = ("oge", "one", "ord", "ueq", "ult", "une", "uno")
        bodies += [f"{floats}%t = arith.cmpf {p}, %g, %h : f32{select}" for p in predicates]
        bodies += [
            f"%t = arith.trunci %p : i32 to {narrow}\n%y = arith.{name} %t : {narrow} to i32"
            for narrow in ("i1", "i8")
            for name in ("extsi", "extui")
        ]
        type = "tensor<16xi32>"
        shift = "%k = arith.constant 3 : i32\n%y = arith.subi %a, %k : i32"
        ops = mapped("%d", "%z", shift, type)
        for i, body in enumerate(bodies):
            ins = [f"%x: {type}", f"%d: {type}"]
            ops += generic(f"%r{i}", ins, f"%x: {type}", "i,i->i", body.replace("%p", "%b"))
        names = ", ".join(f"%r{i}" for i in range(len(bodies)))
        types = ", ".join([type] * len(bodies))
        header = f"func.func @f(%x: {type}, %z: {type}) -> ({types})"
        text = f"{header} {{ {ops} return {names} : {types} }}"
        (output,) = agree([text])
        assert linalg_ops(output) < len(bodies) / 4

    def test_no_expansion_into_two_dynamic_sizes_is_introduced(self):
        matrix, add = "tensor<?x?xf32>", "%y = arith.addf %a, %b : f32"
        body = f"""%e = math.exp %x : {matrix}
            %flat = tensor.collapse_shape %e [[0, 1]] : {matrix} into {ROW}
            {generic("%r", [f"%flat: {ROW}", f"%w: {ROW}"], f"%w: {ROW}", "i,i->i", add)}"""
        text = function(f"%x: {matrix}, %w: {ROW}", body, ROW)
        assert "expand_shape" not in str(eqsat.optimize(text).program)
        assert eqsat.optimize(text.replace("?x?", "?x4")).after.kernels == 1

    def test_named_ops_fuse_and_compute_the_same(self):
        square, row = "tensor<4x4xf32>", "tensor<4xf32>"
        body = f"""%t = linalg.transpose ins(%x : {square}) outs(%x : {square}) permutation = [1, 0]
            %m = linalg.matmul ins(%t, %x : {square}, {square}) outs(%x : {square}) -> {square}
            %b = linalg.broadcast ins(%v : {row}) outs(%x : {square}) dimensions = [0]
            %s = linalg.mul ins(%m, %b : {square}, {square}) outs(%x : {square}) -> {square}
            %u = linalg.reduce {{arith.maximumf}} ins(%s : {square}) outs(%v : {row})
              dimensions = [1]
            %r = linalg.matvec ins(%x, %u : {square}, {row}) outs(%v : {row}) -> {row}"""
        (output,) = agree([function(f"%x: {square}, %v: {row}", body, row)])
        assert linalg_ops(output) == 3

    def test_a_reduction_whose_order_matters_stays_opaque(self):
        body = "%p = arith.addf %b, %b : f32\n%y = arith.addf %p, %a : f32"
        ops = "%z = arith.constant dense<0.0> : tensor<f32>\n"
        ops += generic("%r", [f"%x: {ROW}"], "%z: tensor<f32>", "i->", body, "i")
        values = eqsat.load(function(f"%x: {ROW}", ops, "tensor<f32>")).main.body.values
        assert [x.op.spelling for x in values if isinstance(x.op, ir.Opaque)] == ["linalg.generic"]

    @pytest.mark.parametrize(
        ("element", "op", "left"), [("i32", "minsi", 1), ("i32", "minui", 2), ("ui32", "minui", 1)]
    )
    def test_a_minimum_crosses_an_all_reduce_only_with_the_same_sign(self, element, op, left):
        type, bits = f"tensor<65536x{element}>", "tensor<65536xi32>"
        body = "".join(
            f"""%{x}1 = shard.all_reduce %{x} on @g grid_axes = [1] reduction = min
              : {type} -> {type}
            %{x}2 = tensor.bitcast %{x}1 : {type} to {bits}\n"""
            for x in "xy"
        )
        text = GRID + function(
            f"%x: {type}, %y: {type}", f"{body}%r = arith.{op} %x2, %y2 : {bits}", bits
        )
        rules = eqsat.choose_rules(without=["batching"])  # which would hide what crossed
        output = str(eqsat.optimize(text, rules=rules).program)
        assert output.count("shard.all_reduce") == left
        assert eqsat.check(text, output)
        assert eqsat.check(text, str(eqsat.optimize(text).program))

    def test_a_static_axis_is_folded_and_a_dynamic_one_still_queried(self):
        body = "%a, %b = shard.grid_shape @g : index, index\n%r = arith.muli %a, %b : index"
        output = str(
            eqsat.optimize(GRID.replace("2x4", "?x4") + function("", body, "index")).program
        )
        assert "arith.constant 4 : index" in output and "grid_shape @g axes = [0]" in output

    def test_each_rank_has_its_own_index(self):
        body = "%r = shard.process_multi_index on @g axes = [0] : index"
        (held,) = eqsat.run(GRID + function("", body, "index"), [])
        assert np.array_equal(held, [0] * 4 + [1] * 4)

    def test_a_sharded_program_converts_to_upstream_mlir(self):
        program = eqsat.load(EXAMPLES / "row_parallel.eqs")
        text = mlir_opt(str(eqsat.convert(program, "mlir")))
        assert "shard.all_reduce" in text and "linalg.matmul" in text
        assert eqsat.price(text).wire_bytes == eqsat.price(program).wire_bytes

    def test_a_lookup_in_a_part_of_a_table_stays_inside_that_part(self):
        part, whole, at = "tensor<1000000xf32>", "tensor<4000000xf32>", "tensor<8xi64>"
        find = f"%k = arith.index_cast %a : i64 to index\n%y = tensor.extract %w[%k] : {whole}"
        body = f"""%i = shard.all_reduce %j on @g grid_axes = [1] : {at} -> {at}
            %w = shard.all_gather %t on @g grid_axes = [1] gather_axis = 0 : {part} -> {whole}
            %e = tensor.empty() : tensor<8xf32>
            {generic("%r", [f"%i: {at}"], "%e: tensor<8xf32>", "i->i", find)}"""
        result = eqsat.optimize(GRID + function(f"%t: {part}, %j: {at}", body, "tensor<8xf32>"))
        output = str(result.program)
        clamp = r"(%\w+) = arith.maxsi %\w+, %c0 .*\s+(%\w+) = arith.minsi \1, %c999999 "
        assert f"tensor.extract %arg0[{re.search(clamp, output)[2]}]" in output

    def test_a_converted_gather_still_clamps_its_indices(self):
        body = """%far = stablehlo.multiply %i, %i : tensor<4xi32>
            %r = "stablehlo.gather"(%t, %far) {slice_sizes = array<i64: 1>, dimension_numbers =
              #stablehlo.gather<collapsed_slice_dims = [0], start_index_map = [0],
              index_vector_dim = 1>} : (tensor<3xf32>, tensor<4xi32>) -> tensor<4xf32>"""
        program = eqsat.load(
            function("%t: tensor<3xf32>, %i: tensor<4xi32>", body, "tensor<4xf32>")
        )
        (found,) = run([(str(eqsat.convert(program, "mlir")), program.main)])
        assert found == digest(eqsat.run(program, arguments(program.main)))

    def test_work_on_a_view_of_a_memref_stays_before_the_memref_changes(self):
        memref, tensor = "memref<64xf32>", "tensor<64xf32>"
        work = f"""%t = bufferization.to_tensor %m restrict : {memref} to {tensor}
            %e = math.exp %t : {tensor}
            %r = math.tanh %e : {tensor}\n"""
        freed = function(f"%m: {memref}", f"{work}memref.dealloc %m : {memref}", tensor)
        assert str(eqsat.optimize(freed).program) == freed
        stored = f"""func.func @f(%m: {memref}) {{ {work}
            bufferization.materialize_in_destination %r in writable %m : ({tensor}, {memref}) -> ()
            return }}"""
        assert eqsat.optimize(stored).after.kernels < eqsat.price(stored).kernels

    def test_an_undefined_tensor_never_stands_in_for_zeros(self):
        flat = "tensor<64xf32>"
        body = f"""%e = tensor.empty() : tensor<8x8xf32>
            %any = tensor.collapse_shape %e [[0, 1]] : tensor<8x8xf32> into {flat}
            %z = arith.constant 0.0 : f32
            %zeros = linalg.fill ins(%z : f32) outs(%any : {flat}) -> {flat}
            %u = tensor.insert %s into %any[%i] : {flat}
            %v = tensor.insert %s into %zeros[%i] : {flat}"""
        text = f"""func.func @f(%s: f32, %i: index) -> ({flat}, {flat}) {{
            {body}
            return %u, %v : {flat}, {flat} }}"""
        output = str(eqsat.optimize(text).program)
        assert output.count("tensor.insert") == 2 and "0.000000e+00" in output

    @pytest.mark.parametrize("guarded", [False, True])
    def test_a_function_that_only_some_ranks_may_call_keeps_its_collectives(self, guarded):
        def call(name):
            return f"%r = func.call @{name}(%x) : ({ROW}) -> {ROW}"

        summed = f"%r = shard.all_reduce %x on @g grid_axes = [0] : {ROW} -> {ROW}"
        body = f"scf.if %c {{ {call('middle')} }}" if guarded else call("middle")
        text = GRID + function(f"%x: {ROW}", summed, ROW, "inner")
        text += function(f"%x: {ROW}", call("inner"), ROW, "middle")
        text += f"func.func @f(%x: {ROW}, %c: i1) {{ {body}\nreturn }}"
        note = "@inner is left as it is: it may be called on only some ranks"
        assert eqsat.load(text).notes == (note,) * guarded

    def test_false_converts_to_a_positive_zero(self):
        text = function("%x: i1", "%r = arith.sitofp %x : i1 to f32", "f32")
        found = [eqsat.run(text, [np.array(x)])[0] for x in (False, True)]
        assert np.ravel(found).tolist() == [0, -1] and not np.signbit(found[0])

    def test_an_op_without_a_spelling_is_named(self):
        body = "%r = stablehlo.reverse %x, dims = [0] : tensor<4xf32>"
        program = eqsat.load(function("%x: tensor<4xf32>", body, "tensor<4xf32>"))
        with pytest.raises(eqsat.EqsatError, match="reverse has no spelling"):
            str(eqsat.convert(program, "mlir"))
