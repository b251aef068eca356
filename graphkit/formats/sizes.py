"""Telling a file whose header claims more than the file can hold, before memory goes to that."""

from pathlib import Path

from graphkit.errors import InputError
from graphkit.formats.space import size_text

_MOST_COMPRESSION = 1100  # deflate reaches 1032 to 1, on a run of one value
_ALWAYS_PLAUSIBLE = 2**26


def is_plausible(claimed: int, stored: int) -> bool:
    """Whether `stored` bytes can unpack to `claimed` bytes."""
    return claimed <= _ALWAYS_PLAUSIBLE + _MOST_COMPRESSION * stored


def require_plausible(path: Path, name: str, shape: tuple[int, ...], claimed: int) -> None:
    """Refuse the array `name` of a file if that cannot hold its `claimed` bytes."""
    if not is_plausible(claimed, stored := path.stat().st_size):
        raise InputError(
            f"{path} has {size_text(stored)}, but claims the shape {list(shape)} for '{name}', "
            f"which is {size_text(claimed)}. Its values were never written, or the file is "
            "damaged. Write it again."
        )
