"""Checking a result by its certificate. Nothing here imports the search."""

from collections.abc import Mapping, Sequence

from eqsat.api.execute import _same_outside_functions
from eqsat.api.files import File, Source, _contents, convert, load
from eqsat.checking.certificate import file
from eqsat.checking.certificate.equations import Equations
from eqsat.checking.certificate.model import Certificate, Rejected, demand
from eqsat.checking.certificate.replay import replay as follow
from eqsat.checking.verdict import Verdict
from eqsat.errors import EqsatError
from eqsat.garbage import without_cycle_collection
from eqsat.ir import Program
from eqsat.rewrite import Move, Numerics, Rule
from eqsat.rewrite.partitions import objection, sound_partitions
from eqsat.rules import builtin, builtin_moves


def replay(
    a: Source,
    b: Source,
    certificate: File,
    *,
    numerics: Numerics | str = Numerics.REASSOCIATE,
    rules: Sequence[Rule | Move] | None = None,
    dims: Mapping[str, int] | None = None,
    mlir_opt: str | None = None,
) -> Verdict:
    """Whether a certificate, as a path or as text, derives ``b`` from ``a``. Neither is run.

    A rejected certificate shows nothing about the programs, so the verdict is "cannot tell".
    """
    if numerics not in list(Numerics):
        raise EqsatError(f"numerics is {' or '.join(Numerics)}, not {numerics!r}")
    first, second = (load(x, dims=dims, mlir_opt=mlir_opt) for x in (a, b))
    digits = {digit for f in first.functions for digit in f.mesh.all.digits}
    with without_cycle_collection():
        read = file.loads(*_contents(certificate), digits)
        strict = Numerics.EXACT in (numerics, read.numerics)
        policy = Numerics.EXACT if strict else Numerics.REASSOCIATE
        equations = Equations((*builtin(), *builtin_moves()) if rules is None else rules, policy)
        try:
            derived = _derived(first, read, equations)
            same = _is_written(derived, second, dims, mlir_opt)
            demand(same, "it leads to a program other than the second")
        except Rejected as why:
            return Verdict("cannot tell", f"the certificate is rejected: {why}")
    moves = sum(len(chain.moves) for chain in read.chains)
    counts = f"moves: {moves}, equations: {equations.count}, numerics: {policy}"
    return Verdict("equal", f"replayed the certificate ({counts})")


def _derived(program: Program, certificate: Certificate, equations: Equations) -> Program:
    demand(len(certificate.chains) == len(program.functions), "it is for another program")
    functions = []
    for function, chain in zip(program.functions, certificate.chains, strict=True):
        start = function
        if chain.partitioner in (program.partitions or {}):
            why = objection(function.with_body(chain.start), function)
            demand(why is None, f"it rests on {chain.partitioner}'s partition, unsound here: {why}")
            equations.allow(False, f"{chain.partitioner}'s partition")
            start = sound_partitions(program).get(chain.partitioner or "", function)
        demand(start.body == chain.start, "it starts from a program other than the first")
        functions.append(start.with_body(follow(start.body, chain.moves, equations)))
    return program.with_functions(*functions)


def _is_written(
    derived: Program, found: Program, dims: Mapping[str, int] | None, mlir_opt: str | None
) -> bool:
    """Writing and reading respell some ops, so the derived program goes the same way."""
    text = str(convert(derived, found.frame.format, mlir_opt=mlir_opt))
    if text == str(found):
        return True
    expected = load(text.encode(), dims=dims, mlir_opt=mlir_opt)
    return expected.functions == found.functions and _same_outside_functions(expected, found)
