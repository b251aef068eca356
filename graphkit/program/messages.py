"""graphkit's few words in a program's process, which go to the real stderr."""

import contextlib
import sys

from graphkit.notices import printable


def say(text: str) -> None:
    """Print `text` after graphkit's name. A closed stream must not change the exit status."""
    with contextlib.suppress(OSError, ValueError):
        if sys.__stderr__:
            print(f"graphkit: {printable(text)}", file=sys.__stderr__, flush=True)
