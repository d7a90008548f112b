"""Random well-typed sharded programs, rich in collectives and in the shapes that rules look for."""

import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from eqsat import ir
from eqsat.checking import heads
from eqsat.checking.sampler import Sampler, Scope
from eqsat.checking.soundness import claims
from eqsat.errors import IllTyped
from eqsat.ir import Axes, Block, Function, Sharding, Type, Value
from eqsat.rewrite import Rule

_WEIGHTS = {
    8: "all_reduce",
    4: "all_gather all_slice add dot multiply",
    2: "reduce_scatter all_to_all collective_permute subtract reduce convert reshape slice",
    1: "maximum minimum negate abs tanh select compare xor transpose broadcast concatenate pad"
    " reverse take scatter_add dynamic_slice dynamic_update_slice fold convolution divide",
}
_OPS = [ir.Op.classes[name] for n, names in _WEIGHTS.items() for name in names.split() * n]
_SPELLED = {*_OPS, ir.Param, ir.Constant, ir.Iota, ir.RankTable, ir.And, ir.Or}
_MOST_ELEMENTS = 2_000
_COUNTER = Type((), ir.I32)


def random_function(seed: int, rules: Sequence[Rule]) -> Function:
    """Sides of ``rules`` are planted in it, whether or not their guards hold."""
    rng = random.Random(seed)
    scope = replace(Scope.random(rng), rank=rng.choice([1, 2, 2, 3]), oddity=None)
    scope = replace(scope, dtype=rng.choice([ir.F32, ir.F32, ir.I32, scope.dtype, scope.dtype]))
    s = _OnGivenType(scope, rng)
    shardings: list[Sharding] = []
    sharded = s.chance(0.8)

    def argument(type: Type) -> Value:
        dims = [s.pick(range(type.rank)) if type.rank else None for _ in s.groups]
        layout = [Axes()] * type.rank
        for axes, dim in zip(s.groups, dims, strict=True):
            if dim is not None and s.chance(0.6):
                layout[dim] += axes - sum(layout, Axes())
        shardings.append(tuple(layout))
        varying = sum(layout, Axes()).mask if sharded else ir.EVERYWHERE
        params.append(ir.Param(len(params), type, varying)())
        return params[-1]

    params: list[Value] = []
    sources = [source for rule in rules for source in claims.of_rule(rule)]
    builder = _Builder(s, sources, argument, depth=0)
    builder.pool.append(argument(Type(s.shape(scope.rank), scope.dtype)))
    builder.grow(s.between(3, 14))
    results = builder.unused() + s.some(builder.pool, s.pick([0, 0, 1]))
    if not sharded:
        return Function("main", s.mesh, Block(tuple(params), tuple(results)))
    results = [x if x.shape else ir.reshape(x, (1,)) for x in results]
    varying = (Axes(tuple(d for d in s.mesh.all.digits if d.mask & x.varies)) for x in results)
    outs = tuple((a, *[Axes()] * (x.type.rank - 1)) for a, x in zip(varying, results, strict=True))
    return Function("main", s.mesh, Block(tuple(params), tuple(results)), tuple(shardings), outs)


class _OnGivenType(Sampler):
    """Builds terms on a type that the program has already."""

    given: Type

    def type(self) -> Type:
        return self.given


