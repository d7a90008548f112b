"""Every number in the search and the prices that was chosen by trying it, with the reason for it.

None of them bears on soundness. Budgets count work and not time, so that all machines agree, and
``effort`` scales them. A fact about a compiler or a device stands beside the code that models it.
"""

# Accepting a candidate

CLEAR_GAIN = 0.002  # of the objective. Anything less is within the model's error.
CLEAR_TRANSFER_GAIN = 0.02  # of communication, which is modelled more closely
CLEAR_KERNEL_GAIN = 0.02  # of the objective, to give up communication for less certain kernel time
MEMORY_GROWTH = 1.15  # with no limit given. A program that fitted is then likely to fit still.
MEMORY_SLACK = 256  # bytes of growth that are always allowed: XLA aligns each GPU buffer to that
# Prices of memory, for when the cheapest program does not fit: what as many bytes as the peak
# cost, as a multiple of the whole objective. The first tips close calls, the last nearly all.
MEMORY_PRICES = (0.5, 8)
ROUNDS = 2  # of saturation and extraction. Seeds follow the program, so a new one has new seeds.
FURTHER_ROUND_GAIN = 0.1  # a round that gains less has changed too little for another to find much
SMALL_EGRAPH = 2000  # e-nodes, up to which one more extraction takes no time to speak of


# Saturation

ITERATIONS = 60  # of every rule. Rewrites travel one op an iteration, and few need to go further.
NODES = 20_000  # that any e-graph may reach, besides this many for each term that it starts from:
NODES_PER_TERM = 6  # about twice what the triggers make of one
MOST_SEARCHED = 100_000  # values of a function. Each can take 65 kB in the e-graph.
RESTATED_DEPTH = 3  # RESTATED directions in a row on one term. Some would go on without end.
LAST_ITERATIONS = 3  # a store, a load of it, and the rule that sees both


# Free saturation of small pieces

PIECE_OPERANDS = 8  # A sum of 8 has 6,050 e-nodes, and each further term triples that.
PIECE_OPS = 32  # room for a transpose or a collective on every operand and result
MOST_PIECES = 16  # distinct ones in a function. Each takes about 50 ms.
FREE_NODES = 10_000  # so that such a sum saturates. A piece gets its share of the function's price.
FREE_NODES_AT_LEAST = 500  # however small that share: a sum of five, with its collectives
FREE_INSTANCES = 400  # about a tenth of a second
# The regroupings must not be cut short. A chain of 8 products and 2 all_reduces has about 400.
FIRST_LOT_INSTANCES = 2000
FREE_EXPANSION = 50  # e-nodes, and instances, for directions without end. Seeds cover those.
MOST_FREE_EFFORT = 8  # These e-graphs grow without end, so more would only fill the memory.
BEAM_PRICES = 400  # On 60 random expressions 320 found all that 1,000 did, and 160 missed one.
PRICES_PER_NODE = 2  # a node is tried on about two choices of terms for its operands
BEAM_SWEEPS = 3  # over the classes, since a node may use a class that comes after its own


# Seeds

# For each term and group of axes. A seeder that yields more is taken never to end.
SEEDS_PER_TERM = 1000

# Values in a program that is also seeded with longer ways to write its ops, such as one reshape as
# two. Those seldom lead anywhere, so they are offered only where they cost next to nothing.
SMALL_PROGRAM = 8

# How deep a replicated operand of a sharded op is computed afresh at the global size, rather than
# gathered. Masks and scales are a few broadcasts and elementwise ops. It bounds the recursion.
REGENERATED_DEPTH = 6
# From this effort, each axis is also tried in two parts, which triples the groups that are seeded.
SUB_AXES_EFFORT = 8
# Placements on several groups of axes at once are for programs with a contraction or a collective
# on this many bytes. Below that an op takes about as long as its launch, wherever it is placed.
LARGE_OP_BYTES = 1 << 20
# They may take this many terms: enough for all the placements of two layers of matrices on three
# axes. On a whole training step they took ten times as long as single groups, and gained nothing.
COMBINED_TERMS = 1000
# And this many for each contraction that no single group can shard over all its ranks. Its three
# tensors have about 30 placements each on three axes.
COMBINED_TERMS_PER_CONTRACTION = 100
# In a program of at most this many values, the shardings that it has also change on several groups
# at once. That seeds every value, and a larger one would spend the budget on its first few.
RESHARDED_TOGETHER = 60


