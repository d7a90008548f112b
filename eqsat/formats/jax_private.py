"""What ``eqsat.jit`` needs of JAX's private modules. Unlike ``xla``, importing this imports JAX."""

import copy
import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar, cast

import jax
from jax._src import api_util, config, core, dispatch, dtypes, pjit, stages, tree_util, util
from jax._src.interpreters import mlir, pxla
from jax._src.lib.mlir import ir
from jax._src.lib.mlir.dialects import func
from jaxlib import _jax

_SIGNATURES = 4096  # as many as jax.jit keeps
_FAST_PATH = inspect.signature(pjit._get_fastpath_data).parameters  # they differ between versions

F = TypeVar("F", bound=Callable[..., Any])
Computation: TypeAlias = Any  # a lowered module, with all that XLA needs to compile it
Miss: TypeAlias = Callable[..., tuple[Any, Any]]  # gives what ``Call.run`` gives

InvalidValue = api_util.InternalFloatingPointError  # a result fails jax_debug_nans or _infs
rerun_op_by_op = api_util.maybe_recursive_nan_check  # raises an error that names the op
function_name = util.fun_name
jax_impl = pjit._pjit_call_impl
jax_lowering = pjit._pjit_lowering

_primitive_signatures = _jax.PjitFunctionCache(capacity=_SIGNATURES)


def per_jaxpr(function: F) -> F:
    """Cache a function of a jaxpr and more, while the jaxpr lives and JAX's settings hold."""
    return cast(F, util.weakref_lru_cache(function))


def is_tracing() -> bool:
    """Whether a transformation or another ``jit`` is under way."""
    return not core.trace_state_clean()


