"""The one rule for which files belong to the same frame."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from graphkit.errors import InputError

__all__ = ["by_frame", "frame_key"]

_PADDING = re.compile(r"(?<![0-9.])0+(?=[0-9])")  # not after a point, as in a time stamp


def frame_key(name: str) -> str:
    """What the names of one frame's files have in common: case and zero padding do not count."""
    return _PADDING.sub("", name.lower())


def by_frame(
    files: Sequence[Path],
    name: Callable[[Path], str] = lambda file: file.stem,
    *,
    key: Callable[[str], str] = frame_key,
) -> dict[str, Path]:
    """`files`, in their order, by the `key` of each one's `name`. Pair two such tables by key.

    Two files for one frame are an error. Where names do not count frames, a1 and a01 may well be
    two, and `key=str` keeps them apart.
    """
    table: dict[str, Path] = {}
    for file in files:
        earlier = table.setdefault(key(name(file)), file)
        if earlier != file:
            raise InputError(f"{earlier} and {file.name} are the same frame. Keep one of them.")
    return table
