"""Equality saturation: the e-graph, what it starts from, and which rules run on it."""
