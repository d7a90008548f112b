"""Testing a rule, proving it, and showing that it needs its guards."""

import contextlib
import inspect
import itertools
import math
import random
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import hypothesis
from hypothesis import configuration, strategies

from eqsat import ir
from eqsat.checking.sampler import CHOICES, Sampler, Scope
from eqsat.checking.soundness import claims, on_xla
from eqsat.checking.soundness.claims import Source
from eqsat.checking.soundness.refute import Case, Counterexample, other_values, refute
from eqsat.checking.soundness.symbolic import prove
from eqsat.checking.statement import Statement, statement
from eqsat.errors import EqsatError, Unsupported, cause, raised_at
from eqsat.formats import eqs
from eqsat.rewrite import Direction, Equal, Given, Known, Replicated, Rule
from eqsat.rewrite.facts import Fact
from eqsat.rewrite.seeds import Seeder, seeds_of

PROVED, BOUNDED, TESTED, FAILED = "proved", "proved for bounded sizes", "tested", "FAILED"

_ATTEMPTS = 20  # draws within one of Hypothesis's examples, to find a term that fits
_RARE_DRAWS = 20_000  # for an instance that ordinary examples did not reach
_SMALLER_DRAWS = 400
_PROOFS, _PROOF_DRAWS = 12, 1_000
_PROOF_SIZES = (150, 400, 1500)  # elements in all values on all ranks; the later only if need be
_SHAPELESS_PROOFS = 100
_XLA_SHARE = 3  # examples for each instance that runs on XLA
_XLA_CHOICE, _XLA_DRAWS = 8, 1_500  # instances drawn for each that runs, and the most draws
_XLA_MESHES = [mesh for mesh in CHOICES["mesh"] if mesh.size in (4, 8)]
_XLA_DTYPES = [ir.F32, ir.F32, ir.dtype("f8E4M3FN"), *CHOICES["dtype"]]
_GUARD_TRIES, _GUARD_BATCH = 200, 40  # instances without a guard: in all, and between runs on XLA


@dataclass
class Report:
    """What was found of one rule, or of one op's traits."""

    name: str
    label: str = TESTED
    # Instances tested. One that is found from one side also says that the way back is true.
    tested: Counter[str] = field(default_factory=Counter)
    on_xla: int = 0  # instances that also ran there
    proofs: int = 0
    seeds: int | None = None  # that its seeder gave for random programs, if it has one
    guards: dict[str, str | None] = field(default_factory=dict)  # what goes wrong without each
    failure: str | None = None
    counterexample: str | None = None  # as .eqs

    def __bool__(self) -> bool:
        return self.failure is None

    def fail(self, why: str, counterexample: str | None = None) -> "Report":
        self.label, self.failure, self.counterexample = FAILED, why, counterexample
        return self


class _Refuted(Exception):
    def __init__(self, found: Counterexample, scope: Scope | None) -> None:
        self.found, self.scope = found, scope


def verify_rule(
    rule: Rule,
    examples: int,
    *,
    xla: bool = True,
    proofs: bool = True,
    guards: bool = True,
    seed: int = 0,
) -> Report:
    """Test a rule on numpy. The flags add tests on XLA, proofs, and dropping each guard."""
    verifier = _Verifier(rule.name, claims.of_rule(rule), seed)
    with verifier.reporting(rule.function.__code__.co_filename):
        verifier.run_tests(examples)
        if not verifier.report.tested:
            return verifier.report.fail("it never fires: no term fits a side and meets the guards")
        if rule.seeds:
            verifier.try_seeder(rule.seeds, examples)
        if xla and verifier.report:
            verifier.run_on_xla(math.ceil(examples / _XLA_SHARE))
        if proofs and verifier.report:
            verifier.prove()
        if guards and verifier.report:
            verifier.justify(statement(rule))
    return verifier.report


def verify_ops(classes: Iterable[type[ir.Op]], examples: int, seed: int = 0) -> list[Report]:
    """Test what each op says of its ``factors``, and of where it is ``linear`` and ``varies``.

    An op that cannot be drawn by itself, such as one with regions, has no report.
    """
    reports = []
    for cls in classes:
        verifier = _Verifier(cls.name, claims.of_op(cls), seed)
        with verifier.reporting(inspect.getfile(cls)):
            verifier.sample(examples * _ATTEMPTS, examples)
        if verifier.report.tested or not verifier.report:
            reports.append(verifier.report)
    return reports


