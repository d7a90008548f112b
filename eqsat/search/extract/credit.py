"""Which rules a report names for an extracted program."""

from collections import Counter
from collections.abc import Iterable

from eqsat.ir import Block, Head, Value, walk
from eqsat.search.egraph.engine import Node
from eqsat.search.egraph.saturate import Space
from eqsat.search.history import Extracted, Inside, Stage


def rules_used(stages: Iterable[Stage]) -> Counter[str]:
    used = Counter[str]()
    for stage in stages:
        if isinstance(stage, Inside):
            used += rules_used(stage.stages)
        elif isinstance(stage, Extracted):
            old, new = (_nodes(stage.space, block) for block in (stage.before, stage.after))
            added = {c: node for c, node in new if (c, node) not in old}
            kept = {(c, node.head) for c, node in new}
            used += rules_behind(stage.space, added) | rules_removing(stage.space, kept)
        else:
            used.update(stage.rules)
    return used


def _nodes(space: Space, block: Block) -> dict[tuple[int, Node], None]:
    table = {node: c for c, members in enumerate(space.graph.nodes) for node in members}
    classes: dict[Value, int] = {}
    nodes: dict[tuple[int, Node], None] = {}
    for value in block.values:
        node = Node(value.head, tuple([classes[x] for x in value.args]))
        classes[value] = table[node]
        nodes[table[node], node] = None
    return dict.fromkeys(nodes)


def rules_behind(space: Space, new: dict[int, Node]) -> Counter[str]:
    """For each new node, a rule that put its head in its class: from the input's, if one did."""
    terms = walk([*(step.target for step in space.steps), *space.function.body.roots])
    written = {space.graph.class_of[x]: x for x in terms}
    names = [step.rule for step in space.steps if space.graph.class_of[step.source] in new]
    built: dict[Head, str] = {}  # the inner ops of what replaced a term of the input
    for c, node in sorted(new.items(), key=lambda item: item[0] not in written):
        old = written.get(c)
        fired = space.graph.fired.get(c, ())
        made = [x for x in fired if node.head in (x.source.head, x.target.head)]
        if old is None and node.head in built:
            names.append(built[node.head])
        elif old and (direct := [x for x in made if x.bind(old) is not None]):
            closest = max(direct, key=lambda x: len(walk([x.source])))
            names.append(closest.rule)
            built.update((inner.head, closest.rule) for inner in walk([closest.target]))
        else:
            joined = [x for x in made if old and old.head in (x.source.head, x.target.head)]
            names += [x.rule for x in (joined or made)[:1]]
    return Counter(names)


def rules_removing(space: Space, kept: set[tuple[int, Head]]) -> Counter[str]:
    """The rules that shrank away ops of the input, and so left no node to be found by."""
    names = []
    for value in space.function.body.values:
        if (c := space.graph.class_of[value], value.head) not in kept:
            alike = (x for x in space.graph.fired.get(c, ()) if x.source.head is value.head)
            fired = sorted(alike, key=lambda x: (x.bind(value) is None, -len(walk([x.source]))))
            names += [x.rule for x in fired if len(walk([x.target])) < len(walk([x.source]))][:1]
    return Counter(names)
