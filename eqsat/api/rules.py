"""Finding rules, describing them and verifying them."""

import difflib
import os
import runpy
import traceback
from collections.abc import Iterable, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from eqsat.api.quantities import count
from eqsat.api.writing import identity
from eqsat.checking.statement import statement
from eqsat.errors import EqsatError
from eqsat.ir import Op
from eqsat.rewrite import Rule
from eqsat.rules import builtin

if TYPE_CHECKING:
    from eqsat.checking.soundness.verify import Report

RuleSource: TypeAlias = Rule | str | os.PathLike[str]

EXAMPLES = 50  # for each direction
_QUICK_EXAMPLES = 30
_MOST_EXAMPLES = 10**9


def select(sources: Iterable[RuleSource] = ()) -> tuple[Rule, ...]:
    """Rules by name, by family or from ``.py`` files. With no sources, all the built-in ones."""
    found: list[Rule] = []
    for source in sources:
        if isinstance(source, Rule):
            found.append(source)
        elif not isinstance(source, str) or source.endswith(".py"):
            found += load_rules(source)
        elif named := [rule for rule in builtin() if source in (rule.name, rule.family)]:
            found += named
        else:
            from eqsat.search.history import MOVES

            if source in MOVES:
                raise EqsatError(f"{source} is a move of the search, which cannot be chosen")
            known = dict.fromkeys(name for rule in builtin() for name in (rule.name, rule.family))
            close = "".join(
                f"; did you mean {x}?" for x in difflib.get_close_matches(source, known, 1)
            )
            raise EqsatError(
                f"no rule or family is called {source!r}{close or '; see eqsat rules'}"
            )
    return tuple(dict.fromkeys(found)) or builtin()


def choose_rules(
    only: Iterable[str] = (), without: Iterable[str] = (), rules: Sequence[Rule] | None = None
) -> tuple[Rule, ...]:
    """Some of the built-in rules, or of ``rules``, by name or family."""
    known = builtin() if rules is None else tuple(rules)

    def named(name: str) -> Sequence[Rule]:
        if found := [x for x in known if name in (x.name, x.family)]:
            return found
        if not name.endswith(".py"):
            return select([name])
        if found := [x for x in known if identity(_file(x)) == identity(name)]:
            return found
        raise EqsatError(f"{name}: none of the rules to choose from is in it; add it with --rules")

    kept = [rule for name in only for rule in named(name)] or known
    dropped = [rule for name in without for rule in named(name)]
    return tuple(rule for rule in known if rule in kept and rule not in dropped)


def load_rules(path: str | os.PathLike[str]) -> tuple[Rule, ...]:
    """Run a Python file, and return the rules that it defines. They are not yet verified."""
    try:
        names = runpy.run_path(str(path), run_name=f"eqsat_user_rules.{Path(path).stem}")
    except OSError as problem:
        raise EqsatError(f"{path}: {problem.strerror}") from None
    except SyntaxError as problem:
        raise EqsatError(f"{path}:{problem.lineno}: {problem.msg}") from None
    except (Exception, SystemExit) as problem:
        frames = [f for f in traceback.extract_tb(problem.__traceback__) if f.filename == str(path)]
        line = f":{frames[-1].lineno}" if frames else ""
        raise EqsatError(f"{path}{line}: {type(problem).__name__}: {problem}") from None
    rules = [x for x in names.values() if isinstance(x, Rule) and x not in builtin()]
    if not rules:
        raise EqsatError(f"{path}: it defines no rule; mark each with @rule")
    for rule in rules:
        _ = rule.directions  # refuses a malformed one
        if any(rule.family in (other.family, other.name) for other in builtin()):
            rule.family = Path(path).name  # so that choosing the built-in one leaves it alone
    return tuple(dict.fromkeys(rules))


def with_verified(sources: Sequence[RuleSource]) -> tuple[Rule, ...]:
    """The built-in rules and these, which must pass a quick verification."""
    from eqsat.search.history import MOVES

    own = [rule for rule in select(sources) if rule not in builtin()]
    rules = (*builtin(), *own)
    for rule in own:
        where = f"{_file(rule)}: rule {rule.name}"
        if sum(other.name == rule.name for other in rules) > 1:
            raise EqsatError(f"{where} has the name of another rule")
        if rule.name in MOVES or any(rule.name == other.family for other in builtin()):
            raise EqsatError(f"{where} has the name of a built-in family of rules or of a move")
        if not (report := _verifier().verify_rule(rule, _QUICK_EXAMPLES, guards=False)):
            raise EqsatError(f"{where} is refused: {report.failure}. eqsat verify shows more.")
    return rules


def verify(*sources: RuleSource, examples: int = EXAMPLES, seed: int = 0) -> list["Report"]:
    """Test and prove the rules that ``select`` finds. A report is true if its rule passed."""
    return list(verify_each(select(sources), examples, seed))


def verify_each(rules: Iterable[Rule], examples: int, seed: int = 0) -> Iterator["Report"]:
    examples = count("the number of examples", examples, 1, _MOST_EXAMPLES)
    return (_verifier().verify_rule(rule, examples, seed=seed) for rule in rules)


def verify_traits(examples: int, seed: int = 0) -> list["Report"]:
    """Test what rules and the replication analysis take each op's word for."""
    reports: list[Report] = _verifier().verify_ops(Op.classes.values(), examples, seed)
    return reports


def describe(rule: Rule) -> dict[str, Any]:
    said = statement(rule)
    return {
        "name": rule.name,
        "family": rule.family,
        "summary": rule.summary,
        "lhs": said.lhs,
        "rhs": said.rhs,
        "guards": list(said.guards),
        "numerics": rule.numerics.value,
        "origin": rule.origin,
    }


def _file(rule: Rule) -> str:
    return rule.function.__code__.co_filename


def _verifier() -> Any:
    if not (find_spec("hypothesis") and find_spec("z3")):
        raise EqsatError('verifying rules needs Hypothesis and z3: pip install ".[prove]"')
    from eqsat.checking.soundness import verify

    return verify
