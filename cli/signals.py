"""Stopping cleanly: SIGINT, SIGTERM or SIGHUP requests a stop, and a second Ctrl-C exits."""

import os
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Literal, Self

_SHOW_CURSOR = "\x1b[?25h"
_FIRST_STEP_GRACE_SECONDS = 2.0

#: Only in "training" are there steps to save. A first step can take minutes, to optimise the graph.
Phase = Literal["building", "first step", "training"]


class StopRequest(AbstractContextManager["StopRequest"]):
    """A context that catches stop signals. Calling it returns whether one has arrived.

    While there is nothing to save, a signal ends the process at once, after `before_leaving()`.

    Python runs a handler only once `Session.run` returns, which can take minutes. So a thread reads
    the signals from the wake-up socket, to which they are written as they arrive.
    """

    def __init__(self, before_leaving: Callable[[], None]) -> None:
        self._before_leaving = before_leaving
        self.signal: int | None = None
        self._phase: Phase = "building"
        self._numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
            self._numbers.append(signal.SIGHUP)
        self._grace = threading.Timer(_FIRST_STEP_GRACE_SECONDS, self._leave_unless_training)

    def __call__(self) -> bool:
        return self.signal is not None

    def enter_phase(self, phase: Phase) -> None:
        """Record the run's phase. On "building", exit at once if a signal has already arrived."""
        self._phase = phase
        if self.signal and phase == "building":
            self._leave_unless_training()

    def __enter__(self) -> Self:
        self._reader, self._writer = socket.socketpair()
        self._writer.setblocking(False)
        self._previous_wakeup = signal.set_wakeup_fd(self._writer.fileno())
        self._previous = {number: signal.signal(number, self._remember) for number in self._numbers}
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()
        return self

    def __exit__(self, *details: object) -> None:
        signal.set_wakeup_fd(self._previous_wakeup)
        for number, handler in self._previous.items():
            signal.signal(number, handler)
        self._writer.close()
        self._watcher.join()
        self._grace.cancel()
        self._reader.close()

    def _remember(self, number: int, frame: object) -> None:
        self.signal = self.signal or number

    def _watch(self) -> None:
        asked = False
        while received := self._reader.recv(1):
            number = received[0]
            if number == signal.SIGINT and asked:
                self._leave(number, "Left at once. The last checkpoint is intact.")
            if number in self._numbers and not asked:
                asked = True
                self._remember(number, None)
                if self._phase == "building":
                    self._leave_unless_training()
                _say("Finishing the step and saving. Ctrl-C again leaves at once.")
                self._grace.start()

    def _leave_unless_training(self) -> None:
        if self.signal and self._phase != "training":
            self._leave(self.signal, "Stopped before the first step, so there is nothing to save.")

    def _leave(self, number: int, message: str) -> None:
        """Print `message` and exit immediately, with the status for the signal `number`."""
        _say(message + _SHOW_CURSOR if os.isatty(2) else message)
        self._before_leaving()
        os._exit(128 + number)


def _say(message: str) -> None:
    """Write a line straight to standard error, ignoring a failure."""
    with suppress(OSError):  # the terminal may have closed
        os.write(2, f"\n{message}\n".encode())
