"""The work in a module that XLA has compiled: each fusion is a kernel, and nothing overlaps."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from eqsat import ir
from eqsat.cost.model import CostModel
from eqsat.cost.schedule import Region, Schedule
from eqsat.cost.work import Kernel, Transfer, Work, axis_names
from eqsat.errors import Unsupported
from eqsat.ir import Axes, Digit, Mesh, Reducer
from eqsat.tuning import UNKNOWN_TRIPS

_BOOKKEEPING = re.compile(
    "parameter|constant|bitcast|tuple|get-tuple-element|opt-barrier|after-all|add-dependency"
    "|.*-done|async-update"
)
_COMMUNICATION = re.compile("all-.*|collective-.*|ragged-all-to-all|reduce-scatter|send|recv")
_WINDOWS = ("slice", "dynamic-slice", "gather")  # they read only what they give
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+)\w*)\[([\d,<=]*)\]")


class Instruction(NamedTuple):
    """As XLA's own objects describe it, with its groups as lists."""

    name: str
    opcode: str
    operands: Sequence[str]
    text: str

    @property
    def kind(self) -> str:
        return self.opcode.removesuffix("-start")

    @property
    def arrays(self) -> list[tuple[int, list[int]]]:
        """The bits of an element, and the shape, of each result."""
        type = re.split(r" [a-z][\w-]*\(", self.text, maxsplit=1)[0]
        return [(int(bits or 8), _numbers(shape)) for bits, shape in _ARRAY.findall(type)]

    @property
    def bytes(self) -> int:
        return sum(bits * math.prod(shape) for bits, shape in self.arrays) // 8

    def find(self, pattern: str) -> str:
        found = re.search(pattern, self.text)
        return found[1] if found else ""


def work(
    computations: Mapping[str, Sequence[Instruction]], entry: str, mesh: Mesh, model: CostModel
) -> Counter[Work]:
    """What one run launches on a rank. Of several branches, the slowest counts."""
    named = {x.name: x for body in computations.values() for x in body}

    def callees(x: Instruction, keys: str) -> list[Sequence[Instruction]]:
        listed = " ".join(re.findall(rf" (?:{keys})=(\{{.*?\}}|\S+)", x.text))
        return [computations[name] for name in re.findall(r"[\w.-]+", listed)]

    def run(body: Sequence[Instruction]) -> Counter[Work]:
        total = Counter[Work]()
        for x in body:
            inner = [y for called in callees(x, "calls") for y in called]
            if _BOOKKEEPING.fullmatch(x.opcode):
                continue
            if _COMMUNICATION.fullmatch(x.kind):
                sent = _transfer(x, sum(named[y].bytes for y in x.operands), mesh)
                total[sent._replace(axis_names=axis_names(sent.op, mesh))] += 1
            elif x.kind == "while":
                known = x.find(r"known_trip_count\D*(\d+)")  # then the condition is not run
                for part in callees(x, "body" if known else "body|condition"):
                    total.update({w: n * int(known or UNKNOWN_TRIPS) for w, n in run(part).items()})
            elif x.kind == "conditional":
                branches = map(run, callees(x, r"\w+_computations?"))
                total += max(branches, key=lambda b: sum(n * model.time(w) for w, n in b.items()))
            elif x.kind == "call":
                total += run(*callees(x, "to_apply"))
            elif x.kind == "async" or any(_COMMUNICATION.fullmatch(y.kind) for y in inner):
                total += run(inner or [x._replace(opcode=x.find(r" ([\w-]+)-start\("))])
            else:
                total[kernel(x, inner)] += 1
        return total

    def kernel(x: Instruction, fused: list[Instruction]) -> Kernel:
        moved = _traffic(x, fused, named)
        for y in fused:  # grows, since fusions nest
            fused += [z for called in callees(y, "calls") for z in called]
        products = [(y, depth) for y in fused or [x] if (depth := _depth(y, named))]
        flops = sum(2 * depth * math.prod(y.arrays[0][1]) for y, depth in products)
        bits = max((named[y.operands[0]].arrays[0][0] for y, _ in products), default=16)
        return Kernel(moved, matrix_flops=flops, matrix_bits=bits)

    return run(computations[entry])


def serial(work: Counter[Work], model: CostModel) -> Schedule:
    """Each piece of work as often as it runs, with nothing overlapped."""
    loops = [Region(n, Schedule.timed([(piece, (), ())], model.time)) for piece, n in work.items()]
    return Schedule.timed([(loop, (), ()) for loop in loops], model.time)


def _traffic(x: Instruction, fused: Sequence[Instruction], named: Mapping[str, Instruction]) -> int:
    """Bytes read and written. An update in place touches only what it changes."""
    readers: dict[str, list[Instruction]] = {}
    for y in fused or [x]:
        for operand in y.operands:
            readers.setdefault(operand, []).append(y)
    inputs = [y.name for y in fused if y.opcode == "parameter"] if fused else list(readers)
    total = x.bytes
    for name in inputs:
        whole, users = named[name].bytes, readers.get(name, [])
        updates = [y for y in users if y.opcode == "dynamic-update-slice" and y.operands[0] == name]
        if updates:
            total += named[updates[0].operands[1]].bytes - whole
        elif all(y.opcode in _WINDOWS and y.operands[0] == name for y in users):
            total += min(whole, sum(y.bytes for y in users))
        else:
            total += whole
    return max(total, 0)


def _depth(x: Instruction, named: Mapping[str, Instruction]) -> int:
    """The products in each element of a dot or a convolution, XLA's own or a library's."""
    if dims := x.find(r'lhs_contracting_dim\w*"?[=:][{\[]([\d,"]+)'):
        return math.prod(named[x.operands[0]].arrays[0][1][dim] for dim in _numbers(dims))
    if labels := x.find(r"dim_labels=\w+_(\w+)->"):
        shape = named[x.operands[1]].arrays[0][1]
        return math.prod(n for label, n in zip(labels, shape, strict=False) if label != "o")
    return 0


def _transfer(x: Instruction, sent: int, mesh: Mesh) -> Transfer:
    everyone = mesh.all
    if x.kind == "collective-permute":
        ends = _numbers(x.find(r"source_target_pairs=\{(.*?\})?\}"))
        pairs = tuple(zip(ends[::2], ends[1::2], strict=True))
        return Transfer(ir.CollectivePermute(everyone, pairs), sent)
    group = _numbers(x.find(r"replica_groups=\{(.*?)\}")) or range(mesh.size)
    axes = Axes(tuple(d for d in everyone.digits if d.stride + min(group) in group))
    if axes.size != len(group):  # no axes of a mesh: take its members to be neighbours
        axes = Axes((Digit(1, len(group)),))
    match x.kind:
        case "all-reduce":
            return Transfer(ir.AllReduce(axes, Reducer.SUM), sent)
        case "reduce-scatter":
            return Transfer(ir.ReduceScatter(axes, Reducer.SUM, 0), sent)
        case "all-gather":
            return Transfer(ir.AllGather(axes, 0), sent * axes.size)
        case "all-to-all":
            return Transfer(ir.AllToAll(axes, 0, 0), sent)
    raise Unsupported(f"XLA's module has a {x.kind}, for which cost models have no price")


def _numbers(text: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", text)))
