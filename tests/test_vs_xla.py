import json
from pathlib import Path

import pytest

import eqsat
from eqsat.api.vs_xla import compiled
from eqsat.cli import main
from eqsat.cost import Kernel, Transfer
from eqsat.cost.compiled import Instruction
from eqsat.cost.compiled import work as launched
from eqsat.costmodels import Ring
from eqsat.errors import Unsupported

EXAMPLES = Path(__file__).parent.parent / "examples"
BARE = """
eqsat 1
mesh(x=2, y=4)
def main(a: f32[64, 32], b: f32[32, 16]) {
  return all_gather(reduce_scatter(a @ b, axes=y, dim=0), axes=x, dim=1)
}
"""


def work(**computations):
    """Instructions are (name, opcode, operands, text)."""
    bodies = {k: [Instruction(*x) for x in body] for k, body in computations.items()}
    return launched(bodies, "main", eqsat.Mesh.of(x=2, y=4), Ring())


def test_the_report_gives_both_programs_after_xla(capsys):
    assert main(["optimize", str(EXAMPLES / "lora_row.eqs"), "--vs-xla", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    after_xla = report["vs_xla"]
    assert after_xla["target"].startswith("8 x ")
    assert after_xla["before"].keys() == report["before"].keys()
    assert after_xla["before"]["wire_bytes"] == 256 * (512 + 16) * 4 * 2 * 7 // 8
    assert after_xla["after"]["wire_bytes"] == report["after"]["wire_bytes"]


def test_a_program_without_shardings_compiles_with_its_groups():
    cost = compiled(eqsat.load(BARE), Ring()).cost
    assert (cost.collectives, cost.wire_bytes) == (2, 64 * 16 * 4 * 3 // 4 + 16 * 16 * 4)
    assert cost.kernels and cost.peak_bytes


def test_an_unchanged_program_costs_the_same_twice():
    found = eqsat.vs_xla(eqsat.optimize(BARE, rules=[]))
    assert found.before == found.after
    assert "after XLA, compiled for 8 x " in str(found)


def test_a_loop_counts_its_trips_and_an_asynchronous_pair_counts_once():
    start = "%s = (f32[8], f32[16]) all-gather-start(%p), replica_groups={{0,4},{1,5},{2,6},{3,7}}"
    loop = '%w = f32[8] while(%a), condition=%c, body=%b, "known_trip_count":{"n":"5"}'
    found = work(
        b=[
            ("p", "parameter", [], "%p = f32[8]{0} parameter(0)"),
            ("s", "all-gather-start", ["p"], start),
            ("d", "all-gather-done", ["s"], "%d = f32[16]{0} all-gather-done(%s)"),
        ],
        main=[("w", "while", ["a"], loop)],
    )
    assert found == {Transfer(eqsat.ir.AllGather(eqsat.Mesh.of(x=2, y=4)["x"], 0), 64, ("x",)): 5}


def test_a_fusion_is_one_kernel_that_reads_only_the_window_that_it_slices():
    found = work(
        f=[
            ("p", "parameter", [], "%p = bf16[100,8]{1,0} parameter(0)"),
            ("q", "parameter", [], "%q = bf16[8,3]{1,0} parameter(1)"),
            ("s", "slice", ["p"], "%s = bf16[2,8]{1,0} slice(%p), slice={[0:2], [0:8]}"),
            ("d", "dot", ["s", "q"], "%d = f32[2,3]{1,0} dot(%s, %q), lhs_contracting_dims={1}"),
        ],
        main=[("k", "fusion", ["a", "b"], "%k = f32[2,3]{1,0} fusion(%a, %b), calls=%f")],
    )
    assert found == {Kernel(2 * 8 * 2 + 8 * 3 * 2 + 2 * 3 * 4, matrix_flops=2 * 2 * 8 * 3): 1}


def test_communication_without_a_price_is_refused():
    with pytest.raises(Unsupported, match="ragged-all-to-all"):
        work(main=[("r", "ragged-all-to-all", [], "%r = f32[8] ragged-all-to-all()")])
