"""A comparison of cost models, as a picture."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from eqsat.errors import EqsatError
from eqsat.report.comparison import SWEEP_UNITS, regret
from eqsat.results.comparison import ComparedPrograms

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FORMATS = ("png", "svg", "pdf")


def plotter(path: str) -> Callable[[ComparedPrograms], bytes]:
    """What draws that file's bytes. Asking for it first finds a wrong name before a search."""
    kind = Path(path).suffix[1:].lower()
    if kind not in _FORMATS:
        raise EqsatError(f"{path}: a plot's name must end in .{', .'.join(_FORMATS)}")
    try:
        import matplotlib
        from matplotlib.figure import Figure
    except ImportError:
        raise EqsatError('plots need matplotlib: run pip install ".[plot]" in a clone') from None

    def plot(comparison: ComparedPrograms) -> bytes:
        panels = [_regrets]
        if comparison.front:
            panels.append(_front)
        if comparison.sweep:
            panels.append(_sweep)
        side, picture = max(4.5, 0.8 * len(comparison.models)), io.BytesIO()
        with matplotlib.rc_context({"text.parse_math": False, "axes.formatter.useoffset": False}):
            figure = Figure(figsize=(1.25 * side * len(panels), side), layout="constrained")
            for i, panel in enumerate(panels, 1):
                panel(figure.add_subplot(1, len(panels), i), comparison)
            figure.savefig(picture, format=kind, dpi=130)
        return picture.getvalue()

    return plot


def _regrets(axes: "Axes", c: ComparedPrograms) -> None:
    grid = [[c.regret(label, truth) for truth in c.models] for label in c.winners.values()]
    shades = [[min(1, x) ** 0.5 for x in row] for row in grid]
    axes.imshow(shades, cmap="Oranges", vmin=0, vmax=1.6, aspect="auto")
    for i, row in enumerate(grid):
        for j, fraction in enumerate(row):
            axes.text(j, i, regret(fraction), ha="center", va="center", fontsize=9)
    axes.set_xticks(range(len(grid)), list(c.models), rotation=30, ha="right")
    axes.set_yticks(range(len(grid)), [f"{name}: {x}" for name, x in c.winners.items()])
    axes.set(title="Regret", xlabel="the model that is right", ylabel="the model trusted")


def _front(axes: "Axes", c: ComparedPrograms) -> None:
    points = {c.label(x): cost for x, cost in c.front}
    given = c.costs["input"][next(iter(c.models))]
    places = {x: (p.peak_bytes / 2**20, p.time_us / 1e3) for x, p in points.items()}
    axes.step(*zip(*places.values(), strict=True), "o-", where="pre")
    axes.plot(*places.setdefault("input", (given.peak_bytes / 2**20, given.time_us / 1e3)), "kx")
    for label, place in places.items():
        axes.annotate(label, place, xytext=(4, 4), textcoords="offset points")
    axes.margins(0.1)
    axes.set(title="Time against memory", xlabel="peak memory (MiB)", ylabel="modelled time (ms)")


def _sweep(axes: "Axes", c: ComparedPrograms) -> None:
    s = c.sweep
    assert s is not None
    figure = next(iter(c.models.values())).figure
    best = [figure(s.costs[p][i]) for i, p in enumerate(s.winners)]
    for program, costs in zip(s.programs, s.costs, strict=True):
        ratios = [figure(cost) / low if low else 1 for cost, low in zip(costs, best, strict=True)]
        axes.plot(s.values, ratios, ".-", label=c.label(program))
    for value, _, _ in s.crossings:
        axes.axvline(value, color="grey", linestyle=":")
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")
    axes.legend()
    axes.set(title=f"The best program at each {s.parameter}", ylabel="cost relative to the best")
    axes.set_xlabel(f"{s.parameter} ({SWEEP_UNITS[s.parameter]})")
