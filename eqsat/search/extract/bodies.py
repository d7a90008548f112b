"""The bodies of kernels that an e-graph's nodes can form, each with its kernel's exact price."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from eqsat import ir
from eqsat.cost import CostModel
from eqsat.cost.kernels import Fusion
from eqsat.ir import Head, Value
from eqsat.ir.nest import Nest


class Kind(enum.Enum):
    """What a body computes, which decides what can be fused after it, and at what price."""

    INDEX_MAP = enum.auto()  # nothing, so a matrix product can read through it
    POINTWISE = enum.auto()
    REDUCTION = enum.auto()  # only a transpose can follow, or a term that it accumulates into
    ACCUMULATION = enum.auto()  # a reduction that starts from a term. Nothing can follow.


class Structure(NamedTuple):
    """What bodies have in common if they differ only in the classes that they read."""

    number: int
    kind: Kind
    charge: float  # for the kernel that stores such a body


@dataclass(frozen=True, eq=False, slots=True)
class Body:
    term: Value  # its leaves are ``load(Param(c))``, for the tensor of class ``c``
    reads: frozenset[int]  # those classes
    ops: frozenset[int]  # the numbers of its other e-nodes
    structure: Structure

    @classmethod
    def loading(cls, eclass: int, type: ir.Type) -> "Body":
        term = ir.load(ir.Param(eclass, type)())
        return cls(term, frozenset([eclass]), frozenset(), Structure(-1, Kind.INDEX_MAP, 0))

    def on(self, memory: dict[int, Value]) -> Value:
        """What it computes from these values of the classes, without the loads."""
        new: dict[Value, Value] = {}
        for x in ir.body_of([self.term]):
            if isinstance(x.op, ir.Load):
                (tensor,) = x.args
                assert isinstance(tensor.op, ir.Param)
                new[x] = memory[tensor.op.index]
            else:
                new[x] = x.head(*[new[y] for y in x.args])
        return new[self.term]


class Bodies:
    """Makes bodies. ``Nest`` is asked about each structure once."""

    def __init__(self, model: CostModel) -> None:
        self._model = model
        self._structures: dict[object, Structure | None] = {}

    def apply(self, head: Head, number: int, operands: Sequence[Body]) -> Body | None:
        """The e-node with this head and number on other bodies, if one nest can compute that."""
        reads = frozenset[int]().union(*[x.reads for x in operands])
        ops = frozenset([number]).union(*[x.ops for x in operands])
        term = head(*[x.term for x in operands])
        key = (head, len(reads), len(ops), *[x.structure.number for x in operands])
        if key not in self._structures:
            self._structures[key] = self._structure(term)
        structure = self._structures[key]
        return None if structure is None else Body(term, reads, ops, structure)

    def _structure(self, term: Value) -> Structure | None:
        if (nest := Nest.of(ir.store(term))) is None:
            return None
        (output,) = nest.outputs
        if output.reduction:
            kind = Kind.ACCUMULATION if output.initial else Kind.REDUCTION
        else:
            kind = Kind.POINTWISE if nest.flops else Kind.INDEX_MAP
        return Structure(len(self._structures), kind, charge(nest, self._model))


def charge(nest: Nest, model: CostModel) -> float:
    return model.charge(Fusion.of(nest).work)
