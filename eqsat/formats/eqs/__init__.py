"""eqsat's own text form. Printing it needs nothing; only ``parser`` imports lark."""

from eqsat.formats.eqs.printer import EqsFrame, attributes, term, text

__all__ = ["EqsFrame", "attributes", "term", "text"]
