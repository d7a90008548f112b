import pytest

import eqsat
from eqsat.api.jit import rewriter


@pytest.fixture
def searches(monkeypatch):
    """The result of each search that is made."""
    made = []

    def optimize(program, **options):
        result = eqsat.optimize(program, **options)
        if program != "module {}":
            made.append(result)
        return result

    monkeypatch.setattr(rewriter, "optimize", optimize)
    return made
