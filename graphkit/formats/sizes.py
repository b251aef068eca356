"""Detecting a header that claims more data than its file can hold, before memory is allocated."""

from collections.abc import Mapping
from pathlib import Path

from graphkit.errors import InputError
from graphkit.formats.space import size_text

_MOST_COMPRESSION = 1100  # deflate reaches 1032 to 1, on a run of one value
_ALWAYS_PLAUSIBLE = 2**26


def is_plausible(claimed: int, stored: int) -> bool:
    """Return whether `stored` bytes could decompress to `claimed` bytes."""
    return claimed <= _ALWAYS_PLAUSIBLE + _MOST_COMPRESSION * stored


def require_plausible(path: Path, arrays: Mapping[str, tuple[tuple[int, ...], int]]) -> None:
    """Raise InputError if the file is too small for `arrays`, given as {name: (shape, bytes)}.

    The bytes are each array's size once decompressed. The shape is only for the message.
    """
    claimed = sum(size for _, size in arrays.values())
    if not is_plausible(claimed, stored := path.stat().st_size):
        largest = max(arrays, key=lambda name: arrays[name][1])
        raise InputError(
            f"{path} has {size_text(stored)}, but claims the shape {list(arrays[largest][0])} for "
            f"'{largest}', and {size_text(claimed)} in all. Its values were never written, or the "
            "file is damaged. Write it again."
        )
