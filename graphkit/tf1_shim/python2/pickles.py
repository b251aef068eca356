"""Loading pickles that Python 2 wrote, whose byte strings may be text or an array's data."""

import datetime
import io
import pickle
from typing import Any

import numpy as np

from graphkit.tf1_shim.python2.files import binary_stream
from graphkit.tf1_shim.python2.strings import CONTROL, as_bytes, as_text


class _Unpickler(pickle._Unpickler):
    """Gives byte strings the forms that `strings` describes.

    The faster unpickler has one encoding for all of them. Arrays need Latin-1, which would garble
    the words of a vocabulary.
    """

    dispatch = dict(pickle._Unpickler.dispatch)
    stack: list[Any]

    def _decode_string(self, value: bytes) -> str | bytes:
        return value if CONTROL.search(value) else as_text(value)

    def _build(self) -> None:
        target, state = self.stack[-2:]
        if isinstance(target, np.ndarray) and isinstance(state, tuple):
            self.stack[-1] = (*state[:4], *map(as_bytes, state[4:]))
        self.load_build()  # type: ignore[attr-defined]

    def _reduce(self) -> None:
        make, arguments = self.stack[-2:]
        is_scalar = getattr(make, "__name__", "") == "scalar" and make.__module__[:5] == "numpy"
        if is_scalar or make is datetime.time:
            self.stack[-1] = tuple(map(as_bytes, arguments))
        self.load_reduce()  # type: ignore[attr-defined]

    dispatch[pickle.BUILD[0]] = _build  # type: ignore[assignment]
    dispatch[pickle.REDUCE[0]] = _reduce  # type: ignore[assignment]


def load(file: Any, **options: Any) -> Any:
    """Act as `pickle.load`, on a file in any mode."""
    stream = binary_stream(file)
    start = stream.peek(2)[:2] if hasattr(stream, "peek") else b""
    is_from_python3 = start[:1] == pickle.PROTO and start[1:] > b"\2"
    return (
        pickle.load(stream, **options) if options or is_from_python3 else _Unpickler(stream).load()
    )


def loads(data: str | bytes, **options: Any) -> Any:
    """Act as `pickle.loads`."""
    return load(io.BufferedReader(io.BytesIO(as_bytes(data))), **options)
