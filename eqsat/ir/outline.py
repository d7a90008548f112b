"""Puts a block's ops into kernels, given which values are stored.

Two moves can then improve on that: to recompute a stored value in its readers, and to give several
kernels one launch. Each compares the prices of whole nests, so an op in two is paid for twice.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import TypeAlias

from eqsat.errors import IllTyped
from eqsat.ir.block import Block
from eqsat.ir.nest import (
    Nest,
    Site,
    continues,
    filling,
    is_index_map,
    is_lookup,
    is_pointwise,
    is_reduction,
)
from eqsat.ir.ops.contractions import Fold, Reduction
from eqsat.ir.ops.control import parts
from eqsat.ir.ops.elementwise import Bitcast, Elementwise
from eqsat.ir.ops.kernels import Load, Stores, in_memory, is_kernel, load, store
from eqsat.ir.ops.layout import Broadcast, Reshape
from eqsat.ir.ops.leaves import Empty, Extent, splat
from eqsat.ir.sizes import product
from eqsat.ir.value import Value

_MAX_BODY = 256  # ops. A larger kernel is not grown further, which keeps the search linear.
_MAX_RESULTS = 8  # likewise
_TIE = 1 - 1e-9  # at one price, computing a value once is better

Price: TypeAlias = Callable[[Nest], float]


def outline(block: Block) -> Block:
    """Kernels for where there is no cost model: each element is computed once."""
    plan = _Plan(block, _computed_once(block, (), ()), ())
    return plan.build(plan.merged())


def as_stored(block: Block, stored: Collection[Value], on_host: Collection[Value] = ()) -> Block:
    """A kernel for each ``stored`` value that needs one. Those ``on_host`` are in none."""
    plan = _Plan(block, stored, on_host)
    return plan.build(plan.unmerged())


def improved(
    block: Block,
    stored: Collection[Value],
    on_host: Collection[Value],
    price: Price,
    *,
    merge: bool,
) -> Block:
    """Like ``as_stored``, after the moves that lower the price.

    Extraction sees one kernel at a time. It misses that a value which several kernels compute can
    be a second result of one, and that all of a value's users may end up in one kernel. So the
    moves also start from computing each element once, with the reductions left as they are.
    """
    stored = set(map(_behind_views, stored))
    reductions = [x for x in stored if starts_kernel(x) and _ends_reduction(x, stored)]
    once = _computed_once(block, reductions, on_host)
    first = _Plan(block, once, on_host, price, recompute=True, expect_merges=merge)
    second = _Plan(block, stored, on_host, price, recompute=True)
    nests, others = (plan.merged() if merge else plan.unmerged() for plan in (first, second))
    if sum(map(price, others)) < _TIE * sum(map(price, nests)):
        return second.build(others)
    return first.build(nests)


def is_outlined(block: Block) -> bool:
    """Whether every kernel is one nest, and every op that needs one is in a kernel."""

    def is_in_place(value: Value) -> bool:
        if is_kernel(value):
            return Nest.of(value) is not None
        return not isinstance(value.op, Load) and (is_scalar(value) or not starts_kernel(value))

    return all(map(is_in_place, in_memory(block)))


def is_scalar(value: Value) -> bool:
    """Whether the host can compute a value, in no kernel."""
    return not value.shape and (isinstance(value.op, Elementwise) or is_lookup(value))


def starts_kernel(value: Value) -> bool:
    """Whether it takes a kernel to put a value in memory."""
    if isinstance(value.op, Reshape | Empty):
        return False
    if isinstance(value.op, Bitcast):
        # A change of sign alone is a view, unless it can end the kernel of its operand.
        (x,) = value.args
        sign_only = x.dtype.name.removeprefix("u") == value.dtype.name.removeprefix("u")
        return not sign_only or isinstance(x.op, Elementwise | Reduction)
    if splat(value) is not None or isinstance(value.op, Extent):
        return not value.type.is_static or (isinstance(value.op, Extent) and bool(value.shape))
    return is_pointwise(value) or is_reduction(value)


def _behind_views(value: Value) -> Value:
    """A kernel can read through a reshape, so what counts is whether its operand is stored."""
    while isinstance(value.op, Reshape):
        value = value.args[0]
    return value


def _ends_reduction(value: Value, stored: set[Value]) -> bool:
    (output,) = Nest([value], stored.__contains__).outputs
    return output.reduction is not None


def _computed_once(
    block: Block, stored: Collection[Value], on_host: Collection[Value]
) -> set[Value]:
    """``stored``, and what else must be so that no element is computed twice."""
    stored = {*stored, *on_host}
    kernels: defaultdict[Value, set[object]] = defaultdict(set)  # some that would compute a value
    needed = set(block.roots)  # in memory, by something other than a kernel
    repeated: set[Value] = set()  # each of whose elements several iterations would compute
    for value in reversed(block.values):
        users = kernels.pop(value, set())
        if is_reduction(value):
            shared = len(users) > 1 or len(block.users[value]) > 1
        else:
            shared = len(users) > 1 or value in repeated or _accumulates(value, block)
        if (value in needed or shared) and not is_index_map(value):
            stored.add(value)
        in_no_body = not (is_pointwise(value) or is_reduction(value)) or value in on_host
        if in_no_body or (value in needed and not starts_kernel(value)):
            needed.update(value.args)
        if isinstance(value.op, Fold):
            users = {value.args}  # all results of a fold come from one kernel
        elif value in stored or is_reduction(value):
            users = {value}
        elif value in needed:
            users.add(value)
        is_product = is_reduction(value) and len(value.args) == 2
        passes_on = is_index_map(value) and value in repeated
        if isinstance(value.op, Broadcast) or is_product or passes_on:
            repeated.update(value.args)
        for x in value.args:
            if len(kernels[x]) < 2:  # two are enough to tell that it is shared
                kernels[x] |= users
    return stored


def _accumulates(value: Value, block: Block) -> bool:
    """Whether a reduction can start from a tensor in memory, which saves filling another."""
    if len(value.args) != 2 or is_reduction(value.args[0]) == is_reduction(value.args[1]):
        return False
    initial, total = sorted(value.args, key=is_reduction)
    alone = len(block.users[total]) == 1 and continues(value.op, total)
    return alone and (not is_pointwise(initial) or isinstance(initial.op, Reshape))


class _Plan:
    """A nest for each value that is in memory and needs a kernel."""

    def __init__(
        self,
        block: Block,
        stored: Collection[Value],
        on_host: Collection[Value],
        price: Price = lambda nest: 1,  # the number of launches
        *,
        recompute: bool = False,
        expect_merges: bool = False,
    ) -> None:
        """With ``recompute``, a stored value moves into its readers where that is cheaper.

        With ``expect_merges`` it stays if it would save more by sharing its first reader's launch.
        """
        self.block, self.price, self.expect_merges = block, price, expect_merges
        self.order = {value: i for i, value in enumerate(block.values)}
        self.stored = {*stored, *on_host}
        self.outside = set(block.roots)  # what something other than a kernel needs in memory
        self.nests: dict[Value, Nest] = {}
        self.readers: defaultdict[Value, dict[Value, None]] = defaultdict(dict)
        for value in reversed(block.values):  # so each kernel is complete before its inputs' turn
            if value not in self.outside and not self.readers[value]:
                continue
            if not starts_kernel(value) or value in on_host:
                self.outside.update(value.args)
                continue
            nest = self._nest([value])
            if value in self.outside or not (recompute and self._move_into_readers(value, nest)):
                self._keep(value, nest)

    def unmerged(self) -> list[Nest]:
        return list(self.nests.values())

    def merged(self) -> list[Nest]:
        """Give one launch to kernels with the same loops, between which nothing else has to run.

        A nest reads only from earlier stages, so there is no cycle.
        """
        stage: dict[Value, int] = {}
        launched: list[Nest] = []
        latest: dict[object, int] = {}
        effects = set(self.block.effects)
        before = {later: (x,) for x, later in itertools.pairwise(self.block.effects)}
        for value in self.block.values:
            if (nest := self.nests.get(value)) is None:
                earlier = value.args + before.get(value, ())  # effects keep their order
                stage[value] = max([stage.get(x, 0) for x in earlier], default=0)
                continue
            ready = max([stage[x] for x in nest.inputs], default=0)
            if value in effects:
                stage[value] = 1 + max([ready, *(stage.get(x, 0) for x in before.get(value, ()))])
                launched.append(nest)
                continue
            reduced = frozenset(loop[0] for loop in nest.reduced)
            shape = (nest.domain, reduced) if reduced else product(nest.domain)
            for at in (ready, ready + 1):
                if (i := latest.get((at, shape))) is None:
                    continue
                both = self._joined(launched[i], nest)
                if both and all(stage[x] < at and self._available(x) for x in both.inputs):
                    launched[i], stage[value] = both, at
                    break
            else:
                stage[value], latest[ready + 1, shape] = ready + 1, len(launched)
                launched.append(nest)
        return launched

    def build(self, launched: list[Nest]) -> Block:
        read = self.outside.union(*(nest.inputs for nest in launched))
        nests: dict[Value, Nest] = {}
        for nest in launched:
            results = [output.value for output in nest.outputs]
            if (wanted := [x for x in results if x in read]) != results:
                nest = self._pruned(nest, wanted)
            nests.update({output.value: nest for output in nest.outputs})
        new: dict[Value, Value] = {}
        stack = list(self.block.roots[::-1])
        while stack:
            value = stack[-1]
            needs = nests[value].inputs if value in nests else value.args
            if value in new:
                stack.pop()
            elif missing := [x for x in needs if x not in new]:
                stack += missing
            elif value in nests:
                new.update(_kernel(nests[value], new))
            else:
                new[value] = value.head(*[new[x] for x in needs])
        return self.block.with_roots([new[x] for x in self.block.roots])

    def _available(self, value: Value) -> bool:
        return value in self.nests or value in self.outside or bool(self.readers[value])

    def _nest(self, results: Iterable[Value]) -> Nest:
        return Nest(list(results), self.stored.__contains__)

    def _keep(self, value: Value, nest: Nest) -> None:
        for x in self.nests[value].inputs if value in self.nests else ():
            del self.readers[x][value]
        self.nests[value] = nest
        for x in nest.inputs:
            self.readers[x][value] = None

    def _move_into_readers(self, value: Value, nest: Nest) -> bool:
        """Compute a stored value in each of its readers instead, if that is cheaper."""
        old = {reader: self.nests[reader] for reader in self.readers[value]}
        size = sum(len(x.sites) + len(nest.sites) for x in old.values())
        fixed = value not in self.stored or nest.outputs[0].reduction
        if fixed or size > _MAX_BODY:
            return False
        self.stored.remove(value)
        new = {reader: self._nest([reader]) for reader in old}
        self.stored.add(value)
        saving = sum(map(self.price, [nest, *old.values()])) - sum(map(self.price, new.values()))
        if saving <= 0 or any(value in x.inputs for x in new.values()):
            return False
        first = old[min(old, key=self.order.__getitem__)]
        both = self._joined(nest, first) if self.expect_merges and len(old) > 1 else None
        if both and saving * _TIE < self.price(nest) + self.price(first) - self.price(both):
            return False
        self.stored.remove(value)
        for reader, grown in new.items():
            self._keep(reader, grown)
        return True

    def _joined(self, first: Nest, second: Nest) -> Nest | None:
        results = [output.value for output in (*first.outputs, *second.outputs)]
        siblings = isinstance(results[-1].op, Fold) and results[-1].args == results[0].args
        large = len(results) > _MAX_RESULTS or len(first.sites) + len(second.sites) > _MAX_BODY
        with suppress(IllTyped):
            if siblings or not large:
                both = self._nest(results)
                apart = set(both.inputs).isdisjoint(results)
                cheaper = self.price(both) < self.price(first) + self.price(second)
                return both if apart and cheaper else None
        return None

    def _pruned(self, nest: Nest, wanted: list[Value]) -> Nest:
        """The nest without the results that only it uses, if it then reads nothing more."""
        inside = {output.value for output in nest.outputs}
        pruned = Nest(wanted, lambda x: x in self.stored and x not in inside) if wanted else nest
        return pruned if set(pruned.inputs) <= set(nest.inputs) else nest


def _kernel(nest: Nest, memory: dict[Value, Value]) -> dict[Value, Value]:
    """Each result of a nest, as a kernel that loads from ``memory``."""
    body: dict[Site, Value] = {}
    for site, operands in nest.sites.items():
        x = site.value
        body[site] = load(memory[x]) if operands is None else x.head(*[body[s] for s in operands])
    results = []
    for value, _, elements, reduction, initial in nest.outputs:
        core, made = elements[0].value, body[elements[0]]
        if reduction:
            core, made = reduction, reduction.head(*[body[site] for site in elements])
        if initial is None:
            results.append(_replaced(value, core, made))
            continue
        if scalar := filling(initial):
            first = initial.head(load(memory[scalar]))
        else:
            first = initial if splat(initial) is not None else load(memory[initial])
        place = value.args.index(initial)
        args = [first, _replaced(value.args[1 - place], core, made)]
        results.append(value.head(*args[:: 1 - 2 * place]))
    stored = [store(results[0])] if len(results) == 1 else parts(Stores()(*results))
    return {output.value: x for output, x in zip(nest.outputs, stored, strict=True)}


def _replaced(value: Value, core: Value, made: Value) -> Value:
    """``value``, which is ``core`` under transposes, with ``made`` in its place."""
    heads = []
    while value is not core:
        heads.append(value.head)
        value = value.args[0]
    for head in reversed(heads):
        made = head(made)
    return made
