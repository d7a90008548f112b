"""Every call into XLA through JAX's private modules. Importing this does not import JAX."""

import functools
import tempfile
from importlib import import_module
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from jaxlib import _jax, xla_client

_hlo = import_module("jaxlib._hlo" if find_spec("jaxlib._hlo") else "jaxlib._jax")
_PARTITIONING = "shardy-xla,spmd-partitioning,flatten-call-graph"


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


def hlo_to_stablehlo(text: str) -> bytes:
    """MLIR bytecode. Call it in the worker: the parser aborts on some bad input."""
    proto = _hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto()
    return bytes(_jax.mlir.hlo_to_stablehlo(proto))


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
