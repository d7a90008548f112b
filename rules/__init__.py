"""The built-in rules and loop moves. One is in use by being defined in a module of this folder."""

import functools
import importlib
import pkgutil

from eqsat.rewrite import Move, Rule
from eqsat.rewrite.move import SEARCH_MOVES


@functools.cache
def builtin() -> tuple[Rule, ...]:
    return tuple(dict.fromkeys(x for x in _definitions() if isinstance(x, Rule)))


@functools.cache
def builtin_moves() -> tuple[Move, ...]:
    defined = [x for x in _definitions() if isinstance(x, Move)]
    return tuple(sorted(dict.fromkeys([*defined, *SEARCH_MOVES]), key=lambda move: move.family))


def _definitions() -> list[object]:
    names = sorted(module.name for module in pkgutil.iter_modules(__path__))
    modules = [importlib.import_module(f"{__name__}.{name}") for name in names]
    return [x for module in modules for x in vars(module).values()]
