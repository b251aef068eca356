"""TensorFlow's op determinism, which is one switch for the whole process."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from tensorflow.python.util import _pywrap_determinism


def is_deterministic() -> bool:
    return _pywrap_determinism.is_enabled()


def set_deterministic(on: bool) -> None:
    _pywrap_determinism.enable(on)


def deterministic_if(wanted: bool) -> AbstractContextManager[None]:
    """A switch that the program around us has turned on stays on."""
    return determinism(wanted or is_deterministic())


@contextmanager
def determinism(on: bool) -> Iterator[None]:
    """It bears on both building a graph and running it."""
    before = is_deterministic()
    set_deterministic(on)
    try:
        yield
    finally:
        set_deterministic(before)
