"""Derivations in a file, and their replay.

Only ``make`` imports the search. The checker is ``replay``, ``equations`` and ``loops``, and trusts
the IR and the rules' functions.
"""
