"""Equivalence of programs, and soundness of rules."""
