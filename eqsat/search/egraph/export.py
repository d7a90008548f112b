"""An e-graph as an egglog program for people to read, run and change.

The engine numbers its ops and keeps the instances of rules in tables, which is quick and says
nothing to a reader. Here each op is a constructor, and each instance that fired is a ``rewrite``
in the ruleset of its rule. Text from the input appears only in strings and comments.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from eqsat import ir
from eqsat.formats import eqs
from eqsat.ir import EVERYWHERE, Block, Head, Op, Param, Value
from eqsat.rewrite import Instance, Rule
from eqsat.rewrite.facts import Fact, shows
from eqsat.search.egraph.engine import MAX_ARITY, Installed, Node, innermost
from eqsat.search.egraph.saturate import Space

_LONGEST_ATTRIBUTES = 200  # characters

_PREFACE = """\
; The first e-graph of an eqsat search, as an egglog program. A term is what each device computes.
;
; eqsat works out shapes in Python, so a rule is a ruleset with a rewrite for each choice of types
; and attributes that matched. Under :when stand those types, then the rule's guards, and then any
; terms that must exist already: these only keep the e-graph small.
;
; From Python, run the one command (include "FILE"). Given a long text itself, parse_program in
; egglog 13 runs out of memory."""


def egglog_program(space: Space, rules: Sequence[Rule], found: Sequence[Block]) -> str:
    """A program that builds the e-graph, and checks that the last of ``found`` in it is equal."""
    export = _Export(space)
    result = next((x for x in reversed(found) if _holds(space, x)), space.function.body)
    sections = {
        "Ops: a constructor takes the operands, and then any attributes": export.constructors(),
        "What guards can ask": export.guards(),
        "The input, after any loop moves": export.input(),
        "Rules": export.rulesets(rules),
        "Seeds: further terms to start from": export.seeds(),
        "Each op's type, and the axes along which it is replicated": export.analysis(),
        "The schedule": export.schedule(),
        "The result, or the last step towards it that this e-graph holds": export.result(result),
    }
    lines = [_PREFACE]
    for title, section in sections.items():
        lines += ["", f";;; {title}", *section]
    return "\n".join(lines) + "\n"


def _holds(space: Space, block: Block) -> bool:
    table = {node: c for c, nodes in enumerate(space.graph.nodes) for node in nodes}
    classes: dict[Value, int] = {}
    for value in block.values:
        classes[value] = table.get(Node(value.head, tuple([classes[x] for x in value.args])), -1)
    roots = [space.graph.class_of[x] for x in space.function.body.roots]
    return [classes[x] for x in block.roots] == roots


class _Export:
    """Each section is a generator of lines. Terms get their names as they are written."""

    def __init__(self, space: Space) -> None:
        self.space, self.mesh, self.body = space, space.function.mesh, space.function.body
        self.terms = space.graph.terms
        self.heads = list(dict.fromkeys(x.head for nodes in space.graph.nodes for x in nodes))
        self.names: dict[Value, str] = {}
        self.attributes = _attributes([head.op for head in self.heads], self.mesh)
        arities = Counter(kind for kind, _ in {(type(x.op), len(x.operands)) for x in self.heads})
        self.variadic = {kind for kind, count in arities.items() if count > 1}
        fired = {x for instances in space.graph.fired.values() for x in instances}
        self.installed = [x for x in space.graph.installed if x.instance in fired]
        self.axes = _independent_axes(self.mesh, self.heads, self.terms, fired)
        self.needed = dict.fromkeys(
            (fact, variable.type) for x in self.installed for variable, fact in x.instance.known
        )

    def constructors(self) -> Iterator[str]:
        yield "(datatype Tensor"
        for name, head in sorted(self._by_constructor(self.heads).items()):
            sorts = ["Tensor" for _ in head.operands] + ["String" for _ in self._spelled(head.op)]
            yield f"  {_call(name, *sorts)}"
        yield f"  {_call('Results', *('Tensor' for _ in self.body.roots))})"

    def guards(self) -> Iterator[str]:
        mesh = ", ".join(f"{name}={size}" for name, size in self.mesh.shape)
        yield "(function type (Tensor) String :no-merge)"
        yield f"(relation replicated (Tensor String)) {_comment(f'along an axis of mesh({mesh})')}"
        for fact in dict.fromkeys(fact for fact, _ in self.needed):
            yield f"(relation {_fact(fact)} (Tensor)) ; as the ops that make it show"

    def input(self) -> Iterator[str]:
        yield from (self._let(value, "v") for value in self.body.values)
        yield f"(let $input {self._results(self.body)})"

    def seeds(self) -> Iterator[str]:
        graph = self.space.graph
        yield from self._seeds(len(self.terms) if graph.at_fixpoint else graph.iterations[0].terms)
        for step in self.space.steps:
            union = _call("union", self.names[step.source], self.names[step.target])
            yield f"{union} {_comment(step.rule)}"

    def rulesets(self, rules: Sequence[Rule]) -> Iterator[str]:
        if not self.space.graph.at_fixpoint:
            yield "(relation iteration (i64)) ; a budget ended the search, so order counts"
        summaries = {rule.name: rule.summary for rule in rules}
        by_rule = defaultdict(list)
        for installed in self.installed:
            by_rule[installed.instance.rule].append(installed)
        for name, instances in by_rule.items():
            yield f"\n{_comment(f'{name}: {summaries[name]}')}"
            yield _call("ruleset", _ruleset(name))
            instances.sort(key=lambda x: not x.instance.forward)
            yield from dict.fromkeys(map(self._rewrite, instances))

    def analysis(self) -> Iterator[str]:
        yield "(ruleset op-analysis)"
        heads = [head for head in self.heads if 0 < len(head.operands) <= MAX_ARITY]
        for name, head in sorted(self._by_constructor(heads).items()):
            xs = _operands(head)
            attributes = ["attributes" for _ in self._spelled(head.op)]
            node = _call("=", "result", _call(name, *xs, *attributes))
            inferred = _call(f"type-of-{name}", *(f"(type {x})" for x in xs), *attributes)
            sorts = " ".join("String" for _ in xs + attributes)
            yield f"(function type-of-{name} ({sorts}) String :no-merge)"
            yield _analysis_rule([node, f"(= t {inferred})"], "(set (type result) t)")
        yield from dict.fromkeys(rule for head in heads for rule in self._replication(head))
        for head in heads:
            key = [*map(_string, head.operands), *self._spelled(head.op)]
            yield f"(set {_call(f'type-of-{self._constructor(head)}', *key)} {_string(head.type)})"
        for head in self.heads:
            if not head.operands:
                node = _call("=", "result", self._node(head, []))
                actions = [f"(set (type result) {_string(head.type)})"]
                actions += self._replicated("result", ~head().varies)
                yield _analysis_rule([node], " ".join(actions))

    def schedule(self) -> Iterator[str]:
        graph, analyse = self.space.graph, "(saturate (run op-analysis))"
        phases: defaultdict[str, dict[str, None]] = defaultdict(dict)
        for installed in self.installed:
            phases[installed.ruleset][_ruleset(installed.instance.rule)] = None
        for phase, names in phases.items():
            yield _call("unstable-combined-ruleset", f"{phase}-rules", *names)
        yield f"(run-schedule {analyse})"
        if graph.at_fixpoint:
            for phase in dict.fromkeys(x for x, _ in graph.iterations if x in phases):
                yield f"(run-schedule (saturate (run {phase}-rules) {analyse}))"
        else:
            for number, (phase, terms) in enumerate(graph.iterations):
                yield from self._seeds(terms)
                if phase in phases:
                    yield f"(iteration {number}) (run-schedule (run {phase}-rules) {analyse})"

    def result(self, block: Block) -> Iterator[str]:
        self.names = {value: self.names[value] for value in self.body.values}
        yield from (self._let(x, "r", known=False) for x in block.values if x not in self.names)
        yield f"(let $result {self._results(block)})"
        yield "(check (= $input $result))"

    def _seeds(self, count: int) -> Iterator[str]:
        """Those of the first terms that the search added, which are not yet written."""
        return (self._let(value, "s") for value in self.terms[:count] if value not in self.names)

    def _let(self, value: Value, prefix: str, known: bool = True) -> str:
        node = self._node(value.head, [self.names[x] for x in value.args])
        name = f"x{value.op.index}" if isinstance(value.op, Param) else f"{prefix}{len(self.names)}"
        self.names[value] = f"${name}"
        facts = self._known(value) if known else ()
        return " ".join([f"(let ${name} {node})", *facts, _comment(repr(value.type))])

    def _known(self, value: Value) -> Iterator[str]:
        """What holds of a term that the analysis would not find."""
        name, inferred = self.names[value], EVERYWHERE
        if len(value.args) > MAX_ARITY:
            yield f"(set (type {name}) {_string(value.type)})"
        elif not value.args:
            inferred = value.varies
        elif _has_replication_rule(value.head):
            kept, inferred = _transfer(value.head)
            for operand in value.args:
                inferred |= kept & (operand.varies if operand.type.is_tensor else EVERYWHERE)
        if value.type.is_tensor:
            yield from self._replicated(name, inferred & ~value.varies)
        for fact in Fact:
            if (fact, value.type) in self.needed and shows(value, fact):
                yield _call(_fact(fact), name)

    def _rewrite(self, installed: Installed) -> str:
        instance = installed.instance
        variables = [x for x in ir.walk([instance.source]) if isinstance(x.op, Param)]
        names = {x: _variable(i) for i, x in enumerate(variables)}
        guards = [f"(= (type {name}) {_string(x.type)})" for x, name in names.items()]
        for variable, mask in instance.uniform:
            guards += self._replicated(names[variable], mask)
        guards += [_call(_fact(fact), names[variable]) for variable, fact in instance.known]
        if installed.nearby:  # it fires only where these are in the e-graph already
            guards += [self._pattern(x, names) for x in innermost(instance.target)]
        if installed.iteration and not self.space.graph.at_fixpoint:
            guards.append(f"(iteration {installed.iteration})")
        lines = [
            f"(rewrite {self._pattern(instance.source, names)}",
            f"         {self._pattern(instance.target, names)}",
            f"  :when ({' '.join(dict.fromkeys(guards))})",
            f"  :ruleset {_ruleset(instance.rule)})",
        ]
        return "\n".join(lines)

    def _replication(self, head: Head) -> Iterator[str]:
        """Most ops are replicated wherever their operands are. Collectives differ by their axes."""
        if not _has_replication_rule(head):
            return
        xs, (kept, added) = _operands(head), _transfer(head)
        operands = [f"(replicated {x} a)" for x in xs]
        if type(head.op).varies is Op.varies:
            attributes = ["attributes" for _ in self._spelled(head.op)]
            node = _call("=", "result", _call(self._constructor(head), *xs, *attributes))
            yield _analysis_rule([node, *operands], "(replicated result a)")
            return
        node = _call("=", "result", self._node(head, xs))
        if always := self._replicated("result", ~kept & ~added):
            yield _analysis_rule([node], " ".join(always))
        if any(mask & kept & ~added for mask in self.axes.values()):
            others = [f"(!= a {_string(name)})" for name, m in self.axes.items() if m & added]
            yield _analysis_rule([node, *operands, *others], "(replicated result a)")

    def _replicated(self, name: str, mask: int) -> list[str]:
        return [
            _call("replicated", name, _string(axis)) for axis, m in self.axes.items() if m & mask
        ]

    def _results(self, block: Block) -> str:
        return _call("Results", *(self.names[x] for x in block.roots))

    def _pattern(self, term: Value, names: Mapping[Value, str]) -> str:
        return names.get(term) or self._node(
            term.head, [self._pattern(x, names) for x in term.args]
        )

    def _node(self, head: Head, operands: Sequence[str]) -> str:
        return _call(self._constructor(head), *operands, *self._spelled(head.op))

    def _constructor(self, head: Head) -> str:
        kind = type(head.op)
        return f"{kind.__name__}{len(head.operands)}" if kind in self.variadic else kind.__name__

    def _by_constructor(self, heads: Iterable[Head]) -> dict[str, Head]:
        return {self._constructor(head): head for head in heads}

    def _spelled(self, op: Op) -> list[str]:
        """The argument that holds an op's attributes, if it has any."""
        return [self.attributes[op]] if vars(op) else []


