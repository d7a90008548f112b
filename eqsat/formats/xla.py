"""Every call into XLA through JAX's private modules. Importing this does not import JAX."""

import contextlib
import faulthandler
import functools
import math
import mmap
import os
import re
import tempfile
import time
from importlib import import_module
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from jaxlib import _jax, xla_client

from eqsat.formats import hlo_groups

_hlo = import_module("jaxlib._hlo" if find_spec("jaxlib._hlo") else "jaxlib._jax")
_H100 = b'device_description_str: "NVIDIA H100 80GB HBM3"\n'
# Parentheses nest in a tuple, a complex number and the payload of a NaN.
_CONSTANT = re.compile(r" constant\(" + r"(?:[^()]++|\(" * 4 + r"[^()]*+" + r"\))*+" * 4)
_MINUS_ZERO = re.compile(r"(?<![\w.])-0(?![\w.])")
_RUN_SECONDS = 120
_PARTITIONING = "spmd-partitioner"  # a pipeline, which also holds what must run before


@functools.cache
def cpu_client(devices: int) -> Any:
    """A client apart from JAX's own, so that the user's device count does not matter."""
    return xla_client.make_cpu_client(num_devices=devices)


def compile_options(partitions: int, replicas: int = 1) -> Any:
    options = xla_client.CompileOptions()
    options.num_replicas, options.num_partitions = replicas, partitions
    ids = np.arange(replicas * partitions).reshape(replicas, partitions)
    options.device_assignment = xla_client.DeviceAssignment.create(ids)
    build = options.executable_build_options
    build.use_spmd_partitioning = build.use_shardy_partitioner = partitions > 1
    return options


def compile_for_cpu(text: str, options: Any) -> Any:
    """A loaded executable. The text must have been verified."""
    client = cpu_client(options.num_replicas * options.num_partitions)
    return client.compile_and_load(text, _jax.DeviceList(tuple(client.devices())), options)


@functools.lru_cache(256)
def _executable(text: str, partitions: int, replicas: int) -> Any:
    import jax

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    if "@lapack_" in text:
        import_module("jax._src.lax.linalg")  # registers the custom calls
        import_module("jaxlib.lapack")._lapack.initialize()
    return compile_for_cpu(text, compile_options(partitions, replicas))


def execute(text: str, partitions: int, replicas: int, inputs: list[list[Any]]) -> list[list[Any]]:
    """Each device's shard of each result, from its shard of each input. Call it in the worker."""
    import jax

    executable = _executable(text, partitions, replicas)
    devices = executable.local_devices()
    # The executable takes each device's buffer as it is, whatever sharding is claimed for it.
    claimed = jax.NamedSharding(jax.sharding.Mesh(np.array(devices), ("devices",)), jax.P())
    arguments = [
        jax.make_array_from_single_device_arrays(
            held[0].shape, claimed, list(map(jax.device_put, map(np.array, held), devices))
        )
        for held in inputs
    ]
    return _launch(executable, arguments)


def execute_global(text: str, devices: int, inputs: list[Any]) -> list[list[Any]]:
    """Likewise from global arrays. XLA replicates a result whose sharding is left open."""
    import jax

    executable = _executable(text, devices, 1)
    place = functools.partial(
        import_module("jax._src.sharding_impls").GSPMDSharding, tuple(executable.local_devices())
    )
    shardings = executable.get_parameter_shardings() or [xla_client.OpSharding()] * len(inputs)
    return _launch(executable, list(map(jax.device_put, inputs, map(place, shardings))))


def _launch(executable: Any, arguments: list[Any]) -> list[list[Any]]:
    faulthandler.dump_traceback_later(_RUN_SECONDS, exit=True)  # a loop may never end
    try:
        results = executable.execute_sharded(arguments).disassemble_into_single_device_arrays()
        return [list(map(np.array, held)) for held in results]
    finally:
        faulthandler.cancel_dump_traceback_later()


def schedule(text: str, partitions: int, replicas: int, per_node: int) -> tuple[Any, ...]:
    """Compile for the best devices there are. Call it in the worker.

    Gives each computation's instructions, the entry's name, peak bytes, the device and the seconds.
    """
    from eqsat.formats.mlir.context import parse

    devices, kind = _target(partitions * replicas, per_node)
    options = compile_options(partitions, replicas)
    options.executable_build_options.allow_spmd_sharding_propagation_to_output = [True]
    start = time.perf_counter()
    source = parse(text, "the module")
    client = devices[0].client
    compile = client.compile_and_load if kind == "cpu" else client.compile  # JAX 0.10 has only that
    executable = compile(source, _jax.DeviceList(devices), options)
    seconds = time.perf_counter() - start
    module = executable.hlo_modules()[0]

    def describe(x: Any) -> tuple[Any, ...]:
        opcode = re.sub("(?=[A-Z])", "-", x.opcode.name).lower().removeprefix("k-")
        opcode = opcode.replace("optimization-", "opt-")
        return x.name, opcode, [y.name for y in x.operands()], hlo_groups.listed(x.to_string())

    computations = [(c.name, list(map(describe, c.instructions()))) for c in module.computations()]
    entry = re.findall(r"^ENTRY %?(\S+)", module.to_string(), re.MULTILINE)[0]
    memory = executable.get_compiled_memory_stats()
    peak = memory.peak_memory_in_bytes
    if kind == "cpu":  # whose figure leaves out temporaries
        peak += memory.temp_size_in_bytes
    return computations, entry, peak, kind, seconds


