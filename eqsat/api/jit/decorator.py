"""``jit`` itself, and the methods of what it returns."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Protocol, cast, overload

import jax

from eqsat.api.jit import nested
from eqsat.api.jit.dispatch import enclosing, optimizing
from eqsat.api.jit.rewriter import Rewriter
from eqsat.api.optimize import Result, optimize

_SEARCH_KEYWORDS = inspect.signature(optimize).parameters


class Jitted(Protocol):
    """What ``jax.jit`` returns, with ``report``."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

    def __getattr__(self, name: str) -> Any: ...

    def lower(self, *args: Any, **kwargs: Any) -> jax.stages.Lowered:
        """The optimized module, ready to compile."""

    def report(self, *args: Any, **kwargs: Any) -> Result:
        """What the search finds for these arguments. Nothing is compiled, run or donated."""


@overload
def jit(fun: Callable[..., Any], /, **options: Any) -> Jitted: ...
@overload
def jit(**options: Any) -> Callable[[Callable[..., Any]], Jitted]: ...


def jit(fun: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile a function as ``jax.jit`` does, optimizing it once for each signature.

    It takes the keywords of both ``jax.jit`` and ``optimize``. A program that cannot be optimized
    runs unchanged, with a ``NotOptimizedWarning`` that says why.
    """
    if fun is None:
        return functools.partial(jit, **options)
    search = {key: options.pop(key) for key in list(options) if key in _SEARCH_KEYWORDS}
    plain = jax.jit(fun, **options)
    rewriter = Rewriter(getattr(fun, "__qualname__", type(fun).__name__), search)
    function = optimizing(plain, rewriter, functools.partial(nested.bind, rewriter=rewriter))
    trace = enclosing()(plain.trace)
    function.trace = lambda *args, **kwargs: _Traced(trace(*args, **kwargs), rewriter)
    function.lower = lambda *args, **kwargs: rewriter.lowered(trace(*args, **kwargs).lower())
    function.report = lambda *args, **kwargs: rewriter.result(trace(*args, **kwargs).lower())
    return cast(Jitted, function)


class _Traced:
    """A ``jax.stages.Traced`` that lowers to the optimized module, as ``jax.export`` needs."""

    def __init__(self, traced: jax.stages.Traced, rewriter: Rewriter) -> None:
        self._traced, self._rewriter = traced, rewriter

    def __getattr__(self, name: str) -> Any:
        return getattr(self._traced, name)

    def lower(self, **options: Any) -> Any:
        return self._rewriter.lowered(self._traced.lower(**options))
