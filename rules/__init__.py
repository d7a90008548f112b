"""The built-in rules. A rule is in use by being defined in one of this folder's modules."""

import functools
import importlib
import pkgutil

from eqsat.rewrite import Rule


@functools.cache
def builtin() -> tuple[Rule, ...]:
    names = sorted(module.name for module in pkgutil.iter_modules(__path__))
    modules = [importlib.import_module(f"{__name__}.{name}") for name in names]
    found = (x for module in modules for x in vars(module).values() if isinstance(x, Rule))
    return tuple(dict.fromkeys(found))
