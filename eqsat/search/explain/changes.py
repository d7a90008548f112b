"""Every stage of a search as changes, each with its rewrites."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from eqsat import ir
from eqsat.cost import Transfer
from eqsat.ir import Block, Location, Value
from eqsat.search import history
from eqsat.search.explain.convert import Event
from eqsat.search.explain.prove import Proof
from eqsat.search.explain.sequence import Change, Rewrite, Sequence
from eqsat.search.extract.cuts import FUSE, OUTLINE

# These two steps are no rules: the search works on the ops in a program's kernels.
DISSOLVE = "dissolve_kernels"
RESTORE = "restore_kernels"  # puts back kernels that were written
FORMS_KERNELS = (FUSE, OUTLINE, RESTORE)


class Changes:
    """Iterating follows ``locations`` through the stages, so that they end as the result's."""

    def __init__(
        self,
        stages: list[history.Stage],
        locations: Mapping[Value, Location],
        prove: Callable[[history.Extracted], Proof],
    ) -> None:
        self.stages, self.locations, self.prove = stages, locations, prove

    def __iter__(self) -> Iterator[Change]:
        for stage in self.stages:
            if isinstance(stage, history.Extracted):
                sequence = Sequence(self.prove(stage), self.locations)
                yield from sequence.changes()
                self.locations = {**self.locations, **sequence.carried()}
                continue
            if isinstance(stage, history.Inside):
                yield from self._inside(stage)
            elif stage.before != stage.after:
                yield self._whole(stage)
            self.locations = _carried(stage.before, stage.after, self.locations)

    def _inside(self, stage: history.Inside) -> Iterator[Change]:
        op = stage.at.op
        assert isinstance(op, ir.Nested)

        def outer(inner: Callable[[], Block]) -> Block:
            regions = list(op.regions)
            regions[stage.region] = (region := inner()).assuming(
                [ir.EVERYWHERE] * len(region.params)
            )
            return stage.before.rewritten({stage.at: op.with_regions(*regions)(*stage.at.args)})

        lines = _carried(op.regions[stage.region], stage.stages[0].before, self.locations)
        for change in Changes(list(stage.stages), lines, self.prove):
            rewrites = [
                x._replace(block=functools.partial(outer, x.block)) for x in change.rewrites
            ]
            yield replace(change, rewrites=rewrites, in_region=True)

    def _whole(self, stage: history.Stage) -> Change:
        """A stage that is one step."""
        assert not isinstance(stage, history.Extracted | history.Inside)
        removed, added = _missing(stage.before, stage.after), _missing(stage.after, stage.before)
        forward, times, example = True, 1, None
        if isinstance(stage, history.Applied):
            rule, forward, source, target = stage.steps[0]
            shared = set(ir.walk([source])) & set(ir.walk([target]))
            example = Event(rule, forward, source, target, tuple(shared), None)
            times = len(stage.steps)
        else:
            rule = stage.rule
        if isinstance(stage, history.Batched):
            removed, times = [x for group in stage.groups for x in group], len(stage.groups)
        elif isinstance(stage, history.Regathered):
            times = len(stage.barriers)
        elif isinstance(stage, history.Fused):
            rule, forward = _kernel_step(stage)
        rewrite = Rewrite(rule, forward, times, example, lambda: stage.after)
        moves_loop = isinstance(stage, history.Moved)
        return Change(removed, added, 1, [rewrite], self.locations, moves_loop=moves_loop)


def _kernel_step(stage: history.Fused) -> tuple[str, bool]:
    """What a step that adds or removes loads and stores is called, and whether it runs forward."""
    if not any(map(ir.is_kernel, stage.after.values)):
        return DISSOLVE, True
    if FUSE in stage.rules:
        return FUSE, True
    return (OUTLINE, False) if OUTLINE in stage.rules else (RESTORE, True)


def everywhere(block: Block) -> Iterator[tuple[Value, tuple[Value, ...]]]:
    """A block's values and those of its regions, each with the ops that it is inside."""
    worklist: list[tuple[Block, tuple[Value, ...]]] = [(block, ())]
    for inner, around in worklist:
        for value in inner.values:
            yield value, around
            if isinstance(value.op, ir.Nested):
                worklist += [(region, (*around, value)) for region in value.op.regions]


def _missing(block: Block, other: Block) -> list[Value]:
    """The collectives and kernels of one block that have no counterpart in another."""
    spare = Counter((x.head, len(around)) for x, around in everywhere(other))
    found = []
    for value, around in everywhere(block):
        spare[key := (value.head, len(around))] -= 1
        if spare[key] < 0 and (Transfer.of(value.head) or ir.is_kernel(value)):
            found.append(value)
    return found


def _carried(old: Block, new: Block, lines: Mapping[Value, Location]) -> dict[Value, Location]:
    """Pairs values by their heads, in order. That is exact where a stage left them in order."""
    found, waiting = dict(lines), dict[object, list[Value]]()
    for value, _ in reversed(list(everywhere(old)) if lines else []):
        waiting.setdefault(value.head, []).append(value)
    for value, _ in everywhere(new) if lines else ():
        if (same := waiting.get(value.head)) and (line := lines.get(same.pop())):
            found.setdefault(value, line)
    return found
