"""Small programs for the search's tests, in a format that leaves kernels to a compiler."""

import eqsat
from eqsat import ir
from eqsat.formats.stablehlo.module import frame_for

BALLAST = "f32[16384]"


def program(mesh, *inputs):
    """Like ``eqsat.build``, with an unused argument that keeps the memory limit out of the way."""

    def trace(body):
        roomy = eqsat.build(mesh, *inputs, BALLAST)(lambda *xs: body(*xs[:-1]))
        return ir.Program(roomy.functions, frame_for(roomy.functions))

    return trace


def optimized(given, cost="bytes", **options):
    """The result, once it has been written, read again and found equal to the input."""
    result = eqsat.optimize(given, cost=cost, **options)
    verdict = eqsat.check(given, result.program)
    assert verdict, verdict
    assert eqsat.load(str(result.program)).functions
    return result


def collectives(block):
    """The name of each tensor's collective, those in loops marked with a star."""
    block = block.main.body if isinstance(block, ir.Program) else block
    names = []
    for value in block.values:
        if isinstance(value.op, ir.Collective | ir.Batch):
            names += [getattr(value.op, "each", value.op).name] * len(value.args)
        for region in getattr(value.op, "regions", ()):
            names += [f"{name}*" for name in collectives(region)]
    return sorted(names)


def loop(trips, step, *state):
    """``state = step(*state)``, that often; or while ``trips(*state)``."""
    count = ir.full(ir.Type((), ir.I32), 0)
    i, *params = all_params = ir.parameters([x.type for x in (count, *state)])
    going = trips(*params) if callable(trips) else ir.Compare("lt")(i, ir.full(i.type, trips))
    regions = ir.Block(all_params, (going,)), ir.Block(all_params, (i + 1, *step(*params)))
    return ir.parts(ir.While(regions)(count, *state))[1:]