def _attributes(ops: Iterable[Op], mesh: ir.Mesh) -> dict[Op, str]:
    """A string for each op. Regions and large constants are cut short, and told apart by number."""
    spelled, seen = {}, Counter[tuple[str, str]]()
    for op in dict.fromkeys(ops):
        if isinstance(op, Param):
            text = f"x{op.index}"
        else:
            text = eqs.attributes(op, mesh)[:_LONGEST_ATTRIBUTES]
        seen[op.name, text] += 1
        count = seen[op.name, text]
        spelled[op] = _string(text if count == 1 else f"#{count} {text}")
    return spelled


def _independent_axes(
    mesh: ir.Mesh, heads: Sequence[Head], terms: Sequence[Value], instances: Iterable[Instance]
) -> dict[str, int]:
    """The mesh's axes with their masks. One of which only a part is ever used comes in parts."""
    masks = {head.op.axes.mask for head in heads if isinstance(head.op, ir.OnAxes)}
    masks |= {term.varies for term in terms} | {m for x in instances for _, m in x.uniform}
    named = {}
    for name, axes in mesh.axes.items():
        if all(mask & axes.mask in (0, axes.mask) for mask in masks):
            named[name] = axes.mask
        else:
            named |= {f"{name}.{i}": digit.mask for i, digit in enumerate(axes.digits)}
    return {name: mask for name, mask in named.items() if mask}


