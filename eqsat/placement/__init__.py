"""Where else each value could be: the seeds of the rules that move collectives.

As in PyTorch's DTensor, what a rank holds is a *local* tensor, and on each group of mesh axes it
has a placement in a *global* tensor: ``Replicate``, ``Shard(dim)`` or ``Partial(reducer)``.

- ``placements.py`` defines those three.
- ``propagation.py`` finds the placement and the global tensor of each value of the program.
- ``partial.py`` and ``sums.py`` keep values ``Partial`` for longer, or for less long.
- ``dimensions.py`` finds the dimensions that are worth sharding.
- ``groups.py`` chooses the groups of axes, and those whose placements change together.
- ``seeds.py`` offers the e-graph each global tensor in its other placements.
- ``picks.py`` does the same for slices that do not depend on the rank.

A seed is only a term, and rules decide what it equals, so none of this bears on soundness.
"""
