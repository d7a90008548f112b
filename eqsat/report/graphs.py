"""Programs and e-graphs as networkx graphs, and those as DOT."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import networkx as nx

from eqsat.cost import Transfer
from eqsat.formats.eqs import term
from eqsat.ir import Head, Mesh, Nested, Param, Program, is_kernel

if TYPE_CHECKING:
    from eqsat.search.egraph.saturate import Space

_STYLES = {
    "collective": 'style=filled, fillcolor="#fde3c8"',
    "kernel": 'style=filled, fillcolor="#d9e7fb"',
    "class": "shape=circle",
    "op": "style=solid",
}


def graph(program: Program) -> "nx.MultiDiGraph[Any]":
    """A node for each value, with ``op``, ``label``, ``type`` and ``kind``; an edge for each use.

    A region's values are nodes too, and its results lead to the op that holds it.
    """
    made: nx.MultiDiGraph[Any] = nx.MultiDiGraph()
    for function in program.functions:
        queue = [(function.body, -1)]
        for block, owner in queue:
            number = {value: i for i, value in enumerate(block.values, len(made))}
            for value, i in number.items():
                made.add_node(i, **_attributes(value.head, function.mesh), function=function.name)
                if is_kernel(value):
                    made.nodes[i]["kind"] = "kernel"
                made.add_edges_from(
                    (number[x], i, {"operand": k}) for k, x in enumerate(value.args)
                )
                if isinstance(value.op, Nested):
                    queue += [(region, i) for region in value.op.regions]
            for k, x in enumerate(block.results):
                if owner < 0:
                    made.nodes[number[x]]["result"] = k
                else:
                    made.add_edge(number[x], owner, result=k)
    return made


def egraph_graph(space: "Space") -> "nx.MultiDiGraph[Any]":
    """Nodes ``c3`` are e-classes and ``c3n0`` their e-nodes. Edges run as data does."""
    made: nx.MultiDiGraph[Any] = nx.MultiDiGraph()
    known: dict[Head, dict[str, str]] = {}
    for c, nodes in enumerate(space.graph.nodes):
        made.add_node(f"c{c}", kind="class", label=f"c{c}")
        for n, (head, children) in enumerate(nodes):
            if head not in known:
                known[head] = _attributes(head, space.function.mesh)
            made.add_node(name := f"c{c}n{n}", **known[head])
            made.add_edge(name, f"c{c}")
            made.add_edges_from((f"c{x}", name, {"operand": k}) for k, x in enumerate(children))
    return made


def dot(graph: "nx.MultiDiGraph[Any]") -> str:
    """Either kind of graph, for Graphviz."""
    lines = ["digraph eqsat {", '  node [shape=box, fontname="monospace"];']
    for name, node in graph.nodes(data=True):
        label = _quoted(node[key] for key in ("label", "type") if key in node)
        lines.append(f"  {_quoted([name])} [label={label}, {_STYLES[node['kind']]}];")
    lines += [f"  {_quoted([a])} -> {_quoted([b])};" for a, b in graph.edges()]
    return "\n".join([*lines, "}\n"])


def _attributes(head: Head, mesh: Mesh) -> dict[str, str]:
    operands = [Param(i, type)() for i, type in enumerate(head.operands)]
    return {
        "op": head.op.name,
        "label": term(head(*operands), mesh, dict.fromkeys(operands, "_")),
        "type": repr(head.type),
        "kind": "collective" if Transfer.of(head) else "op",
    }


def _quoted(lines: Iterable[object]) -> str:
    escaped = (str(line).replace("\\", "\\\\").replace('"', '\\"') for line in lines)
    return '"' + "\\n".join(escaped) + '"'
