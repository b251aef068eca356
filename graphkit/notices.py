"""The one channel for what a user should know, short of an error.

Any code calls `warn`. The innermost listener decides how that is shown: `train` yields it,
`check_data` lists it in its report, and the command line prints it. With none, it is logged.
"""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Notice:
    """Something that the user should know."""

    text: str
    warning: bool = True
    fault: bool = False  # the stage itself is probably wrong


Listener = Callable[[Notice], object]
#: Given items, a description and their number if known, yields the items and shows how far it is.
Bar = Callable[[Iterable[Any], str, int | None], Iterable[Any]]

# Shared by all threads, because a data set warns from a loader's.
_listeners: list[Listener] = []
os.register_at_fork(after_in_child=_listeners.clear)  # nobody would read a child's copy
_bars: list[Bar] = []


def warn(text: str) -> None:
    """Tell the user. A command gives each text once, however often it is said."""
    notify(Notice(text))


def notify(notice: Notice) -> None:
    (_listeners[-1:] or [_log])[0](notice)


def progress(items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    """The same items, with a progress bar if a command is running."""
    total = len(items) if isinstance(items, Sized) else total
    return _bars[-1](items, description, total) if _bars else items


@contextmanager
def showing_progress(bar: Bar) -> Iterator[None]:
    _bars.append(bar)
    try:
        yield
    finally:
        _bars.remove(bar)


def once_each(listener: Listener) -> Listener:
    """`listener`, deaf to a notice that it has had before."""
    heard: set[Notice] = set()

    def hear(notice: Notice) -> None:
        if notice not in heard:
            heard.add(notice)
            listener(notice)

    return hear


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Do not yield from a generator inside this: its caller's notices would be taken too."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


@contextmanager
def collected() -> Iterator[list[Notice]]:
    """The notices of the block, each once."""
    notices: list[Notice] = []
    with listening(once_each(notices.append)):
        yield notices


def _log(notice: Notice) -> None:
    level = logging.WARNING if notice.warning else logging.INFO
    logging.getLogger("graphkit").log(level, "%s", notice.text)
