"""Optimize random expressions from several groupings each, and compare with brute force."""

import argparse
import sys
from collections import Counter

from .trial import AMPLE_MEMORY, FRAMES, is_clearly_dearer, trial

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--count", type=int, default=500)
parser.add_argument("--first", type=int, default=0, help="seed")
parser.add_argument("--target", choices=FRAMES, default="xla")
parser.add_argument(
    "--default-memory", action="store_true", help="keep the default bound on the peak"
)
options = parser.parse_args()

counts = Counter()
for seed in range(options.first, options.first + options.count):
    found = trial(
        seed, options.target, memory_limit=None if options.default_memory else AMPLE_MEMORY
    )
    counts["depend on the grouping"] += found.depends_on_grouping
    if found.optimum is None:
        counts["have too many terms for brute force"] += 1
    elif found.misses_optimum:
        counts["miss its optimum"] += 1
    elif is_clearly_dearer(found.optimum, max(found.costs)):
        counts["beat its optimum"] += 1
    else:
        counts["equal its optimum"] += 1
    if found.depends_on_grouping or found.misses_optimum:
        print(f"seed {seed}: {found.costs} us, brute force {found.optimum}", flush=True)
print(f"Of {options.count} expressions,", "; ".join(f"{n} {what}" for what, n in counts.items()))
sys.exit(bool(counts["depend on the grouping"] or counts["miss its optimum"]))
