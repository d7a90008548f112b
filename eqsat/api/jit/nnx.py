"""Flax NNX's objects, which a function changes in place.

``nnx.jit`` takes them apart, calls a ``jax.jit`` function, and writes the changes back. eqsat only
replaces that function. It never imports Flax: a user who has such objects has done so.
"""

import functools
import sys
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import jax

from eqsat.api.jit.dispatch import Optimizing
from eqsat.api.jit.primitive import Mark
from eqsat.errors import EqsatError
from eqsat.formats import jax_private

KEYWORDS = "graph", "graph_updates"  # those of nnx.jit that jax.jit lacks


class ReturnsGraph(Exception):
    """A function that was given no objects returns some that ``jax.jit`` would not bring back."""


class Exportable:
    """NNX's ``Traced``, with what ``jax.export`` needs and NNX lacks taken from JAX's.

    ``by_value`` makes JAX's, by tracing the function on copies of the objects.
    """

    def __init__(self, own: Any, by_value: Callable[[], Any]) -> None:
        self._own, self._by_value = own, by_value

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own if hasattr(self._own, name) else self._by_value(), name)

    def lower(self, **options: Any) -> Any:
        is_export = "_private_parameters" in options
        return (self._by_value() if is_export else self._own).lower(**options)


def objects_in(tree: Any) -> list[Any]:
    """The modules, optimizers and variables in a pytree. An ``nnx.State`` is plain data."""
    if (nnx := sys.modules.get("flax.nnx")) is None:
        return []
    return _instances(tree, (nnx.Pytree, nnx.Variable), skipping=(nnx.State, nnx.FlatState))


def can_update(objects: list[Any], options: Mapping[str, Any]) -> bool:
    """Whether ``nnx.jit`` with these options can write its results back to these objects."""
    nnx = sys.modules["flax.nnx"]
    writes_only_changes = any(options.get(keyword) is False for keyword in KEYWORDS)
    nodes = (node for _, node in nnx.iter_graph(objects, graph=True))
    for variable in (node for node in nodes if isinstance(node, nnx.Variable)):
        if isinstance(variable, (nnx.variablelib.HijaxVariable, jax.core.Tracer)):
            return False  # JAX itself carries the changes of a hijax variable
        if writes_only_changes or not jax_private.is_tracing():
            return True  # no need to walk a whole model on each step
        if not variable._can_update:
            return False  # the enclosing transformation closes over it
    return True


def current_modes() -> dict[str, bool]:
    """The defaults of ``KEYWORDS``, which ``nnx.jit`` reads when it decorates a function."""
    if (nnx := sys.modules.get("flax.nnx")) is None:
        return {}
    return {
        "graph": nnx.set_graph_mode.current_value(),
        "graph_updates": nnx.set_graph_updates.current_value(),
    }


def only_nnx_takes(options: Mapping[str, Any]) -> bool:
    """Whether the options have a keyword of NNX's, or an ``nnx.StateSharding``."""
    if (nnx := sys.modules.get("flax.nnx")) is None:
        return False
    named = any(keyword in options for keyword in KEYWORDS)
    return named or bool(_instances(_shardings(options), nnx.StateSharding))


def without_own(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options less those that ``jax.jit`` would refuse."""
    refused = set(KEYWORDS)
    if _instances(_shardings(options), sys.modules["flax.nnx"].StateSharding):
        refused |= {"in_shardings", "out_shardings"}
    return {key: value for key, value in options.items() if key not in refused}


def only_jax_takes(options: Mapping[str, Any]) -> bool:
    """Whether the shardings have the shape of a module or its state."""
    if (nnx := sys.modules.get("flax.nnx")) is None:
        return False
    return bool(_instances(_shardings(options), (nnx.Pytree, nnx.Variable)))


def jit(marked: Callable[..., Any], options: Mapping[str, Any], mark: Mark) -> Any:
    """``nnx.jit`` of a function whose name is ``mark``, optimized."""
    options = dict(options)
    compiler_options = options.pop("compiler_options", None) or {}  # nnx.jit does not take them
    wrapped = sys.modules["flax.nnx"].jit(marked, **options)
    plain = jax_private.with_compiler_options(wrapped.jitted_fn, compiler_options)
    wrapped.jitted_fn = Optimizing(plain, plain.__wrapped__, mark)
    return wrapped


def losing_nothing(marked: Callable[..., Any], options: Mapping[str, Any]) -> Callable[..., Any]:
    """The function for ``jax.jit``, which passes objects in and out as copies.

    While it is traced, it raises or warns if the copying would drop a change or untie weights.
    """

    @functools.wraps(marked)
    def checked(*args: Any, **kwargs: Any) -> Any:
        if (nnx := sys.modules.get("flax.nnx")) is None:
            return marked(*args, **kwargs)
        objects, weights = objects_in((args, kwargs)), _instances((args, kwargs), nnx.Param)
        before = jax.tree.leaves((objects, weights))
        result = marked(*args, **kwargs)
        if not objects and not _form_a_tree(objects_in(result)) and not only_jax_takes(options):
            raise ReturnsGraph
        if _are_lost(objects, before, result):
            raise EqsatError(
                f"{marked.__name__} changes an NNX object, and the change would be lost; "
                "pass the object through the enclosing transformation, "
                "give its shardings as nnx.StateSharding, or return it"
            )
        if _are_lost(weights, before, result):  # jax.jit's users may mean that; nnx.jit's do not
            warnings.warn(
                f"{marked.__name__} changes the weights in its copy of an nnx.State and does not "
                "return them; to change the caller's State, give eqsat.jit graph=True",
                stacklevel=2,
            )
        return result

    return checked


def _form_a_tree(objects: list[Any]) -> bool:
    """Whether the objects are all pytrees, and nothing in them is shared or contains itself."""
    nnx = sys.modules["flax.nnx"]
    if nnx.find_duplicates(objects):
        return False
    return not any(isinstance(leaf, nnx.Pytree) for leaf in jax.tree.leaves(objects))


def _are_lost(objects: list[Any], before: list[Any], result: Any) -> bool:
    """Whether the objects hold a value that they did not hold before, and that is not returned."""
    if not objects:
        return False
    kept = set(map(id, before + jax.tree.leaves(result)))
    return any(id(value) not in kept for value in jax.tree.leaves(objects))


def _shardings(options: Mapping[str, Any]) -> Any:
    return options.get("in_shardings"), options.get("out_shardings")


def _instances(tree: Any, types: Any, skipping: Any = ()) -> list[Any]:
    leaves = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, (types, skipping)))
    return [leaf for leaf in leaves if isinstance(leaf, types)]
