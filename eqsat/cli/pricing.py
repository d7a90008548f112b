"""The options that choose a cost model."""

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from eqsat.cost import CostModel


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cost", default="ring", metavar="NAME", help="default: ring")


def model(options: argparse.Namespace) -> "CostModel":
    from eqsat.api.models import cost_model

    return cost_model(options.cost)
