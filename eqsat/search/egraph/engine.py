"""The e-graph, in egglog. This is the only module that imports it.

A term is ``(Nk head child...)``, where ``head`` numbers an op with its operand types. Python does
all arithmetic on shapes, once for each combination of heads that egglog reports to be adjacent,
and hands back each instance of a rule as a row of head numbers. Instances of one shape share one
egglog rule, which joins their rows with the e-graph.
"""

import functools
import importlib
import itertools
import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias
from unittest import mock

from eqsat.ir import EVERYWHERE, Get, Head, Op, Param, Type, Value
from eqsat.rewrite import Instance
from eqsat.rewrite.facts import facts


def _import_bindings() -> Any:
    """egglog 13 would start that many threads, and its tables would lose their fixed order."""
    with mock.patch.dict(os.environ):
        os.environ.pop("RAYON_NUM_THREADS", None)
        return importlib.import_module("egglog.bindings")


bindings = _import_bindings()

MAX_ARITY = 12  # an op with more operands is a leaf to egglog
_ID_BITS = 26

_PRELUDE = """
(sort Tensor)
(constructor Term (i64) Tensor)
(function varies (Tensor) i64 :merge (& old new))
(function facts (Tensor) i64 :merge (| old new))
(relation Kind (i64 i64))
(relation Typed (i64 i64))
(relation Head (Tensor i64 i64))
(relation Transfer (i64 i64 i64))
(relation Watched (i64 i64))
(relation Adjacent (i64))
(relation Same (i64 i64))
(relation Fired (i64 Tensor))
(ruleset load)
(ruleset rewrite)
(ruleset last)
(ruleset analyse)
(ruleset forget)
(rule ((Same a b)) ((union (Term a) (Term b))) :ruleset load)
(rule ((Adjacent key)) ((delete (Adjacent key))) :ruleset forget)
"""


Ruleset: TypeAlias = Literal["rewrite", "last"]


class Node(NamedTuple):
    head: Head
    children: tuple[int, ...]


class Edge(NamedTuple):
    """Some e-node with head ``parent`` has one with head ``child`` in the class of that operand."""

    parent: Head
    operand: int
    child: Head


class Installed(NamedTuple):
    """An instance of a rule, how it runs, and from which iteration on."""

    instance: Instance
    nearby: bool
    ruleset: Ruleset
    iteration: int


class Iteration(NamedTuple):
    ruleset: Ruleset
    terms: int  # how many had been added before it


