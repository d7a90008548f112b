"""Dimensions that are only known when the program runs."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from eqsat.errors import IllTyped

Monomial: TypeAlias = tuple[tuple[str, int], ...]  # sorted (name, hint) pairs, multiplied


@dataclass(frozen=True)
class Symbolic:
    """A polynomial over named sizes. ``int()`` evaluates it at their hints."""

    terms: tuple[tuple[Monomial, int], ...]

    def __int__(self) -> int:
        return sum(c * math.prod(hint for _, hint in m) for m, c in self.terms)

    def __add__(self, other: "Size") -> "Size":
        return _collect([*self.terms, *_terms(other)])

    def __mul__(self, other: "Size") -> "Size":
        pairs = ((m + n, c * d) for m, c in self.terms for n, d in _terms(other))
        return _collect((tuple(sorted(m)), c) for m, c in pairs)

    def __sub__(self, other: "Size") -> "Size":
        return self + other * -1

    def __rsub__(self, other: int) -> "Size":
        return self * -1 + other

    __radd__ = __add__
    __rmul__ = __mul__

    def __str__(self) -> str:
        def product(m: Monomial, c: int) -> str:
            names = [name for name, _ in m]
            return "*".join(names if c == 1 and names else [str(c), *names])

        return "+".join(product(*term) for term in self.terms)


Size: TypeAlias = int | Symbolic
Shape: TypeAlias = tuple[Size, ...]


def symbol(name: str, hint: int) -> Symbolic:
    """A size of its own, which costs and checks take to be ``hint``."""
    return Symbolic(((((name, hint),), 1),))


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def divide(size: Size, by: Size) -> Size:
    """``size / by``, where that is known to be whole."""
    if isinstance(size, int) and isinstance(by, int):
        if by and size % by == 0:
            return size // by
    elif len(_terms(by)) == 1 and by != 0:
        ((names, scale),) = _terms(by)
        if all(c % scale == 0 and Counter(names) <= Counter(m) for m, c in _terms(size)):
            rest = ((Counter(m) - Counter(names), c // scale) for m, c in _terms(size))
            return _collect((tuple(sorted(m.elements())), c) for m, c in rest)
    raise IllTyped(f"{size} is not a multiple of {by}")


def at_most(size: Size, limit: Size) -> bool:
    """Whether ``size <= limit`` whatever the symbols stand for."""
    return all(c >= 0 for _, c in _terms(limit - size))


def symbols(size: Size) -> list[str]:
    """The names that a size mentions."""
    return list(dict.fromkeys(name for m, _ in _terms(size) for name, _ in m))


def assign(size: Size, sizes: Mapping[str, Size]) -> Size:
    """``size`` with ``sizes`` in place of the symbols of those names."""
    total: Size = 0
    for monomial, coefficient in _terms(size):
        total += coefficient * product(sizes.get(n, symbol(n, hint)) for n, hint in monomial)
    return total


def isolate(gap: Size, name: str) -> Size | None:
    """What a symbol is if ``gap`` is zero, provided that is whole and never negative."""
    scale, rest = _linear(gap, name)
    if not scale or any(c % scale or c * scale > 0 for _, c in _terms(rest)):
        return None
    return divide(rest, -scale)


def multiple_of(gap: Size, name: str) -> int:
    """A number that divides a symbol if ``gap`` is zero."""
    scale, rest = _linear(gap, name)
    common = math.gcd(*(c for _, c in _terms(rest)))
    return common // math.gcd(common, scale) if scale and common else 1


def _linear(size: Size, name: str) -> tuple[int, Size]:
    """``size`` as a multiple of a symbol, and the rest. The multiple is 0 if it is not that."""
    own = [(m, c) for m, c in _terms(size) if name in dict(m)]
    rest = _collect(term for term in _terms(size) if term not in own)
    return own[0][1] if len(own) == len(own[0][0]) == 1 else 0, rest


def _terms(size: Size) -> tuple[tuple[Monomial, int], ...]:
    return size.terms if isinstance(size, Symbolic) else (((), size),)


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Size:
    total: Counter[Monomial] = Counter()
    for monomial, coefficient in terms:
        total[monomial] += coefficient
    kept = tuple(sorted((m, c) for m, c in total.items() if c))
    return Symbolic(kept) if any(m for m, _ in kept) else total[()]
