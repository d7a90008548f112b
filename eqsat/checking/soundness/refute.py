"""Looking for numbers on which the two sides of an equation differ."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

from eqsat import ir
from eqsat.backends import Job
from eqsat.backends import numpy as simulator
from eqsat.checking.sampler import Sampler
from eqsat.checking.soundness import policy
from eqsat.checking.tolerance import differing
from eqsat.checking.widen import is_float, widen, widen_array
from eqsat.formats import eqs
from eqsat.ir import Array, Axes, Block, Mesh, Type, Value
from eqsat.rewrite import Equal, Known, Replicated
from eqsat.rewrite.facts import Fact

_DRAWS = 2  # of inputs, for each equation
_CANCELLED = 1e-9  # what is left of terms that cancel in double precision
_SIMPLIFICATIONS = 200


@dataclass(frozen=True)
class Case:
    """A block whose two results should be equal. Its parameters vary as much as the guards let."""

    block: Block
    mesh: Mesh
    exact: bool
    nonzero: frozenset[int] = frozenset()  # parameters, by the guards
    finite: frozenset[int] = frozenset()
    strict: bool = False  # whether even an infinite input may not turn an infinity into NaN

    @classmethod
    def of(cls, equal: Equal, mesh: Mesh, without: int | None = None) -> "Case":
        variables = [x for x in ir.walk([equal.lhs, equal.rhs]) if isinstance(x.op, ir.Param)]
        masks = {x: x.varies & mesh.all.mask for x in variables}
        for index, guard in enumerate(equal.when):
            if isinstance(guard, Replicated) and index != without:
                for x in set(guard.variables) & masks.keys():
                    masks[x] &= ~guard.axes.mask
        block = Block(tuple(variables), (equal.lhs, equal.rhs)).assuming(list(masks.values()))
        known = [x for i, x in enumerate(equal.when) if isinstance(x, Known) and i != without]

        def having(fact: Fact) -> frozenset[int]:
            guarded = {x for guard in known if guard.fact is fact for x in guard.variables}
            return frozenset(i for i, x in enumerate(variables) if x in guarded)

        dropped = None if without is None else equal.when[without]
        strict = isinstance(dropped, Known) and dropped.fact is Fact.FINITE
        return cls(
            block, mesh, bool(equal.exact), having(Fact.NONZERO), having(Fact.FINITE), strict
        )

    @functools.cached_property
    def widened(self) -> Block:
        return widen(self.block)

    @functools.cached_property
    def varying(self) -> list[Axes]:
        digits = self.mesh.all.digits
        return [Axes(tuple(d for d in digits if d.mask & x.varies)) for x in self.block.params]

    @property
    def stacked(self) -> list[Type]:
        """Inputs are given as one array for each parameter: its distinct values, stacked."""
        pairs = zip(self.block.params, self.varying, strict=True)
        return [Type((axes.size, *x.type.concrete), x.dtype) for x, axes in pairs]

    @property
    def size(self) -> int:
        return self.mesh.size * sum(1 + x.type.elements for x in self.block.values)

    def special_inputs(self, s: Sampler) -> list[Array]:
        """With NaN, infinities, signed zeros and subnormals, as far as the guards allow."""
        infinities = s.chance(0.5)
        return [
            s.special(type, i not in self.nonzero, infinities and i not in self.finite)
            for i, type in enumerate(self.stacked)
        ]

    def admits(self, inputs: Sequence[Array]) -> bool:
        """Whether inputs meet the guards that are about their elements."""
        floats = {i: x for i, x in enumerate(inputs) if is_float(x)}
        tiny = (
            abs(x) < ml_dtypes.finfo(x.dtype).tiny for i, x in floats.items() if i in self.nonzero
        )
        infinite = (np.isinf(x) for i, x in floats.items() if i in self.finite)
        with np.errstate(invalid="ignore"):
            return not any(x.any() for x in (*tiny, *infinite))

    def may_lose_infinities(self, inputs: Sequence[Array]) -> bool:
        """Whether an infinity may become NaN: only by reordering, and if an input has one."""
        infinite = any(np.isinf(x).any() for x in inputs if is_float(x))
        return infinite and not (self.exact or self.strict)

    def spread(self, inputs: Sequence[Array], ranks: int | None = None) -> list[list[Array]]:
        """Each input on each rank."""
        rows = ([x[i, ...] for i in range(len(x))] for x in inputs)
        pairs = zip(rows, self.varying, strict=True)
        return [[row[p] for p in axes.positions(ranks or self.mesh.size)] for row, axes in pairs]

    def mismatch(self, inputs: Sequence[Array]) -> str | None:
        """Where the sides differ: in any bit if it is exact, and else in double precision."""
        left, right = self.sides(inputs, native=self.exact)
        wrong = differing(left, right, self.exact)
        if not self.exact and is_float(left) and wrong.any():
            with np.errstate(invalid="ignore"):
                wrong &= ~(abs(left - right) < _CANCELLED)
        return describe(wrong, left, right)

    def overflow(self, inputs: Sequence[Array]) -> str | None:
        """Where only one side is finite, in the types that it is written in."""
        left, right = self.sides(inputs, native=True)
        return describe(policy.unlike(left, right, lenient=True), left, right)

    def undefined(self, inputs: Sequence[Array]) -> str | None:
        """Where one side is NaN or an infinity in double precision, and the other is not that."""
        left, right = self.sides(inputs, native=False)
        return describe(policy.unlike(left, right, self.may_lose_infinities(inputs)), left, right)

    def sides(self, inputs: Sequence[Array], native: bool) -> list[Array]:
        """On numpy: in their own types if ``native``, and else in double precision."""
        held = self.spread(inputs if native else list(map(widen_array, inputs)))
        job = Job(self.block if native else self.widened, self.mesh.size, held, ordered=self.exact)
        return [widen_array(np.stack(x)) for x in simulator.run(job).results]


def describe(wrong: Array, left: Array, right: Array) -> str | None:
    """The first element that is ``wrong``. Each array has the ranks along its first dimension."""
    if not wrong.any():
        return None
    rank, *index = at = tuple(np.argwhere(wrong)[0].tolist())
    return f"on rank {rank} at index {index}, the left is {left[at]} and the right {right[at]}"


@dataclass(frozen=True)
class Counterexample:
    case: Case
    inputs: Sequence[Array]
    reason: str
    judge: Callable[[Case, Sequence[Array]], str | None] = Case.mismatch  # that gave the reason

    def simplified(self) -> "Counterexample":
        """The same with as many elements as possible 0 or 1."""
        best = self
        divides = any(isinstance(x.op, ir.Divide | ir.Remainder) for x in self.case.block.values)
        places = [(i, at) for i, x in enumerate(self.inputs) for at in (..., *np.ndindex(x.shape))]
        for i, at in places[:_SIMPLIFICATIONS]:
            for simple in (1,) if divides else (0, 1):
                inputs = [x.copy() for x in best.inputs]
                inputs[i][at] = simple
                if inputs[i].tobytes() == best.inputs[i].tobytes():
                    break
                reason = self.case.admits(inputs) and self.judge(self.case, inputs)
                # Zeros can make one side undefined, which would hide the real fault.
                if reason and ("nan" in best.reason or "nan" not in reason):
                    best = replace(best, inputs=inputs, reason=reason)
                    break
        return best

    @property
    def program(self) -> str:
        """As ``.eqs``: a function without parameters that returns the two sides."""
        case = self.case
        arguments = list(map(_literal, case.block.params, case.varying, self.inputs))
        body = Block((), tuple(case.block.inline(arguments)))
        return eqs.text([ir.Function("main", case.mesh, body)])


def _literal(param: Value, axes: Axes, rows: Array) -> Value:
    if not axes:
        return ir.Constant.of(param.type, rows[0, ...])
    type = param.type if param.shape else Type((1,), param.dtype)
    joined = ir.Constant.of(type.with_size(0, type.shape[0] * axes.size), rows)
    own = ir.all_slice(joined, axes, 0)
    return own if param.shape else ir.reshape(own, ())


def refute(case: Case, s: Sampler) -> Counterexample | None:
    """Inputs on which a rule may not take the one side for the other."""
    return other_values(case, s) or (None if case.exact else _against_policy(case, s))


def other_values(case: Case, s: Sampler) -> Counterexample | None:
    """An exact equation must keep every bit of any input; another, the value of finite ones."""
    for _ in range(_DRAWS):
        inputs = [s.elements(type, extreme=case.exact) for type in case.stacked]
        if case.admits(inputs) and (reason := case.mismatch(inputs)):
            return Counterexample(case, inputs, reason)
    return None


def _against_policy(case: Case, s: Sampler) -> Counterexample | None:
    """An equation that reorders floats may only round differently."""
    types = case.stacked
    if reason := policy.breach(*case.block.results):
        return Counterexample(case, [s.elements(type, extreme=False) for type in types], reason)
    for inputs in (
        *policy.scaled_down(case.block, types),
        *policy.near_overflow(case.block, types, s),
    ):
        if case.admits(inputs) and (reason := case.overflow(inputs)):
            return Counterexample(case, inputs, reason, Case.overflow)
    for _ in range(_DRAWS):
        if reason := case.undefined(inputs := case.special_inputs(s)):
            return Counterexample(case, inputs, reason, Case.undefined)
    return None
