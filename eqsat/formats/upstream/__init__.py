"""Upstream MLIR: the shard, linalg, tensor, arith, math and func dialects."""
