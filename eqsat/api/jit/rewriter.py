"""Optimizes the modules of one function, and says so when it cannot."""

import functools
import re
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import jax

from eqsat.api.optimize import optimize
from eqsat.api.result import Result
from eqsat.errors import EqsatError, NotOptimizedWarning, Unsupported
from eqsat.formats import jax_private
from eqsat.formats.jax_private import Computation
from eqsat.formats.stablehlo.module import read_regions

_REMEMBERED = 4  # signatures often share a module, but a result keeps its e-graphs alive
_FIGURE = re.compile(r"\d[\d.]*( \w*B\b)?")  # as in "12" or "1.5 KiB"


class Rewriter:
    def __init__(self, name: str, options: Mapping[str, Any]) -> None:
        optimize("module {}", **options)  # so that a bad option is an error here, not a warning
        self._name, self._options = name, options
        self._said: set[str] = set()
        self._search = functools.lru_cache(_REMEMBERED)(self._search_again)

    def result(self, computation: Computation, *, regions: bool = False) -> Result:
        """With ``regions``, nothing outside ``shard_map`` is touched."""
        if self._options.get("time_limit") is not None and jax.process_count() > 1:
            raise EqsatError("hosts would disagree under a time_limit, and deadlock; use effort")
        return self._search(computation.as_text(debug_info=True), regions)

    def optimized(self, computation: Computation) -> Computation:
        """The optimized computation, or the same one."""

        def rewrite() -> Any:
            result = self.result(computation)
            if result.changed:
                return jax_private.with_module(computation, str(result.program))
            if result.input.notes:
                raise Unsupported("; ".join(result.input.notes))
            return computation

        return self.attempt(rewrite) or computation

    def attempt(self, action: Callable[..., Any], *args: Any) -> Any:
        """What ``action`` returns; if it fails, None and a warning."""
        try:
            return action(*args)
        except (OSError, MemoryError) as problem:
            if jax.process_count() > 1:
                raise  # other hosts may have succeeded, and would then run another program
            self._warn(str(problem) or "the search ran out of memory")
        except EqsatError as problem:
            self._warn(str(problem))
        except Exception as problem:
            self._warn(f"internal error: {type(problem).__name__}: {str(problem)[:300]}")
        return None

    def _warn(self, reason: str) -> None:
        """Once for each reason, whatever figures it quotes; each time if it is made an error."""
        if (kind := _FIGURE.sub("", reason)) not in self._said:
            message = f"eqsat.jit runs {self._name} unchanged: {reason}"
            warnings.warn(message, NotOptimizedWarning, stacklevel=2)
            self._said.add(kind)

    def _search_again(self, text: str, regions: bool) -> Result:
        return optimize(read_regions(text) if regions else text, **self._options)
