"""Programs written in Python, without JAX."""

import inspect
from collections.abc import Callable, Mapping, Sequence

from eqsat.errors import EqsatError
from eqsat.formats.eqs import EqsFrame
from eqsat.ir import Block, Mesh, Program, Value

Body = Callable[..., Value | Sequence[Value]]


def build(
    mesh: Mesh,
    *inputs: str,
    out: str | Sequence[str] | None = None,
    sizes: Mapping[str, int] | None = None,
) -> Callable[[Body], Program]:
    """A decorator that turns what each rank computes into a program.

    Types are written as in ``.eqs``. With ``out`` they are global tensors, as in ``shard_map``:
    ``"f32[64/x, 16]"`` is split over axis x and replicated over the others. Without it, each rank
    has tensors of its own, unless it says ``"f32[8, 16] replicated(x)"``. ``sizes`` declares
    symbolic sizes, with their hints.
    """
    from eqsat.formats.eqs.parser import signature

    text = f"def main({', '.join(f'x{i}: {type}' for i, type in enumerate(inputs))})"
    if out is not None:
        text = f"sharded {text} -> ({out if isinstance(out, str) else ', '.join(out)})"
    head = signature(text, mesh, sizes or {})

    def trace(body: Body) -> Program:
        try:
            inspect.signature(body).bind(*head.params)
        except TypeError as problem:
            raise EqsatError(f"{len(inputs)} input types are given: {problem}") from None
        returned = body(*head.params)
        results = tuple(returned) if isinstance(returned, Sequence) else (returned,)
        if not all(isinstance(result, Value) for result in results):
            raise EqsatError("the function must return values computed from its arguments")
        return Program((head.function(Block(head.params, results), {}),), EqsFrame())

    return trace
