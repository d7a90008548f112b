"""A call under ``grad``, ``vmap`` or ``jax.jit``.

It is a primitive around a jaxpr. Each transformation makes new jaxprs and binds the primitive
again, so what is optimized is the derivative or the batched program that finally runs.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from typing import Any, TypeAlias

import jax
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import ad, mlir

from eqsat.api.jit.dispatch import optimizing
from eqsat.api.jit.rewriter import Rewriter
from eqsat.errors import Unsupported
from eqsat.formats import jax_private
from eqsat.formats.jax_private import Call, batching, per_jaxpr

Mask: TypeAlias = tuple[bool, ...]

call_p = Primitive("eqsat_jit")
call_p.multiple_results = True
call_p.def_abstract_eval(lambda *_, jaxpr, rewriter: jaxpr.out_avals)
call_p.def_impl(lambda *args, jaxpr, rewriter: _jitted(jaxpr, rewriter)(*args))


def bind(call: Call, rewriter: Rewriter) -> Any:
    if call.jaxpr.effects or jax.sharding.get_abstract_mesh().manual_axes:
        rewriter.warn("it is inside shard_map, or has effects and is being transformed")
        return call.unflatten(jaxpr_as_fun(call.as_jaxpr())(*call.args))
    return call.unflatten(call_p.bind(*call.args, jaxpr=call.as_jaxpr(), rewriter=rewriter))


@per_jaxpr
def _jitted(jaxpr: Any, rewriter: Rewriter) -> Any:
    return optimizing(jax.jit(jaxpr_as_fun(jaxpr)), rewriter)


def _lower(context: Any, *operands: Any, jaxpr: Any, rewriter: Rewriter) -> Any:
    """Inside ``jax.jit`` the arguments' shardings are not known yet; a ``shard_map``'s are."""

    def rewrite() -> str | None:
        traced = jax.jit(jaxpr_as_fun(jaxpr), keep_unused=True).trace(*context.avals_in)
        platform, *others = context.module_context.platforms
        lowered = traced.lower(lowering_platforms=(platform,))
        if others or jax_private.calls_back(lowered):
            raise Unsupported("inside jax.jit, it has host callbacks or several platforms")
        result = rewriter.result(lowered, regions=True)
        if not result.input.functions:
            raise Unsupported(
                "inside jax.jit only shard_map is optimized; make eqsat.jit outermost"
            )
        return str(result.program) if result.changed else None

    if text := rewriter.attempt(rewrite):
        return jax_private.call_module(context, text, operands)
    return mlir.lower_fun(jaxpr_as_fun(jaxpr), multiple_results=True)(context, *operands)


def _batch(axis: Any, args: Sequence[Any], dims: Sequence[Any], *, jaxpr: Any, **rest: Any) -> Any:
    batched, out_dims = batching.batch_jaxpr2(jaxpr, axis, tuple(dims))
    return call_p.bind(*args, jaxpr=batched, **rest), out_dims


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, jaxpr: Any, **rest: Any) -> Any:
    """A forward call and a linear one, so that reverse mode has only to transpose the second."""
    moving = tuple(type(tangent) is not ad.Zero for tangent in tangents)
    forward, linear, sources = _linearize(jaxpr, moving)
    results = call_p.bind(*primals, jaxpr=forward, **rest)
    known = [*primals, *results]
    residuals = [known[source] for source in sources]
    found = call_p.bind(*residuals, *compress(tangents, moving), jaxpr=linear, **rest)
    zeros = [ad.Zero(type.to_tangent_aval()) for type in jaxpr.out_avals]
    return results[: len(zeros)], _merge(_inexact(jaxpr), found, zeros)


def _transpose(cotangents: Sequence[Any], *args: Any, jaxpr: Any, **rest: Any) -> Any:
    linear = tuple(map(ad.is_undefined_primal, args))
    live = tuple(type(cotangent) is not ad.Zero for cotangent in cotangents)
    known = [x for x, unknown in zip(args, linear, strict=True) if not unknown]
    transposed = _transposed(jaxpr, linear, live)
    found = call_p.bind(*known, *compress(cotangents, live), jaxpr=transposed, **rest)
    return _merge(linear, found, [None] * len(args))


mlir.register_lowering(call_p, _lower)
batching.fancy_primitive_batchers[call_p] = _batch
ad.primitive_jvps[call_p] = _jvp
ad.primitive_transposes[call_p] = _transpose


@per_jaxpr
def _linearize(jaxpr: Any, moving: Mask) -> tuple[Any, Any, list[int]]:
    """The forward and linear jaxprs, and each residual's place in the forward's values."""
    sources: list[int] = []
    types: list[Any] = []
    trees: list[Any] = []

    def forward(*args: Any) -> list[Any]:
        def function(*varied: Any) -> tuple[list[Any], list[Any]]:
            results = jaxpr_as_fun(jaxpr)(*_merge(moving, varied, args))
            return list(compress(results, _inexact(jaxpr))), results

        _, derivative, results = jax.linearize(function, *compress(args, moving), has_aux=True)
        residuals, tree = jax.tree.flatten(derivative)
        trees.append(tree)
        # A residual that is an argument is not returned: that would copy it.
        known = [*args, *results]
        places = {id(x): place for place, x in enumerate(known)}
        for residual in residuals:
            sources.append(places.setdefault(id(residual), len(known)))
            types.append(jax.typeof(residual))
            known += [residual] * (sources[-1] == len(known))
        return known[len(args) :]

    def linear(*args: Any) -> Any:
        return jax.tree.unflatten(trees[0], args[: len(sources)])(*args[len(sources) :])

    first = _trace(forward, jaxpr.in_avals)
    tangents = [type.to_tangent_aval() for type in compress(jaxpr.in_avals, moving)]
    return first, _trace(linear, types + tangents), sources


@per_jaxpr
def _transposed(jaxpr: Any, linear: Mask, live: Mask) -> Any:
    known = [type for type, unknown in zip(jaxpr.in_avals, linear, strict=True) if not unknown]
    fixed = tuple(not unknown for unknown in linear)

    def transposed(*args: Any) -> Any:
        def function(*varied: Any) -> list[Any]:
            operands = _merge(linear, varied, _merge(fixed, args, linear))
            return list(compress(jaxpr_as_fun(jaxpr)(*operands), live))

        backward = jax.linear_transpose(function, *compress(jaxpr.in_avals, linear))
        return backward(list(args[len(known) :]))

    return _trace(transposed, known + [x.to_ct_aval() for x in compress(jaxpr.out_avals, live)])


def _trace(function: Callable[..., Any], types: Iterable[Any]) -> Any:
    return jax.make_jaxpr(function)(*types)


def _inexact(jaxpr: Any) -> Mask:
    return tuple(x.to_tangent_aval().dtype != jax.dtypes.float0 for x in jaxpr.out_avals)


def _merge(mask: Mask, chosen: Iterable[Any], others: Sequence[Any]) -> list[Any]:
    """``others``, with the places in ``mask`` filled from ``chosen`` in turn."""
    supply = iter(chosen)
    return [next(supply) if take else other for take, other in zip(mask, others, strict=True)]
