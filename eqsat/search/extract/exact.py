"""The best choice, by CP-SAT."""

from ortools.sat.python import cp_model_helper as sat  # cp_model would import pandas

from eqsat.search.extract.problem import Choice, Problem, weight

_RESOLUTION = 1e6  # the known choice weighs this much, once weights are integers
_PARAMETERS = """
num_workers:1 catch_sigint_signal:false optimize_with_core:true linearization_level:0
cp_model_probing_level:0 symmetry_level:0 max_presolve_iterations:1
"""


def solve(problem: Problem, known: Choice, work: float) -> tuple[Choice, bool]:
    """A choice no heavier than ``known``, and whether none is lighter.

    ``work`` is in the solver's deterministic seconds.
    """
    bound = weight(known)
    if not bound:
        return known, True
    listed = [
        (c, o) for c, options in problem.options.items() for o in options if o.weight <= bound
    ]
    needed = {c: len(listed) + i for i, c in enumerate(problem.options)}
    cycle_of = {c: cycle for cycle in problem.cycles if len(cycle) > 1 for c in cycle}
    depth = {c: len(listed) + len(needed) + i for i, c in enumerate(cycle_of)}
    lines = ["variables{domain:[0,1]}"] * (len(listed) + len(needed))
    lines += [f"variables{{domain:[0,{len(cycle) - 1}]}}" for cycle in cycle_of.values()]
    of_class: dict[int, list[int]] = {c: [] for c in needed}
    for i, (c, option) in enumerate(listed):
        of_class[c].append(i)
        if children := sorted(option.children):
            literals = [needed[child] for child in children]
            lines.append(f"constraints{{enforcement_literal:{i} bool_and{{literals:{literals}}}}}")
        for child in children:
            if c in cycle_of and cycle_of.get(child) is cycle_of[c]:
                order = (
                    f"vars:[{depth[c]},{depth[child]}] coeffs:[1,-1] domain:[1,{len(cycle_of[c])}]"
                )
                lines.append(f"constraints{{enforcement_literal:{i} linear{{{order}}}}}")
    for c, members in of_class.items():
        lines.append(f"constraints{{exactly_one{{literals:{[*members, ~needed[c]]}}}}}")
    lines.append(f"constraints{{bool_and{{literals:{[needed[c] for c in problem.roots]}}}}}")
    weights = [round(option.weight * _RESOLUTION / bound) for _, option in listed]
    lines.append(f"objective{{vars:{list(range(len(listed)))} coeffs:{weights}}}")
    hint = [int(known.get(c) is option) for c, option in listed] + [int(c in known) for c in needed]
    lines.append(f"solution_hint{{vars:{list(range(len(hint)))} values:{hint}}}")

    model, parameters, solver = sat.CpModelProto(), sat.SatParameters(), sat.SolveWrapper()
    model.parse_text_format("\n".join(lines))
    parameters.parse_text_format(f"{_PARAMETERS} max_deterministic_time:{work}")
    solver.set_parameters(parameters)
    response = solver.solve(model)
    proven = response.status == sat.CpSolverStatus.OPTIMAL
    if not proven and response.status != sat.CpSolverStatus.FEASIBLE:
        return known, False
    chosen = dict(pair for pair, taken in zip(listed, response.solution, strict=False) if taken)
    return min(known, problem.needed(chosen), key=weight), proven