@functools.cache
def _target(count: int, per_node: int) -> tuple[tuple[Any, ...], str]:
    # The caller may hold the GPUs' memory; and without a driver, the plugin's check cannot pass.
    os.environ.update(XLA_PYTHON_CLIENT_PREALLOCATE="false", JAX_SKIP_CUDA_CONSTRAINTS_CHECK="1")
    import jax
    from jax.experimental import topologies

    with contextlib.suppress(RuntimeError):  # another process has the accelerators
        found = jax.devices()
        if found[0].platform != "cpu" and len(found) >= count:
            return tuple(found[:count]), found[0].device_kind
    plugin = find_spec("jax_plugins") and find_spec("jax_plugins.xla_cuda13")
    for library in Path(plugin.origin).parent.glob("*.so") if plugin and plugin.origin else ():
        # No API gives the descriptions of GPUs that XLA is built with, but each is a C string.
        with library.open("rb") as file:
            image = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        if (at := image.find(_H100)) > 0:
            description = image[image.rfind(b"\0", 0, at) + 1 : at + len(_H100)].decode()
            width = math.gcd(count, per_node)
            topology = topologies.get_topology_desc(
                platform="cuda", target_config=description, topology=f"{count // width}x1x{width}"
            )
            return tuple(topology.devices), "H100 (compile-only)"
    return tuple(cpu_client(count).devices()), "cpu"


def bytecode_to_text(data: bytes) -> str:
    """Call it in the worker: MLIR aborts on some damaged bytecode."""
    from eqsat.formats.mlir.context import new_context, stablehlo

    module = stablehlo.deserialize_portable_artifact(new_context(), data)
    return str(module.operation.get_asm(enable_debug_info=True))


def export_to_text(data: bytes) -> str:
    import jax

    return str(jax.export.deserialize(bytearray(data)).mlir_module())


def hlo_interface(text: str) -> tuple[str, list[Any], Any]:
    """A module's first line, and how tuples nest in its parameters and in its result."""

    def tree(shape: Any) -> Any:
        return tuple(map(tree, shape.tuple_shapes())) if shape.is_tuple() else None

    module = _hlo.hlo_module_from_text(text)
    kind = _hlo.XlaComputation(module.as_serialized_hlo_module_proto()).program_shape()
    header = module.to_string().partition("\n")[0]
    return header, list(map(tree, kind.parameter_shapes())), tree(kind.result_shape())


def stablehlo_to_hlo(text: str, located: bool) -> str:
    computation = _jax.mlir.mlir_module_to_xla_computation(text, False, False)
    options = _hlo.HloPrintOptions()
    options.print_large_constants, options.print_metadata = True, located
    return _with_signed_zeros(computation.get_hlo_module().to_string(options))


def hlo_to_stablehlo(text: str) -> bytes:
    """MLIR bytecode. Call it in the worker: the parser aborts on some bad input."""
    from eqsat.formats.mlir.context import OLD_JAX

    if elided := re.search(r"constant\(.*\{\.\.\.\}", text):  # the parser would make them up
        line = text.count("\n", 0, elided.start()) + 1
        raise ValueError(
            f"was parsing {line}:1: error: a constant's elements are left out;"
            " dump it with --xla_dump_large_constants=true"
        )
    if OLD_JAX and re.search(r"(?<!constant)\(-?nan\(0x", text):
        raise ValueError("this JAX would misread a complex constant whose real part is a NaN")
    text = _with_signed_zeros(hlo_groups.without_device_orders(text))
    proto = _hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto()
    return bytes(_jax.mlir.hlo_to_stablehlo(proto))


def _with_signed_zeros(hlo: str) -> str:
    """XLA prints minus zero as ``-0``, which its own parser takes for the integer 0."""
    return _CONSTANT.sub(lambda found: _MINUS_ZERO.sub("-0.0", found[0]), hlo)


def partition(text: str, devices: int) -> bytes:
    """What XLA's partitioner makes of a module, as MLIR bytecode. Call it in the worker."""
    options = compile_options(devices)
    build = options.executable_build_options
    build.allow_spmd_sharding_propagation_to_output = [True]
    build.allow_spmd_sharding_propagation_to_parameters = [True]
    with tempfile.TemporaryDirectory() as folder:
        debug = build.debug_options
        debug.xla_dump_to, debug.xla_dump_hlo_pass_re = folder, "spmd-partitioning"
        debug.xla_enable_hlo_passes_only = _PARTITIONING
        # XLA cannot be told to stop after a pass, and without the later ones its backend may abort.
        compiler = get_context("fork").Process(target=compile_for_cpu, args=(text, options))
        compiler.start()
        while compiler.is_alive() and not any(Path(folder).glob("*after_optimizations*")):
            compiler.join(0.002)
        compiler.kill()
        compiler.join()
        for dump in Path(folder).glob("*after_spmd-partitioning*"):
            return hlo_to_stablehlo(dump.read_text())
    raise ValueError("XLA's partitioner failed on it")
