"""A search's history as a certificate. None of this is trusted."""

from collections.abc import Callable, Sequence

from eqsat.checking.certificate.model import Equation, Move
from eqsat.search import history
from eqsat.search.explain.prove import Proof

Prover = Callable[[history.Extracted], Proof]


def moves(stages: Sequence[history.Stage], prove: Prover) -> tuple[Move, ...]:
    return tuple(_move(stage, prove) for stage in stages)


def _move(stage: history.Stage, prove: Prover) -> Move:
    match stage:
        case history.Extracted():
            equations = tuple(Equation(*step, shown) for step, shown in prove(stage).steps())
            return Move("rewrite", stage.after, equations, stage.space.context.groups)
        case history.Applied():
            equations = tuple(Equation(*step) for step in stage.steps)
            return Move("rewrite", stage.after, equations, stage.groups)
        case history.Inside():
            inner = moves(stage.stages, prove)
            return Move(
                "inside", stage.after, values=(stage.at,), parts=(stage.region,), inner=inner
            )
        case history.Batched() | history.Fused():
            return Move(stage.rule, stage.after)
        case history.Regathered():
            return Move(stage.rule, stage.after, values=stage.barriers)
        case history.Moved():
            return Move(stage.rule, stage.after, values=tuple(dict.fromkeys([stage.at, stage.new])))
        case history.Sunk():
            return _move(stage.proof, prove)._replace(
                kind=stage.rule,
                after=stage.after,
                values=tuple(dict.fromkeys([stage.at, stage.unsummed, stage.new])),
                parts=stage.parts,
                axes=stage.axes,
                params=stage.proof.before.params,
            )
