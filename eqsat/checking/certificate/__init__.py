"""Derivations in a file, and their replay.

Only ``make`` imports the search. The checker is ``replay``, ``equations`` and ``loops``, and trusts
the IR, the rules' functions, and the functions of loop moves that have no checker in ``loops``.
"""
