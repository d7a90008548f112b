"""Carries what free saturation found for a piece over to the function that it stands in.

The equations that lead to the piece's new form are run again in an e-graph of the function, on
seeds. That checks their guards on the real operands, and leaves a small e-graph to explain from.
"""

from collections.abc import Sequence
from dataclasses import replace

from eqsat import ir, tuning
from eqsat.errors import Unsupported
from eqsat.ir import Block, Function, Value
from eqsat.rewrite.sums import cancels
from eqsat.search.egraph.matcher import Matcher
from eqsat.search.egraph.runner import Runner
from eqsat.search.egraph.saturate import Space
from eqsat.search.explain.prove import Proof
from eqsat.search.history import Extracted
from eqsat.search.pieces.cut import Occurrence
from eqsat.search.settings import Settings


def retrace(
    function: Function,
    piece: Space,
    new_form: Block,
    occurrences: Sequence[Occurrence],
    settings: Settings,
) -> Extracted | None:
    """The function with the new form wherever the guards hold and no terms would cancel.

    None if no proof is found.
    """
    try:
        proof = Proof(piece.function.body, new_form, piece)
    except Unsupported:
        return None
    terms = [x for step, witnesses in proof.steps() for x in (step.source, step.target, *witnesses)]
    seeds, block = new_form.with_roots([*terms, *new_form.results]), function.body
    sown = [x for occurrence in occurrences for x in seeds.inline(occurrence.operands)]
    settings = replace(settings, rules=())  # only the proof's own instances run
    runner = Runner(Matcher(settings, piece.context), settings)
    runner.egraph.add(known := ir.walk([*block.values, *sown]))
    for instance in proof.instances():
        runner.install(instance, nearby=True)
    reason = runner.run(node_limit=tuning.NODES_PER_TERM * len(known))
    space = Space(function, runner.finish(), piece.context, (), reason)

    def holds(occurrence: Occurrence) -> bool:
        parts = new_form.with_roots(new_form.values).inline(occurrence.operands)
        if any(cancels(x) for x in parts if x not in block.users):
            return False
        return all(map(space.equal, occurrence.values, new_form.inline(occurrence.operands)))

    replaced = {value: x for x in filter(holds, occurrences) for value in x.values}
    new: dict[Value, Value] = {}
    for value in block.values:
        if value.args and (at := replaced.get(value)):
            results = new_form.inline([new[x] for x in at.operands])
            new[value] = results[at.values.index(value)]
        else:
            new[value] = value.head(*[new[x] for x in value.args])
    return Extracted(block, block.with_roots([new[x] for x in block.roots]), space)
