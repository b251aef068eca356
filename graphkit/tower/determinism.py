"""TensorFlow's op determinism, which is one switch for the whole process."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from graphkit.tf_private import is_deterministic, set_deterministic


def deterministic_if(wanted: bool) -> AbstractContextManager[None]:
    """Return a context with op determinism on if `wanted`, or if the process already has it on."""
    return determinism(wanted or is_deterministic())


@contextmanager
def determinism(on: bool) -> Iterator[None]:
    """Turn op determinism on or off within the block. It affects building and running graphs."""
    before = is_deterministic()
    set_deterministic(on)
    try:
        yield
    finally:
        set_deterministic(before)