class EGraph:
    """``watched`` are the (parent, child) kinds of op whose edges ``news`` reports."""

    def __init__(self, watched: Iterable[tuple[type[Op], type[Op]]]) -> None:
        self._egglog = bindings.EGraph()
        self._rows: defaultdict[str, list[str]] = defaultdict(list)
        self._kinds = {cls: i for i, cls in enumerate(Op.classes.values())}
        self._heads: list[Head] = []
        self._ids: dict[Head, int] = {}
        self._types: dict[Type, int] = defaultdict(itertools.count().__next__)
        self._wide: dict[int, Value] = {}
        self._terms: dict[Value, int] = {}
        self._arities: set[int] = set()
        self._tables: dict[tuple[str, str, str], str] = {}
        self._reported: set[str] = set()
        self._unsettled: set[Ruleset] = set()  # whose latest iteration changed something
        self.installed: list[Installed] = []
        self.iterations: list[Iteration] = []
        self._run(_PRELUDE)
        self._rows["Watched"] = [f"{self._kinds[p]}\t{self._kinds[c]}" for p, c in watched]

    def add(self, values: Iterable[Value]) -> None:
        """Add terms, each after its operands."""
        terms, ids, rows = self._terms, self._ids, self._rows
        for value in values:
            if value in terms:
                continue
            terms[value] = number = len(terms)
            head, args = value.head, value.args
            if len(args) > MAX_ARITY:
                self._wide[id := self._number(head, 0)] = value
                rows["Kind"].append(f"{id}\t{self._kinds[Param]}")
                rows["Typed"].append(f"{id}\t{self._types[head.type]}")
                args = ()
            elif (id := ids.get(head, -1)) < 0:
                id = self._id(head)
            children = "".join([f"\t{terms[x]}" for x in args])
            mask = value.varies if value.type.is_tensor else EVERYWHERE
            rows[f"Define{len(args)}"].append(f"{number}\t{mask}\t{facts(value)}\t{id}{children}")

    def union(self, a: Value, b: Value) -> None:
        self._rows["Same"].append(f"{self._terms[a]}\t{self._terms[b]}")

    def install(self, instance: Instance, nearby: bool, ruleset: Ruleset = "rewrite") -> None:
        """Apply an instance wherever it matches or, if ``nearby``, adds no innermost op."""
        query = _Query(instance, nearby, self._types[instance.source.type])
        if any(len(head.operands) > MAX_ARITY for head in query.heads):
            return
        row = [len(self.installed), *map(self._id, query.heads), *query.masks]
        self.installed.append(Installed(instance, nearby, ruleset, len(self.iterations)))
        key = " ".join(query.facts), " ".join(query.actions), ruleset
        if key not in self._tables:
            self._tables[key] = table = f"Instance{len(self._tables)}"
            names = [f"h{i}" for i in range(len(query.heads))]
            names += [f"m{i}" for i in range(len(query.masks))]
            self._run(
                f"(relation {table} ({'i64 ' * len(row)}))\n"
                f"(rule (({table} id {' '.join(names)}) {key[0]})\n  ({key[1]}) :ruleset {ruleset})"
            )
        self._rows[self._tables[key]].append("\t".join(map(str, row)))

    def step(self, ruleset: Ruleset = "rewrite") -> bool:
        """One iteration of every rule. Whether anything changed."""
        loaded = self._flush()
        reports = self._run(f"(run {ruleset} 1) (run analyse 2)")
        changed = loaded or any(output.report.updated for output in reports)
        self.iterations.append(Iteration(ruleset, len(self._terms)))
        self._unsettled = self._unsettled | {ruleset} if changed else self._unsettled - {ruleset}
        return changed

    def news(self) -> tuple[list[Head], list[Edge]]:
        """The heads, and the watched edges, that have appeared since the last call."""
        (table,) = self._run(f"(print-function Adjacent {1 << 40})")
        fresh = set(re.findall(r"-> \(Adjacent (\d+)", str(table))) - self._reported
        self._reported |= fresh
        self._run("(run forget 1)")
        heads, edges, low = [], [], (1 << _ID_BITS) - 1
        for key in sorted(map(int, fresh)):
            place, parent, child = key >> 2 * _ID_BITS, key >> _ID_BITS & low, key & low
            if place:
                edges.append(Edge(self._heads[parent], place - 1, self._heads[child]))
            elif child in self._wide:  # only a bare variable matches it, as it does a parameter
                heads.append(Head.of(Param(0, self._heads[child].type)))
            else:
                heads.append(self._heads[child])
        return heads, edges

    @property
    def size(self) -> int:
        """The number of e-nodes."""
        text = "".join(f"(print-size N{arity})" for arity in self._arities)
        return sum(output.size for output in self._run(text))

    def freeze(self) -> "Frozen":
        """A copy of the e-graph as it is now."""
        self._flush()
        return Frozen(self)

    def close(self) -> None:
        """End the search. egglog 13's e-graph may be used and freed only on its own thread."""
        del self._egglog

    def _run(self, text: str) -> list[Any]:
        return list(self._egglog.run_program(*self._egglog.parse_program(text)))

    def _flush(self) -> bool:
        """Load the rows that wait. A file is many times quicker than the same facts as text."""
        waiting, self._rows = self._rows, defaultdict(list)
        for table, rows in waiting.items():
            with tempfile.NamedTemporaryFile("w", suffix=".tsv") as file:
                file.writelines([f"{row}\n" for row in rows])
                file.flush()
                self._egglog.run_program(bindings.Input(_SPAN, table, file.name))
        if any(table.startswith("Define") or table == "Same" for table in waiting):
            self._run("(run load 1)")
        return bool(waiting)

    def _id(self, head: Head) -> int:
        if (id := self._ids.get(head)) is None:
            op, arity = head.op, len(head.operands)
            id = self._ids[head] = self._number(head, arity)
            self._rows["Kind"].append(f"{id}\t{self._kinds[type(op)]}")
            self._rows["Typed"].append(f"{id}\t{self._types[head.type]}")
            if head.type.is_tensor and not isinstance(op, Get):
                kept, added = op.varies([EVERYWHERE] * arity), op.varies([0] * arity)
                self._rows["Transfer"].append(f"{id}\t{kept}\t{added}")
        return id

    def _number(self, head: Head, arity: int) -> int:
        if arity not in self._arities:
            self._arities.add(arity)
            self._run(_declarations(arity))
        self._heads.append(head)
        return len(self._heads) - 1


