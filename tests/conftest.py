import os
from pathlib import Path

import pytest

from graphkit.runtime import load_tensorflow

load_tensorflow()


@pytest.fixture(scope="session")
def shared():
    """The folder of recorded references and real data samples, which is not in the repository."""
    folder = Path(os.environ.get("GRAPHKIT_SHARED", Path(__file__).parents[2] / "shared"))
    if not (folder / "reference").is_dir():
        reason = f"no reference data in {folder}; set GRAPHKIT_SHARED"
        (pytest.fail if os.environ.get("GRAPHKIT_REQUIRE_SHARED") else pytest.skip)(reason)
    return folder.resolve()
