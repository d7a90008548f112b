"""Two functions of upstream MLIR, made ready to run on the same inputs.

Each file says for itself which of its sizes are equal, so they may name them differently. And XLA
cannot run their opaque ops, so those are treated as unknown functions: if both programs give one
the same operands, it gives both the same results.
"""

from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from eqsat import ir
from eqsat.checking.equivalence import compare
from eqsat.checking.pair import Subject
from eqsat.checking.verdict import Verdict
from eqsat.ir import Block, Function, Size, Type, Value
from eqsat.ir.nest import iteration_space, quotient

_HANDLE = Type((), ir.dtype("i64"))  # stands for a value that is no tensor, such as a memref


def compare_upstream(a: Subject, b: Subject, seed: int = 0) -> Verdict:
    if (pair := _aligned(a.function, b.function)) is None:
        return Verdict("cannot tell", "they differ in ops that eqsat does not model")
    if a.exact:
        pair = _without_dots(pair[0]), _without_dots(pair[1])
    verdict = compare(replace(a, function=pair[0]), replace(b, function=pair[1]), seed)
    values = (*a.function.body.values, *b.function.body.values)
    if not any(isinstance(x.op, ir.Opaque | ir.OpaqueElementwise) for x in values):
        return verdict
    if verdict:
        return replace(verdict, reason=f"{verdict.reason}, whatever their opaque ops compute")
    return Verdict("cannot tell", f"with stand-ins for their opaque ops, {verdict.reason}")


def _aligned(a: Function, b: Function) -> tuple[Function, Function] | None:
    """None if they do not have the same opaque ops."""
    found = [_opaque(f.body) for f in (a, b)]
    if found[0].keys() != found[1].keys():
        return None
    a, b = (
        f.with_body(_abstracted(f.body, [ops[key] for key in found[0]]))
        for f, ops in zip((a, b), found, strict=True)
    )
    if not any(isinstance(x.op, ir.OnAxes) for x in b.body.values):
        b = replace(b, mesh=a.mesh)
    elif not any(isinstance(x.op, ir.OnAxes) for x in a.body.values):
        a = replace(a, mesh=b.mesh)
    if len(a.body.params) != len(b.body.params):
        return a, b
    for pair in ((a, _bound(b, a)), (_bound(a, b), b)):
        if all(x.type.concrete == y.type.concrete for x, y in _parameters(*pair)):
            given = {i: int(size) for f in pair for i, size in f.sizes.items()}
            return _fixed(pair[0], given), _fixed(pair[1], given)
    return a, b


def _parameters(a: Function, b: Function) -> list[tuple[Value, Value]]:
    return list(zip(a.body.params, b.body.params, strict=True))


def _opaque(block: Block) -> dict[Hashable, Value]:
    counts, found = Counter[ir.Op](), dict[Hashable, Value]()
    for value in block.values:
        if isinstance(value.op, ir.Opaque):
            counts[value.op] += 1
            found[value.op, counts[value.op]] = value
    return found


def _abstracted(block: Block, ops: list[Value]) -> Block:
    """The block with each op's results as further parameters, and its operands as results."""
    params = [x if x.type.is_tensor else ir.Param(i, _HANDLE)() for i, x in enumerate(block.params)]
    new = dict(zip(block.params, params, strict=True))
    for op in ops:
        for part in ir.parts(op):
            retyped = (x.type for x in block.users.get(part, ()) if isinstance(x.op, ir.Retype))
            type = next((t for t in (part.type, *retyped) if t.is_tensor), _HANDLE)
            new[part] = ir.Param(len(params), type)()
            params.append(new[part])
    for value in block.values:
        if value not in new and not isinstance(value.op, ir.Opaque):
            xs = [new[x] for x in value.args]
            if isinstance(value.op, ir.OpaqueElementwise):
                new[value] = _some_function(value.op, xs)
            else:
                new[value] = xs[0] if isinstance(value.op, ir.Retype) else value.op(*xs)
    asserted = [x for x in block.effects if ir.is_kernel(x)]
    results = [*block.results, *asserted, *(x for op in ops for x in op.args)]
    return Block(tuple(params), tuple(new[x] for x in results))


def _some_function(op: ir.OpaqueElementwise, xs: list[Value]) -> Value:
    """A smooth function that differs from op to op."""
    weights = np.random.default_rng(list(repr(op).encode())).uniform(0.5, 1.5, len(xs))
    terms = [ir.convert(x, ir.F64) * float(w) for x, w in zip(xs, weights, strict=True)]
    wave = ir.Sine()(sum(terms[1:], terms[0]))
    if op.dtype is ir.BOOL:
        return ir.Compare("gt")(wave, ir.full(wave.type, 0))
    return ir.convert(wave * (1 if op.dtype.is_float else 100), op.dtype)


def _without_dots(function: Function) -> Function:
    """One loop reads as a dot or, with a producer fused in, as a sum. Its order is the same."""
    block, new = function.body, dict[Value, Value]()
    for value in block.values:
        xs = [new[x] for x in value.args]
        if isinstance(value.op, ir.Dot):
            domain, _, operands = iteration_space(value)
            x, y = (
                ir.broadcast(ir.convert(x, value.dtype), domain, tuple(dims))
                for x, dims in zip(xs, operands, strict=True)
            )
            new[value] = ir.reduce(x * y, tuple(range(value.type.rank, len(domain))))
        else:
            new[value] = value.head(*xs)
    return function.with_body(block.with_roots([new[x] for x in block.roots]))


def _bound(function: Function, to: Function) -> Function:
    """The function with its symbols at the sizes that another's arguments have."""
    pairs = [(size, to.sizes[i]) for i, size in function.sizes.items() if i in to.sizes]
    pairs += [p for x, y in _parameters(function, to) for p in zip(x.shape, y.shape, strict=False)]
    sizes: dict[str, Size] = {}
    for size, wanted in pairs:
        if isinstance(size, ir.Symbolic) and len(size.terms[0][0]) == len(size.terms) == 1:
            (((name, _),), times) = size.terms[0]
            if (hint := quotient(int(wanted), times)) is not None:
                sizes.setdefault(name, ir.symbol(name, int(hint)))
    new: dict[Value, Value] = {}
    for value in function.body.values:
        fields = {name: _assigned(field, sizes) for name, field in vars(value.op).items()}
        op: Any = value.op
        new[value] = (replace(op, **fields) if fields else op)(*[new[x] for x in value.args])
    body = Block(
        *(tuple(new[x] for x in xs) for xs in (function.body.params, function.body.results))
    )
    given = {i: ir.assign(size, sizes) for i, size in function.sizes.items()}
    return replace(function, body=body, sizes=given)


def _assigned(field: Any, sizes: Mapping[str, Size]) -> Any:
    if isinstance(field, ir.Symbolic):
        return ir.assign(field, sizes)
    if isinstance(field, Type) and field.is_tensor:
        return Type(_assigned(field.shape, sizes), field.dtype)
    return tuple(_assigned(x, sizes) for x in field) if type(field) is tuple else field


def _fixed(function: Function, given: Mapping[int, int]) -> Function:
    """The function with the arguments that are sizes at those numbers."""
    block = function.body
    numbers = {block.params[i]: ir.full(block.params[i].type, n) for i, n in given.items()}
    new = ir.substitute(block.values, numbers)
    return function.with_body(block.with_roots([new[x] for x in block.roots]))
