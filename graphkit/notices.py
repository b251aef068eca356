"""The one channel for what a user should know, short of an error.

Any code calls `warn`. The innermost listener decides how that is shown: `train` yields it,
`check_data` lists it in its report, and the command line prints it. With none, it is logged.
"""

import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


@dataclass(frozen=True)
class Notice:
    """Something that the user should know."""

    text: str
    warning: bool = True
    fault: bool = False  # the stage itself is probably wrong


Listener = Callable[[Notice], object]
#: Given items, a description and their number if known, yields the items and shows how far it is.
Bar = Callable[[Iterable[Any], str, int | None], Iterable[Any]]

# The listeners are shared by all threads, because a data set warns from a loader thread.
_listeners: list[Listener] = []
os.register_at_fork(after_in_child=_listeners.clear)  # nobody would read a child's copy
_bars: list[Bar] = []


def printable(text: str) -> str:
    """Return `text` with the characters escaped that a terminal would take as commands."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def warn(text: str) -> None:
    """Warn the user. A command shows each distinct text once, however often it is issued."""
    notify(Notice(text))


def notify(notice: Notice) -> None:
    """Send `notice` to the innermost listener, or to the `graphkit` logger if there is none."""
    # A slice is one atomic read, and another thread may remove the last listener at any time.
    if innermost := _listeners[-1:]:
        innermost[0](notice)
    else:
        _log(notice)


def progress(items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    """Return an iterable of `items` that shows a progress bar if a command is running.

    `total` is their number, and is used only if `items` has no length.
    """
    total = len(items) if isinstance(items, Sized) else total
    return _bars[-1](items, description, total) if _bars else items


@contextmanager
def showing_progress(bar: Bar) -> Iterator[None]:
    """Make `progress` use `bar` inside the block.

    `bar(items, description, total)` returns an iterable of the same items that shows how far it has
    got. `total` may be None.
    """
    _bars.append(bar)
    try:
        yield
    finally:
        _bars.remove(bar)


def once_each(listener: Listener) -> Listener:
    """Return a listener that passes each distinct notice on to `listener` only once."""
    seen: set[Notice] = set()

    def forward(notice: Notice) -> None:
        if notice not in seen:
            seen.add(notice)
            listener(notice)

    return forward


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Send the notices issued inside the block, on any thread, to `listener`.

    Do not yield from a generator inside the block: its caller's notices would be captured too.
    `listener` is called with each `Notice`, and its result is ignored.
    """
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


@contextmanager
def collected() -> Iterator[list[Notice]]:
    """Capture the notices issued inside the block in the list that is yielded, without repeats."""
    notices: list[Notice] = []
    with listening(once_each(notices.append)):
        yield notices


def _log(notice: Notice) -> None:
    level = logging.WARNING if notice.warning else logging.INFO
    logging.getLogger("graphkit").log(level, "%s", notice.text)
