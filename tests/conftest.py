import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
os.environ.update(JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="8")  # before JAX is imported


@pytest.fixture(scope="session")
def shared():
    """Reference material that is kept beside the repository, not in it."""
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("../shared is absent")
    return folder
