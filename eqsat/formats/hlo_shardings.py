"""The shardings that XLA's partitioner may leave on the entry's parameters.

They tell the runtime how to place the arguments, and mean nothing to the program of one device. So
they are set aside while that is read, and put back when it is written.
"""

import re
from collections.abc import Mapping

# What is left of a global program without those: Shardy's markers, or a sharding that splits a
# tensor. XLA spells one by its devices or by the axes of a mesh.
GLOBAL = (
    r'"xla\.sdy\.\w+"|xla\.sdy\.sharding|"SPMDFullToShardShape"|'
    r"\{devices=\[|\{manual\}|\{mesh\[[^]]*\], (?!replicated)"
)
_ENTRY = re.compile(r"^[ \t]*ENTRY\b.*?^[ \t]*\}", re.MULTILINE | re.DOTALL)
# A sharding holds braces of its own for each part of a tuple, and those hold some for subgroups.
_BRACES = r"\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\}"
_PARAMETER = re.compile(r" parameter\((\d+)\)")
_SHARDED_PARAMETER = re.compile(rf"( parameter\((\d+)\).*?), sharding=({_BRACES})")
# The partitioner renames the entry, and only the program of one device knows of other partitions.
# Where a global program has such ops, they are in a manual region, whose own shardings remain.
_PARTITIONED = re.compile(
    r"ENTRY \S*_spmd\b| partition-id\(| (all-|collective-|reduce-scatter)[\w-]*\(.*channel_id="
)


def removed(text: str) -> tuple[str, dict[int, str]]:
    """Partitioned HLO without those shardings, and each by its parameter's number."""
    entry = _ENTRY.search(text)
    if entry is None or not _PARTITIONED.search(text):
        return text, {}
    shardings = {int(found[2]): found[3] for found in _SHARDED_PARAMETER.finditer(entry[0])}
    bare = _SHARDED_PARAMETER.sub(r"\1", entry[0])
    return text[: entry.start()] + bare + text[entry.end() :], shardings


def restored(text: str, shardings: Mapping[int, str]) -> str:
    """HLO as XLA prints it, with the shardings back. Its entry is named as partitioned."""
    if not shardings:
        return text

    def with_sharding(found: re.Match[str]) -> str:
        sharding = shardings.get(int(found[1]))
        return f"{found[0]}, sharding={sharding}" if sharding else found[0]

    def entry(found: re.Match[str]) -> str:
        renamed = re.sub(r"ENTRY \S+", r"\g<0>_spmd", found[0], count=1)
        return _PARAMETER.sub(with_sharding, renamed)

    return _ENTRY.sub(entry, text, count=1)
