"""Ops that make memory explicit. None of them changes an element.

A kernel is a ``Store`` or a ``Stores``, and its body is every op from there down to the ``Load``s.
An op in the bodies of two kernels is computed by both.
"""

from collections.abc import Sequence

from eqsat.ir.block import Block
from eqsat.ir.ops.control import Barrier, Get
from eqsat.ir.types import Array, Type
from eqsat.ir.value import Op, Value, require


class Memory(Op, abstract=True):
    def infer(self, *xs: Type) -> Type:
        (x,) = xs
        require(x.is_tensor, "takes a tensor")
        return x

    def evaluate(self, out: Type, *xs: Array) -> Array:
        return xs[0]


class Load(Memory):
    """Reads a tensor from memory, inside a kernel."""


class Store(Memory):
    """A kernel that computes its operand and writes it to memory."""


class Stores(Barrier):
    """One kernel that computes and writes several tensors. Gives a tuple."""


class Retype(Memory):
    """The same value with its type spelled as an opaque op has it: a scalar, or with a `?`."""

    type: Type

    def infer(self, *xs: Type) -> Type:
        (x,) = xs
        require(x is self.type or x.foreign or self.type.foreign, "neither type is foreign")
        return self.type


def load(x: Value) -> Value:
    return Load()(x)


def store(x: Value) -> Value:
    return Store()(x)


def is_kernel(value: Value) -> bool:
    return isinstance(value.op, Store | Stores)


def body_of(results: Sequence[Value]) -> list[Value]:
    """The ops that compute a kernel's results, down to and with its loads, operands first."""
    done: dict[Value, None] = {}
    stack = list(results[::-1])
    while stack:
        value = stack[-1]
        below = () if value in done or isinstance(value.op, Load) else value.args
        if missing := [x for x in below if x not in done]:
            stack += missing[::-1]
        else:
            done[stack.pop()] = None
    return list(done)


def in_memory(block: Block) -> list[Value]:
    """A block's values without those that are only inside kernels."""
    outside = {*block.params, *block.roots}
    for value in reversed(block.values):
        if isinstance(value.op, Load) or (value in outside and not is_kernel(value)):
            outside.update(value.args)
    return [value for value in block.values if value in outside]


def dissolved(block: Block) -> dict[Value, Value]:
    """What each value is without loads and stores."""
    new: dict[Value, Value] = {}
    for value in block.values:
        op, args = value.op, value.args
        if isinstance(op, Load | Store):
            new[value] = new[args[0]]
        elif isinstance(op, Get) and isinstance(args[0].op, Stores):
            new[value] = new[args[0].args[op.index]]
        else:
            new[value] = value.head(*[new[x] for x in args])
    return new


def dissolve(block: Block) -> Block:
    """The same computation, with nothing said about kernels."""
    if not any(isinstance(value.op, Load | Store | Stores) for value in block.values):
        return block
    new = dissolved(block)
    return block.with_roots([new[x] for x in block.roots])
