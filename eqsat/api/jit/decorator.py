"""``jit`` itself, and the methods of what it returns."""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any, overload

from eqsat.api.jit.dispatch import Traced
from eqsat.api.jit.primitive import Mark
from eqsat.api.jit.rewriter import Rewriter
from eqsat.api.jit.routes import Routes
from eqsat.api.optimize import optimize
from eqsat.api.result import Result
from eqsat.formats import jax_private

_SEARCH_KEYWORDS = inspect.signature(optimize).parameters


class Jitted:
    """What ``jax.jit`` returns, with ``report``. A call with NNX objects goes to ``nnx.jit``."""

    # Python looks ``__call__`` up on the class, finds this slot and calls what the instance keeps
    # there, so a repeated call reaches C++ without a Python frame. Nothing of eqsat's may be in
    # ``__dict__``, which ``jax.grad`` and ``functools.wraps`` copy to the functions that they make.
    __slots__ = ("__call__", "__dict__", "__weakref__", "_dispatcher", "_made_from", "_routes")
    __call__: Callable[..., Any]

    def __init__(self, fun: Callable[..., Any], keywords: dict[str, Any]) -> None:
        search = {key: value for key, value in keywords.items() if key in _SEARCH_KEYWORDS}
        options = {key: value for key, value in keywords.items() if key not in search}
        options.pop("inline", None)  # an inlined call would leave nothing to optimize
        mark = Mark(jax_private.function_name(fun))
        mark.rewriter = Rewriter(getattr(fun, "__qualname__", type(fun).__name__), search)
        functools.update_wrapper(self, fun)
        self.__name__ = str(mark)
        self._made_from = fun, keywords
        self._routes = Routes(fun, options, mark)
        self._dispatcher = jax_private.dispatcher(fun, self._routes.jax.plain, self._miss)
        self.__call__ = self._look_and_call

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, or what ``cloudpickle`` sends to another process, starts with empty caches."""
        return Jitted, self._made_from

    def __repr__(self) -> str:
        return f"<eqsat.jit of {self.__name__}>"

    def trace(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._routes.trace(args, kwargs)

    def lower(self, /, *args: Any, **kwargs: Any) -> Any:
        """The optimized module, ready to compile."""
        return self._routes.ask("lower", args, kwargs)

    def eval_shape(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._routes.ask("eval_shape", args, kwargs)

    def report(self, /, *args: Any, **kwargs: Any) -> Result:
        """What the search finds for these arguments. Nothing is compiled, run or donated."""
        traced = self.trace(*args, **kwargs)
        own: Traced = traced if isinstance(traced, Traced) else traced.traced  # NNX wraps it
        return own.report()

    def clear_cache(self) -> None:
        self._dispatcher._clear_cache()
        self._routes.clear_cache()

    def _cache_size(self) -> int:
        """As on a ``jax.jit`` function, where people use it to count compilations."""
        return int(self._dispatcher._cache_size()) + self._routes.nnx_cache_size()

    def _look_and_call(self, /, *args: Any, **kwargs: Any) -> Any:
        """Look for NNX objects in Python, until a call has none; C++ takes the calls after that.

        C++ would flatten the objects before it gave up, which is slow, and fails on cycles.
        """
        routes = self._routes
        if routes.needs_nnx(args, kwargs):
            return routes.prefer_nnx(
                lambda: routes.jax(*args, **kwargs), lambda: routes.nnx(*args, **kwargs)
            )
        self.__call__ = self._dispatcher
        return self._dispatcher(*args, **kwargs)

    def _miss(self, /, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        """Make a call whose signature C++ has not seen."""

        def with_nnx() -> tuple[Any, Any]:
            self.__call__ = self._look_and_call
            return self._routes.nnx(*args, **kwargs), None

        return self._routes.choose(
            args, kwargs, lambda: self._routes.jax.miss(*args, **kwargs), with_nnx
        )


@overload
def jit(fun: Callable[..., Any], /, **options: Any) -> Jitted: ...
@overload
def jit(**options: Any) -> Callable[[Callable[..., Any]], Jitted]: ...


def jit(fun: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile a function as ``jax.jit`` or ``nnx.jit`` does, optimizing each signature once.

    It takes their keywords and those of ``optimize``. A program that cannot be optimized runs
    unchanged, with a ``NotOptimizedWarning`` that says why.
    """
    if fun is None:
        return functools.partial(jit, **options)
    if not callable(fun):
        raise TypeError(f"Expected a callable value, got {fun}")
    return Jitted(fun, options)
