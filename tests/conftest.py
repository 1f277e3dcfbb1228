from pathlib import Path

import pytest

REFERENCE = Path(__file__).resolve().parents[2] / "shared" / "reference"


@pytest.fixture(scope="session")
def reference():
    """The folder of public tables with published answers, which is not part of the repository."""
    if not REFERENCE.is_dir():
        pytest.skip("the reference tables are absent")
    return REFERENCE
