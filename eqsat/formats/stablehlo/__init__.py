"""StableHLO modules, as JAX prints them."""
