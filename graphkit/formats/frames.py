"""The one rule for which files belong to the same frame."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from graphkit.errors import InputError

__all__ = ["by_frame", "frame_key"]

_PADDING = re.compile(r"(?<![0-9.])0+(?=[0-9])")  # zeros after a decimal point stay


def frame_key(name: str) -> str:
    """Return `name` in lower case and without zero padding, so that Img_007 matches img_7."""
    return _PADDING.sub("", name.lower())


def by_frame(
    files: Sequence[Path],
    name: Callable[[Path], str] = lambda file: file.stem,
    *,
    key: Callable[[str], str] = frame_key,
) -> dict[str, Path]:
    """Return `{key(name(file)): file}` in the order of `files`, for pairing files by frame.

    Raise InputError if two files have the same key. Where names are not frame numbers, a1 and a01
    may be different examples; `key=str` keeps them apart.
    """
    table: dict[str, Path] = {}
    for file in files:
        earlier = table.setdefault(key(name(file)), file)
        if earlier != file:
            raise InputError(f"{earlier} and {file.name} are the same frame. Keep one of them.")
    return table