# Sampling the layers of a large program

SAMPLED_FROM = 2500  # values. A smaller program is searched whole in about a second.
SAMPLED_LAYERS = 2  # so that one layer is whole, wherever the cut falls
MOST_SAMPLED_SHARE = 0.5  # of the layers. A larger sample saves less than searching it costs.
# The quantile of how often values repeat that is taken for the number of layers. It is low, since
# many values come several times in a layer, and only those outside the layers come more rarely.
TYPICAL_REPEAT = 0.25
REPEAT_RADIUS = 3  # ops, within which the surroundings of two values agree if they are repeats
HUB_USERS = 12  # a value with more, such as a learning rate, links layers without being in one
FOCUS_MARGIN = 2  # ops around a change, since a rule's pattern is about that deep


# Extraction

EXACT_OPTIONS = 400  # a problem with more options takes CP-SAT longer than its budget
SOLVER_WORK = 0.02  # CP-SAT's deterministic seconds for one problem: enough for most of that size
SOLVER_WORK_GROWTH = 1.5  # the power of the effort, since the problems grow with the effort too
PROPOSALS = 5  # by area flow, each from the sharing in the last. They soon repeat themselves.
REFINEMENTS = 3  # of one choice. Later ones have almost nothing left to find.
KERNEL_SEARCH_NODES = 40_000  # from a larger e-graph the algebra is chosen first, to bound the time
EXTRACTED_BODY = 24  # ops. Each size is priced anew, so larger bodies are left to the moves.
BODIES_PER_NODE = 27  # every way to fuse three operands. With more, all are fused or none.
REFINEMENT_GAIN = 0.002  # of the weight. A refinement that gains less is the last.


# Moves

MOST_OFFERS = 8  # of one move for one loop. Each is priced as a whole program.
DETOUR_VALUES = 300  # in a function that is small enough to search anew after each such offer
SINKS = 4  # for one loop. Each takes one set of axes, and few loops reduce over more.
# Where a move does not fit in memory, it is tried this often, on this share of the last bytes.
SMALLER_ATTEMPTS, SMALLER_SHARE = 3, 0.7
GREEDY_SWEEPS = 32  # of one source pass, which has no other guarantee that it ends
FRONT_STEPS = 4  # amounts of gathering again that a front of time against memory shows


# Explaining

PROOF_SWEEPS = 3  # over the classes in reach, before the reach grows
# Terms of one class that are not yet known to be equal multiply in its users, so there may be only
# this many at first, and in the end.
PROOF_WIDTH, MOST_PROOF_WIDTH = 3, 48
# Each step of a finding is priced as a whole program, so a large program gets fewer.
FEWEST_STEPS, MOST_STEPS, PRICED_OPS = 4, 12, 15_000


# Prices

# The trips of a loop that does not count them: enough that its body outweighs what surrounds it.
UNKNOWN_TRIPS = 8
# The guess at XLA's fusion lets at most so many kernels recompute one op.
MAX_COPIES = 8
# It expects a value to be stored if it is computed from more tensors than this, which keeps the
# guess linear in time, or if it has several users and reads this many times its own size.
MAX_SOURCES = 8
SHARED_READS = 3
# XLA holds back products to hide the last collectives of at least this size. Holding back this
# many comes closest to its peaks.
WORTH_HIDING_BYTES = 1 << 20
HELD_BACK_PRODUCTS = 4
# Of the small reductions that follow a gather, the share expected not to join a user's kernel.
OWN_KERNELS = 0.5

# The additive estimate charges a fusible op this share of a kernel of its own: fusion sometimes
# fails, and ties must break towards fewer ops.
UNFUSED = 0.05
# The share of a fused operand that a reduction reads, since its kernel reads that one's inputs too.
READ_AGAIN = 0.25
# A new op must beat the input's by this much of a launch, so that ties change nothing.
NEW_OP_LAUNCHES = 0.05
# Extraction counts a collective's time so often. The estimate errs on kernels, which it prices
# before they are formed: at 1, it misses the best plan for a sequence-parallel block by 4%.
TRANSFER_BIAS = 1.5
