"""Standard streams that may fail: a reader that has exited, a closed terminal, a full disk."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal, TextIO


def fill_closed_streams() -> None:
    """After `>&-`, the next file to be opened would take the stream's number, and its text."""
    for number, name in enumerate(("stdout", "stderr"), 1):
        if getattr(sys, name) is None:
            _point_nowhere(number)
            setattr(sys, name, os.fdopen(number, "w"))


@contextmanager
def expendable(name: Literal["stdout", "stderr"]) -> Iterator[None]:
    """Drop what cannot be written to a stream, whoever prints it, instead of raising."""
    stream = getattr(sys, name)
    setattr(sys, name, _Expendable(stream))
    try:
        yield
    finally:
        getattr(sys, name).flush()
        setattr(sys, name, stream)


class _Expendable:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
        except UnicodeEncodeError:
            self.write(text.encode("ascii", "backslashreplace").decode())
        except OSError:
            self._give_up()
        return len(text)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except OSError:
            self._give_up()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _give_up(self) -> None:
        """Python flushes once more as it exits, and would turn a failure into status 120."""
        with suppress(OSError):
            _point_nowhere(self._stream.fileno())


def _point_nowhere(number: int) -> None:
    if (nowhere := os.open(os.devnull, os.O_WRONLY)) != number:
        os.dup2(nowhere, number)
        os.close(nowhere)