class _Verifier:
    def __init__(self, name: str, sources: Sequence[Source], seed: int) -> None:
        self.sources, self.report = sources, Report(name)
        self.rng = random.Random(f"{name} {seed}")

    @contextlib.contextmanager
    def reporting(self, file: str) -> Iterator[None]:
        """Makes a failure of what goes wrong. ``file`` holds the code under test."""
        try:
            yield
        except _Refuted as refuted:
            found = self.smallest(refuted).simplified()
            self.report.fail(found.reason, found.program)
        except Unsupported as why:
            self.report.fail(f"it cannot be run: {why}")
        except EqsatError as problem:
            self.report.fail(str(problem))
        except Exception as problem:  # a rule is anyone's code, and the search would meet this too
            self.report.fail(f"{raised_at(problem, file)}: {cause(problem)}")

    def run_tests(self, examples: int) -> None:
        for source in self.sources:
            self.explore(source, examples)
        self.sample(_RARE_DRAWS, examples)

    def try_seeder(self, seeder: Seeder, count: int) -> None:
        """Seeds cannot be false, but a seeder can fail. Each side of an instance is a program."""
        self.report.seeds = 0
        for case, s in itertools.islice(self.cases(_RARE_DRAWS), count):
            for result in case.block.results:
                function = ir.Function("main", s.mesh, ir.Block(case.block.params, (result,)))
                values, groups = function.body.values, tuple(dict.fromkeys(s.groups))
                given = Given(function, values, values, {}, groups, effort=1, reassociates=True)
                try:
                    self.report.seeds += len(list(seeds_of(seeder, given)))
                except EqsatError as problem:
                    self.report.fail(str(problem), eqs.text([function]))
                    return

    def run_on_xla(self, count: int) -> None:
        cases = self.xla_cases(count)
        found = on_xla.refute(cases, Sampler(Scope.random(self.rng), self.rng))
        self.report.on_xla = len(found)
        if wrong := [x for x in found.values() if x]:
            smallest = min(wrong, key=lambda x: x.case.size)
            raise _Refuted(smallest, None)

    def xla_cases(self, count: int) -> list[Case]:
        drawn = self.cases(_XLA_DRAWS, mesh=_XLA_MESHES, dtype=_XLA_DTYPES, oddity=[None])
        fit = (case for case, _ in drawn if on_xla.can_run(case) and _is_telling(case))
        return on_xla.varied(itertools.islice(fit, count * _XLA_CHOICE), count)

    def sample(self, draws: int, wanted: int) -> None:
        for source, s, equations in self.draws(draws):
            if self.report.tested.total() >= wanted:
                return
            self.test(source, s, equations)

    def explore(self, source: Source, examples: int) -> None:
        @hypothesis.seed(self.rng.getrandbits(32))
        @hypothesis.settings(
            max_examples=examples,
            deadline=None,
            database=None,
            report_multiple_bugs=False,
            suppress_health_check=list(hypothesis.HealthCheck),
            phases=(hypothesis.Phase.generate, hypothesis.Phase.shrink),
            verbosity=hypothesis.Verbosity.quiet,
        )
        @hypothesis.given(_SCOPES, strategies.integers(0, 1 << 16))
        def holds(scope: Scope, seed: int) -> None:
            rng = random.Random(f"{scope} {seed}")
            for _ in range(_ATTEMPTS):
                s = Sampler(scope, rng)
                if self.test(source, s, source.equations(s)):
                    return

        with _scratch_home():
            holds()

    def test(self, source: Source, s: Sampler, equations: Sequence[Equal]) -> bool:
        """Test one of the equations, and what the other direction makes of it, if any fires."""
        equal = self.test_one(source.direction, s, equations)
        if equal is not None and source.direction:
            back = source.direction.rule.directions[source.direction.forward]
            self.test_one(back, s, claims.mirrored(back, equal, s), equal)
        return equal is not None

    def test_one(
        self,
        direction: Direction | None,
        s: Sampler,
        equations: Sequence[Equal],
        done: Equal | None = None,
    ) -> Equal | None:
        firing = [equal for equal in equations if _fires(direction, equal)]
        if not firing:
            return None
        equal = s.pick(firing)
        self.report.tested["forward" if not direction or direction.forward else "backward"] += 1
        new = done is None or (equal.lhs, equal.rhs) != (done.lhs, done.rhs)
        judge = refute if direction else other_values  # a trait is about real numbers
        if new and (found := judge(Case.of(equal, s.mesh), s)):
            raise _Refuted(found, s.scope)
        return equal

    def draws(
        self, count: int, **fixed: Sequence[Any]
    ) -> Iterator[tuple[Source, Sampler, list[Equal]]]:
        """Without Hypothesis, whose bookkeeping costs more than a draw does."""
        for _ in range(count if self.sources else 0):
            changes = {name: self.rng.choice(options) for name, options in fixed.items()}
            s = Sampler(replace(Scope.random(self.rng), **changes), self.rng)
            source = s.pick(self.sources)
            yield source, s, source.equations(s)

    def cases(self, count: int, **fixed: Sequence[Any]) -> Iterator[tuple[Case, Sampler]]:
        for source, s, equations in self.draws(count, **fixed):
            if firing := [equal for equal in equations if _fires(source.direction, equal)]:
                yield Case.of(s.pick(firing), s.mesh), s

    def smallest(self, refuted: _Refuted) -> Counterexample:
        """Hypothesis shrinks the bounds; this looks for the smallest term within them."""
        best = refuted.found
        if refuted.scope is None:
            return best
        bounds = {name: [bound] for name, bound in vars(refuted.scope).items()}
        with contextlib.suppress(Exception):
            for case, s in self.cases(_SMALLER_DRAWS, **bounds):
                if case.size < best.case.size:
                    best = refute(case, s) or best
        return best

    def prove(self) -> None:
        """From the smallest instance up. The size at which z3 gives up is the bound."""
        cases = sorted(self.small_cases(), key=lambda pair: pair[0].size)
        for case, scope in cases:
            outcome = prove(case)
            if isinstance(outcome, Counterexample):
                raise _Refuted(outcome, scope)
            if outcome is None and 2 * self.report.proofs >= len(cases):
                break
            if not outcome:
                self.report.proofs = 0
                return
            self.report.proofs += 1
        if cases:
            general = self.report.proofs == len(cases) and all(_is_shapeless(c) for c, _ in cases)
            self.report.label = PROVED if general else BOUNDED

    def small_cases(self) -> Iterable[tuple[Case, Scope]]:
        """Distinct instances. Where shapes cannot matter, one for each choice of ops and types."""
        meshes = [mesh for mesh in CHOICES["mesh"] if mesh.size <= 4]
        found: dict[object, tuple[Case, Scope]] = {}
        shaped = 0
        for limit in _PROOF_SIZES:
            for case, s in self.cases(_PROOF_DRAWS, mesh=meshes, largest=[1, 2], oddity=[None]):
                if case.size <= limit and _is_telling(case):
                    ops = tuple((type(x.op), x.dtype) for x in case.block.values)
                    key = ops if _is_shapeless(case) else case.block
                    shaped += key is case.block and key not in found
                    found.setdefault(key, (case, s.scope))
                if shaped == _PROOFS or len(found) == _SHAPELESS_PROOFS:
                    return found.values()
            if found and not shaped:
                break
        return found.values()

    def justify(self, said: Statement) -> None:
        """For each guard, find a counterexample among instances that meet all the others."""
        guards = self.report.guards
        guards.update(dict.fromkeys(said.guards or ()))
        held = {name: list[Case]() for name in guards}  # instances that numpy did not refute
        for _, s, equations in self.draws(_RARE_DRAWS, largest=[1, 2, 3, 100]):
            for equal, index in ((x, i) for x in equations for i in _droppable(x)):
                if (name := said.guard(index)) in held:
                    case = Case.of(equal, s.mesh, without=index)
                    if found := refute(case, s):
                        guards[name] = found.reason
                    elif _is_telling(case):
                        held[name].append(case)
                        if len(held[name]) % _GUARD_BATCH == 0:
                            guards[name] = self.difference_on_xla(held[name][-_GUARD_BATCH:])
                    if guards[name] or len(held[name]) == _GUARD_TRIES:
                        del held[name]
            if not held:
                return
        for name, cases in held.items():
            guards[name] = self.difference_on_xla(cases[-_GUARD_BATCH:])

    def difference_on_xla(self, cases: Iterable[Case]) -> str | None:
        chosen = on_xla.varied(filter(on_xla.can_run, cases), _GUARD_BATCH // _XLA_SHARE)
        found = on_xla.refute(chosen, Sampler(Scope.random(self.rng), self.rng))
        return next((x.reason for x in found.values() if x), None)


def _droppable(equal: Equal) -> list[int]:
    """The guards without which the equation would be used where it is not now."""
    if failed := [i for i, guard in enumerate(equal.when) if not guard]:
        return failed if len(failed) == 1 else []
    return [i for i, guard in enumerate(equal.when) if _limits_inputs(guard)]


def _limits_inputs(guard: object) -> bool:
    """How many terms an operand has is about the ops that make it, which no instance shows."""
    if isinstance(guard, Known):
        return bool(guard.variables) and guard.fact is not Fact.FEW_TERMS
    return isinstance(guard, Replicated)


_SCOPES = strategies.builds(
    Scope, **{name: strategies.sampled_from(options) for name, options in CHOICES.items()}
)


def _fires(direction: Direction | None, equal: Equal) -> bool:
    return direction is None or direction.instance(equal) is not None


def _is_shapeless(case: Case) -> bool:
    """Whether it says the same of each element on each rank, so that one proof covers any size."""
    plain = ir.Param | ir.Elementwise | ir.Memory
    return all(isinstance(x.op, plain) or ir.splat(x) is not None for x in case.block.values)


def _is_telling(case: Case) -> bool:
    """Whether it has elements, and real groups unless it is about a lone collective."""
    groups = [x.op.axes.size for x in case.block.values if isinstance(x.op, ir.OnAxes)]
    lone = len(case.block.values) == 2
    return case.block.results[0].type.elements > 0 and (lone or 1 not in groups)


@contextlib.contextmanager
def _scratch_home() -> Iterator[None]:
    """Hypothesis would leave a cache in the user's working directory."""
    with tempfile.TemporaryDirectory() as folder:
        configuration.set_hypothesis_home_dir(folder)
        try:
            yield
        finally:
            configuration.set_hypothesis_home_dir(None)
