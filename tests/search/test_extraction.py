import itertools
import math
import random

import networkx as nx
import pytest

from eqsat.api.optimize import configure
from eqsat.search.extract.problem import Option, Problem
from eqsat.search.extract.solve import solve


def random_options(seed, classes):
    """Each class has an option on earlier classes, and others on any."""
    rng = random.Random(seed)

    def option(c, i):
        pool = [x for x in (range(classes) if i else range(c)) if x != c]
        children = frozenset(rng.sample(pool, min(len(pool), rng.randint(0, 2))))
        return Option(rng.randint(1, 20), children, (c, i))

    return {c: [option(c, i) for i in range(rng.randint(1, 3))] for c in range(classes)}


def total(choice, roots):
    """The weight of what the roots need, each class once; infinite with a cycle."""
    graph = nx.DiGraph({c: list(option.children) for c, option in choice.items()})
    needed = set(roots).union(*(nx.descendants(graph, root) for root in roots))
    acyclic = nx.is_directed_acyclic_graph(graph.subgraph(needed))
    return sum(choice[c].weight for c in needed) if acyclic else math.inf


def solved(options, roots, effort):
    labels, proven = solve(Problem.of(options, roots), {}, set(options), configure(effort=effort))
    return total({c: options[c][i] for c, (_, i) in labels.items()}, roots), proven


@pytest.mark.parametrize("seed", range(30))
def test_a_proven_choice_is_the_best_of_all(seed):
    options, roots = random_options(seed, 7), [6, 5]
    choices = (dict(zip(options, c, strict=True)) for c in itertools.product(*options.values()))
    assert solved(options, roots, 1) == (min(total(c, roots) for c in choices), True)


@pytest.mark.parametrize("seed", range(20))
def test_a_choice_without_a_proof_is_whole_and_acyclic(seed):
    options, roots = random_options(seed, 60), [59, 58, 57, 56]
    assert solved(options, roots, 10)[0] <= solved(options, roots, 0.01)[0] < math.inf


def test_a_class_is_paid_for_once_by_all_its_users():
    options = {0: [Option(10, frozenset(), (0, 0))]}
    for c in (1, 2, 3):
        options[c] = [Option(6, frozenset(), (c, 0)), Option(1, frozenset([0]), (c, 1))]
    assert solved(options, [1, 2, 3], 1) == (13, True)


def test_a_large_problem_without_sharing_is_solved_to_its_optimum():
    """Every grouping of a chain of 24 factors, where the textbook's table gives the least."""
    rng, count = random.Random(0), 24
    sizes = [rng.randint(1, 50) for _ in range(count + 1)]
    options, least = {}, {}
    for length, i in itertools.product(range(1, count + 1), range(count)):
        if (j := i + length) <= count:
            c = i * 100 + j
            splits = [
                (sizes[i] * sizes[k] * sizes[j], frozenset([i * 100 + k, k * 100 + j]))
                for k in range(i + 1, j)
            ] or [(0, frozenset())]
            options[c] = [Option(*split, (c, n)) for n, split in enumerate(splits)]
            least[c] = min(cost + sum(least[x] for x in parts) for cost, parts in splits)
    assert solved(options, [count], 1)[0] == least[count]
