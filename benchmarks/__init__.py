"""Benchmarks. Run them from the repository root, as modules."""

import os

# JAX only lowers here, or runs on CPUs. XLA's GPU compiler needs no GPU.
os.environ.update(JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="8")
