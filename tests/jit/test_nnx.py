"""``eqsat.jit`` in place of ``nnx.jit``."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import P

import eqsat
from eqsat.api.jit import dispatch

if jax.__version_info__ < (0, 12, 2):  # as in CI's oldest environment, which must not skip these
    from flax import nnx
else:  # Flax lags behind the newest JAX
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)

pytestmark = pytest.mark.filterwarnings("error::eqsat.NotOptimizedWarning", "ignore:.*outermost")
MESH = jax.sharding.Mesh(np.reshape(jax.devices(), (2, 4)), ("data", "model"))
fast_jit = functools.partial(eqsat.jit, cost="bytes")


def sharding(*spec):
    return jax.NamedSharding(MESH, P(*spec))


X = jax.device_put(np.random.default_rng(0).normal(size=(64, 16)).astype("f4"), sharding("data"))


class Block(nnx.Module):
    """Its two branches end in all-reduces, of which one can be saved."""

    def __init__(self):
        random = np.random.default_rng(1)

        def weight(shape, *spec):
            values = random.normal(size=shape).astype("f4") / 8
            return nnx.Param(jax.device_put(values, sharding(*spec)))

        self.up = weight((16, 32), None, "model")
        self.left, self.right = weight((32, 16), "model"), weight((32, 16), "model")
        self.norm = nnx.BatchNorm(16, momentum=0.5, rngs=nnx.Rngs(0))

    def __call__(self, x):
        h = self.norm(x) @ self.up[...]
        return jnp.tanh(h) @ self.left[...] + 2 * (jnp.sin(h) @ self.right[...])


class Counter(nnx.Module):
    def __init__(self, **mode):
        self.count = nnx.Variable(jnp.zeros(8), **mode)

    def add(self, amount=1.0):
        self.count[...] += amount
        return self.count[...].sum()

    jitted_add = eqsat.jit(add)


def total(counter):
    return float(counter.count[...].sum())


def added(counter, amount=1.0):
    counter.add(amount)
    return counter


def values(objects):
    def plain(x):
        is_key = jnp.issubdtype(x.dtype, jax.dtypes.prng_key)
        return np.asarray(jax.random.key_data(x) if is_key else x)

    return [plain(x) for x in jax.tree.leaves(nnx.state(objects))]


def train_step(model, optimizer, metrics, rngs, x):
    x *= rngs.uniform((), minval=0.9)
    loss, grads = nnx.value_and_grad(lambda model: ((model(x) - x) ** 2).mean())(model)
    optimizer.update(model, grads)
    metrics.update(values=loss)
    return loss


def test_a_train_step_is_optimized_and_updates_weights_moments_statistics_rngs_and_metrics(
    searches,
):
    def train(jit):
        model, step = Block(), jit(train_step, donate_argnums=(0, 1))
        optimizer = nnx.Optimizer(model, optax.sgd(0.1, momentum=0.9), wrt=nnx.Param)
        objects = model, optimizer, nnx.metrics.Average(), nnx.Rngs(0)
        state = nnx.state(objects)
        layout = jax.tree.map(lambda x: x.sharding if x.committed else sharding(), state)
        nnx.update(objects, jax.device_put(state, layout))
        return [step(*objects, X) for _ in range(5)], objects, step

    losses, objects, step = train(fast_jit)
    wanted_losses, wanted_objects, _ = train(nnx.jit)
    np.testing.assert_allclose(losses, wanted_losses, rtol=1e-4)
    assert losses[-1] < losses[0]
    for got, wanted in zip(values(objects), values(wanted_objects), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)
    assert searches
    assert all(result.changed for result in searches)
    report = step.report(*objects, X)
    assert report.after.wire_bytes < report.before.wire_bytes
    assert objects[1].step[...] == 5


@pytest.mark.parametrize("options", [{}, {"graph": False}, {"graph_updates": False}], ids=str)
@pytest.mark.parametrize("mode", [{}, {"ref": True}], ids=str)
def test_updates_arrive_for_each_kind_of_variable_and_each_mode(mode, options):
    counter, add = Counter(**mode), fast_jit(Counter.add, **options)
    assert [add(counter), add(counter), total(counter)] == [8, 16, 16]


@pytest.mark.skipif(jax.__version_info__ >= (0, 11), reason="hijax variables became immutable")
def test_updates_arrive_for_hijax_variables_which_nnx_jit_refuses():
    counter, add = Counter(hijax=True), fast_jit(Counter.add)
    assert [add(counter), add(counter), total(counter)] == [8, 16, 16]


def test_a_repeated_call_neither_traces_nor_leaves_the_fast_path(monkeypatch):
    counter, add = Counter(), fast_jit(Counter.add)
    add(counter)
    monkeypatch.delattr(dispatch, "Call")
    assert (add(counter), add._cache_size()) == (16, 1)


def test_keywords_static_arguments_containers_bare_variables_and_methods_work():
    @fast_jit(static_argnames="times", compiler_options={"xla_embed_ir_in_executable": True})
    def add(tree, times, *, counter):
        tree["variable"][...] += times
        return sum(counter.add() for _ in range(times))

    counter, variable = Counter(), nnx.Variable(jnp.zeros(()))
    assert add({"variable": variable}, 2, counter=counter) == 24
    assert counter.jitted_add(amount=2.0) == 32
    assert (total(counter), variable[...]) == (32, 2)


def test_shared_objects_stay_shared_and_new_attributes_and_cycles_arrive():
    @fast_jit
    def change(a, b):
        a.add()
        b.add()
        a.extra = nnx.Variable(b.count[...])
        return a

    counter = Counter()
    counter.itself = nnx.data(counter)
    assert change(counter, counter) is counter
    assert total(counter) == counter.extra[...].sum() == 16


def test_a_module_that_is_made_inside_keeps_its_tied_weights():
    @fast_jit
    def make(amount):
        first, second = Counter(), Counter()
        second.count = first.count
        first.add(amount)
        return first, second

    for amount in (1.0, 2.0):
        first, second = make(amount)
        assert first.count is second.count
        assert total(second) == 8 * amount


def test_a_function_takes_arrays_and_objects_in_any_order():
    @fast_jit
    def add(x):
        x = x if isinstance(x, nnx.Variable) else nnx.Variable(x)
        x[...] += 1
        return x[...]

    variable = nnx.Variable(jnp.zeros(()))
    assert [add(x) for x in (0.0, 0.0, variable, 0.0, variable)] == [1, 1, 1, 1, 2]


def test_state_sharding_binds():
    layout = nnx.StateSharding({...: sharding("model")})
    counter = Counter()
    fast_jit(Counter.add, in_shardings=(layout,))(counter)
    made = fast_jit(lambda: Counter(), out_shardings=layout)()
    assert total(counter) == 8
    assert counter.count[...].sharding == made.count[...].sharding == sharding("model")


def test_a_lowered_step_is_optimized_and_updates_only_when_it_runs():
    model, forward = Block(), fast_jit(Block.__call__)
    lowered = forward.lower(model, X)
    assert "stablehlo.all_reduce" in lowered.as_text()
    assert forward.eval_shape(model, X).shape == X.shape
    assert not model.norm.mean[...].any()
    np.testing.assert_allclose(lowered.compile()(model, X), Block()(X), atol=1e-4)
    np.testing.assert_allclose(model.norm.mean[...], X.mean(0) / 2, atol=1e-5)


AROUND = {
    "jit": nnx.jit,
    "eqsat.jit": fast_jit,
    "remat": nnx.remat,
    "grad": lambda f: nnx.grad(f, argnums=1),
    "vmap": lambda f: lambda c, x: nnx.vmap(f, in_axes=(0, None))(c, x),
    "scan": lambda f: (
        lambda c, x: nnx.scan(lambda c, x: (c, f(c, x)), length=2)(c, jnp.stack([x, x]))[1]
    ),
    "cached_partial": lambda f: lambda c, x: nnx.cached_partial(f, c)(x),
}


@pytest.mark.parametrize("name", AROUND)
def test_updates_arrive_through_nnx_transformations(name):
    def run(jit):
        counter = Counter()
        return AROUND[name](jit(Counter.add))(counter, 2.0).tolist(), total(counter)

    assert run(fast_jit) == run(nnx.jit)
    assert run(fast_jit)[1] > 0


def test_a_module_that_a_jax_transformation_closes_over_can_be_read_but_not_changed():
    counter = Counter()
    counter.add()
    read = fast_jit(lambda counter, x: (counter.count[...] * x).sum())
    assert jax.grad(lambda x: read(counter, x))(1.0) == 8
    assert total(jax.grad(read)(counter, 2.0)) == 16
    with pytest.raises(eqsat.EqsatError, match="would be lost"):
        jax.grad(counter.jitted_add)(1.0)
    assert total(counter) == 8


def test_in_tree_mode_one_module_is_updated_while_another_is_closed_over():
    counter, frozen = Counter(), added(Counter())
    add = fast_jit(lambda counter, frozen: counter.add(frozen.count[...]), graph=False)
    nnx.jit(lambda counter: add(counter, frozen))(counter)
    assert total(counter) == 8


def test_with_shardings_in_the_shape_of_a_module_it_is_passed_by_value_as_by_jax_jit():
    counter = Counter()
    layout = jax.tree.map(lambda _: sharding("model"), counter)
    assert total(fast_jit(added, in_shardings=(layout,))(counter)) == 8
    assert total(counter) == 0
    with pytest.raises(eqsat.EqsatError, match="would be lost"):
        fast_jit(Counter.add, in_shardings=(layout,))(counter)


@pytest.mark.parametrize(
    "options",
    [
        {"out_shardings": sharding("model")},
        {"in_shardings": (sharding("model"),)},
        {"in_shardings": [sharding("model")], "out_shardings": sharding("model")},
    ],
    ids=["out", "in", "list"],
)
def test_a_step_for_jax_jit_that_nnx_jit_refuses_returns_its_new_module(options):
    step = fast_jit(added, **options)
    for run in (step, fast_jit(added, **options).lower(Counter()).compile()):
        counter = run(run(Counter()))
        assert total(counter) == 16
        assert counter.count[...].sharding == sharding("model")


def test_an_error_in_the_function_is_raised_once_and_later_updates_still_arrive():
    traces = []

    @fast_jit
    def step(counter, amount):
        traces.append(amount.shape)
        return added(counter, jnp.broadcast_to(amount, 8))

    counter = Counter()
    with pytest.raises(ValueError, match="broadcast"):
        step(counter, jnp.ones(3))
    step(counter, jnp.ones(8))
    assert (traces, total(counter)) == ([(3,), (8,)], 8)


def test_a_bad_argument_to_a_step_that_updates_gets_the_error_of_nnx_jit():
    apart = [jax.device_put(1.0, device) for device in jax.devices()[:2]]
    with pytest.raises(ValueError, match="incompatible devices"):
        fast_jit(lambda counter, a, b: counter.add(a + b))(Counter(), *apart)


def test_a_function_that_makes_a_module_runs_once_and_can_be_exported():
    amounts = iter([1.0, 2.0])
    make = fast_jit(lambda: added(Counter(), next(amounts)))
    assert total(make()) == total(jax.export.export(make)().call()) == 8


def test_a_module_that_is_no_pytree_can_be_made_inside():
    class Loose(nnx.Module, pytree=False):
        def __init__(self):
            self.counters = [added(Counter())]

    assert total(fast_jit(lambda: Loose())().counters[0]) == 8


def test_the_mode_is_that_of_where_the_function_is_decorated():
    grow = fast_jit(lambda counter: setattr(counter, "extra", nnx.Variable(counter.add())))
    counter = Counter()
    with nnx.set_graph_updates(False):
        grow(counter)
    assert counter.extra[...] == 8


def test_a_state_is_passed_by_value_as_by_jax_jit():
    graph, state = nnx.split(Counter())
    add = fast_jit(lambda state: nnx.merge(graph, state).add())
    assert [add(state), add(state)] == [8, 8]


def test_dropped_weights_of_a_state_get_a_warning_and_arrive_with_graph_true():
    def double(state):
        state["weight"][...] *= 2

    state = nnx.State({"weight": nnx.Param(jnp.ones(()))})
    with pytest.warns(UserWarning, match="graph=True"):
        fast_jit(double)(state)
    fast_jit(double, graph=True)(state)
    assert state["weight"][...] == 2


def test_a_function_that_reads_a_module_can_be_exported():
    counter = Counter()
    counter.add()
    exported = jax.export.export(fast_jit(lambda counter: counter.count[...].sum()))(counter)
    assert exported.call(counter) == 8
    with pytest.raises(eqsat.EqsatError, match="would be lost"):
        jax.export.export(fast_jit(Counter.add))(counter)
