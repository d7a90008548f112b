"""Starting from another partitioner's program, where that is better than what XLA's became."""

from collections.abc import Iterator, Mapping

from eqsat.ir import Function
from eqsat.search.state import NO_LOSS, Candidate, Search


def propose(search: Search, others: Mapping[str, Function]) -> Iterator[Candidate]:
    if not search.settings.allows(exact=False):
        return  # two partitions order their sums differently
    for name, function in others.items():
        partition = Candidate(function, partitioner=name)
        yield partition
        if search.best is partition:
            found = search.nested(function, search.settings)
            yield partition.then(*found.stages, min_gain=NO_LOSS)
