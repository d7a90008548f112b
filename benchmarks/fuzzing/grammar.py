"""Random JAX programs: chains of steps, within ``shard_map``s, scans and conds."""

from contextlib import suppress
from dataclasses import replace

from fuzzing import steps
from fuzzing.scope import Dice, DoesNotApply, ManualScope, Scope, Setting, Step, listed, require
from fuzzing.source import KEYS, Program, Shape, Value, spec

MESHES = [(8,), (8,), (8,), (2, 4), (2, 4), (4, 2), (2, 2, 2), (1, 8), (2, 1, 4)]
LONG_SCAN = 300  # more terms than a 16-bit accumulator can count


def random_program(seed: int) -> Program:
    dice = Dice(f"program {seed}")
    mesh = dict(zip("xyz", dice.choice(MESHES), strict=False))
    is_manual = dice.chance(0.65)
    key = dice.choice(KEYS) if dice.chance(0.08 if is_manual else 0.3) else None
    setting = Setting(dice, mesh, x64=dice.chance(0.4), key=key)
    setting.usual_axes = tuple(mesh) if dice.chance(0.5) else setting.axes()
    setting.reduces = dice.chance(0.4)
    # Each program favours a few kinds of step, so that rare combinations of them occur.
    for step, weight in (steps.WEIGHTS | CONTROL_FLOW).items():
        setting.weights[step] = weight * dice.choice([0.1, 0.1, 1])
    setting.weights[steps.randomize] = 15 if key else 0
    body, outer = Scope(setting), Scope(setting)
    if is_manual:
        shard_map(body, None)
    else:
        shape = tuple(dice.choice([3, 4, 8, 8, 16, 16]) for _ in range(dice.choice([1, 2, 2, 2])))
        for _ in range(dice.choice([1, 1, 2])):
            grow(body, body.argument(shape, setting.dtype()), dice.randint(2, 5))
    results = body.unused()
    outer.define("main", [argument.value for argument in setting.arguments], body, results)
    return Program(mesh, setting.x64, setting.arguments, outer.lines, results)


def grow(s: Scope, x: Value, count: int, choices: dict[Step, float] | None = None) -> Value:
    """Take ``count`` steps from ``x``, and return the last value."""
    choices, step = choices or s.setting.weights, None
    for _ in range(20 * count):
        if count == 0:
            break
        with suppress(DoesNotApply), s.attempt():
            start = s.dice.pick(s.values[-3:]) if s.values and s.dice.chance(0.1) else x
            require(start.dtype not in KEYS)
            if step is None or s.dice.chance(0.85):
                step = s.dice.weighted(choices)
            x = step(s, start)
            count -= 1
    return x


def small_shape(dice: Dice) -> Shape:
    return tuple(dice.choice([1, 2, 3, 4, 8, 8]) for _ in range(dice.choice([1, 2, 2, 2, 3])))


def shard_map(s: Scope, x: Value | None) -> Value:
    """Chains that each start with a collective; the first is of ``x``, if that is given."""
    require(not s.is_manual and s.depth == 0)
    setting, inner = s.setting, ManualScope(s)
    for _ in range(1 if x else s.dice.choice([1, 2, 2])):
        if x:
            start = inner.receive(x, setting.layout(x.shape, setting.axes(), dividing=True))
        else:
            start = inner.argument(small_shape(s.dice), setting.dtype(), setting.axes())
        start = grow(inner, start, 1, REDUCING if setting.reduces else GATHERING)
        grow(inner, start, s.dice.randint(1, 4))
    blocks = [y if y.shape else inner.step("{0}[None]", y, shape=(1,)) for y in inner.unused()]
    results, layouts = [], []
    for y in blocks:
        axes = tuple(axis for axis in setting.mesh if axis in y.varying)
        shape = steps.resized(y.shape, 0, y.shape[0] * setting.size(axes))
        results.append(Value(setting.name("v"), shape, y.dtype, y.fidelity))
        layouts.append(spec((axes,)))
    outside, cuts, inside = zip(*inner.passed, strict=True)
    name = setting.name("body")
    s.define(name, inside, inner, blocks)
    specs = f"in_specs=({', '.join(map(spec, cuts))},), out_specs=[{', '.join(layouts)}]"
    call = f"jax.shard_map({name}, mesh=mesh, {specs}, check_vma=False)(*{listed(outside)})"
    s.assign(results, call, outside)
    return results[-1]


