"""Every number in the search and the prices that was chosen by trying it, with the reason for it.

None of them bears on soundness. Budgets count work and not time, so that all machines agree, and
``effort`` scales them. A fact about a compiler or a device stands beside the code that models it.
"""

# Accepting a candidate


# Saturation

ITERATIONS = 60  # of every rule. Rewrites travel one op an iteration, and few need to go further.
LAST_ITERATIONS = 3  # a store, a load of it, and the rule that sees both


# Seeds

# How deep a replicated operand of a sharded op is computed afresh at the global size, rather than
# gathered. Masks and scales are a few broadcasts and elementwise ops. It bounds the recursion.
REGENERATED_DEPTH = 6


# Sampling the layers of a large program


# Extraction


# Moves


# Prices
