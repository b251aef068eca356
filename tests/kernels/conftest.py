import pytest

from graphkit import processor


@pytest.fixture
def avx2(monkeypatch):
    """Choose the rules for AVX2, on every CPU."""
    monkeypatch.setattr(processor, "instruction_sets", lambda: ["avx2"])
