import copy
import functools
import gc
import pickle
import re
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax
from jax.experimental import checkify
from jax.experimental.custom_partitioning import custom_partitioning

import eqsat
from eqsat.api.jit import rewriter

pytestmark = pytest.mark.filterwarnings("error")
MESH = jax.sharding.Mesh(np.reshape(jax.devices(), (2, 4)), ("data", "model"))
SPECS = P("data", "model"), P("model"), P("model")
jit = functools.partial(eqsat.jit, cost="bytes")


def arrays(mesh=MESH, rows=8):
    random = np.random.default_rng(0)
    shapes = (rows, 16), (16, 12), (16, 12)
    return [
        jax.device_put(random.normal(size=shape).astype("f4"), jax.NamedSharding(mesh, spec))
        for shape, spec in zip(shapes, SPECS, strict=True)
    ]


def branches(x, a, b):
    return lax.psum(x @ a, "model") + 3 * lax.psum(jnp.tanh(x) @ b, "model")


manual = jax.shard_map(branches, mesh=MESH, in_specs=SPECS, out_specs=P("data"))


def automatic(x, a, b):
    return x @ a + 3 * (jnp.tanh(x) @ b)


def all_reduces(lowered):
    return len(re.findall(r"stablehlo\.all_reduce", lowered.as_text()))


def assert_same(got, wanted):
    assert jax.tree.structure(got) == jax.tree.structure(wanted)
    for x, y in zip(jax.tree.leaves(got), jax.tree.leaves(wanted), strict=True):
        assert jax.typeof(x) == jax.typeof(y)
        assert x.sharding.is_equivalent_to(y.sharding, x.ndim)
        np.testing.assert_allclose(x, y, atol=1e-4 * np.abs(y).max())


@pytest.mark.parametrize("function", [manual, automatic])
def test_it_computes_what_jax_jit_does_with_one_all_reduce_fewer(function):
    fast = jit(function)
    assert_same(fast(*arrays()), jax.jit(function)(*arrays()))
    assert all_reduces(fast.lower(*arrays())) == 1
    report = fast.report(*arrays())
    assert 2 * report.after.wire_bytes == report.before.wire_bytes


def test_the_optimized_module_is_what_runs(monkeypatch):
    def tampered(program, **options):
        return eqsat.optimize(str(program).replace("hlo.tanh", "hlo.sine"), **options)

    monkeypatch.setattr(rewriter, "optimize", tampered)
    x, a, b = arrays()
    fast, wanted = jit(manual), x @ a + 3 * (jnp.sin(x) @ b)
    for run in (fast, fast, jax.jit(lambda *args: fast(*args)), fast.lower(x, a, b).compile()):
        np.testing.assert_allclose(run(x, a, b), wanted, rtol=1e-4, atol=1e-4)
    assert not np.allclose(jax.jit(manual)(x, a, b), wanted, atol=1)


def test_pytrees_keywords_static_and_unused_arguments_work():
    def function(tree, mode, unused, *, scale=1, name=None):
        return {name: (scale * manual(*tree["args"]), None), "n": len(mode)}

    options = {"static_argnums": 1, "static_argnames": ("mode", "name")}
    fast, plain = jit(function, **options), jax.jit(function, **options)
    for mode, scale in (("a", 2.0), ("bcd", 2), ("a", np.float32(5)), ("a", 3.0)):
        call = {"args": arrays()}, mode, np.ones(3)
        assert_same(*(f(*call, scale=scale, name="y") for f in (fast, plain)))


def test_in_and_out_shardings_bind():
    options = {
        "in_shardings": [jax.NamedSharding(MESH, spec) for spec in SPECS],
        "out_shardings": jax.NamedSharding(MESH, P(None, "model")),
    }
    host = list(map(np.asarray, arrays()))
    assert_same(jit(automatic, **options)(*host), jax.jit(automatic, **options)(*host))
    assert jit(automatic, **options).report(*host).changed


