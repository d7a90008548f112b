"""The time that a search has, and where it went."""

import contextlib
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field


@dataclass(frozen=True, eq=False)
class Clock:
    deadline: float = math.inf  # on ``time.monotonic``
    progress: Callable[[str], None] | None = None  # is told each phase as it starts
    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))  # by phase

    @property
    def out_of_time(self) -> bool:
        return time.monotonic() > self.deadline

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        if self.progress:
            self.progress(name)
        start = time.perf_counter()
        yield
        self.seconds[name] += time.perf_counter() - start
