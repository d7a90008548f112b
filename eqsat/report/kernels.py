"""A program's kernels and reduction regions."""

from dataclasses import dataclass
from typing import NamedTuple

from eqsat import ir
from eqsat.cost.kernels import fuse
from eqsat.ir import Function, Program, Shape, Type, Value
from eqsat.ir.maxnum import as_one_op
from eqsat.ir.nest import Nest, filling

_SHOWN = 8
_MAX_OPS = 2000  # in a format without kernels, a larger program is not divided just for a report


class Region(NamedTuple):
    """One reduction, of one tensor or of several at once."""

    combiner: str
    operands: tuple[Type, ...]
    dimensions: tuple[int, ...]
    initial_values: tuple[str, ...]
    workload: Shape  # the result's shape: each of its elements can be computed by itself

    def __str__(self) -> str:
        return (
            f"reduce {self.combiner} of {', '.join(map(repr, self.operands))}"
            f" over {list(self.dimensions)} from {', '.join(self.initial_values)},"
            f" workload [{', '.join(map(str, self.workload))}]"
        )


@dataclass(frozen=True)
class KernelReport:
    results: tuple[Type, ...]
    ops: tuple[str, ...]  # that compute something
    bytes: float  # read and written
    regions: tuple[Region, ...]


def kernels_of(function: Function) -> list[KernelReport]:
    """Those that the function states, and elsewhere those that a compiler is likely to form."""
    reports = []
    for fusion in fuse(function.body)[1]:
        body, stack = dict.fromkeys(fusion.results), list(fusion.results)
        while stack:
            new = [x for x in stack.pop().args if x not in fusion.reads and x not in body]
            body.update(dict.fromkeys(new))
            stack += new
        nests = [nest for x in fusion.results if ir.is_kernel(x) and (nest := Nest.of(x))]
        starts = {output.reduction: output.initial for nest in nests for output in nest.outputs}
        inside = list(body)[::-1]
        regions = {
            (x.op.dims, x.args, getattr(x.op, "body", x.op)): _region(x, starts.get(x))
            for x in inside
            if isinstance(x.op, ir.Reduction)
        }
        silent = ir.Memory | ir.Stores | ir.Constant | ir.Shaped | ir.Transpose
        names = [
            getattr(x.op, "spelling", x.op.name) for x in inside if not isinstance(x.op, silent)
        ]
        results = tuple(t for x in fusion.results for t in x.type.parts or [x.type])
        reports.append(KernelReport(results, tuple(names), fusion.work.bytes, (*regions.values(),)))
    return reports


def kernel_lines(program: Program) -> list[str]:
    """The kernels that move the most bytes.

    Where a compiler will choose them, only the reductions of a program for one device are shown.
    """
    explicit, found = program.frame.target.expresses_kernels, list[tuple[str, KernelReport]]()
    for f in program.functions:
        stated = explicit and any(map(ir.is_kernel, f.body.values))
        if stated or (f.mesh.size == 1 and len(f.body.values) <= _MAX_OPS):
            found += [(f.name, k) for k in kernels_of(f) if stated or k.regions]
    if not found:
        return []
    shown = _SHOWN if explicit else 3
    largest = sorted(range(len(found)), key=lambda i: -found[i][1].bytes)[:shown]
    what = "kernels" if explicit else "kernels with reduction regions, as a compiler may fuse them"
    part = f" (the largest {len(largest)} of {len(found)})" if len(largest) < len(found) else ""
    lines = ["", f"{what}{part}:"]
    for name, kernel in (found[i] for i in sorted(largest)):
        ops = " ".join(kernel.ops[:_SHOWN]) or "copy"
        if len(kernel.ops) > _SHOWN:
            ops += " ..."
        where = f"{name}: " if len(program.functions) > 1 else ""
        lines.append(f"  {where}{', '.join(map(repr, kernel.results))} = {ops}")
        lines += [f"    {region}" for region in kernel.regions]
    return lines


def _region(value: Value, start: Value | None) -> Region:
    op, xs = value.op, value.args
    if isinstance(op, ir.Fold):
        xs, starts = xs[: len(xs) // 2], (start,) if start else xs[len(xs) // 2 :]
        names = dict.fromkeys(x.op.name for x in op.body.values if x.args)
        one, _ = as_one_op(op.body.results[0])
        combiner = (
            one.spelling if isinstance(one, ir.OpaqueElementwise) else f"({', '.join(names)})"
        )
    else:
        assert isinstance(op, ir.Reduce)
        combiner = op.reducer.value
        starts = (start or ir.full(value.type, op.reducer.identity(value.dtype)),)
    numbers = ((filling(x) or x, ir.splat(x)) for x in starts)
    initial = tuple(repr(x.type) if n is None else f"{float(n):g}" for x, n in numbers)
    return Region(combiner, tuple(x.type for x in xs), op.dims, initial, value.shape)
