"""Ring collectives and roofline kernels."""

import functools
from typing import cast

from eqsat import tuning
from eqsat.cost import CostModel, Kernel, Work
from eqsat.cost.hardware import BYTES_PER_US, FLOPS_PER_US, Group, Hardware, Kind, Sweep
from eqsat.costmodels import profiles
from eqsat.ir import Collective, CollectivePermute


class Ring(CostModel):
    """Least modelled time, with nothing overlapped."""

    name = "ring"
    transfer_bias = tuning.TRANSFER_BIAS

    def __init__(self, hardware: Hardware | None = None) -> None:
        super().__init__(profiles.load(hardware))

    def time(self, work: Work) -> float:
        if isinstance(work, Kernel):
            return self.kernel_time(work)
        if not work.steps:
            return 0
        # To a permute's two ends it looks like an all_to_all in which each keeps as much again.
        size = work.bytes * (2 if isinstance(work.op, CollectivePermute) else 1)
        return self.collective_time(_group(work.op, self.hardware.ranks_per_node), size)

    def kernel_time(self, kernel: Kernel) -> float:
        device = self.hardware.device
        matrix = device.wide_matrix_tflops if kernel.matrix_bits > 16 else device.matrix_tflops
        return device.launch_us * kernel.launches + max(
            kernel.bytes / (device.memory_gb_s * BYTES_PER_US),
            kernel.matrix_flops / (matrix * FLOPS_PER_US),
            kernel.flops / (device.vector_tflops * FLOPS_PER_US),
        )

    def collective_time(self, group: Group, size: float) -> float:
        link = self.hardware.node if group.nodes == 1 else self.hardware.network
        sweep = link.nearest(group)
        stretch = link.latency(group) / link.latency(sweep.group)
        time = self.sweep_time(sweep, size * group.share, stretch)
        if 1 < group.nodes <= group.ranks / 2:  # the part inside each node may be the slower
            local = Group(group.collective, group.ranks // group.nodes)
            return max(time, self.collective_time(local, size))
        return time

    def sweep_time(self, sweep: Sweep, sent: float, stretch: float) -> float:
        return sweep.time(sent, stretch)


@functools.lru_cache(maxsize=1024)
def _group(op: Collective, ranks_per_node: int) -> Group:
    """Where the group of rank 0 lies. The others are taken to be like it."""
    ranks = [0]
    for stride, size in op.axes.digits:
        ranks = [rank + stride * i for rank in ranks for i in range(size)]
    nodes = [rank // ranks_per_node for rank in ranks]
    if isinstance(op, CollectivePermute):
        return Group("all_to_all", 2, 1 + any(nodes[a] != nodes[b] for a, b in op.pairs))
    return Group(cast(Kind, op.name), len(ranks), len(set(nodes)))
