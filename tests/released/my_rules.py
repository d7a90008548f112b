"""Rules of one's own. Try ``eqsat verify examples/my_rules.py``."""

from eqsat.ir import MAX, MIN, Axes, all_reduce
from eqsat.rewrite import Equal, Tensor, rule


@rule
def min_is_negated_max(x: Tensor, axes: Axes) -> Equal:
    """A minimum over ranks is a maximum of the negated values."""
    return Equal(all_reduce(x, axes, MIN), -all_reduce(-x, axes, MAX), when=x.dtype.is_float)
