"""The most that eqsat reads. The limit on a mesh is ``eqsat.ir.MAX_RANKS``.

They are checked on the text, because a parser that meets too much may abort the process.
"""

import graphlib
import itertools
import re

import numpy as np

from eqsat.errors import EqsatError

MAX_BYTES = 1 << 30
MAX_OPS = 1_000_000  # counted with calls inlined
MAX_NESTING = 64  # of regions and calls
MAX_BRACKETS = 256  # how deep brackets of any kind nest
MAX_AFFINE = 5_000  # characters of an affine map, whose terms nest without brackets

_DEFINITION = re.compile(r"^[ \t]*+[%\w][^\n=]{0,200}+=", re.MULTILINE)
_STRING = r'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"'
_COMMENT = re.compile(rf"({_STRING})|//.*")
_NOT_CODE = re.compile(rf"{_STRING}|# .*|->|<=|>=")
_LONG_AFFINE = re.compile(rf"affine_\w+<[^>]{{{MAX_AFFINE}}}")
_SYMBOL = r'@("[^"\n]*"|[\w.$-]+)'
_STEP = np.zeros(256, np.int8)
_STEP[list(b"([{<")], _STEP[list(b")]}>")] = 1, -1
_OTHERS = bytes(c for c in range(256) if not _STEP[c] and c != ord("\n"))


def check_size(size: int, source: str) -> None:
    if size > MAX_BYTES:
        raise EqsatError(f"{source}: it is larger than the limit of {MAX_BYTES >> 20:,} MiB")


def outline(text: str) -> str:
    """The text to search: its lines without comments and the elements of large constants."""
    kept, at = [], 0
    while (start := text.find('<"0x', at)) >= 0 and (end := text.find('"', start + 2)) >= 0:
        kept.append(text[at : start + 2])
        at = end
    text = "".join(kept) + text[at:]
    return _COMMENT.sub(r"\1", text) if "//" in text else text


def check_text(text: str, source: str) -> None:
    check_size(len(text), source)
    text = outline(text)
    many = text.count("\n") >= MAX_OPS
    if (many and any(itertools.islice(_DEFINITION.finditer(text), MAX_OPS, None))) or (
        _inlined(text) > MAX_OPS
    ):
        raise EqsatError(f"{source}: it has more than the limit of {MAX_OPS:,} ops, calls inlined")
    text = _NOT_CODE.sub("", text)
    if long := _LONG_AFFINE.search(text):
        line = text.count("\n", 0, long.start()) + 1
        raise EqsatError(f"{source}:{line}: an affine map is over {MAX_AFFINE:,} characters long")
    code = text.encode(errors="replace").translate(None, _OTHERS)
    too_deep = np.cumsum(_STEP[np.frombuffer(code, np.uint8)], dtype=np.int32) > MAX_BRACKETS
    if too_deep.any():
        line = code.count(b"\n", 0, too_deep.argmax()) + 1
        raise EqsatError(f"{source}:{line}: brackets nest deeper than the limit of {MAX_BRACKETS}")


def _inlined(text: str) -> int:
    """The ops of the largest MLIR function with its calls inlined, which can be exponential."""
    ops, calls = {}, {}
    for body in text.split("func.func")[1:] if "call @" in text else ():
        if name := re.search(_SYMBOL, body):
            ops[name[1]], calls[name[1]] = body.count("\n"), re.findall(f"call {_SYMBOL}", body)
    try:
        for caller in graphlib.TopologicalSorter(calls).static_order():
            inner = sum(ops[callee] for callee in calls.get(caller, ()))
            ops[caller] = min(ops.get(caller, 0) + inner, MAX_OPS + 1)
    except graphlib.CycleError:
        return 0  # recursion, which meets the limit on nesting at once
    return max(ops.values(), default=0)
