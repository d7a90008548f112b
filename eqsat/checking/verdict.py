"""The answer to whether two programs compute the same."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from eqsat.checking.widen import widen_array
from eqsat.ir import Array


@dataclass(frozen=True)
class Verdict:
    """True only if the programs are equal. For different results, says where they first differ."""

    outcome: Literal["equal", "different", "cannot tell"]
    reason: str
    function: str | None = None
    result: int | None = None
    rank: int | None = None
    index: tuple[int, ...] | None = None  # in the rank's own block

    @classmethod
    def differ_at(cls, result: int, wrong: Array, first: Array, second: Array) -> Self:
        """Names the first wrong element of a result. The arrays' first dimension is the ranks."""
        rank, *index = place = tuple(np.argwhere(wrong)[0].tolist())
        x, y = (widen_array(side)[place].item() for side in (first, second))
        where = f"result {result}, rank {rank}, index {index}"
        reason = f"{where}: {x} in the first, {y} in the second"
        return cls("different", reason, None, result, rank, tuple(index))

    def on_inputs(self, name: str) -> Self:
        return replace(self, reason=f"{self.reason} ({name} inputs)")

    @property
    def exit_code(self) -> int:
        return ("equal", "different", "cannot tell").index(self.outcome)

    def __bool__(self) -> bool:
        return self.outcome == "equal"

    def __str__(self) -> str:
        return f"{self.outcome}: {self.reason}"
