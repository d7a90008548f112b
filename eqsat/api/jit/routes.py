"""Whether a call behaves as under ``jax.jit`` or as under ``nnx.jit``."""

import functools
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import jax

from eqsat.api.jit import nnx
from eqsat.api.jit.dispatch import Optimizing, Traced
from eqsat.api.jit.primitive import Mark
from eqsat.errors import EqsatError
from eqsat.formats import jax_private

T = TypeVar("T")


class Routes:
    """The two optimized forms of one function: ``jax`` copies NNX objects, ``nnx`` updates them."""

    def __init__(self, fun: Callable[..., Any], options: Mapping[str, Any], mark: Mark) -> None:
        @functools.wraps(fun, updated=())
        def marked(*args: Any, **kwargs: Any) -> Any:
            return fun(*args, **kwargs)

        marked.__name__ = mark  # JAX names the call after the function
        self._marked: Callable[..., Any] = marked
        self._mark = mark
        self._for_nnx = {**nnx.current_modes(), **options}
        self._never_nnx = nnx.only_jax_takes(options)
        self._always_nnx = nnx.only_nnx_takes(options)
        for_jax = nnx.without_own(options) if self._always_nnx else options
        self.jax = Optimizing(jax.jit(nnx.losing_nothing(marked, options), **for_jax), fun, mark)

    @functools.cached_property
    def nnx(self) -> Any:
        return nnx.jit(self._marked, self._for_nnx, self._mark)

    def needs_nnx(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        if self._never_nnx:
            return False
        objects = nnx.objects_in(jax_private.dynamic_arguments(self.jax.plain, args, kwargs))
        return nnx.can_update(objects, self._for_nnx) if objects else self._always_nnx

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
            except nnx.ReturnsGraph:
                self._always_nnx = True
        return self.prefer_nnx(with_jax, with_nnx)

    def prefer_nnx(self, with_jax: Callable[[], T], with_nnx: Callable[[], T]) -> T:
        """``jax.jit`` takes calls that ``nnx.jit`` refuses before it runs anything.

        One is a step that returns its model, with ``out_shardings`` for that result.
        """
        try:
            return with_nnx()
        except ValueError as problem:
            frames = traceback.walk_tb(problem.__traceback__)
            from_function = any(frame.f_code is self._marked.__code__ for frame, _ in frames)
            if from_function or self._always_nnx:
                raise
            try:
                result = with_jax()
            except EqsatError:  # it changes objects in place, so NNX's reason is the one to give
                raise problem from None
        self._never_nnx = True  # so it was written for jax.jit
        return result

    def ask(self, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Call a method that both forms have."""
        return self.choose(
            args,
            kwargs,
            lambda: getattr(self.jax, method)(*args, **kwargs),
            lambda: getattr(self.nnx, method)(*args, **kwargs),
        )

    def trace(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """What ``jitted.trace`` gives, in a form that ``jax.export`` can use."""
        traced = self.ask("trace", args, kwargs)
        if isinstance(traced, Traced) or self._always_nnx:
            return traced
        return nnx.Exportable(traced, lambda: self.jax.trace(*args, **kwargs))

    def nnx_cache_size(self) -> int:
        return int(self.nnx.jitted_fn._cache_size()) if "nnx" in vars(self) else 0

    def clear_cache(self) -> None:
        self.jax.clear_cache()
        vars(self).pop("nnx", None)
