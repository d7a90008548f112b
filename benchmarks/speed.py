"""Time eqsat, beside XLA's H100 compile where that is the yardstick. Times are wall-clock.

The sections process and workloads need the h100 extra. The section commands needs the prove extra.
"""

import argparse
import functools
import json
import statistics
import tempfile
import timeit
from collections import Counter
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp

import eqsat
from benchmarks import harness, workloads
from benchmarks.harness import command, compile_for_h100, timed
from benchmarks.workloads import base, inference, training

REPEATS = 5  # of short measurements, whose median is shown


def phases(seconds):
    spent = sorted(seconds.items(), key=lambda item: -item[1])
    return ", ".join(f"{phase} {time:.2f}" for phase, time in spent if time >= 0.005)


def stored(options, name, size="full"):
    path = options.folder / f"{name}.{size}.mlir"
    path.write_text(workloads.text(name, size))
    return path


def optimize_file(path):
    process = command("optimize", path, "-o", path.with_suffix(".out"), "--json")
    return process, json.loads(process.output)


def process(options):
    """Whole processes."""
    median = statistics.median(command("--help").seconds for _ in range(REPEATS))
    print(f"{'--help':24}{median:7.2f} s")
    for name, repeats in (("parallel_block", REPEATS), (f"transformer_{options.depth}", 1)):
        path = stored(options, name)
        runs = sorted((optimize_file(path) for _ in range(repeats)), key=lambda run: run[0].seconds)
        (ours, report), xla = runs[repeats // 2], compile_for_h100(path).seconds
        print(
            f"{name:24}{ours.seconds:7.2f} s{ours.megabytes:6.0f} MB;"
            f" XLA {xla:.2f} s: {ours.seconds / xla:.2f}x; {phases(report['seconds'])}"
        )


def in_process(options):
    """Text to text in one process. Reading includes partitioning."""
    str(eqsat.optimize(workloads.text("auto_lora_row")).program)  # imports, and starts the worker
    print(f"{'':28}{'eqsat':>7}{'XLA':>7}{'ratio':>7}  seconds by phase")
    ratios, total = {}, Counter()
    for name in harness.select(options.programs):
        ours, result = timed(eqsat.optimize, workloads.text(name))
        write, _ = timed(str, result.program)
        spent = result.seconds | {"write": write}
        ours, xla = ours + write, compile_for_h100(result.input).seconds
        ratios[name] = ours / xla
        print(f"{name:28}{ours:7.2f}{xla:7.2f}{ours / xla:6.2f}x  {phases(spent)}")
        total.update(spent)
    mean = statistics.geometric_mean(ratios.values())
    print(f"{'geometric mean':42}{mean:6.2f}x  {phases(total)}")
    worst = max(ratios, key=ratios.get)
    print(f"worst: {worst}, {ratios[worst]:.2f}x")


def scaling(options):
    """Whole processes on a transformer's train step. Linear growth keeps the last two constant."""
    variants = {
        "2 x 4": ({"data": 2, "model": 4}, {}),
        "2 x 4, distinct layers": ({"data": 2, "model": 4}, {"distinct": True}),
        "2 x 2 x 2": ({"pod": 2, "data": 2, "model": 2}, {"replicas": 4, "data": ("pod", "data")}),
        "512 x 8": ({"data": 512, "model": 8}, {"replicas": 512}),
    }
    print(f"{'mesh':24}{'layers':>7}{'s':>8}{'MB':>7}{'comm':>7}{'ms/layer':>10}{'MB/layer':>10}")
    for label, (mesh, keywords) in variants.items():
        for depth in (options.depth, options.depth * options.factor):
            build = functools.partial(training.transformer, depth, **keywords)
            path = options.folder / "scaled.mlir"
            path.write_text(base.lower(base.Workload(build, mesh)).as_text())
            (seconds, megabytes, _), report = optimize_file(path)
            gain = report["before"]["comm_us"] / report["after"]["comm_us"]
            print(
                f"{label:24}{depth:7}{seconds:8.1f}{megabytes:7.0f}{gain:6.2f}x"
                f"{1e3 * seconds / depth:10.0f}{megabytes / depth:10.1f}"
                f"  {phases(report['seconds'])}"
            )


def layers(options):
    """The modelled saving on a stack of distinct blocks, against optimizing each by itself."""

    def optimize(indices, effort=1):
        def build(c):
            sizes = (replace(c, hidden=c.hidden + 64 * index) for index in indices)
            blocks = list(map(inference.parallel_block, sizes))

            def body(x, weights):
                for block, own in zip(blocks, weights, strict=True):
                    x = block.body(x, *own)
                return x

            return base.Program(body, (blocks[0].args[0], [b.args[1:] for b in blocks]), jax.P())

        return eqsat.optimize(base.lower(base.Workload(build, {"model": 8})), effort=effort)

    def saving(result):
        return result.before.time_us - result.after.time_us

    apart = [optimize([index], 6) for index in range(options.depth)]
    share = saving(optimize(range(options.depth))) / sum(map(saving, apart))
    proven = sum(result.proven_optimal for result in apart)
    print(f"{len(apart)} layers: {share:.1%} of the separate savings, {proven} of them proven")


def commands(options):
    """The other commands, as whole processes."""
    large = f"transformer_{options.depth}"
    files = {name: stored(options, name) for name in ("parallel_block", large)}
    small = stored(options, "transformer_1", "small")
    optimize_file(small)
    runs = {"check transformer_1, small": ("check", small, small.with_suffix(".out"))}
    for name, path in files.items():
        runs |= {f"{x} {name}": (x, path) for x in ("cost", "optimize", "explain", "compare")}
    runs["verify, one rule"] = ("verify", "fuse_reduce_scatter")
    if options.depth == 32:  # the smaller depths are for quick runs
        runs["verify, all rules"] = ("verify",)
    for label, arguments in runs.items():
        seconds, megabytes, _ = command(*arguments)
        print(f"{label:32}{seconds:7.2f} s{megabytes:6.0f} MB")


def formats(options):
    """Seconds to write and to read each format, in one process."""
    eqsat.load(str(eqsat.convert(workloads.text("tp_mlp"), "hlo")))  # starts the worker
    for name in ("tp_mlp", f"transformer_{options.depth}"):
        program = eqsat.load(workloads.text(name))
        # As another function, so that it is written afresh and not given back as it was read.
        program = program.with_functions(replace(program.main, name="renamed"))
        for format in ("stablehlo", "mhlo", "hlo", "mlir", "eqs"):
            try:
                write, text = timed(lambda p, to: str(eqsat.convert(p, to)), program, format)
            except eqsat.EqsatError as problem:
                print(f"{name:20}{format:10} not timed: {problem}")
                continue
            read, _ = timed(eqsat.load, text)
            print(f"{name:20}{format:10} write {write:5.2f}, read {read:5.2f}")


def jit(options):
    """First and cached calls on eight CPU devices, at the small size."""
    for name in ("parallel_block", "auto_mesh2d_step"):
        load = workloads.REGISTRY[name]
        mesh = jax.make_mesh(
            tuple(load.mesh.values()),
            tuple(load.mesh),
            (jax.sharding.AxisType.Auto,) * len(load.mesh),
        )
        with jax.set_mesh(mesh):
            for label, wrap in (("jax.jit", jax.jit), ("eqsat.jit", eqsat.jit)):
                program = load.build(base.SIZES["small"])
                args = jax.tree.map(
                    lambda a: jax.device_put(jnp.ones(a.shape, a.dtype), a.spec), program.args
                )
                function = wrap(base.global_function(load, program, mesh))
                call = functools.partial(_call, function, args)
                first, _ = timed(call)
                cached = min(timeit.repeat(call, number=100, repeat=REPEATS)) / 100
                print(f"{name:20}{label:10} first {first:5.2f} s, cached {cached * 1e6:6.0f} us")
    x = jnp.ones(1)
    for label, wrap in (("jax.jit", jax.jit), ("eqsat.jit", eqsat.jit)):
        call = functools.partial(wrap(lambda x: -x), x)
        cached = min(timeit.repeat(call, number=5000, repeat=REPEATS)) / 5000
        print(f"{'dispatch alone':20}{label:10} {'':14} cached {cached * 1e6:6.1f} us")


def _call(function, args):
    jax.block_until_ready(function(*args))


SECTIONS = {
    "process": process,
    "workloads": in_process,
    "scaling": scaling,
    "layers": layers,
    "commands": commands,
    "formats": formats,
    "jit": jit,
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"{', '.join(SECTIONS)}; default: all")
    parser.add_argument("--programs", nargs="+", metavar="PATTERN", help="for workloads")
    parser.add_argument("--depth", type=int, choices=(1, 4, 32), default=32, help="of transformers")
    parser.add_argument("--factor", type=int, default=10, help="how far scaling goes beyond it")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no section is named {min(unknown)}")
    with tempfile.TemporaryDirectory() as folder:
        options.folder = Path(folder)
        for name in options.sections or SECTIONS:
            print(f"\n== {name}: {SECTIONS[name].__doc__}", flush=True)
            SECTIONS[name](options)


if __name__ == "__main__":
    main()
