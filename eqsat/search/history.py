"""How a block became another, stage by stage. Derivations are made from this on demand."""

from dataclasses import dataclass
from typing import TypeAlias

from eqsat.ir import Axes, Block, Value
from eqsat.rewrite import Step
from eqsat.rewrite.move import BATCH_COLLECTIVES, GATHER_AGAIN, SINK_REDUCTION
from eqsat.search.egraph.saturate import Space


@dataclass(frozen=True)
class Extracted:
    """Each root of ``after`` is in the e-class of that root of ``before``."""

    before: Block
    after: Block
    space: Space


@dataclass(frozen=True)
class Applied:
    """Each step is an instance of a rule, and its source has been replaced by its target."""

    before: Block
    after: Block
    steps: tuple[Step, ...]
    groups: tuple[Axes, ...] = ()  # the context that the rules were given

    @property
    def rules(self) -> list[str]:
        return [step.rule for step in self.steps]


@dataclass(frozen=True)
class Inside:
    """A region of ``at`` went through ``stages``, once told how its parameters vary."""

    before: Block
    after: Block
    at: Value
    new: Value  # what ``at`` became
    region: int
    stages: tuple["Stage", ...]


@dataclass(frozen=True)
class Sunk:
    """``parts`` of the loop's state are now reduced after the loop instead of in it.

    ``proof`` shows that the old body, given those parts reduced, gives the body of ``unsummed``,
    reduced. The ``new`` loop is ``unsummed``, with any narrow accumulators in f32.
    """

    before: Block
    after: Block
    at: Value
    axes: Axes
    parts: tuple[int, ...]
    proof: Extracted
    unsummed: Value
    new: Value
    rule = SINK_REDUCTION.name


@dataclass(frozen=True)
class Moved:
    """A loop move has replaced the results of the loop ``at``. ``new`` has its effects."""

    before: Block
    after: Block
    at: Value
    new: Value
    rule: str

    @property
    def rules(self) -> list[str]:
        return [self.rule]


@dataclass(frozen=True)
class Batched:
    """The collectives of each group now share a launch."""

    before: Block
    after: Block
    groups: tuple[tuple[Value, ...], ...]
    rule = BATCH_COLLECTIVES.name

    @property
    def rules(self) -> list[str]:
        return [self.rule] * len(self.groups)


@dataclass(frozen=True)
class Fused:
    """Only loads and stores have come or gone: both blocks dissolve to the same one."""

    before: Block
    after: Block
    rules: tuple[str, ...] = ()  # one name for each use. Taking kernels apart is not counted.
    rule = "fuse_kernels"  # what a certificate calls the stage, whichever rules ran


@dataclass(frozen=True)
class Regathered:
    """Some gathers now run again behind ``barriers``. Bypassing those gives ``before``."""

    before: Block
    after: Block
    barriers: tuple[Value, ...]
    rule = GATHER_AGAIN.name

    @property
    def rules(self) -> list[str]:
        return [self.rule] * len(self.barriers)


Stage: TypeAlias = Extracted | Fused | Applied | Inside | Sunk | Moved | Batched | Regathered