def scan(s: Scope, x: Value) -> Value:
    """A loop that accumulates what it makes of each row, and may also pass ``x`` around."""
    require(s.depth == 0 and x.dtype != "pred")
    setting, inner = s.setting, Scope(s.setting, s)
    is_long = s.dice.chance(0.25)
    length = LONG_SCAN if is_long else s.dice.randint(1, 5)
    row = Value(setting.name("row"), x.shape[-1:], x.dtype)
    rows = s.argument((length, *row.shape), x.dtype, setting.axes())
    term = replace(row, varying=rows.varying)
    if not is_long:  # a long loop stays short in its body, or it would take seconds to run
        term = grow(inner, term, s.dice.randint(0, 2))
    if s.is_manual and s.dice.chance(0.85):
        term = steps.all_reduce(inner, term)
    require(term.dtype != "pred")
    if s.dice.chance(0.7):
        zeros = f"jnp.zeros({term.shape}, {term.dtype})"
        starts = [s.as_rounded(s.step(zeros, shape=term.shape, dtype=term.dtype))]
    else:
        starts = [s.as_rounded(steps.operand(s, term.shape, term.dtype))]
    if not is_long and s.dice.chance(0.4):
        starts.append(s.as_rounded(x))
    total, *passed = state = [replace(start, name=setting.name("carry")) for start in starts]
    if s.dice.chance(0.85):
        ends = [inner.step("{0} + {1}", total, term, rounding="addition")]
    else:
        ends = [inner.step("jnp.maximum({0}, {1})", total, term)]
    for y in passed:
        step = s.dice.pick([steps.permute, steps.all_reduce, steps.constrain, steps.unary])
        ends.append(step(inner, y))
    name = setting.name("step")
    s.define(name, [*state, row], inner, ends)
    results = [
        replace(start, name=setting.name("v"), varying=start.varying | end.varying)
        for start, end in zip(starts, ends, strict=True)
    ]
    loop = f"lax.scan(lambda c, row: ({name}(*c, row), None), {listed(starts)}, {rows.name})[0]"
    s.assign(results, loop, starts)
    return results[0]


def cond(s: Scope, x: Value) -> Value:
    require(s.depth <= 1)
    index = steps.indices(s, (), 4)
    names, varying = [], index.varying
    for _ in range(2):
        inner = Scope(s.setting, s)
        inner.silent |= index.varying
        end = grow(inner, x, s.dice.randint(0, 2), SAME_TYPE)
        require((end.shape, end.dtype) == (x.shape, x.dtype))
        end = inner.as_rounded(end)
        names.append(s.setting.name("branch"))
        s.define(names[-1], [], inner, [end])
        varying |= end.varying
    result = replace(end, name=s.setting.name("v"), varying=varying)
    s.assign([result], f"lax.cond({index.name} > 1, {', '.join(names)})", [index])
    return result


CONTROL_FLOW: dict[Step, float] = {scan: 2, cond: 1.5, shard_map: 3}
REDUCING: dict[Step, float] = {steps.all_reduce: 10, scan: 2, steps.keep_own_block: 1}
GATHERING: dict[Step, float] = {steps.all_gather: 10, steps.all_to_all: 1, steps.permute: 1}
SAME_TYPE: dict[Step, float] = {
    step: steps.WEIGHTS[step]
    for step in (steps.all_reduce, steps.permute, steps.add, steps.multiply, steps.unary)
}
