"""Running programs, and comparing them by their results."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from eqsat import backends, ir
from eqsat.api.files import Source, load
from eqsat.backends import Job, PerRank, shards
from eqsat.backends.job import Surroundings
from eqsat.backends.size import too_large
from eqsat.checking.align import compare_upstream
from eqsat.checking.equivalence import compare
from eqsat.checking.pair import Subject
from eqsat.checking.verdict import Verdict
from eqsat.errors import EqsatError, Unsupported
from eqsat.ir import Array, Function, Program, Type
from eqsat.rewrite import Numerics


def run(
    program: Source, inputs: Sequence[Any], *, backend: str = "numpy", function: str | None = None
) -> list[Any]:
    """The results of ``main``, or of the function of that name. Side effects are left out.

    If the function has shardings, each input and result is a global array. Otherwise each is a list
    with an array for each rank; a program for one rank also takes and gives plain arrays.
    """
    program = load(program)
    f = program.main if function is None else _named(program, function)
    if len(inputs) != len(f.body.params):
        raise EqsatError(f"{f.name} takes {len(f.body.params)} inputs, not {len(inputs)}")
    arguments = [_argument(f, i, x) for i, x in enumerate(inputs)]
    for i, size in f.sizes.items():
        if any(x != int(size) for x in arguments[i]):
            raise EqsatError(f"input {i} is the size {size}, which is {int(size)} (set by dims=)")
    if backend == "xla" and _is_one_function(program):
        from eqsat.checking.as_written import Written

        results = Written.of(program).run(arguments).results
    else:
        job = Job(f.body, f.mesh.size, arguments, surroundings=_surroundings(program))
        results = backends.run(job, backend).results
    if f.out_shardings is not None:
        return list(map(shards.join, results, f.out_shardings))
    return [np.array(x[0]) if len(x) == 1 else list(map(np.array, x)) for x in results]


def fits(program: Source, numerics: Numerics | str = Numerics.REASSOCIATE) -> bool:
    """Whether a program is small enough for ``check`` to run it."""
    return not any(too_large(f, numerics == Numerics.EXACT) for f in load(program).functions)


def check(
    a: Source,
    b: Source,
    *,
    backend: str = "numpy",
    numerics: Numerics | str = Numerics.REASSOCIATE,
    seed: int = 0,
) -> Verdict:
    """Run two programs on the same seeded inputs, and compare what every rank holds."""
    if numerics not in list(Numerics):
        raise EqsatError(f"numerics is {' or '.join(Numerics)}, not {numerics!r}")
    backends.require_known(backend)
    first, second = load(a), load(b)
    verdict = check_as_read(first, second, backend=backend, numerics=numerics, seed=seed)
    if verdict.outcome == "different" or not (fits(first) and fits(second)):
        return verdict
    on_xla = _check_as_written(first, second, seed)
    if on_xla is None:
        return verdict
    if verdict and on_xla:
        return replace(verdict, reason=f"{verdict.reason}; {on_xla.reason}")
    return on_xla if verdict or on_xla.outcome == "different" else verdict


def check_as_read(
    first: Program,
    second: Program,
    *,
    backend: str = "numpy",
    numerics: Numerics | str = Numerics.REASSOCIATE,
    seed: int = 0,
) -> Verdict:
    """Compare the functions that eqsat read."""
    if not (first.whole and second.whole and first.functions):
        if str(first) == str(second):
            return Verdict("equal", "they are the same program")
        if not _same_outside_functions(first, second):
            why = "; ".join(dict.fromkeys(first.notes + second.notes))
            return Verdict("cannot tell", f"they differ in parts that eqsat does not model ({why})")
    names = [sorted(f.name for f in program.functions) for program in (first, second)]
    several = max(map(len, names)) > 1
    if several and (lone := sorted(set(names[0]) ^ set(names[1]))):
        return Verdict("different", f"only one has a function {lone[0]}", lone[0])
    around, verdicts = (_surroundings(first), _surroundings(second)), []
    for f in first.functions:
        pair = f, _named(second, f.name) if several else second.functions[0]
        exact = numerics == Numerics.EXACT
        x, y = (Subject(g, exact, backend, s) for g, s in zip(pair, around, strict=True))
        upstream = "mlir" in (first.frame.format, second.frame.format)
        verdict = replace((compare_upstream if upstream else compare)(x, y, seed), function=f.name)
        if several and not verdict:
            verdict = replace(verdict, reason=f"in {f.name}, {verdict.reason}")
        if verdict.outcome == "different":
            return verdict
        verdicts.append(verdict)
    worst = max(verdicts, key=lambda verdict: verdict.exit_code)
    if several and worst:
        return Verdict(
            "equal", f"all {len(verdicts)} functions; in {worst.function}, {worst.reason}"
        )
    return worst


def _check_as_written(first: Program, second: Program, seed: int = 0) -> Verdict | None:
    """Compare the files' own text on XLA. None if there is no such text, or no need to run it."""
    formats = {first.frame.format, second.frame.format}
    if formats == {"eqs"} or not (_is_one_function(first) and _is_one_function(second)):
        return None
    from eqsat.checking.as_written import Written, compare_as_written  # which loads jaxlib

    try:
        a, b = Written.of(first), Written.of(second)
        if a.text == b.text:
            return None
        return replace(compare_as_written(a, b, seed), function=a.function.name)
    except Unsupported as why:
        if first.partitions is None and second.partitions is None:
            return None
        return Verdict("cannot tell", f"a global program must be run as it is written, but {why}")


