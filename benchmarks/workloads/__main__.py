"""Write programs as NAME.full.mlir and, where there is source, NAME.small.mlir."""

import argparse
import fnmatch
from pathlib import Path

from . import NAMES, REGISTRY, text

parser = argparse.ArgumentParser(prog="python -m benchmarks.workloads", description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("pattern", nargs="?", default="*", help="such as 'extra_*'")
options = parser.parse_args()
options.folder.mkdir(parents=True, exist_ok=True)
for name in fnmatch.filter(NAMES, options.pattern):
    for size in ("full", "small") if name in REGISTRY else ("full",):
        (options.folder / f"{name}.{size}.mlir").write_text(text(name, size))
