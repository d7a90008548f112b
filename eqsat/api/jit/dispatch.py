"""A call outside any transformation: lower as ``jax.jit`` does, swap the module, and compile."""

import contextlib
import contextvars
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from eqsat.api.jit.rewriter import Rewriter
from eqsat.formats.jax_private import Call, dispatcher

_enclosed = contextvars.ContextVar("enclosed", default=False)


@contextlib.contextmanager
def enclosing() -> Iterator[None]:
    """What is traced here will be optimized as a whole, so inner calls need not be."""
    token = _enclosed.set(True)
    try:
        yield
    finally:
        _enclosed.reset(token)


def optimizing(plain: Any, rewriter: Rewriter, nested: Callable[[Call], Any] | None = None) -> Any:
    """A function like the ``jax.jit`` function ``plain``. ``nested`` takes traced calls."""
    # C++ keeps its own cache, but comes back here for each call of a program with effects.
    executables: dict[Hashable, Any] = {}

    def compile(lowered: Any) -> Any:
        optimized = rewriter.lowered(lowered)
        return (
            optimized is not lowered and rewriter.attempt(optimized.compile)
        ) or lowered.compile()

    def miss(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        if _enclosed.get():
            return plain(*args, **kwargs), None
        with enclosing():
            call = Call(plain, args, kwargs)
        if not call.is_ordinary:
            rewriter.warn("it takes or returns hijax types, or keys are checked for reuse")
            return plain(*args, **kwargs), None
        if call.is_traced:
            return nested(call) if nested else plain(*args, **kwargs), None
        if (signature := call.signature) not in executables:
            executables[signature] = compile(plain.lower(*args, **kwargs))
        return call.run(executables[signature])

    function = dispatcher(plain, miss)

    def clear_cache() -> None:
        executables.clear()
        function._clear_cache()
        plain.clear_cache()

    # Its name and docstring, and what the methods that JAX gives a jitted function read.
    vars(function).update(vars(plain), clear_cache=clear_cache)
    return function
