"""The one rule for which files belong to the same frame."""

import re
from collections import Counter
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
    in_sequence: bool = True,
) -> dict[str, Path]:
    """`files`, in their order, by the `frame_key` of each one's `name`. Pair two such by key.

    Two files for one frame are an error. But among pictures that are not `in_sequence`, 1.png and
    01.png may well be two, and then each has its exact name as its key.
    """
    names = [name(file) for file in files]
    keys = [frame_key(text) for text in names]
    counts = Counter(keys)
    table: dict[str, Path] = {}
    for file, exact, key in zip(files, names, keys, strict=True):
        earlier = table.setdefault(key if in_sequence or counts[key] == 1 else exact, file)
        if earlier != file:
            raise InputError(f"{earlier} and {file.name} are the same frame. Keep one of them.")
    return table
