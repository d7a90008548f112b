"""Amounts as users type them."""

import math
import numbers
import re
from typing import Literal, cast

from eqsat.errors import EqsatError

_NUMBER = r"(\d+\.?\d*(?:e[+-]?\d+)?|\.\d+)"
_POINTS = 9  # in a range
_MAX_POINTS = 64
_UNITS = {
    "bandwidth": {"": 1, "MB/s": 1e-3, "GB/s": 1, "TB/s": 1e3, "Gb/s": 1 / 8, "Gbps": 1 / 8},
    "latency": {"": 1, "ns": 1e-3, "us": 1, "ms": 1e3},
}
_USUAL = {"bandwidth": "0.015625x..4x", "latency": "0.25x..64x"}


def number(what: str, given: object, low: float, high: float) -> float:
    """``given``, if it is a number in that range."""
    if not isinstance(given, numbers.Real) or not low <= cast(float, given) <= high:
        raise EqsatError(f"{what} must be a number from {low:g} to {high:g}, not {given!r:.40}")
    try:
        return float(given)
    except OverflowError:  # an integer beyond every float
        return math.inf


def count(what: str, given: object, low: int, high: int) -> int:
    """``given``, if it is a whole number in that range."""
    if not isinstance(given, numbers.Integral) or not low <= int(given) <= high:
        raise EqsatError(f"{what} must be a whole number from {low} to {high}, not {given!r:.40}")
    return int(given)


def memory_bytes(limit: float | str | None) -> float | None:
    """A number of bytes, or a size such as ``70GiB`` or ``75 GB``. A bare ``G`` is binary."""
    if limit is None:
        return None
    if not (
        match := re.fullmatch(rf"{_NUMBER}\s*(?:([kmgt])(i?b?)|b?)", str(limit).strip().lower())
    ):
        raise EqsatError(f"a memory limit is a size such as 70GiB or 512MB, not {limit!r:.40}")
    digits, prefix, suffix = match.groups()
    size: float = float(digits) * (1000 if suffix == "b" else 1024) ** " kmgt".index(prefix or " ")
    if not 1 <= size < math.inf:
        raise EqsatError(f"a memory limit must be finite and at least one byte, not {limit!r:.40}")
    return size


def sweep_range(
    what: str, bandwidth: float, latency: float
) -> tuple[Literal["bandwidth", "latency"], list[float]]:
    """What is swept, and by which factors of its present value.

    ``what`` is ``bandwidth``, ``bandwidth=10,50,400``, ``latency=1us..1ms`` or ``latency=1x,8x``.
    """
    name, _, listed = (part.strip() for part in what.partition("="))
    if name not in ("bandwidth", "latency"):
        raise EqsatError(f"a sweep is of bandwidth or latency, not {name!r:.40}")
    present = bandwidth if name == "bandwidth" else latency
    units, factors = _UNITS[name] | {"x": present}, set[float]()
    for item in (listed or _USUAL[name]).split(","):
        ends = []
        for text in re.split(r"\.\.|:", item, maxsplit=1):
            match = re.fullmatch(rf"{_NUMBER}\s*(\S*)", text.strip())
            if not match or match[2] not in units or not 1e-6 <= float(match[1]) <= 1e6:
                raise EqsatError(
                    f"{text!r:.40} is no {name}: write a number from 1e-6 to 1e6, in"
                    f" {'GB/s' if name == 'bandwidth' else 'us'} unless it ends in one of"
                    f" {', '.join(filter(None, units))}"
                )
            ends.append(float(match[1]) * units[match[2]] / present)
        ratio = ends[-1] / ends[0]
        factors.update(ends[0] * ratio ** (i / (_POINTS - 1)) for i in range(_POINTS))
    if len(factors) > _MAX_POINTS:
        raise EqsatError(f"the sweep has {len(factors)} points; the limit is {_MAX_POINTS}")
    return ("bandwidth" if name == "bandwidth" else "latency"), sorted(factors)
