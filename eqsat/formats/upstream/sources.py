"""How a dynamic size follows from the sizes that a function can look up."""

from collections.abc import Iterable

from eqsat.ir import Size, Symbolic, symbol
from eqsat.ir.nest import quotient


def as_fraction(unknown: Size, sources: Iterable[Size]) -> tuple[Size, int] | None:
    """A source that is a whole multiple of a symbol, and that multiple."""
    multiples = ((source, quotient(source, unknown)) for source in sources)
    found = [(source, times) for source, times in multiples if isinstance(times, int) and times > 0]
    return min(found, key=lambda pair: pair[1], default=None)


def follows(size: Size, sources: Iterable[Size]) -> bool:
    if not isinstance(size, Symbolic) or size in (known := list(sources)):
        return True
    return all(as_fraction(symbol(*s), known) for monomial, _ in size.terms for s in monomial)
