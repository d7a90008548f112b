"""Names for the sizes that a file writes as ``?``, equal only where the program says so.

An op late in a function can say that two arguments have the same size. So a function is read
again, with what the last reading found out, until a reading finds nothing new.
"""

from collections.abc import Callable, Hashable, Mapping
from typing import TypeVar

from eqsat.errors import IllTyped
from eqsat.ir import Size, assign, isolate, multiple_of, symbol, symbols

DEFAULT_HINT = 8
T = TypeVar("T")


class Symbols:
    """Each ``?`` is an unknown. Those that no equation removes are called n0, n1 and so on."""

    def __init__(self, hints: Mapping[str, int]) -> None:
        self.hints = hints
        self._unknowns: dict[Hashable, str] = {}
        self._ages: dict[str, int] = {}  # 0 for what the caller gives, else the order of creation
        self._solved: dict[str, Size] = {}
        self._named: dict[str, Size] = {}
        self._unnamed: dict[str, Size] = {}
        self._count = 0

    def settle(self, read: Callable[[], T]) -> T:
        """What ``read`` returns once it states no new equation."""
        first = self._count
        while True:
            self._named, self._unnamed, self._count = {}, {}, first
            known, result = len(self._solved), read()
            if len(self._solved) == known:
                return result

    def size(self, key: Hashable, *, given: bool, hint: int = DEFAULT_HINT) -> Size:
        """The size at a place that ``key`` identifies in every reading.

        It is ``given`` if it can be looked up as soon as the function is entered.
        """
        size = self._resolved(self._unknown(key, given))
        for unknown in symbols(size):
            if unknown not in self._named:
                self._named[unknown] = self.fresh(hint)
                self._unnamed[str(self._named[unknown])] = symbol(unknown, 1)
        return assign(size, self._named)

    def fresh(self, hint: int = DEFAULT_HINT) -> Size:
        """A size that is equal to no other."""
        name = f"n{self._count}"
        self._count += 1
        return symbol(name, self.hints.get(name, hint))

    def equate(self, a: Size, b: Size) -> None:
        """Note that two sizes are equal. Raises ``IllTyped`` if no substitution expresses that."""
        if not self._unnamed.keys() >= set(symbols(a - b)):
            raise IllTyped(f"sizes {a} and {b} differ")
        gap = self._resolved(assign(a - b, self._unnamed))
        if gap == 0 or self._eliminate(gap):
            return
        for name in symbols(gap):
            # 7a = 8b has no whole solution for either, but shows that a is a multiple of 8.
            if (times := multiple_of(gap, name)) > 1:
                part = self._unknown((name, "part"), self._ages[name] == 0) * times
                if self._eliminate(assign(gap, {name: part})):
                    self._solved[name] = part
                    return
        raise IllTyped(f"sizes {a} and {b} differ")

    def _eliminate(self, gap: Size) -> bool:
        for name in sorted(symbols(gap), key=lambda n: (self._ages[n], int(n)), reverse=True):
            if (size := isolate(gap, name)) is not None:
                # Whatever knew the old unknown has to be able to compute the new ones.
                later = [n for n in symbols(size) if self._ages[n] > self._ages[name]]
                if not later or size == int(size) * symbol(later[0], 1):
                    self._solved[name] = size
                    return True
        return False

    def _unknown(self, key: Hashable, given: bool) -> Size:
        name = self._unknowns.setdefault(key, str(len(self._unknowns)))
        self._ages.setdefault(name, 0 if given else len(self._unknowns))
        return symbol(name, 1)

    def _resolved(self, size: Size) -> Size:
        while any(name in self._solved for name in symbols(size)):
            size = assign(size, self._solved)
        return size
