"""``eqsat.jit``: ``jax.jit``, with the search between lowering and compiling."""
