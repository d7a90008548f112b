"""Every number in the search and the prices that was chosen by trying it, with the reason for it.

None of them bears on soundness. Budgets count work and not time, so that all machines agree, and
``effort`` scales them. A fact about a compiler or a device stands beside the code that models it.
"""

# Accepting a candidate


# Saturation

ITERATIONS = 60  # of every rule. Rewrites travel one op an iteration, and few need to go further.
LAST_ITERATIONS = 3  # a store, a load of it, and the rule that sees both


# Seeds

# For each term and group of axes. A seeder that yields more is taken never to end.
SEEDS_PER_TERM = 1000

# How deep a replicated operand of a sharded op is computed afresh at the global size, rather than
# gathered. Masks and scales are a few broadcasts and elementwise ops. It bounds the recursion.
REGENERATED_DEPTH = 6


# Sampling the layers of a large program


# Extraction

EXACT_OPTIONS = 400  # a problem with more options takes CP-SAT longer than its budget
SOLVER_WORK = 0.02  # CP-SAT's deterministic seconds for one problem: enough for most of that size
PROPOSALS = 5  # by area flow, each from the sharing in the last. They soon repeat themselves.
REFINEMENTS = 3  # of one choice. Later ones have almost nothing left to find.
REFINEMENT_GAIN = 0.002  # of the weight. A refinement that gains less is the last.


# Moves


# Prices
