"""A fault of the reader or of a partitioner shows, because XLA runs the text that was given."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import eqsat
from eqsat.api.check_result import check_result
from eqsat.api.execute import check_as_read

MESH = jax.sharding.AbstractMesh((2,), ("x",))
X = jax.ShapeDtypeStruct((8, 16), np.float32, sharding=jax.NamedSharding(MESH, jax.P("x")))
X_VALUES = np.arange(128, dtype=np.float32).reshape(8, 16)


def lowered(function):
    return eqsat.load(jax.jit(function).trace(X).lower(lowering_platforms=("cpu",)))


def manual(body):
    return lowered(jax.shard_map(body, mesh=MESH, in_specs=jax.P("x"), out_specs=jax.P("x")))


def per_device(factor, format):
    text = f"""eqsat 1
    mesh(x=2)
    def main(x: f32[4]) {{ return all_reduce(x * {factor}, axes=x) }}"""
    return eqsat.load(str(eqsat.convert(text, format)))


def misread(program, wrong):
    """The text of ``program``, from which eqsat has read the function of ``wrong``."""
    frame = program.frame
    if frame.format == "hlo":
        frame = replace(frame, inner=replace(frame.inner, read=wrong.functions))
    else:
        frame = replace(frame, read=wrong.functions)
    return replace(program, functions=wrong.functions, frame=frame)


PROGRAMS = {
    "global": lambda factor: lowered(lambda x: (x * factor).sum(0)),
    "shard_map": lambda factor: manual(lambda x: x + lax.psum(x * factor, "x")),
    "per device": lambda factor: per_device(factor, "stablehlo"),
    "HLO": lambda factor: per_device(factor, "hlo"),
}


@pytest.mark.parametrize("kind", PROGRAMS)
def test_a_wrong_reading_is_a_difference(kind):
    wrong = PROGRAMS[kind](3)
    given = misread(PROGRAMS[kind](2), wrong)
    assert check_as_read(given, wrong)
    assert str(eqsat.check(given, wrong)).startswith("different: on XLA, result 0")


def test_xla_runs_the_text_and_not_what_was_read():
    given = misread(PROGRAMS["global"](2), PROGRAMS["global"](3))
    (total,) = eqsat.run(given, [X_VALUES], backend="xla")
    assert total.tolist() == (2 * X_VALUES).sum(0).tolist()


def test_a_derivation_from_a_wrong_partition_does_not_overrule_the_difference():
    def sums(factor):
        return lowered(lambda x: (x * factor).sum(0) + jnp.tanh(x).sum(0))

    result = eqsat.optimize(replace(misread(sums(2), sums(3)), partitions={}))
    assert result.changed
    assert eqsat.replay(result.input, result.program, result.certificate())
    assert check_result(result, eqsat.load).outcome == "different"


def test_a_global_program_that_is_too_large_to_run_says_what_its_check_trusts(monkeypatch):
    monkeypatch.setattr("eqsat.api.check_result.fits", lambda program: False)
    result = eqsat.optimize(lowered(lambda x: (x * 2).sum(0) + jnp.tanh(x).sum(0)))
    verdict = check_result(result, eqsat.load)
    assert verdict and verdict.reason.endswith("taking the partition on trust")


def test_rounding_in_a_narrow_type_is_no_difference_on_xla():
    def product(x, total):
        x = x.astype(jnp.bfloat16)
        return jnp.tanh(total(x, x * x)) * x

    a = manual(lambda x: product(x, lambda x, y: lax.psum(x, "x") + lax.psum(y, "x")))
    b = manual(lambda x: product(x, lambda x, y: lax.psum(x + y, "x")))
    assert eqsat.check(a, b).reason.endswith("so do the files as written, on XLA")


def test_the_ops_that_only_a_partition_holds_are_run():
    def largest(function):
        return lowered(lambda x: lax.top_k(jnp.sinh(function(x)), 2)[0])

    assert eqsat.check(largest(lambda x: x + x), largest(lambda x: x * 2))
    verdict = check_as_read(largest(lambda x: jnp.clip(x, -50, 50)), largest(lambda x: x))
    assert verdict.outcome == "different"
