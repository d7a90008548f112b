"""Choosing the cheapest program in an e-graph."""
