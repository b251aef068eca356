"""Stopping cleanly: the first SIGINT or SIGTERM asks, a second Ctrl-C leaves at once."""

import os
import signal
import socket
import threading
from contextlib import AbstractContextManager
from typing import Self

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_SHOW_CURSOR = "\x1b[?25h"


class StopRequest(AbstractContextManager["StopRequest"]):
    """Call it to learn whether a signal has come.

    Python runs a handler only once `Session.run` returns, which can take minutes. So a thread
    reads the signals from the wake-up socket, to which they are written as they arrive.
    """

    def __init__(self) -> None:
        self.signal: int | None = None

    def __call__(self) -> bool:
        return self.signal is not None

    def __enter__(self) -> Self:
        self._reader, self._writer = socket.socketpair()
        self._writer.setblocking(False)
        self._previous = {number: signal.signal(number, self._remember) for number in _SIGNALS}
        self._previous_wakeup = signal.set_wakeup_fd(self._writer.fileno())
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()
        return self

    def __exit__(self, *details: object) -> None:
        signal.set_wakeup_fd(self._previous_wakeup)
        for number, handler in self._previous.items():
            signal.signal(number, handler)
        self._writer.close()
        self._watcher.join()
        self._reader.close()

    def _remember(self, number: int, frame: object) -> None:
        self.signal = self.signal or number

    def _watch(self) -> None:
        asked = False
        while received := self._reader.recv(1):
            if received[0] == signal.SIGINT and asked:
                cursor = _SHOW_CURSOR if os.isatty(2) else ""
                os.write(2, f"{cursor}\nLeft at once. The last checkpoint is intact.\n".encode())
                os._exit(128 + signal.SIGINT)
            if received[0] in _SIGNALS and not asked:
                asked = True
                os.write(2, b"\nFinishing the step and saving. Ctrl-C again leaves at once.\n")
