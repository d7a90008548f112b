"""Ring collectives and roofline kernels."""

from eqsat.cost import CostModel, Transfer, Work

# For each collective: microseconds, more for each step, and wire bytes per microsecond.
_LINK = {
    "all_reduce": (5.6, 0.75, 4.3e5),
    "all_gather": (4.8, 0.85, 3.1e5),
    "reduce_scatter": (4.8, 0.85, 3.1e5),
    "all_to_all": (9.0, 0.4, 3.0e5),
    "collective_permute": (9.0, 0.4, 2.4e5),
}


class Ring(CostModel):
    """Least modelled time."""

    name = "ring"

    def time(self, work: Work) -> float:
        if isinstance(work, Transfer):
            launch, step, bandwidth = _LINK[work.op.name]
            return launch + step * work.steps + work.wire_bytes / bandwidth
        matrix = work.matrix_flops / 7e8 * (2 if work.matrix_bits > 16 else 1)
        return 2 * work.launches + max(matrix, work.bytes / 3e6)


class Bytes(Ring):
    """Fewest bytes on the wire. Time only breaks ties."""

    name = "bytes"

    def charge(self, work: Work) -> float:
        return (work.wire_bytes if isinstance(work, Transfer) else 0) + 0.1 * self.time(work)