def dynamic_arguments(jitted: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """The arguments of a ``jax.jit`` function that are not static."""
    places, names = jitted._jit_info.static_argnums, jitted._jit_info.static_argnames
    return [
        *(x for i, x in enumerate(args) if i not in places and i - len(args) not in places),
        *(x for name, x in kwargs.items() if name not in names),
    ]


def with_compiler_options(jitted: Any, options: Mapping[str, Any]) -> Any:
    """A ``jax.jit`` function as if it had been made with these ``compiler_options``."""
    info = jitted._jit_info._replace(compiler_options_kvs=tuple(options.items()))
    return pjit._cpp_pjit(jitted._fun, info)


class Call:
    """One use of JAX's ``jit`` primitive: its parameters, and flat arguments."""

    def __init__(self, params: Mapping[str, Any], args: Sequence[Any], out_tree: Any) -> None:
        self.params, self.args, self._out_tree = params, args, out_tree
        self.jaxpr = params["jaxpr"]

    @classmethod
    def of(cls, jitted: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> "Call":
        """Trace a call of a ``jax.jit`` function."""
        traced, flat = pjit._infer_params(jitted._fun, jitted._jit_info, args, kwargs)
        return cls(traced.params, flat, traced.out_tree)

    @property
    def is_direct(self) -> bool:
        """Whether JAX would hand the arguments straight to an executable."""
        return not (
            is_tracing()
            or config.debug_key_reuse.value
            or config.no_tracing.value
            or any(type.is_high for type in (*self.jaxpr.in_avals, *self.jaxpr.out_avals))
            or any(isinstance(argument, core.Tracer) for argument in self.args)
        )

    @property
    def signature(self) -> Hashable:
        """All that the executable depends on, beside the jaxpr."""
        return options_of(self.params), tuple(map(pjit.convert_to_metaty, self.args))

    def lower(self) -> Computation:
        """Lower the call as the primitive does when it is evaluated."""
        return pjit._resolve_and_lower(
            list(map(pjit.convert_to_metaty, self.args)),
            **self.params,
            lowering_platforms=None,
            lowering_parameters=mlir.LoweringParameters(),
            pgle_profiler=None,
        )

    def run(self, executable: Any, constants: Sequence[Any]) -> tuple[Any, Any]:
        """The results, and what lets C++ repeat the call without Python, if it can."""
        for argument in self.args:
            dispatch.check_arg(argument)
        constants = executable.shard_const_args(constants)
        try:
            results = executable.unsafe_call(*constants, *self.args)
        except dtypes.InvalidInputException as problem:
            raise TypeError(problem) from None
        known = {
            "executable": executable,
            "out_tree": self._out_tree,
            "args_flat": self.args,
            "out_flat": results,
            "effects": self.jaxpr.effects,
            "consts_for_constvars": self.jaxpr.consts,
            "pgle_profiler": None,
            "const_args": constants,
        }
        fast_path = pjit._get_fastpath_data(*map(known.get, _FAST_PATH))
        return jax.tree.unflatten(self._out_tree, results), fast_path


def options_of(params: Mapping[str, Any]) -> tuple[tuple[str, Any], ...]:
    """The ``jit`` primitive's parameters as a cache key that does not keep the jaxpr alive."""
    return tuple(sorted((key, value) for key, value in params.items() if key != "jaxpr"))


def dispatcher(function: Callable[..., Any], jitted: Any, miss: Miss) -> Any:
    """JAX's C++ dispatcher for ``jitted``'s signatures, which calls ``miss`` for each new one.

    It calls ``function`` under ``jax.disable_jit``, and to find the source of a NaN.
    """
    static = jitted._jit_info.static_argnums, jitted._jit_info.static_argnames
    made = _dispatcher(function, miss, static, _jax.PjitFunctionCache(capacity=_SIGNATURES))
    made._fun = function
    return made


def primitive_dispatcher(params: Mapping[str, Any], miss: Miss) -> Any:
    """The same for the ``jit`` primitive. Those with equal parameters share their signatures."""
    function = pjit._get_jaxpr_as_fun(params["jaxpr"], **dict(options_of(params)))
    return _dispatcher(function, miss, ((), ()), _primitive_signatures)


def _dispatcher(function: Any, miss: Miss, static: tuple[Any, Any], signatures: Any) -> Any:
    return _jax.pjit(
        function_name(function),
        function,
        lambda *args, **kwargs: (*miss(*args, **kwargs), False),
        *static,
        pxla.JitGlobalCppCacheKeys(),
        tree_util.dispatch_registry,
        pxla.cc_shard_arg,
        signatures,
    )


def computation_of(lowered: stages.Lowered) -> Computation:
    return lowered._lowering


def with_computation(lowered: stages.Lowered, computation: Computation) -> Any:
    lowered = copy.copy(lowered)
    lowered._lowering = computation
    return lowered


def with_module(computation: Computation, text: str) -> Computation:
    """A copy of a computation around another module of the same signature."""
    computation = copy.copy(computation)
    computation._hlo = ir.Module.parse(text, mlir.make_ir_context())
    computation._executable = None
    return computation


def device_count(computation: Computation) -> int:
    return int(computation.compile_args["num_devices"])


def calls_back(computation: Computation) -> bool:
    """Whether the module refers to Python objects that live only as long as the computation."""
    return bool(computation.compile_args["host_callbacks"] or computation.compile_args["keepalive"])


def merge_module(context: Any, text: str) -> Callable[[Sequence[Any]], list[Any]]:
    """In a lowering rule, add a module's functions, and give a way to call its ``main``.

    The caller's shardings hold, not those of ``main``.
    """
    outer = context.module_context
    module = ir.Module.parse(text, outer.module.context)
    main = ir.SymbolTable(module.operation)["main"]
    for attributes in {"arg_attrs", "res_attrs"} & set(main.attributes):
        del main.attributes[attributes]
    results = main.type.results
    name = mlir.merge_mlir_modules(outer.module, "eqsat", module, dst_symtab=outer.symbol_table)
    callee = ir.FlatSymbolRefAttr.get(name)
    return lambda operands: list(func.CallOp(results, callee, operands).results)
