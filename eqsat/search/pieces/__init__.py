"""Small functions, and small pieces of large ones, on which every rule runs freely."""

from eqsat.search.pieces.candidates import propose

__all__ = ["propose"]
