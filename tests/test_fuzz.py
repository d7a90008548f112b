import os
import signal
from collections import Counter

import jax
import numpy as np
import pytest

import eqsat
from eqsat import ir
from eqsat.formats.stablehlo.module import frame_for
from eqsat.rewrite import Equal, Tensor, rule
from fuzzing import ir_trial, jax_trial, oracle, supervisor
from fuzzing.grammar import random_program
from fuzzing.reference import Rounding
from fuzzing.source import FLOATS, Fidelity, Value
from fuzzing.trial import Outcome


def outcome(kind, seed, **options):
    *_, last = kind.trial(seed, **options)
    return last


@pytest.mark.parametrize(("kind", "seeds"), [(ir_trial, range(45, 57)), (jax_trial, range(30, 38))])
def test_random_programs_keep_their_meaning_under_random_costs(kind, seeds):
    outcomes = {seed: outcome(kind, seed) for seed in seeds}
    assert {seed: found for seed, found in outcomes.items() if found.is_fault} == {}
    kinds = Counter(found.kind for found in outcomes.values())
    assert kinds["rewritten and equal"] >= len(seeds) / 2


def test_a_seed_gives_one_program_and_a_few_seeds_give_every_kind():
    assert str(random_program(7)) == str(random_program(7)) != str(random_program(8))
    traits = Counter(trait for seed in range(100) for trait in random_program(seed).traits)
    for trait in ("global", "shard_map", "x64", "16-bit floats", "8-bit floats", "random keys"):
        assert traits[trait] >= 5


@rule
def sum_of_any_replicas(x: Tensor, axes: ir.Axes) -> Equal:
    """Wrong where ranks differ, and only in floats, which the oracle allows some error."""
    return Equal(ir.all_reduce(x, axes), x * axes.size, when=x.dtype.is_float, exact=False)


@pytest.mark.parametrize("kind", [ir_trial, jax_trial])
def test_the_fuzzer_notices_a_wrong_rule(kind):
    found = (outcome(kind, seed, rules=[sum_of_any_replicas]) for seed in range(1, 50))
    assert any(each.kind == "different" for each in found)


def test_an_internal_error_under_jit_is_a_fault(monkeypatch):
    monkeypatch.setattr("fuzzing.trial.RandomCosts.time", lambda self, work: {}["price"])
    found = outcome(jax_trial, 32)
    assert found.kind == "crashed" and "internal error" in found.detail


@pytest.mark.parametrize(
    ("dtype", "terms", "theirs", "ours", "is_wrong"),
    [
        ("f32", [1e6, 0.01, -1e6], 0.01, 0, False),  # another order
        ("f32", [1, 0.01, -1], 0.01, 0, True),
        ("bf16", [256, 1, -256], 1, 0, False),
        ("bf16", [4, 1, -4], 1, 3, True),
        ("f32", [1, np.nan, 2], np.nan, 3, True),
        ("f32", [1, np.inf, 2], np.inf, np.nan, True),
        ("f16", [6e4, 6e4, -6e4], 6e4, np.inf, False),  # the order decides
        ("f16", [2e4, 2e4, -2e4], 2e4, np.inf, True),
    ],
)
def test_a_sum_may_differ_only_as_its_order_explains(dtype, terms, theirs, ours, is_wrong):
    terms, theirs, ours = (np.array([x], FLOATS[dtype]) for x in (terms, theirs, ours))
    total = jax.jit(lambda number: Rounding(number).sum(dtype, lambda x: x.sum(1), terms))
    value = Value("total", (1,), dtype, Fidelity.ROUNDED)
    with jax.enable_x64(True), np.errstate(invalid="ignore"):
        wrong = oracle.wrong_elements(value, theirs, ours, lambda n: np.asarray(total(n)))
    assert wrong.tolist() == [is_wrong]


def test_moved_floats_keep_every_bit_unless_xla_itself_lost_it():
    moved = np.float32([1e-45, -0.0, -0.0, 1])
    theirs, ours = np.float32([1e-45, -0.0, 0, 1]), np.float32([0, 0, -0.0, 1])
    wrong = oracle.wrong_elements(Value("x", (4,), "f32"), theirs, ours, lambda _: moved)
    assert wrong.tolist() == [True, True, False, False]


def failing_trial(seed):
    yield Outcome("jax.jit fails")
    if seed == 0:
        raise ValueError("no such op")
    yield Outcome("crashed")
    if seed == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    yield Outcome("unchanged")


def test_a_failure_is_put_down_to_its_seed_and_stage_and_the_run_goes_on():
    found = dict(supervisor.outcomes(failing_trial, range(3), jobs=1))
    assert [found[seed].kind for seed in range(3)] == ["jax.jit fails", "crashed", "unchanged"]
    assert "no such op" in found[0].detail and "status -9" in found[1].detail


def test_a_bitwise_reduction_does_not_become_a_collective_that_xla_lacks():
    text = """eqsat 1\nmesh(x=8)\ndef main(x: i32[8, 1048576]) {
        return reduce(all_gather(x, axes=x, dim=0), dims=[0], reducer=%s) }"""
    for reducer, reduces in (("add", True), ("xor", False)):
        body = eqsat.optimize(text % reducer).program.main.body
        assert any(isinstance(x.op, ir.Reducing) for x in body.values) == reduces


def test_exact_numerics_keep_xlas_own_partition(shared):
    program = eqsat.load(shared / "workloads/programs/auto_mesh2d_step.small.mlir")
    assert eqsat.check(program, eqsat.optimize(program, numerics="exact").program, numerics="exact")


def test_a_dynamic_slice_of_a_scalar_is_written_so_that_it_can_be_read():
    (x,) = ir.parameters([ir.Type((), ir.F32)])
    function = ir.Function("main", ir.Mesh(), ir.Block((x,), (ir.DynamicSlice(())(x),)))
    assert eqsat.run(frame_for([function]).write((function,)), [3]) == [3]
