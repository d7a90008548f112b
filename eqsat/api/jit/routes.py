"""Whether a call behaves as under ``jax.jit`` or as under ``nnx.jit``."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import jax

from eqsat.api.jit import nnx
from eqsat.api.jit.dispatch import Optimizing, Traced
from eqsat.api.jit.primitive import Mark
from eqsat.formats import jax_private

T = TypeVar("T")


class Routes:
    """The two optimized forms of one function."""

    def __init__(self, fun: Callable[..., Any], options: Mapping[str, Any], mark: Mark) -> None:
        @functools.wraps(fun, updated=())
        def marked(*args: Any, **kwargs: Any) -> Any:
            return fun(*args, **kwargs)

        marked.__name__ = mark  # JAX names the call after the function
        self._marked, self._options, self._mark = marked, options, mark
        self._never_nnx = nnx.only_jax_takes(options)
        self._always_nnx = nnx.only_nnx_takes(options)
        for_jax = nnx.without_own(options) if self._always_nnx else options
        self.jax = Optimizing(jax.jit(nnx.losing_nothing(marked, options), **for_jax), fun, mark)

    @functools.cached_property
    def nnx(self) -> Any:
        return nnx.jit(self._marked, self._options, self._mark)

    def needs_nnx(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        if self._never_nnx:
            return False
        objects = nnx.objects_in(jax_private.dynamic_arguments(self.jax.plain, args, kwargs))
        return nnx.can_update(objects) if objects else self._always_nnx

    def choose(
        self,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        with_jax: Callable[[], T],
        with_nnx: Callable[[], T],
    ) -> T:
        """The result of the action that suits these arguments, and what the function returns."""
        if not self.needs_nnx(args, kwargs):
            try:
                return with_jax()
            except nnx.ReturnsObjects:
                self._always_nnx = True
        return with_nnx()

    def ask(self, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Call a method that both forms have."""
        return self.choose(
            args,
            kwargs,
            lambda: getattr(self.jax, method)(*args, **kwargs),
            lambda: getattr(self.nnx, method)(*args, **kwargs),
        )

    def trace(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        traced = self.ask("trace", args, kwargs)
        if isinstance(traced, Traced) or self._always_nnx:
            return traced
        return nnx.Exportable(traced, lambda: self.jax.trace(*args, **kwargs))

    def clear_cache(self) -> None:
        self.jax.clear_cache()
        vars(self).pop("nnx", None)
