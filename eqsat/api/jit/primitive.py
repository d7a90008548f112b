"""Calls under ``grad``, ``vmap``, ``jax.jit`` or any other transformation.

Such a call is JAX's own ``jit`` primitive, so every transformation treats it as it treats
``jax.jit``. Only its name differs: it is a ``Mark``, which JAX's rules hand on to the calls that
they derive. eqsat steps in when no transformation is left, that is, when the primitive is evaluated
or lowered. Importing this module wraps those two rules; calls without a mark pass through them.
"""

from typing import Any

import jax
from jax.extend.core import jaxprs_in_params
from jax.extend.core.primitives import jit_p
from jax.interpreters import mlir

from eqsat.api.jit import executables
from eqsat.api.jit.rewriter import Rewriter
from eqsat.errors import Unsupported
from eqsat.formats import jax_private
from eqsat.formats.jax_private import Call, per_jaxpr


class Mark(str):
    """The name of a function that ``rewriter`` optimizes."""

    rewriter: Rewriter
    had_shard_map = False  # whether any trace of the whole function had one

    def __reduce__(self) -> tuple[Any, ...]:
        """Whatever pickles a jaxpr's parameters gets the plain name."""
        return str, (str(self),)


@per_jaxpr
def has_shard_map(jaxpr: Any) -> bool:
    return any(
        equation.primitive.name == "shard_map"
        or any(map(has_shard_map, jaxprs_in_params(equation.params)))
        for equation in jaxpr.eqns
    )


def _evaluate(*args: Any, **params: Any) -> Any:
    """Run a call on arrays, such as the forward or the backward pass that ``jax.grad`` derives."""
    if not isinstance(params["name"], Mark):
        return jax_private.jax_impl(*args, **params)

    def miss(*args: Any) -> tuple[Any, Any]:
        call = Call(params, args, jax.tree.structure([0] * len(params["jaxpr"].out_avals)))
        return executables.run(call, call.lower, params["name"].rewriter)

    try:
        return jax_private.primitive_dispatcher(params, miss)(*args)
    except jax_private.InvalidValue as found:
        closed = params["jaxpr"]
        jax_private.rerun_op_by_op(
            found, jax.core.eval_jaxpr, (closed.jaxpr, closed.consts, *args), {}
        )


def _lower(context: Any, *operands: Any, **params: Any) -> Any:
    """Emit a call into the module of an enclosing ``jit``, loop or conditional."""
    mark = params["name"]
    if not isinstance(mark, Mark) or executables.is_enclosed():
        return jax_private.jax_lowering(context, *operands, **params)
    with executables.enclosing():
        key = params["jaxpr"], jax_private.options_of(params), context.module_context.axis_context
        calls = context.module_context.cached_primitive_lowerings
        if key not in calls:
            text = mark.rewriter.attempt(_optimize, context, params)
            calls[key] = jax_private.merge_module(context, text) if text else None
        if call := calls[key]:
            return call(operands)
        return jax_private.jax_lowering(context, *operands, **params)


def _optimize(context: Any, params: dict[str, Any]) -> str | None:
    """The text of the call's optimized module, or None if nothing changes.

    Inside ``jax.jit`` the arguments' shardings are not known yet; a ``shard_map``'s are.
    """
    jaxpr, outer = params["jaxpr"], context.module_context
    if getattr(outer.axis_context, "manual_axes", None):
        raise Unsupported("it is inside shard_map; put eqsat.jit around the shard_map")
    if jaxpr.effects:
        raise Unsupported("it has effects and is inside jax.jit; make eqsat.jit outermost")
    if not has_shard_map(jaxpr):
        if params["name"].had_shard_map:
            return None  # a transformation split the function, and another part has its shard_maps
        raise Unsupported("inside jax.jit only shard_map is optimized; make eqsat.jit outermost")
    if len(outer.platforms) > 1 or context.dim_var_values:
        raise Unsupported("inside jax.jit, it is exported for several platforms or shapes")
    return _optimized_regions(jaxpr, jax_private.options_of(params), outer.platforms[0])


@per_jaxpr
def _optimized_regions(jaxpr: Any, options: tuple[Any, ...], platform: str) -> str | None:
    params = dict(options, jaxpr=jaxpr)
    alone = jax.jit(lambda *args: jit_p.bind(*args, **params), keep_unused=True)
    lowered = alone.trace(*jaxpr.in_avals).lower(lowering_platforms=(platform,))
    computation = jax_private.computation_of(lowered)
    if jax_private.calls_back(computation) or computation.const_args:
        raise Unsupported("inside jax.jit, it has host callbacks or hoisted constants")
    # On one device no sharding is unknown, and JAX writes a shard_map's body inline.
    regions = jax_private.device_count(computation) > 1
    result = params["name"].rewriter.result(computation, regions=regions)
    if not result.input.functions:
        raise Unsupported("inside jax.jit only shard_map is optimized, and none could be read")
    return str(result.program) if result.changed else None


jit_p.def_impl(_evaluate)
mlir.register_lowering(jit_p, _lower, cacheable=False)  # as JAX's rule is: it has its own cache