class _Builder:
    def __init__(
        self,
        s: _OnGivenType,
        sources: Sequence[claims.Source],
        argument: Callable[[Type], Value],
        depth: int,
        silent: int = 0,
    ) -> None:
        self.s, self.sources, self.argument, self.depth = s, sources, argument, depth
        self.silent = silent  # digits along which ranks may disagree about being in this region
        self.pool: list[Value] = []

    def grow(self, steps: int) -> None:
        s, goal = self.s, len(self.pool) + steps
        moves = [self.apply] * 14 + [self.plant] * 6 + [self.combine] * 3
        if self.depth == 0 or (self.depth == 1 and s.chance(0.2)):
            moves += [self.loop, self.loop, self.branch]
        for _ in range(20 * steps):
            x = s.pick(self.pool[-2:] if s.chance(0.7) else self.pool)
            with suppress(IllTyped):
                made = s.pick(moves)(x)
                ir.require(all(map(self.admits, ir.walk(made))), "does not belong here")
                self.pool += [value for value in made if value not in self.pool]
            if len(self.pool) >= goal:
                return

    def admits(self, value: Value) -> bool:
        op = value.op
        if isinstance(op, ir.Collective) and op.axes.mask & self.silent:
            return False
        spelled = type(op) in _SPELLED or isinstance(op, ir.While | ir.Case | ir.Get)
        return spelled and value.dtype.name != "index" and 0 < value.type.elements <= _MOST_ELEMENTS

    def unused(self) -> list[Value]:
        used = {x for value in ir.walk(self.pool) for x in value.args}
        return [x for x in self.pool if x not in used]

    def operand(self, type: Type, like: Value | None = None) -> Value:
        """A value that is shared, one made as ``like`` was, a constant or a new argument."""
        s = self.s
        if (fitting := [x for x in self.pool if x.type is type and x is not like]) and s.chance(
            0.5
        ):
            return s.pick(fitting)
        if like and like.type is type and isinstance(like.op, ir.OnAxes | ir.Dot) and s.chance(0.7):
            return like.head(*[self.operand(x.type, x) for x in like.args])
        if type.dtype.is_integer and not type.shape and s.chance(0.4):
            return heads.head(s, ir.RankTable, type)()
        return heads.head(s, ir.Constant, type)() if s.chance(0.15) else self.argument(type)

    def apply(self, x: Value) -> list[Value]:
        head = heads.head(self.s, self.s.pick(_OPS), x.type)
        place = self.s.pick([i for i, type in enumerate(head.operands) if type is x.type])
        xs = [x if i == place else self.operand(t, x) for i, t in enumerate(head.operands)]
        if isinstance(head.op, ir.Divide):  # what a division by zero gives depends on the order
            xs[1] = xs[1] * xs[1] + 1
        return [head(*xs)]

    def plant(self, x: Value) -> list[Value]:
        self.s.given = x.type
        equal = self.s.pick(self.s.pick(self.sources).equations(self.s))
        side = self.s.pick([equal.lhs, equal.rhs])
        fits = (self.admits(v) and not isinstance(v.op, ir.Divide) for v in ir.walk([side]))
        ir.require(all(fits), "does not belong here, or may divide by zero")
        variables = [v for v in ir.walk([side]) if isinstance(v.op, ir.Param)]
        own = self.s.pick([v for v in variables if v.type is x.type])
        bound = [x if v is own else self.operand(v.type, x) for v in variables]
        return Block(tuple(variables), (side,)).inline(bound)

    def combine(self, x: Value) -> list[Value]:
        """A long sum, some of whose terms wait for a reduction."""
        s, reducer = self.s, self.s.reducer()
        reduction = ir.AllReduce(s.axes(), reducer)
        for _ in range(s.between(1, 4)):
            term = self.operand(x.type)
            op = ir.Subtract() if reducer is ir.SUM and s.chance(0.3) else reducer.op
            x = op(*s.shuffled([x, reduction(term) if s.chance(0.7) else term]))
        return [x]

    def region(self, outside: list[Value], silent: int) -> "_Builder":
        """A builder whose new arguments are added to ``outside``."""

        def argument(type: Type) -> Value:
            outside.append(self.operand(type))
            return ir.Param(len(outside) - 1, type)()

        inner = _Builder(self.s, self.sources, argument, self.depth + 1, self.silent | silent)
        inner.pool += ir.parameters([x.type for x in outside])
        return inner

    def ending(self, type: Type) -> Value:
        fitting = [x for x in self.pool if x.type is type]
        return fitting[-1] if fitting else self.operand(type)

    def loop(self, x: Value) -> list[Value]:
        s = self.s
        limit = ir.full(_COUNTER, s.pick([0, 1, 2, 3, 3, 4]))
        limit = heads.head(s, ir.RankTable, _COUNTER)() if s.chance(0.15) else limit
        state = [ir.full(_COUNTER, 0), x]
        inner = self.region(state, limit.varies)
        count, carried = inner.pool
        inner.pool = [carried] if (chained := s.chance(0.5)) else [inner.argument(x.type)]
        if s.chance(0.5):  # so that iterations differ
            inner.pool.append(inner.pool[0] + ir.broadcast(ir.convert(count, x.dtype), x.shape))
        inner.grow(s.between(1, 4))
        updates = {0: count + 1, 1: inner.ending(x.type) if chained else carried}
        if chained and not inner.silent and s.chance(0.5):  # a ring, whose last step may be unused
            updates[1] = heads.head(s, ir.CollectivePermute, x.type)(carried)
        for term in inner.unused()[-2:]:
            state.append(ir.full(term.type, 0) if s.chance(0.5) else self.operand(term.type))
            total = ir.Param(len(state) - 1, term.type)()
            across, along = (ir.SUM if s.chance(0.7) else s.reducer() for _ in range(2))
            reduced = ir.all_reduce(term, s.axes(), across)
            term = reduced if inner.admits(reduced) and s.chance(0.6) else term
            updates[len(state) - 1] = along.op(total, term) if s.chance(0.85) else term
        params = ir.parameters([value.type for value in state])
        condition = Block(params, (ir.Compare("lt")(params[0], limit),))
        body = Block(params, tuple(updates.get(i, p) for i, p in enumerate(params)))
        results = ir.parts(ir.While((condition, body))(*state))
        return [results[i] for i in updates if i > 1 or (i and s.chance(0.7))]

    def branch(self, x: Value) -> list[Value]:
        index, arguments, endings = self.operand(_COUNTER), [x], []
        # Inside a region, nothing is known yet of how an index varies.
        silent = ir.EVERYWHERE if self.depth else index.varies
        for _ in range(2):
            inner = self.region(arguments, silent)
            inner.grow(self.s.between(1, 3))
            endings.append(inner.ending(x.type))
        params = ir.parameters([value.type for value in arguments])
        return ir.parts(ir.Case(tuple(Block(params, (y,)) for y in endings))(index, *arguments))