def test_a_donated_buffer_holds_the_result():
    def step(total, *args):
        return total + automatic(*args)

    fast, total = jit(step, donate_argnames="total"), manual(*arrays())
    assert fast.report(total, *arrays()).changed
    for _ in range(2):  # the second goes through C++
        place, old = total.addressable_data(0).unsafe_buffer_pointer(), total
        total = fast(total, *arrays())
        assert old.is_deleted()
        assert total.addressable_data(0).unsafe_buffer_pointer() == place
    assert_same(total, 3 * manual(*arrays()))


def test_each_signature_is_searched_once_and_a_repeat_runs_no_python(searches):
    fast, args = jit(manual), arrays()
    for rows in (8, 16, 8, 16):
        fast(*arrays(rows=rows))
    assert len(searches) == 2
    entered = []
    sys.setprofile(lambda frame, event, _: event == "call" and entered.append(frame.f_code.co_name))
    try:
        fast(*args)
    finally:
        sys.setprofile(None)
    assert entered == []


def test_it_decorates_functions_and_methods_with_or_without_arguments():
    class Layer:
        @eqsat.jit(static_argnums=0, numerics="exact")
        def apply(self, *args):
            return manual(*args)

    @eqsat.jit
    def double(x):
        """Twice."""
        return 2 * x

    assert_same(Layer().apply(*arrays()), manual(*arrays()))
    assert (double(4), double.__name__, double.__doc__) == (8, "double", "Twice.")
    assert double.eval_shape(np.ones(3, "f4")).shape == (3,)


def test_bad_options_are_errors_at_once():
    with pytest.raises(eqsat.EqsatError, match="numerics"):
        eqsat.jit(manual, numerics="fast")
    with pytest.raises(TypeError, match="efort"):
        eqsat.jit(manual, efort=2)


def test_inside_jax_jit_its_shard_maps_are_optimized():
    fast = jit(lambda *args: jnp.sin(manual(*args)))
    outer = jax.jit(lambda x, a, b: fast(x, a, b) + fast(x, b, a))
    x, a, b = arrays()
    assert_same(outer(x, a, b), jnp.sin(manual(x, a, b)) + jnp.sin(manual(x, b, a)))
    assert all_reduces(jax.jit(lambda *args: fast(*args)).lower(x, a, b)) == 1


def test_inside_jax_jit_a_program_that_xla_partitions_runs_unchanged_with_a_warning():
    fast = jit(automatic)
    with pytest.warns(eqsat.NotOptimizedWarning, match="make eqsat.jit outermost"):
        assert_same(jax.jit(lambda *args: fast(*args))(*arrays()), automatic(*arrays()))


def test_inside_eqsat_jit_it_is_optimized_once_with_its_caller(searches):
    inner = jit(automatic)
    assert_same(jit(lambda *args: -inner(*args))(*arrays()), -automatic(*arrays()))
    assert [result.changed for result in searches] == [True]


def loss_of(function):
    return lambda *args: jnp.sin(function(*args)).sum()


