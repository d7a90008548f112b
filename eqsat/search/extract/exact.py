"""The best choice, by CP-SAT."""

from ortools.sat.python import cp_model

from eqsat.search.extract.problem import Choice, Option, Problem, weight

_RESOLUTION = 1e6  # the known choice weighs this much, once weights are integers


def solve(problem: Problem, known: Choice, work: float) -> tuple[Choice, bool]:
    """A choice no heavier than ``known``, and whether none is lighter.

    ``work`` is in the solver's deterministic seconds.
    """
    bound = weight(known)
    model = cp_model.CpModel()
    variables: list[tuple[int, Option, cp_model.IntVar]] = [
        (c, option, model.new_bool_var(""))
        for c, options in problem.options.items()
        for option in options
        if option.weight <= bound and c not in option.children
    ]
    needed = {c: model.new_bool_var("") for c in problem.options}
    # A class is deeper than each child in its own component, which rules out cycles.
    component_of = problem.component_numbers()
    depth = {
        c: model.new_int_var(0, len(component) - 1, "")
        for component in problem.components
        if len(component) > 1
        for c in component
    }
    of_class: dict[int, list[cp_model.IntVar]] = {c: [] for c in problem.options}
    for c, option, taken in variables:
        of_class[c].append(taken)
        model.add_hint(taken, known.get(c) is option)
        if children := sorted(option.children):
            model.add_bool_and([needed[child] for child in children]).only_enforce_if(taken)
        for child in children:
            if component_of[child] == component_of[c]:
                model.add(depth[c] > depth[child]).only_enforce_if(taken)
    for c, options in of_class.items():
        model.add_exactly_one([*options, ~needed[c]])
        model.add_hint(needed[c], c in known)
    model.add_bool_and([needed[c] for c in problem.roots])
    weights = [round(option.weight * _RESOLUTION / bound) for _, option, _ in variables]
    model.minimize(cp_model.LinearExpr.weighted_sum([x for _, _, x in variables], weights))

    solver = _solver(work)
    status = solver.solve(model)
    if status not in (cp_model.OPTIMAL, cp_model.FEASIBLE):
        return known, False
    chosen = {c: option for c, option, taken in variables if solver.boolean_value(taken)}
    return min(known, problem.needed(chosen), key=weight), status == cp_model.OPTIMAL


def _solver(work: float) -> cp_model.CpSolver:
    solver = cp_model.CpSolver()
    parameters = solver.parameters
    # One thread and a limit on work, so that every host finds the same choice.
    parameters.num_workers = 1
    parameters.max_deterministic_time = work
    parameters.catch_sigint_signal = False  # Ctrl-C is Python's to handle
    # These are small weighted MaxSAT problems. Searching for cores solves them sooner than a
    # linear relaxation or a long presolve is set up.
    parameters.optimize_with_core = True
    parameters.linearization_level = 0
    parameters.cp_model_probing_level = 0
    parameters.symmetry_level = 0
    parameters.max_presolve_iterations = 1
    return solver
