"""A ``jax.jit`` function that runs, and lowers to, the optimized module."""

from collections.abc import Callable
from typing import Any

import jax

from eqsat.api.jit import executables
from eqsat.api.jit.primitive import Mark, has_shard_map
from eqsat.api.result import Result
from eqsat.formats import jax_private
from eqsat.formats.jax_private import Call


class Optimizing:
    """Stands in for ``plain``, which is ``jax.jit`` of ``function`` under the name ``mark``."""

    def __init__(self, plain: Any, function: Callable[..., Any], mark: Mark) -> None:
        self.plain, self._function, self._mark = plain, function, mark
        self._dispatcher = jax_private.dispatcher(function, plain, self.miss)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._dispatcher(*args, **kwargs)

    def miss(self, /, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        """Make a call that C++ cannot, and give what it needs to make the next one."""
        call = Call.of(self.plain, args, kwargs)
        if has_shard_map(call.jaxpr):  # noted here, before a transformation can split the function
            self._mark.had_shard_map = True
        if not call.is_direct:
            return self.plain(*args, **kwargs), None  # it binds the primitive, with the mark

        def lower() -> jax_private.Computation:
            return jax_private.computation_of(self.plain.lower(*args, **kwargs))

        try:
            return executables.run(call, lower, self._mark.rewriter)
        except jax_private.InvalidValue as found:
            jax_private.rerun_op_by_op(found, self._function, args, kwargs)
            raise

    def trace(self, /, *args: Any, **kwargs: Any) -> "Traced":
        return Traced(self.plain.trace(*args, **kwargs), self._mark)

    def lower(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.trace(*args, **kwargs).lower()

    def eval_shape(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.plain.eval_shape(*args, **kwargs)

    def clear_cache(self) -> None:
        self._dispatcher._clear_cache()
        self.plain.clear_cache()

    def _cache_size(self) -> int:
        return int(self._dispatcher._cache_size())


class Traced:
    """A ``jax.stages.Traced`` that lowers to the optimized module, as ``jax.export`` needs."""

    def __init__(self, traced: jax.stages.Traced, mark: Mark) -> None:
        self._traced, self._rewriter = traced, mark.rewriter

    def __getattr__(self, name: str) -> Any:
        return getattr(self._traced, name)

    @executables.enclosing()
    def lower(self, **options: Any) -> Any:
        lowered = self._traced.lower(**options)
        optimized = self._rewriter.optimized(jax_private.computation_of(lowered))
        return jax_private.with_computation(lowered, optimized)

    @executables.enclosing()
    def report(self) -> Result:
        return self._rewriter.result(jax_private.computation_of(self._traced.lower()))
