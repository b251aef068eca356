import pytest

from support import deepv2d


@pytest.fixture(scope="session")
def room():
    """Twelve frames 6 cm apart: images, depths and camera-to-world poses."""
    return deepv2d.recording()
