import pytest

from eqsat.formats.mlir.context import OLD_JAX


@pytest.fixture
def forms(shared):
    """A module for each feature of JAX, but for those that the installed JAX is too old to read."""
    paths = sorted((shared / "workloads/forms").glob("*.mlir"))
    assert len(paths) > 20
    return [path for path in paths if not (OLD_JAX and "stablehlo.fma" in path.read_text())]
