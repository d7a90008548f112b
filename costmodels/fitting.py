"""Protocols that explain measured times."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from eqsat.cost.hardware import BYTES_PER_US, Group, Hardware, Link, Protocol, Sweep

PROTOCOLS = 4  # NCCL has three, and more than one algorithm for each
_SIZES = 32  # a longer sweep is thinned to so many for the fit


class Timing(NamedTuple):
    group: Group
    bytes: int  # the whole buffer on a rank: the result of an all_gather, the operand of the rest
    time_us: float


def calibrated(base: Hardware, timings: Iterable[Timing]) -> Hardware:
    """``base``, with each link that the timings cover fitted to them."""
    samples: dict[Group, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for group, size, time in timings:
        samples[group][size].append(time)
    sweeps = [
        fit(group, sorted((size, statistics.median(times)) for size, times in sizes.items()))
        for group, sizes in sorted(samples.items())
    ]
    inside, across = ([s for s in sweeps if (s.nodes > 1) is far] for far in (False, True))
    fullest = max(-(-s.ranks // s.nodes) for s in sweeps)
    return replace(
        base,
        # Only a run on several nodes shows how many ranks fill one.
        ranks_per_node=fullest if across else max(fullest, base.ranks_per_node),
        node=_link(inside, base.node) if inside else base.node,
        network=_link(across, base.network) if across else base.network,
    )


def fit(group: Group, timings: list[tuple[int, float]]) -> Sweep:
    """The lower envelope of a few lines, with the least absolute error in log time.

    That error is robust to outliers, and a line that minimizes it passes through two points.
    """
    kept = np.unique(np.linspace(0, len(timings) - 1, _SIZES).round().astype(int))
    sizes, times = np.array(timings)[kept].T
    sent = sizes * group.share
    i, j = np.triu_indices(len(sent), 1)
    slopes = (times[j] - times[i]) / (sent[j] - sent[i])
    lines = np.column_stack([times[i] - slopes * sent[i], slopes])
    # Where noise leaves no rising line with a positive latency, these two stand in.
    flat, steep = (times.min(), times[-1] / sent[-1] / 100), (times[0] / 100, times[-1] / sent[-1])
    lines = np.vstack([lines[(lines > 0).all(axis=1)], flat, steep])
    errors = np.log((lines[:, :1] + lines[:, 1:] * sent) / times)
    total = np.pad(abs(errors).cumsum(axis=1), ((0, 0), (1, 0)))
    ends = range(len(sent) + 1)
    best = {(a, b): int((total[:, b] - total[:, a]).argmin()) for a in ends for b in ends[a + 2 :]}
    choices = (
        [best[span] for span in itertools.pairwise((0, *cuts, len(sent))) if span in best]
        for count in range(PROTOCOLS)
        for cuts in itertools.combinations(ends[2:-2], count)
    )
    chosen = min(choices, key=lambda c: round(abs(errors[c or [-1]].min(axis=0)).sum(), 6)) or [-1]
    used = sorted({chosen[k] for k in errors[chosen].argmin(axis=0)}, key=lambda k: lines[k, 0])
    protocols = (Protocol(_short(a), _short(1 / b / BYTES_PER_US)) for a, b in lines[used])
    return Sweep(group.collective, group.ranks, tuple(protocols), group.nodes, tuple(timings))


def _link(sweeps: list[Sweep], base: Link) -> Link:
    """A link's plain ring, for groups and collectives that were not timed."""
    steps = np.array([s.group.steps for s in sweeps])
    latencies = np.array([s.protocols[0].latency_us for s in sweeps])
    launch, step = base.launch_us, base.step_us
    if len({s.ranks for s in sweeps}) > 1 and len(set(steps)) > 1:
        line = np.polyfit(steps, latencies, 1, w=1 / latencies)
        step, launch = line if (line > 0).all() else (step, launch)
    scale = np.median(latencies / (launch + step * steps))
    bandwidth = statistics.median(s.protocols[-1].bandwidth_gb_s for s in sweeps)
    return Link(_short(launch * scale), _short(step * scale), _short(bandwidth), tuple(sweeps))


def _short(number: float) -> float:
    return float(f"{number:.4g}")
