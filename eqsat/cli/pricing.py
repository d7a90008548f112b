"""The options that choose a cost model."""

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from eqsat.cost import CostModel

COST_HELP = "ring, bytes, latency, memory, overlap, measured[:TIMINGS] or FILE.py"
HARDWARE_HELP = "h100 (default), a100, tpu-v5e, tpu-v5p, ethernet or FILE.toml"


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cost", default="ring", metavar="MODEL", help=f"{COST_HELP} (default: ring)"
    )
    parser.add_argument("--hardware", metavar="NAME", help=HARDWARE_HELP)


def names(words: list[str]) -> list[str]:
    """Several models or profiles, which may also be separated by commas."""
    return [name for word in words for name in word.split(",") if name]


def model(options: argparse.Namespace) -> "CostModel":
    from eqsat.api.models import cost_model

    return cost_model(options.cost, options.hardware)
