"""Hardware profiles from measurements."""

import os
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from eqsat.api.quantities import count
from eqsat.cost.hardware import Sweep
from eqsat.costmodels import Hardware, profiles, timings
from eqsat.costmodels.fitting import Timing, calibrated
from eqsat.errors import EqsatError
from eqsat.ir.mesh import MAX_RANKS


@dataclass(frozen=True)
class Calibration:
    """A fitted profile. ``str()`` gives the error of each fit."""

    hardware: Hardware
    sweeps: tuple[Sweep, ...]
    notes: tuple[str, ...] = ()

    @property
    def mean_error(self) -> float:
        """Of the fit against the timings that it was made from, relative to each."""
        return statistics.fmean(error for sweep in self.sweeps for error in _errors(sweep))

    def toml(self) -> str:
        return f"# Written by eqsat calibrate.\n{profiles.dumps(self.hardware)}"

    def __str__(self) -> str:
        lines = ["collective      ranks nodes sizes  latency us  GB/s a rank  mean error  worst"]
        for s in self.sweeps:
            errors = _errors(s)
            lines.append(
                f"{s.collective:15}{s.ranks:6}{s.nodes:6}{len(errors):6}"
                f"{s.protocols[0].latency_us:12.1f}{s.protocols[-1].bandwidth_gb_s:13.1f}"
                f"{statistics.fmean(errors):12.1%}{max(errors):7.0%}"
            )
        lines += ["", f"mean error of the fit: {self.mean_error:.1%}"]
        return "\n".join(lines + [f"note: {note}" for note in self.notes])


def calibrate(
    files: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    *,
    mpi: int | None = None,
    base: profiles.HardwareSource = None,
    name: str = "calibrated",
    collective: str | None = None,
    ranks: int | None = None,
    nodes: int | None = None,
) -> Calibration:
    """Fit a profile to CSV tables or nccl-tests output, or to this machine with ``mpi`` ranks.

    What the timings do not cover comes from ``base``. ``collective``, ``ranks`` and ``nodes``
    describe runs whose output does not say.
    """
    files = [files] if isinstance(files, str | os.PathLike) else files
    if bool(files) == (mpi is not None):
        raise EqsatError("calibrate needs either files of timings or --mpi")
    for what, given in (("ranks", mpi), ("ranks", ranks), ("nodes", nodes)):
        if given is not None:
            count(f"the number of {what}", given, 1, MAX_RANKS)
    hardware, notes, found = profiles.load(base), list[str](), list[Timing]()
    kept = ["the device"]
    if mpi is not None:
        from eqsat.api.measure import measure

        (device, found), kept = measure(mpi, nodes or 1), []
        hardware = replace(hardware, device=device)
    for path in files:
        found += timings.read(path, timings.Given(collective, ranks, nodes), notes)
    if not found:
        raise EqsatError("; ".join([f"{', '.join(map(str, files))}: no usable timings", *notes]))
    fitted = calibrated(hardware, found)
    sweeps: list[Sweep] = []
    for label, old, new in (
        ("the link inside a node", hardware.node, fitted.node),
        ("the network", hardware.network, fitted.network),
    ):
        if new is old:
            kept.append(label)
        else:
            sweeps += new.sweeps
    if kept:
        notes.append(f"not measured, and so as in {hardware.name}: {', '.join(kept)}")
    if any(len(sweep.timings) < 3 for sweep in sweeps):
        notes.append("a sweep with fewer than three sizes cannot tell latency from bandwidth")
    return Calibration(replace(fitted, name=name), tuple(sweeps), tuple(notes))


def _errors(sweep: Sweep) -> list[float]:
    return [abs(sweep.time(size * sweep.group.share) / time - 1) for size, time in sweep.timings]
