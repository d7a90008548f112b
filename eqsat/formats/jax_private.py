"""What ``eqsat.jit`` needs of JAX's private modules. Unlike ``xla``, importing this imports JAX."""

import copy
import inspect
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar, cast

import jax
from jax._src import api_util, config, core, dispatch, dtypes, pjit, stages, tree_util, util
from jax._src.interpreters import batching as batching
from jax._src.interpreters import mlir, pxla
from jax._src.lib.mlir import ir
from jax._src.lib.mlir.dialects import func
from jaxlib import _jax

_SIGNATURES = 4096  # as many as jax.jit keeps
_FAST_PATH = inspect.signature(pjit._get_fastpath_data).parameters  # they differ between versions

F = TypeVar("F", bound=Callable[..., Any])


def per_jaxpr(function: F) -> F:
    """Cache a function whose first argument is a jaxpr, until ``jax.clear_caches``."""
    return cast(F, util.weakref_lru_cache(function))


class Call:
    """One call of a ``jax.jit`` function, traced, with its arguments flattened."""

    def __init__(self, jitted: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self._traced, self.args = pjit._infer_params(jitted._fun, jitted._jit_info, args, kwargs)
        self._params = tuple(self._traced.params.items())
        self.jaxpr = self._traced.params["jaxpr"]

    @property
    def is_traced(self) -> bool:
        """Whether a transformation or another ``jit`` is under way."""
        return not core.trace_state_clean()

    @property
    def is_ordinary(self) -> bool:
        """Whether JAX would hand the arguments straight to an executable."""
        types = (*self.jaxpr.in_avals, *self.jaxpr.out_avals)
        return not config.debug_key_reuse.value and not any(type.is_high for type in types)

    @property
    def signature(self) -> Hashable:
        """All that the executable depends on."""
        return self._params, tuple(map(pjit.convert_to_metaty, self.args))

    def as_jaxpr(self) -> Any:
        """The call itself, with its options, as a function of the flat arguments."""
        return _as_jaxpr(self.jaxpr, self._params)

    def unflatten(self, results: Sequence[Any]) -> Any:
        return jax.tree.unflatten(self._traced.out_tree, results)

    def run(self, compiled: Any) -> tuple[Any, Any]:
        """The results, and what lets C++ repeat the call without Python, if it can."""
        for argument in self.args:
            dispatch.check_arg(argument)
        executable = compiled._executable
        constants = executable.shard_const_args(compiled._params.const_args)
        try:
            results = executable.unsafe_call(*constants, *self.args)
        except dtypes.InvalidInputException as problem:
            raise TypeError(problem) from None
        except api_util.InternalFloatingPointError as found:  # under jax_debug_nans
            raise FloatingPointError(f"invalid value ({found.ty}) encountered in jit") from None
        known = {
            "executable": executable,
            "out_tree": self._traced.out_tree,
            "args_flat": self.args,
            "out_flat": results,
            "effects": self.jaxpr.effects,
            "consts_for_constvars": self.jaxpr.consts,
            "pgle_profiler": None,
            "const_args": constants,
        }
        return self.unflatten(results), pjit._get_fastpath_data(*map(known.get, _FAST_PATH))


@per_jaxpr
def _as_jaxpr(jaxpr: Any, params: tuple[tuple[str, Any], ...]) -> Any:
    return jax.make_jaxpr(lambda *args: pjit.jit_p.bind(*args, **dict(params)))(*jaxpr.in_avals)


def dispatcher(jitted: Any, miss: Callable[..., tuple[Any, Any]]) -> Any:
    """JAX's C++ dispatcher for ``jitted``'s signatures, which calls ``miss`` for each new one."""
    options = jitted._jit_info
    return _jax.pjit(
        pjit.fun_name(jitted._fun),
        jitted._fun,
        lambda *args, **kwargs: (*miss(*args, **kwargs), False),
        options.static_argnums,
        options.static_argnames,
        pxla.JitGlobalCppCacheKeys(),
        tree_util.dispatch_registry,
        pxla.cc_shard_arg,
        _jax.PjitFunctionCache(capacity=_SIGNATURES),
    )


def with_module(lowered: Any, text: str) -> Any:
    """A copy of a ``Lowered`` around another module of the same signature."""
    computation = copy.copy(lowered._lowering)
    computation._hlo = ir.Module.parse(text, mlir.make_ir_context())
    computation._executable = None
    lowered = copy.copy(lowered)
    lowered._lowering = computation
    return lowered


def calls_back(lowered: stages.Lowered) -> bool:
    """Whether the module refers to Python functions, by their place in a list of its own."""
    return bool(lowered._lowering.compile_args["host_callbacks"])


def call_module(context: Any, text: str, operands: Sequence[Any]) -> list[Any]:
    """In a lowering rule, call a module's ``main``. The caller's shardings hold, not its own."""
    outer = context.module_context
    module = ir.Module.parse(text, outer.module.context)
    main = ir.SymbolTable(module.operation)["main"]
    for attributes in {"arg_attrs", "res_attrs"} & set(main.attributes):
        del main.attributes[attributes]
    results = main.type.results
    name = mlir.merge_mlir_modules(outer.module, "eqsat", module, dst_symtab=outer.symbol_table)
    return list(func.CallOp(results, ir.FlatSymbolRefAttr.get(name), operands).results)
