"""A cluster, as a hardware profile describes it. Each field is a key of the profile."""

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

Kind: TypeAlias = Literal["all_reduce", "all_gather", "reduce_scatter", "all_to_all"]

BYTES_PER_US = 1e3  # at one GB/s
FLOPS_PER_US = 1e6  # at one TFLOP/s


class Group(NamedTuple):
    """A kind of collective over ``ranks`` that are spread evenly over ``nodes``."""

    collective: Kind
    ranks: int
    nodes: int = 1

    @property
    def steps(self) -> int:
        return (self.ranks - 1) * (2 if self.collective == "all_reduce" else 1)

    @property
    def share(self) -> float:
        """The part of the buffer that each rank sends over the slowest link in the group."""
        if self.nodes == 1:
            return self.steps / self.ranks
        if self.collective == "all_to_all":
            return 1 - 1 / self.nodes
        # A ring leaves each node once, and the members in a node pool their network bandwidth.
        return self.steps / self.ranks * self.nodes / self.ranks


@dataclass(frozen=True)
class Protocol:
    """One way to run a collective. Libraries have several, and pick the fastest for each size."""

    latency_us: float
    bandwidth_gb_s: float


@dataclass(frozen=True)
class Sweep:
    """One collective on one size of group, fitted to timings at many sizes of buffer."""

    collective: Kind
    ranks: int
    protocols: tuple[Protocol, ...]
    nodes: int = 1
    timings: tuple[tuple[int, float], ...] = ()  # bytes and microseconds

    @property
    def group(self) -> Group:
        return Group(self.collective, self.ranks, self.nodes)

    def time(self, sent: float, stretch: float = 1) -> float:
        """Microseconds to send so many bytes, with latencies multiplied by ``stretch``."""
        return min(
            p.latency_us * stretch + sent / (p.bandwidth_gb_s * BYTES_PER_US)
            for p in self.protocols
        )


@dataclass(frozen=True)
class Link:
    """The interconnect inside a node, or the network between nodes, as one rank sees it."""

    launch_us: float
    step_us: float
    bandwidth_gb_s: float
    sweeps: tuple[Sweep, ...] = ()

    def latency(self, group: Group) -> float:
        return self.launch_us + self.step_us * group.steps

    def nearest(self, group: Group) -> Sweep:
        """The sweep of that collective on the most similar group, or else a plain ring."""
        plain = Protocol(self.latency(group), self.bandwidth_gb_s)
        return min(
            (sweep for sweep in self.sweeps if sweep.collective == group.collective),
            key=lambda s: (abs(math.log(s.ranks / group.ranks)), abs(s.nodes - group.nodes)),
            default=Sweep(group.collective, group.ranks, (plain,)),
        )


@dataclass(frozen=True)
class Device:
    launch_us: float
    memory_gb_s: float
    matrix_tflops: float  # on operands of up to 16 bits
    wide_matrix_tflops: float
    vector_tflops: float


@dataclass(frozen=True)
class Hardware:
    """Nodes of equal devices. Consecutive ranks share a node, so a mesh says how many it needs."""

    name: str
    ranks_per_node: int
    device: Device
    node: Link
    network: Link

    @property
    def has_timings(self) -> bool:
        return any(sweep.timings for sweep in self.node.sweeps + self.network.sweeps)

    def scaled(self, bandwidth: float = 1, latency: float = 1) -> "Hardware":
        """The same devices, with every bandwidth and latency between them multiplied."""

        def sweep(old: Sweep) -> Sweep:
            pairs = ((p.latency_us * latency, p.bandwidth_gb_s * bandwidth) for p in old.protocols)
            new = replace(old, protocols=tuple(Protocol(*pair) for pair in pairs))
            share = old.group.share
            timings = ((n, t * new.time(n * share) / old.time(n * share)) for n, t in old.timings)
            return replace(new, timings=tuple(timings))

        def link(old: Link) -> Link:
            plain = old.launch_us * latency, old.step_us * latency, old.bandwidth_gb_s * bandwidth
            return Link(*plain, tuple(map(sweep, old.sweeps)))

        return replace(self, node=link(self.node), network=link(self.network))
