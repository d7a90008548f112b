"""Ways to run a per-device function on all of its ranks."""
