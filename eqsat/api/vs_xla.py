"""What a rewrite is still worth once XLA has optimized both programs."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from eqsat.api.result import Result
from eqsat.backends import xla
from eqsat.cost import Cost, CostModel
from eqsat.cost.compiled import Instruction, serial, work
from eqsat.cost.price import cost_of
from eqsat.errors import Unsupported
from eqsat.formats import worker
from eqsat.formats.convert import convert
from eqsat.ir import Program
from eqsat.report.summary import table

_LONGEST_CAUSE = 200


class Compiled(NamedTuple):
    cost: Cost  # times are modelled; the peak is XLA's own figure
    target: str
    seconds: float  # that XLA took


@dataclass(frozen=True)
class AfterXla:
    """The input and the output of a search, each priced as XLA compiles it for ``target``."""

    before: Cost
    after: Cost
    target: str

    def as_dict(self) -> dict[str, Any]:
        costs = {"before": self.before.as_dict(), "after": self.after.as_dict()}
        return {"target": self.target, **costs}

    def __str__(self) -> str:
        lines = [f"after XLA, compiled for {self.target}:", *table(self.before, self.after)]
        if self.target.endswith(" x cpu"):
            lines.append(
                "note: XLA treats CPUs and GPUs differently. To compile for H100s without having"
                ' any,\n  run pip install ".[h100]" in a clone of eqsat.'
            )
        return "\n".join(lines)


def vs_xla(result: Result) -> AfterXla:
    """Compile both programs of ``optimize``'s result, and price them under its cost model.

    The target is this machine's accelerators if there are enough; else H100s that exist only for
    the compiler, if ``jax[cuda13]`` is installed; else CPUs.
    """
    before = compiled(result.input, result.settings.model)
    after = compiled(result.program, result.settings.model) if result.changed else before
    return AfterXla(before.cost, after.cost, before.target)


def compiled(program: Program, model: CostModel) -> Compiled:
    program = convert(program, "stablehlo")
    if "sdy.mesh" not in (text := str(program)):
        text = xla.module(program.main.body, program.main.mesh.size, xla.surroundings(program))
    stated = dict(re.findall(r"mhlo\.num_(\w+) = (\d+)", text))
    partitions, replicas = (int(stated.get(key, 1)) for key in ("partitions", "replicas"))
    per_node = model.hardware.ranks_per_node
    try:
        answer = worker.call("schedule", text, partitions, replicas, per_node, lane="compile")
    except Unsupported as why:
        cause = str(why).partition("\n")[0][:_LONGEST_CAUSE]
        raise Unsupported(f"XLA cannot compile it: {cause}") from None
    computations, entry, peak, device, seconds = answer
    bodies = {name: [Instruction(*x) for x in body] for name, body in computations}
    schedule = serial(work(bodies, entry, program.main.mesh, model), model)
    return Compiled(cost_of(schedule, model, peak), f"{partitions * replicas} x {device}", seconds)
