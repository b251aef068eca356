"""Expected errors. A message names the file, the value and the remedy, and needs no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches

__all__ = ["GraphkitError", "InputError", "RunError", "counted", "did_you_mean", "name_some"]


class GraphkitError(Exception):
    """Base class of every error that graphkit raises on purpose."""

    exit_status = 1


class InputError(GraphkitError):
    """A mistake in flags, config, files or a plug-in stage."""

    exit_status = 2


class RunError(GraphkitError):
    """A failure while running: a full disk, no memory, training that diverged."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" for the nearest known word, or "" when none is near."""
    nearest = get_close_matches(word, list(known), n=1)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""


def name_some(names: Iterable[str], most: int = 5) -> str:
    """Join the first `most` names and count the rest, so that a message stays short."""
    listed = list(names)
    rest = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest


def counted(count: int, noun: str) -> str:
    """Return "1 tower" or "2 towers", for a `noun` whose plural adds an s."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