def _is_one_function(program: Program) -> bool:
    """Whether XLA can be given the whole of it."""
    return program.whole and len(program.functions) == 1 and program.frame.target.runs_on_xla


def _named(program: Program, name: str) -> Function:
    found = {f.name: f for f in program.functions}
    if name not in found:
        raise EqsatError(
            f"the program has no function {name!r}; it has {', '.join(found) or 'none'}"
        )
    return found[name]


def _same_outside_functions(a: Program, b: Program) -> bool:
    """Whether the first's functions give the same text in either file."""
    if not a.functions or [f.name for f in a.functions] != [f.name for f in b.functions]:
        return False
    # A file is printed afresh only for functions that it was not read with.
    renamed = tuple(replace(f, name=f"{f.name}'", locations={}) for f in a.functions)
    try:
        return a.frame.write(renamed) == b.frame.write(renamed)
    except (EqsatError, ValueError):
        return False


def _surroundings(program: Program) -> Surroundings:
    values = (value for f in program.functions for value in ir.nested_values(f.body))
    has_opaque_ops = any(isinstance(x.op, ir.Opaque) for x in values)
    if not has_opaque_ops or not program.frame.target.runs_on_xla:
        return Surroundings()
    from eqsat.backends import xla

    return xla.surroundings(program)


def _argument(f: Function, index: int, given: Any) -> PerRank:
    type, ranks, what = f.body.params[index].type, f.mesh.size, f"input {index}"
    if not type.is_tensor:
        raise Unsupported(f"{what} is a {type}, not a tensor")
    if f.in_shardings is not None:
        sharding = f.in_shardings[index]
        return shards.split(_array(given, ir.global_type(type, sharding), what), sharding, ranks)
    if ranks == 1 and np.ndim(given) == type.rank:
        given = [given]
    if np.ndim(given[:1] if isinstance(given, Sequence) else given) == 0 or len(given) != ranks:
        raise EqsatError(f"{what} must be {ranks} arrays of type {type}, one for each rank")
    return [_array(x, type, f"{what} of rank {rank}") for rank, x in enumerate(given)]


def _array(given: Any, type: Type, what: str) -> Array:
    try:
        x = np.asarray(given)
        if x.shape != type.concrete:
            hint = "" if type.is_static else f" with sizes {list(type.concrete)} (set by dims=)"
            raise ValueError(f"its shape is {list(x.shape)}{hint and ', and eqsat runs it'}{hint}")
        cast = x.astype(type.dtype.numpy, copy=False)
        if type.dtype.kind not in ("float", "complex") and not np.array_equal(cast, x):
            raise ValueError("it has values that the type cannot hold")
    except (TypeError, ValueError) as problem:
        raise EqsatError(f"{what} must be {type}: {problem}") from None
    return cast
