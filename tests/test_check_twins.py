"""Wrong twins that differ only on rare inputs or in small elements, and right ones like them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import eqsat
from eqsat.api.execute import check_as_read

CAUSAL = np.tri(4, 16, dtype=bool)
BOUNDS = np.array([1, 3e5, 9e9, 1] * 4, np.float32)
ONE_RAISED = np.where(np.arange(16) == 5, 2, 1)
BIG_AND_SMALL = np.where(np.arange(16) < 13, 1e9, 1e-9).astype(np.float32)


def program(body):
    """A body takes the blocks of two float tensors and of one of integers, on two ranks."""
    mesh = jax.sharding.AbstractMesh((2,), ("x",))
    spec = jax.P("x")
    arguments = [
        jax.ShapeDtypeStruct((8, 16), dtype, sharding=jax.NamedSharding(mesh, spec))
        for dtype in (np.float32, np.float32, np.int32)
    ]
    f = jax.shard_map(body, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
    return eqsat.load(
        jax.jit(f, keep_unused=True).trace(*arguments).lower(lowering_platforms=("cpu",))
    )


def psum(x):
    return lax.psum(x, "x")


def relu(x):
    return jnp.maximum(x, 0)


def norm(x):
    return jnp.sqrt(psum((x * x).sum()))


def repeat(step, x):
    return lax.fori_loop(0, 3, lambda _, x: step(x), x)


def rare(i):
    """True for one integer in four billion, which no search finds."""
    return (i * 1103515245 + 12345) ^ (i >> 7) == 271828182


def twins(make, first, second):
    return (lambda x, y, i: make(x, y, i, first)), (lambda x, y, i: make(x, y, i, second))


def same(x):
    return x


def clip(bound):
    return lambda x: jnp.clip(x, -bound, bound)


WRONG = {
    "psum under a causal mask": twins(lambda x, y, i, f: jnp.where(CAUSAL, f(x), -1e9), psum, same),
    "psum under an added mask": twins(lambda x, y, i, f: f(x) + ~CAUSAL * -1e30, psum, same),
    "psum under -inf": twins(lambda x, y, i, f: jnp.where(i > 5, f(x), -jnp.inf), psum, same),
    "-inf or NaN as the mask": twins(lambda x, y, i, c: jnp.where(CAUSAL, x, c), -np.inf, np.nan),
    "tiny beside huge": twins(
        lambda x, y, i, f: jnp.where(BIG_AND_SMALL < 1, f(x), x) * BIG_AND_SMALL, psum, same
    ),
    "clip at 50": twins(lambda x, y, i, f: f(x), clip(50), same),
    "clip at 1e4 of a product": twins(lambda x, y, i, f: f(psum(x @ y.T)), clip(1e4), same),
    "clip at 1e4 or 1.001e4": twins(lambda x, y, i, f: f(x / 300 + 2), clip(1e4), clip(1.001e4)),
    "floor at 1e-6": twins(lambda x, y, i, c: jnp.log(jnp.maximum(jnp.exp(x / 9), c)), 1e-6, 1e-7),
    "clamp": twins(lambda x, y, i, c: lax.clamp(-c, x * 1e-6, c), 70.0, 80.0),
    "clip in a loop": twins(lambda x, y, i, f: repeat(lambda x: f(x / 2 + y), x), clip(1e5), same),
    "clip in a branch": twins(
        lambda x, y, i, f: lax.cond(y.sum() > 1e4, f, same, x), clip(1e6), same
    ),
    "a rare branch": twins(lambda x, y, i, f: lax.cond(norm(y) > 1e7, f, same, x), psum, same),
    "clip by the norm": twins(lambda x, y, i, c: x * jnp.minimum(1, c / norm(x)), 1e5, 2e5),
    "zero guard": (lambda x, y, i: jnp.where(x == 0, 0, 1 / x), lambda x, y, i: 1 / x),
    "guard of a sum": twins(
        lambda x, y, i, f: x / f(abs(y).sum()), lambda s: jnp.where(s == 0, 1, s), same
    ),
    "guard of a count": twins(
        lambda x, y, i, f: x / f((i > 0).sum()), lambda n: jnp.maximum(n, 1), same
    ),
    "eps": twins(lambda x, y, i, c: x / (norm(x) + c), 1e-12, 0.0),
    "another eps": twins(lambda x, y, i, c: x * lax.rsqrt((x * x).mean() + c), 1e-20, 1e-24),
    "eps beside one": twins(lambda x, y, i, c: jnp.log(1 + x * x + c), 1e-6, 0.0),
    "relu before sqrt": twins(lambda x, y, i, f: jnp.sqrt(f(x)), relu, same),
    "relu before log": twins(lambda x, y, i, f: 2 * jnp.log(f(x)), relu, same),
    "relu after an offset": twins(lambda x, y, i, f: f(x + 1000), relu, same),
    "relu after exp": twins(lambda x, y, i, f: f(jnp.exp(x / 8) - 1e-9), relu, same),
    "abs before sqrt": twins(lambda x, y, i, f: jnp.sqrt(f(x)), abs, same),
    "abs after an offset": twins(lambda x, y, i, f: f(x - 1e5), abs, jnp.negative),
    "nan_to_num": twins(lambda x, y, i, f: f(x) @ y.T, jnp.nan_to_num, same),
    "infinity guard": twins(lambda x, y, i, f: f(x), lambda x: jnp.where(jnp.isinf(x), 0, x), same),
    "index clamp": twins(lambda x, y, i, n: x.ravel()[jnp.clip(i - 5000, 0, n)], 63, 62),
    "< or <=": twins(
        lambda x, y, i, f: jnp.where(f(x * 3 + 7, 1000), x, y), jnp.less, jnp.less_equal
    ),
    "< or <= at a tenth": twins(lambda x, y, i, f: f(x, 0.1), jnp.less, jnp.less_equal),
    "< or <= of a sum": twins(
        lambda x, y, i, f: x * f(psum(y.sum()), 4096), jnp.less, jnp.less_equal
    ),
    "close thresholds": twins(lambda x, y, i, c: jnp.where(x - y > c, x, y), 700.0, 700.5),
    "integer threshold": twins(lambda x, y, i, n: jnp.where(3 * i + 1 >= n, x, y), 50257, 50258),
    "one token": twins(lambda x, y, i, n: jnp.where(i == n, 0, x), 123456789, 123456790),
    "nested thresholds": twins(
        lambda x, y, i, c: jnp.where(x > 1e4, jnp.where(y < -1e4, c * x, y), x), 2, 3
    ),
    "one threshold of many": twins(lambda x, y, i, c: jnp.minimum(x, BOUNDS * c), 1, ONE_RAISED),
    "another element's test": twins(lambda x, y, i, f: jnp.where(f(x) > 1e4, 0, y), same, jnp.flip),
    "any or all": twins(lambda x, y, i, f: jnp.where(f(x > 1e4), 0, y), jnp.any, jnp.all),
    "softmax without its maximum": twins(
        lambda x, y, i, f: f(x), jax.nn.softmax, lambda x: jnp.exp(x) / jnp.exp(x).sum(1)[:, None]
    ),
    "psum in rows that are all masked": twins(
        lambda x, y, i, f: (jax.nn.softmax(jnp.where(i[:, :1] > 0, x, -1e30)) * f(y)).sum(),
        psum,
        same,
    ),
    "saturation before fp8": twins(
        lambda x, y, i, f: f(x).astype(jnp.float8_e4m3fn), clip(448), same
    ),
    "behind a common relu": twins(lambda x, y, i, c: relu(x - 1e6) * c, 2, 3),
    "what a zero guard gives": twins(lambda x, y, i, c: jnp.where(y == 0, c * x, 1 / y), 0, 1),
    "a clip before another": twins(lambda x, y, i, f: clip(1)(f(x) * y), clip(5e4), same),
    "one finiteness test of two": (
        lambda x, y, i: jnp.where(jnp.isfinite(x).all() & jnp.isfinite(y).all(), x, 0),
        lambda x, y, i: jnp.where(jnp.isfinite(x).all(), x, 0),
    ),
    "one overflow test of two": (
        lambda x, y, i: jnp.where((abs(x) > 100).any() | (abs(y) > 100).any(), 0, x),
        lambda x, y, i: jnp.where((abs(x) > 100).any(), 0, x),
    ),
    "psum of a count": twins(lambda x, y, i, f: jnp.where(f((x > 0).sum()) > 0, y, 0), psum, same),
    "any of a row or of all": twins(
        lambda x, y, i, axis: y * (x != 0).any(axis, keepdims=True), 1, None
    ),
    "any of fewer elements": twins(lambda x, y, i, n: y * (x[:, :n] > 0).any(), 16, 15),
}
# Each takes a tensor and a mask.
WRONG_WITH_A_MASK = {
    "the mean of nothing": [
        lambda x, m, c=c: jnp.where(m.any(), (x * m).sum() / m.sum(), c * x.mean()) for c in (0, 1)
    ],
    "the least count": [lambda x, m, n=n: (x * m).sum() / jnp.maximum(m.sum(), n) for n in (1, 2)],
    "all of fewer rows": [lambda x, m, n=n: m[:n].all() for n in (8, 7)],
    "a full mask": [lambda x, m: jnp.where(m.all(), 0, x), lambda x, m: x],
}
OUT_OF_REACH = {
    "the branches differ": twins(lambda x, y, i, c: jnp.where(rare(i), c, x), 1.0, 2.0),
    "only one has the select": (lambda x, y, i: jnp.where(rare(i), y, x), lambda x, y, i: x),
    "what follows differs": twins(lambda x, y, i, c: x + rare(i) * c, 2.0, 3.0),
    "a region differs": twins(lambda x, y, i, f: lax.cond(rare(i).any(), f, same, x), abs, relu),
    "the conditions differ": twins(lambda x, y, i, n: jnp.where(rare(i + n), y, x), 1, 2),
}


def sums(make):
    return twins(make, lambda x, y: psum(x) + psum(y), lambda x, y: psum(x + y))


RIGHT = {
    "a constant mask": sums(lambda x, y, i, f: jnp.where(CAUSAL, f(x, y), -1e9)),
    "a mask that is all true": twins(
        lambda x, y, i, f: f(x), lambda x: jnp.where(jnp.arange(16) < 99, x, 0), same
    ),
    "a mask by rank": twins(
        lambda x, y, i, f: f(x), lambda x: jnp.where(lax.axis_index("x") < 9, x, 0), same
    ),
    "the same clip": sums(lambda x, y, i, f: jnp.clip(f(x, y), -1e4, 1e4)),
    "a clip spelled otherwise": twins(
        lambda x, y, i, f: f(x @ y.T), clip(1e4), lambda x: lax.clamp(-1e4, x, 1e4)
    ),
    "a branch out of reach in both": sums(lambda x, y, i, f: jnp.where(rare(i), f(y, y), f(x, y))),
    "a region out of reach in both": sums(
        lambda x, y, i, f: lax.cond(rare(i).any(), abs, same, f(x, y))
    ),
    "relu of what is positive": twins(lambda x, y, i, f: f(jnp.exp(x) + y * y), relu, same),
    "a clip in the other order": twins(
        lambda x, y, i, f: f(x), clip(50), lambda x: jnp.maximum(jnp.minimum(x, 50), -50)
    ),
    "a relu in dead code": sums(lambda x, y, i, f: lax.cond(False, relu, same, f(x, y))),
    "a lookup that gives NaN out of bounds": sums(
        lambda x, y, i, f: jnp.take_along_axis(f(x, y), i, 1).sum()
    ),
    "a sigmoid by way of tanh": twins(
        lambda x, y, i, f: f(x), jax.nn.sigmoid, lambda x: 0.5 + 0.5 * jnp.tanh(x / 2)
    ),
    "logsumexp": sums(lambda x, y, i, f: jax.nn.logsumexp(f(x, y), 1)),
    "softplus": sums(lambda x, y, i, f: jax.nn.softplus(f(x, y))),
    "a guarded root": sums(
        lambda x, y, i, f: jnp.where(x > 0, jnp.sqrt(jnp.where(x > 0, x, 1)), f(x, y))
    ),
    "a third": twins(lambda x, y, i, f: f(x) - y, lambda x: x / 3, lambda x: x * (1 / 3)),
    "a mean that cancels": twins(
        lambda x, y, i, f: f(x / 7 - (x / 7).mean()), jnp.sum, lambda x: x.sum(0).sum()
    ),
    "a product moved across a sum": twins(
        lambda x, y, i, f: jnp.tanh(f(x / 3, psum(y).T)),
        lambda x, w: psum(x) @ w,
        lambda x, w: psum(x @ w),
    ),
    "a negated test": twins(
        lambda x, y, i, f: jnp.where(f(i), x, y), lambda i: i > 999, lambda i: ~(i <= 999)
    ),
    "an argmax as an index": twins(
        lambda x, y, i, mode: jnp.take_along_axis(y, x.argmax(1)[:, None], 1, mode=mode),
        "fill",
        "clip",
    ),
}


def blocks(bodies):
    return [program(lambda *xs, body=body: jnp.atleast_1d(body(*xs))) for body in bodies]


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_twin_is_different_in_either_order(name):
    a, b = blocks(WRONG[name])
    for pair in ((a, b), (b, a)):
        verdict = check_as_read(*pair)
        assert verdict.outcome == "different", verdict


@pytest.mark.parametrize("name", OUT_OF_REACH)
def test_a_difference_that_no_input_reaches_cannot_be_told(name):
    verdict = check_as_read(*blocks(OUT_OF_REACH[name]))
    assert verdict.outcome == "cannot tell" and "no input" in verdict.reason, verdict


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_twin_is_equal(name):
    verdict = check_as_read(*blocks(RIGHT[name]))
    assert "sets of inputs agree" in verdict.reason, verdict


def test_a_result_that_rounding_swallows_is_not_equal():
    a, b = blocks(twins(lambda x, y, i, f: f(x), same, lambda x: (x + 1e30) - 1e30))
    assert check_as_read(a, b).reason == "result 0 is not stable under rounding"


def test_a_threshold_inside_a_reducer_that_only_one_has_cannot_be_told():
    def total(x, y, i, f):
        return lax.reduce(x, 0.0, lambda a, b: f(a + b), (1,))

    a, b = blocks(twins(total, lambda s: jnp.where(s == 1234, 0.0, s), same))
    assert check_as_read(a, b).outcome == "cannot tell"


@pytest.mark.parametrize("name", WRONG_WITH_A_MASK)
def test_masks_that_are_empty_or_full_or_nearly_so_tell_twins_apart(name):
    x, mask = (jax.ShapeDtypeStruct((8, 16), dtype) for dtype in (np.float32, np.bool_))
    a, b = (jax.jit(f, keep_unused=True).lower(x, mask) for f in WRONG_WITH_A_MASK[name])
    assert eqsat.check(a, b).outcome == "different"
