"""Finding rules and moves, describing them and verifying them."""

import difflib
import os
import runpy
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from eqsat.api.quantities import count
from eqsat.api.writing import identity
from eqsat.checking.certificate.replay import RESERVED_KINDS
from eqsat.checking.moves import try_move
from eqsat.checking.soundness.table import Row, row
from eqsat.errors import EqsatError, cause, raised_at
from eqsat.ir import Op
from eqsat.rewrite import LoopMove, Move, Numerics, Rule
from eqsat.rules import builtin, builtin_moves

if TYPE_CHECKING:
    from eqsat.checking.soundness.verify import Report

Rewrite: TypeAlias = Rule | Move
RuleSource: TypeAlias = Rewrite | str | os.PathLike[str]

EXAMPLES = 50  # for each direction
_QUICK_EXAMPLES = 30
_MOST_EXAMPLES = 10**9


def built_in() -> tuple[Rewrite, ...]:
    return (*builtin(), *builtin_moves())


def select(sources: Iterable[RuleSource] = ()) -> tuple[Rewrite, ...]:
    """Rules and moves by name, by family or from ``.py`` files. By default, all built-in ones."""
    found: list[Rewrite] = []
    for source in sources:
        if isinstance(source, Rule | Move):
            found.append(source)
        elif not isinstance(source, str) or source.endswith(".py"):
            found += load_rules(source)
        elif named := [rule for rule in built_in() if source in (rule.name, rule.family)]:
            found += named
        else:
            raise _unknown(source, built_in())
    return tuple(dict.fromkeys(found)) or built_in()


def choose_rules(
    only: Iterable[str] = (), without: Iterable[str] = (), rules: Sequence[Rewrite] | None = None
) -> tuple[Rewrite, ...]:
    """Some of the built-in rules and moves, or of ``rules``, by name or family."""
    known = built_in() if rules is None else tuple(rules)

    def named(name: str) -> Sequence[Rewrite]:
        if found := [x for x in known if name in (x.name, x.family)]:
            return found
        if name in _built_in_names():
            return select([name])
        if not name.endswith(".py"):
            raise _unknown(name, (*built_in(), *known))
        defined = (x for x in known if isinstance(x, Rule | LoopMove))
        if found := [x for x in defined if identity(_file(x)) == identity(name)]:
            return found
        raise EqsatError(f"{name}: none of the rules to choose from is in it; add it with --rules")

    kept = [rule for name in only for rule in named(name)] or known
    dropped = [rule for name in without for rule in named(name)]
    return tuple(rule for rule in known if rule in kept and rule not in dropped)


def load_rules(path: str | os.PathLike[str]) -> tuple[Rule | LoopMove, ...]:
    """Run a Python file, and return the rules and moves that it defines, not yet verified."""
    try:
        names = runpy.run_path(str(path), run_name=f"eqsat_user_rules.{Path(path).stem}")
    except OSError as problem:
        raise EqsatError(f"{path}: {problem.strerror}") from None
    except SyntaxError as problem:
        raise EqsatError(f"{path}:{problem.lineno}: {problem.msg}") from None
    except (Exception, SystemExit) as problem:
        raise EqsatError(f"{raised_at(problem, str(path))}: {cause(problem)}") from None
    rules = [x for x in names.values() if isinstance(x, Rule | LoopMove) and x not in built_in()]
    if not rules:
        raise EqsatError(f"{path}: it defines no rule; mark each with @rule or @loop_move")
    for rule in rules:
        if isinstance(rule, Rule):
            _ = rule.directions  # refuses a malformed one
        if rule.family in _built_in_names():
            rule.family = Path(path).name  # so that choosing the built-in one leaves it alone
    return tuple(dict.fromkeys(rules))


def with_verified(sources: Sequence[RuleSource]) -> tuple[Rewrite, ...]:
    """The built-in rules and moves, and these, which must pass a quick verification."""
    own = [x for x in select(sources) if isinstance(x, Rule | LoopMove) and x not in built_in()]
    rules = (*built_in(), *own)
    for rule in own:
        where = f"{_file(rule)}: {'rule' if isinstance(rule, Rule) else 'move'} {rule.name}"
        if sum(other.name == rule.name for other in rules) > 1:
            raise EqsatError(f"{where} has the name of another rule or of a move")
        if rule.name in _built_in_names() or rule.name in RESERVED_KINDS:
            raise EqsatError(f"{where} has the name of a built-in family of rules or of a move")
        if isinstance(rule, Rule):
            failure = _verifier().verify_rule(rule, _QUICK_EXAMPLES, guards=False).failure
        else:
            failure = try_move(rule, EXAMPLES).failure
        if failure:
            raise EqsatError(f"{where} is refused: {failure}. eqsat verify shows more.")
    return rules


def verify(*sources: RuleSource, examples: int = EXAMPLES, seed: int = 0) -> list["Report"]:
    """Test and prove the rules that ``select`` finds. A report is true if its rule passed."""
    return list(verify_each(select(sources), examples, seed))


def verify_each(rules: Sequence[Rewrite], examples: int, seed: int = 0) -> Iterator["Report"]:
    """The moves that the search makes itself have no function to test, and so no report."""
    examples = count("the number of examples", examples, 1, _MOST_EXAMPLES)
    verifier = _verifier()
    if not any(isinstance(x, Rule | LoopMove) for x in rules):
        raise EqsatError(f"{rules[0].name} is part of the search; a certificate checks each use")
    for rule in rules:
        if isinstance(rule, Rule):
            yield verifier.verify_rule(rule, examples, seed=seed)
        elif isinstance(rule, LoopMove):
            trial = try_move(rule, examples, seed)
            report = verifier.Report(rule.name, tested=Counter(loops=trial.loops))
            yield report.fail(trial.failure, trial.counterexample) if trial.failure else report


def verify_traits(examples: int, seed: int = 0) -> list["Report"]:
    """Test what rules and the replication analysis take each op's word for."""
    reports: list[Report] = _verifier().verify_ops(Op.classes.values(), examples, seed)
    return reports


def describe(rule: Rewrite) -> dict[str, Any]:
    """A move is no equation, so its sides are None."""
    if isinstance(rule, Move):
        numerics = Numerics.EXACT if rule.exact else Numerics.REASSOCIATE
        named = {"name": rule.name, "family": rule.family, "summary": rule.summary}
        return named | Row()._asdict() | {"numerics": numerics, "origin": ""}
    return {
        "name": rule.name,
        "family": rule.family,
        "summary": rule.summary,
        **row(rule)._asdict(),
        "numerics": rule.numerics.value,
        "origin": rule.origin,
    }


def _unknown(name: str, rules: Sequence[Rewrite]) -> EqsatError:
    names = [x for rule in rules for x in (rule.name, rule.family)]
    close = difflib.get_close_matches(name, names, 1)
    hint = f"did you mean {close[0]}?" if close else "see eqsat rules"
    return EqsatError(f"no rule or family is called {name!r}; {hint}")


def _built_in_names() -> list[str]:
    return [name for rule in built_in() for name in (rule.name, rule.family)]


def _file(rule: Rule | LoopMove) -> str:
    return rule.function.__code__.co_filename


def _verifier() -> Any:
    if not (find_spec("hypothesis") and find_spec("z3")):
        raise EqsatError('verifying rules needs Hypothesis and z3: pip install ".[prove]"')
    from eqsat.checking.soundness import verify

    return verify
