"""The depth-first order of a graph without cycles."""

from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


def depth_first(roots: Iterable[T], needs: Callable[[T], Iterable[T]]) -> list[T]:
    """All that ``roots`` reach, each after what it needs. Programs are too deep for recursion."""
    done: dict[T, None] = {}
    for root in roots:
        stack = [(root, iter(needs(root)))]
        while stack:
            node, earlier = stack[-1]
            for other in earlier:
                if other not in done:
                    stack.append((other, iter(needs(other))))
                    break
            else:
                done[node] = None
                stack.pop()
    return list(done)
