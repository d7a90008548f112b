"""The most that eqsat reads. The limit on a mesh is ``eqsat.ir.MAX_RANKS``."""

MAX_BYTES = 1 << 30
MAX_OPS = 2_000_000  # counted with calls inlined
MAX_NESTING = 64  # of regions and calls
MAX_BRACKETS = 400  # how deep brackets of any kind nest
