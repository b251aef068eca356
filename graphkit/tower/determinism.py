"""TensorFlow's op determinism, which is one switch for the whole process."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from graphkit.tf_private import is_deterministic, set_deterministic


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