TRANSFORMS = {
    "grad": lambda f: jax.value_and_grad(loss_of(f), (0, 2)),
    "jit of grad": lambda f: jax.jit(jax.grad(loss_of(f), 1)),
    "second derivative": lambda f: jax.grad(loss_of(jax.grad(loss_of(f)))),
    "jvp": lambda f: lambda *args: jax.jvp(f, args, args),
    "vmap": lambda f: lambda x, a, b: jax.vmap(f, (1, None, None))(jnp.stack([x, -x], 1), a, b),
    "remat": lambda f: jax.grad(loss_of(jax.checkpoint(f))),
    "checkify": lambda f: lambda *args: checkify.checkify(f, checkify.index_checks)(*args)[1],
    "scan": lambda f: lambda *args: lax.scan(lambda c, _: (c, f(*args)), 0, length=2)[1],
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_under_a_transformation_it_agrees_with_jax_jit_and_is_still_optimized(name, searches):
    transform = TRANSFORMS[name]
    assert_same(transform(jit(manual))(*arrays()), transform(jax.jit(manual))(*arrays()))
    assert any(result.changed for result in searches)


def test_grad_takes_custom_rules_closures_integers_and_results_that_it_ignores(searches):
    halved = jax.custom_vjp(lambda x: x)
    halved.defvjp(lambda x: (x, None), lambda _, g: (g / 2,))

    def function(x, a, b, n):
        y = halved(automatic(x, a, b))
        return (y * n).sum(), (jnp.sqrt(y * 0), y.argmax())  # the root's derivative is infinite

    fast, (x, a, b) = jit(function), arrays()
    wanted = jax.grad(function, has_aux=True)(x, a, b, 3)
    assert_same(jax.grad(fast, has_aux=True)(x, a, b, 3), wanted)
    count = len(searches)
    jax.grad(fast, has_aux=True)(x, a, b, 4)
    assert len(searches) == count
    closed = jax.grad(lambda x: jit(lambda n: function(x, a, b, n)[0])(3))
    assert_same(closed(x), wanted[0])


def test_explicit_meshes_keys_scans_and_remat_work():
    mesh = jax.make_mesh((2, 4), ("data", "model"), (jax.sharding.AxisType.Explicit,) * 2)

    @jax.checkpoint
    def layer(x, a, b):
        return sum(jnp.dot(h, w, out_sharding=P("data")) for h, w in ((x, a), (jnp.tanh(x), b)))

    def function(key, x, a, b):
        def step(key, _):
            key, used = jax.random.split(key)
            return key, jax.value_and_grad(loss_of(layer))(x * jax.random.uniform(used), a, b)

        return lax.scan(step, key, length=2)

    with jax.set_mesh(mesh):
        args, fast = (jax.random.key(0), *arrays(mesh)), jit(function)
        (key, got), (wanted_key, wanted) = fast(*args), jax.jit(function)(*args)
        assert_same(got, wanted)
        assert key == wanted_key == fast(*args)[0]
        assert fast.report(*args).changed


def test_effects_happen_once_a_call(searches):
    seen = []

    def function(*args):
        jax.debug.callback(seen.append, 1)
        return manual(*args)

    fast = jit(function)
    for _ in range(3):
        assert_same(fast(*arrays()), manual(*arrays()))
    jax.effects_barrier()
    assert len(seen) == 3
    assert [result.changed for result in searches] == [True]


def test_a_failed_search_runs_unchanged_with_one_warning_that_says_why():
    fast = jit(manual, memory_limit=1)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        for _ in range(2):
            assert_same(fast(*arrays()), manual(*arrays()))
            assert all_reduces(fast.lower(*arrays())) == 2
    assert [warning.category for warning in said] == [eqsat.NotOptimizedWarning]
    assert "no program that fits" in str(said[0].message)


@pytest.mark.parametrize("name", ["grad", "jit of grad"])
def test_a_failed_search_under_a_transformation_warns_once(name):
    transformed = TRANSFORMS[name](jit(manual, memory_limit=1))
    with pytest.warns(eqsat.NotOptimizedWarning) as said:
        for _ in range(2):
            assert_same(transformed(*arrays()), TRANSFORMS[name](jax.jit(manual))(*arrays()))
    assert len(said) == 1


def test_each_reason_gets_its_warning_and_an_error_is_raised_each_time():
    fast = jit(automatic, memory_limit=1)
    with pytest.warns(eqsat.NotOptimizedWarning, match="outermost"):
        jax.jit(lambda *args: fast(*args))(*arrays())
    for _ in range(2):
        with pytest.raises(eqsat.NotOptimizedWarning, match="no program that fits"):
            fast(*arrays())


@pytest.mark.parametrize("problem", [ChildProcessError("killed"), MemoryError()], ids=repr)
def test_a_search_that_the_machine_stops_is_an_error_only_among_several_hosts(problem, monkeypatch):
    def optimize(program, **options):
        raise problem

    alone, among_others = jit(manual), jit(manual)
    monkeypatch.setattr(rewriter, "optimize", optimize)
    with pytest.warns(eqsat.NotOptimizedWarning, match="killed|memory"):
        assert_same(alone(*arrays()), manual(*arrays()))
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    with pytest.raises(type(problem)):
        among_others(*arrays())


def test_inside_shard_map_it_runs_unchanged_with_a_warning():
    outer = jax.shard_map(jit(branches), mesh=MESH, in_specs=SPECS, out_specs=P("data"))
    with pytest.warns(eqsat.NotOptimizedWarning, match="inside shard_map"):
        assert_same(jax.jit(outer)(*arrays()), manual(*arrays()))


def test_jax_jit_of_the_same_function_is_left_alone():
    for wrap, count in ((jit, 1), (jax.jit, 2), (jit, 1)):
        assert all_reduces(jax.jit(wrap(manual)).lower(*arrays())) == count


def test_writes_to_refs_arrive_from_the_optimized_module(searches):
    given, closed = jax.new_ref(manual(*arrays())), jax.new_ref(manual(*arrays()))

    @jit
    def accumulate(ref, *args):
        y = manual(*args)
        ref[...] += y
        closed[...] -= 2 * y

    for _ in range(2):
        accumulate(given, *arrays())
    assert_same((given[...], closed[...]), (3 * manual(*arrays()), -3 * manual(*arrays())))
    assert [result.changed for result in searches] == [True]


@pytest.mark.parametrize("transform", [lambda f: f, jax.vmap], ids=["called", "vmap"])
def test_debug_nans_names_the_op_on_a_first_call_and_on_a_repeat(transform):
    logarithm, x = transform(jit(lambda x: lax.log(x) + 1)), jnp.ones(2)
    with jax.debug_nans(True):
        for _ in range(2):
            with pytest.raises(FloatingPointError, match="encountered in log"):
                logarithm(-x)
            assert logarithm(x)[0] == 1


def test_disable_jit_runs_the_python_function():
    with jax.disable_jit():
        assert jax.grad(jit(lambda x: x * x if x > 0 else x))(3.0) == 6


def test_clear_cache_makes_it_trace_again():
    traces = []
    fast = jit(lambda x: traces.append(x) or x)
    assert (fast(1), fast(2), len(traces)) == (1, 2, 1)
    fast.clear_cache()
    assert (fast(3), len(traces)) == (3, 2)


def test_a_search_on_one_thread_is_explained_and_freed_on_another(monkeypatch):
    unraisable, fast = [], jit(manual)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(fast, *arrays()).result()
        result = pool.submit(fast.report, *arrays()).result()
    assert result.steps
    monkeypatch.setattr(sys, "unraisablehook", unraisable.append)
    del fast, result
    gc.collect()
    assert not unraisable


def test_an_op_that_a_callback_partitions_is_left_to_xla():
    double = custom_partitioning(lambda x: 2 * x)
    double.def_partition(
        partition=lambda mesh, args, _: (mesh, double.fun, args[0].sharding, (args[0].sharding,)),
        sharding_rule="i j -> i j",
    )
    with pytest.warns(eqsat.NotOptimizedWarning, match="callbacks"):
        compiled = jit(lambda *args: double(automatic(*args))).lower(*arrays()).compile()
    assert_same(compiled(*arrays()), 2 * automatic(*arrays()))


def test_a_copy_keeps_the_options():
    assert copy.deepcopy(jit(lambda text: len(text), static_argnums=0))("abc") == 3


def test_the_name_in_a_jaxpr_can_be_pickled():
    (equation,) = jax.make_jaxpr(jit(automatic))(*arrays()).eqns
    assert pickle.loads(pickle.dumps(equation.params["name"])) == "automatic"


def test_it_does_not_import_flax():
    script = "import sys, eqsat; eqsat.jit(abs)(1.0); sys.exit('flax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_export_carries_the_optimized_module():
    exported = jax.export.export(jit(manual))(*arrays())
    assert exported.mlir_module().count("stablehlo.all_reduce") == 1
    assert_same(exported.call(*arrays()), manual(*arrays()))
