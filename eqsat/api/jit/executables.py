"""Runs a call that has its arguments: lower as JAX does, swap the module, and compile."""

import contextlib
import contextvars
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from eqsat.api.jit.rewriter import Rewriter
from eqsat.formats.jax_private import Call, Computation, per_jaxpr

_enclosed = contextvars.ContextVar("enclosed", default=False)
is_enclosed = _enclosed.get


@contextlib.contextmanager
def enclosing() -> Iterator[None]:
    """What is lowered here will be optimized as a whole, so inner calls need not be."""
    token = _enclosed.set(True)
    try:
        yield
    finally:
        _enclosed.reset(token)


def run(call: Call, lower: Callable[[], Computation], rewriter: Rewriter) -> tuple[Any, Any]:
    """What ``call.run`` gives for the optimized form of the computation that ``lower`` makes."""
    compiled, signature = _compiled(call.jaxpr), call.signature
    if signature not in compiled:
        with enclosing():
            original = lower()
        compiled[signature] = _compile(original, rewriter), original.const_args
    return call.run(*compiled[signature])


@per_jaxpr
def _compiled(jaxpr: Any) -> dict[Hashable, Any]:
    """C++ keeps its own cache, but comes back to this for each call of a program with effects."""
    return {}


def _compile(original: Computation, rewriter: Rewriter) -> Any:
    optimized = rewriter.optimized(original)
    if optimized is not original and (executable := rewriter.attempt(optimized.compile)):
        return executable
    return original.compile()