def _has_replication_rule(head: Head) -> bool:
    return head.type.is_tensor and not isinstance(head.op, ir.Get)


def _transfer(head: Head) -> tuple[int, int]:
    """How the result varies if the operands vary everywhere, and if they vary nowhere."""
    count = len(head.operands)
    return head.op.varies([EVERYWHERE] * count), head.op.varies([0] * count)


def _analysis_rule(facts: Sequence[str], actions: str) -> str:
    return f"(rule ({' '.join(facts)})\n      ({actions}) :ruleset op-analysis)"


def _operands(head: Head) -> list[str]:
    return [_variable(i) for i in range(len(head.operands))]


def _variable(index: int) -> str:
    return "xyzw"[index] if index < 4 else f"y{index}"


def _fact(fact: Fact) -> str:
    return str(fact.name).lower().replace("_", "-")


def _ruleset(rule: str) -> str:
    """The rule's name, unless egglog would read that as a number or a truth value."""
    name = re.sub(r"\W", "_", rule)
    return f"_{name}" if re.fullmatch(r"\d.*|true|false|inf|NaN", name) else name


def _call(function: str, *arguments: str) -> str:
    return f"({' '.join([function, *arguments])})"


def _string(thing: object) -> str:
    """Python's escapes keep distinct texts distinct, and egglog's keep them inside the quotes."""
    text = str(thing).encode("unicode_escape").decode()
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _comment(text: str) -> str:
    return f"; {_printable(text)}".rstrip()


def _printable(text: str) -> str:
    """On one line, with escapes for whatever a terminal or a parser might act on."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