class Frozen:
    """The e-graph as Python data. Classes are numbered from 0."""

    def __init__(self, egraph: EGraph) -> None:
        self.installed, self.iterations = egraph.installed, egraph.iterations
        self.terms, self.at_fixpoint = list(egraph._terms), not egraph._unsettled
        tables = egraph._egglog.freeze().functions
        number = egraph._egglog.value_to_i64
        classes: dict[Any, int] = defaultdict(itertools.count().__next__)
        heads = egraph._heads
        # Classes are numbered by the terms in them, so as not to depend on egglog's own order.
        terms = sorted((number(row.inputs[0]), row.output) for row in tables["Term"].rows)
        self.class_of = {
            value: classes[c] for value, (_, c) in zip(egraph._terms, terms, strict=True)
        }
        found = []
        for arity in sorted(egraph._arities):
            for row in tables[f"N{arity}"].rows:
                head, *children = row.inputs
                operands = tuple([classes[c] for c in children])
                found.append((classes[row.output], number(head), operands))
        self.nodes: list[list[Node]] = [[] for _ in classes]
        for eclass, id, operands in sorted(found):
            if id in egraph._wide:
                operands = tuple(self.class_of[x] for x in egraph._wide[id].args)
            self.nodes[eclass].append(Node(heads[id], operands))
        matches = (row.inputs for row in tables["Fired"].rows)
        self._matches = [(number(id), classes[c]) for id, c in matches]

    def renumber(self, order: Sequence[int], key: Callable[[Head], str]) -> None:
        """Number the classes in this order, and sort the nodes of each by ``key`` and operands."""
        new, key = {c: i for i, c in enumerate(order)}, functools.cache(key)
        self.class_of = {value: new[c] for value, c in self.class_of.items()}
        self._matches = [(id, new[c]) for id, c in self._matches]
        self.nodes = [
            sorted(
                (Node(head, tuple([new[x] for x in children])) for head, children in self.nodes[c]),
                key=lambda node: (key(node.head), node.children),
            )
            for c in order
        ]

    @functools.cached_property
    def fired(self) -> dict[int, list[Instance]]:
        """For each class, the instances that matched it, earliest first."""
        fired: defaultdict[int, list[Instance]] = defaultdict(list)
        for id, eclass in sorted(self._matches):
            fired[eclass].append(self.installed[id].instance)
        return dict(fired)


class _Query:
    """An instance as egglog text in which heads and masks are variables."""

    def __init__(self, instance: Instance, nearby: bool, type_id: int) -> None:
        self.heads: list[Head] = []
        self.facts: list[str] = []
        self.actions: list[str] = []
        self._names: dict[Value, str] = {}
        root = self._match(instance.source)
        self.masks = [mask for _, mask in instance.uniform]
        for i, (variable, _) in enumerate(instance.uniform):
            self.facts.append(f"(= 0 (& m{i} (varies {self._names[variable]})))")
        for variable, fact in instance.known:
            self.facts.append(f"(!= 0 (& m{len(self.masks)} (facts {self._names[variable]})))")
            self.masks.append(fact.value)
        if isinstance(instance.source.op, Param):
            self.facts.append(f"(Head {root} h kind) (Typed h m{len(self.masks)})")
            self.masks.append(type_id)
        if nearby:
            for term in innermost(instance.target):
                self._match(term)
        self.actions += [f"(union {root} {self._build(instance.target)})", f"(Fired id {root})"]

    def _match(self, term: Value) -> str:
        if term not in self._names:
            name = self._names[term] = f"t{len(self._names)}"
            if not isinstance(term.op, Param):
                self.facts.append(f"(= {name} {self._node(term, [*map(self._match, term.args)])})")
        return self._names[term]

    def _build(self, term: Value) -> str:
        if term not in self._names:
            node = self._node(term, [*map(self._build, term.args)])
            name = self._names[term] = f"t{len(self._names)}"
            self.actions.append(f"(let {name} {node})")
        return self._names[term]

    def _node(self, term: Value, children: Sequence[str]) -> str:
        self.heads.append(term.head)
        return f"(N{len(children)} h{len(self.heads) - 1} {' '.join(children)})"


def innermost(term: Value) -> Iterator[Value]:
    """The ops of a pattern whose operands are all variables."""
    if term.args and all(isinstance(x.op, Param) for x in term.args):
        yield term
    for operand in term.args:
        yield from innermost(operand)


def _declarations(arity: int) -> str:
    """The constructor for an arity, with the rules that load, analyse and report its nodes."""

    places = range(arity)
    node = f"(N{arity} h {' '.join(f'x{i}' for i in places)})"
    define = f"(Define{arity} n mask shown h {' '.join(f'x{i}' for i in places)})"
    term = f"(N{arity} h {' '.join(f'(Term x{i})' for i in places)})"
    masks = " ".join(f"(= m{i} (varies x{i}))" for i in places)
    either = functools.reduce(lambda total, i: f"(| {total} m{i})", places, "0")
    lines = [
        f"(constructor N{arity} (i64{' Tensor' * arity}) Tensor)",
        f"(relation Define{arity} (i64 i64 i64 i64{' i64' * arity}))",
        f"(rule ({define}) ((union (Term n) {term}) (set (varies (Term n)) mask)"
        f" (set (facts (Term n)) shown) (delete {define})) :ruleset load)",
        f"(rule ((= t {node}) (Transfer h kept added) {masks})"
        f" ((set (varies t) (| added (& kept {either})))) :ruleset analyse)",
        f"(rule ((= t {node}) (Kind h kind)) ((Head t h kind) (Adjacent h)) :ruleset analyse)",
    ]
    for i in places:
        key = f"(| {i + 1 << 2 * _ID_BITS} (| (<< h {_ID_BITS}) g))"
        lines.append(
            f"(rule ({node} (Kind h kind) (Watched kind below) (Head x{i} g below))"
            f" ((Adjacent {key})) :ruleset analyse)"
        )
    return "\n".join(lines)


_SPAN = bindings.RustSpan(__name__, 0, 0)
