"""One of two processes of a job: ``host.py ADDRESS INDEX``. It prints a digest of its program."""

import hashlib
import sys
import warnings

import jax
import numpy as np
import pytest
from jax import P

import eqsat

warnings.simplefilter("error", eqsat.NotOptimizedWarning)
address = sys.argv[1]
jax.distributed.initialize(address, 2, int(sys.argv[2]), coordinator_bind_address=address)
mesh = jax.sharding.Mesh(jax.devices(), ("model",))
x, a, b = np.random.default_rng(0).normal(size=(3, 16, 16)).astype("f4")
args = [
    jax.make_array_from_callback(whole.shape, jax.NamedSharding(mesh, spec), whole.__getitem__)
    for whole, spec in ((x, P(None, "model")), (a, P("model")), (b, P("model")))
]


def layer(x, a, b):
    return x @ a + 3 * (abs(x) @ b)


fast = eqsat.jit(layer, cost="bytes")
for _ in range(2):
    np.testing.assert_allclose(fast(*args).addressable_data(0), layer(x, a, b), atol=1e-4)
text = fast.lower(*args).as_text()
assert text.count("stablehlo.all_reduce") == 1
with pytest.warns(eqsat.NotOptimizedWarning, match="hosts would disagree"):
    eqsat.jit(layer, time_limit=5).lower(*args)
print(hashlib.sha256(text.encode()).hexdigest())
