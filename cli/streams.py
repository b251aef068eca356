"""Standard streams that may fail: a reader that has exited, a closed terminal, a full disk."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal, TextIO


def fill_closed_streams() -> None:
    """Point stdout and stderr at the null device if they were closed at start-up.

    Otherwise, after `>&-`, the next file opened would take the descriptor and receive the output.
    """
    for number, name in enumerate(("stdout", "stderr"), 1):
        if getattr(sys, name) is None:
            _redirect_to_null(number)
            setattr(sys, name, os.fdopen(number, "w"))


@contextmanager
def expendable(name: Literal["stdout", "stderr"]) -> Iterator[None]:
    """Make writes to `sys.stdout` or `sys.stderr` inside the block drop their text on failure."""
    stream = getattr(sys, name)
    setattr(sys, name, _Expendable(stream))
    try:
        yield
    finally:
        getattr(sys, name).flush()
        setattr(sys, name, stream)


class _Expendable:
    """A wrapper of a text stream that ignores write errors and escapes what it cannot encode."""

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
        """Redirect the stream to the null device.

        Python flushes once more as it exits, and would turn a failure then into status 120.
        """
        with suppress(OSError):
            _redirect_to_null(self._stream.fileno())


def _redirect_to_null(number: int) -> None:
    """Make the file descriptor `number` write to the null device."""
    if (nowhere := os.open(os.devnull, os.O_WRONLY)) != number:
        os.dup2(nowhere, number)
        os.close(nowhere)
