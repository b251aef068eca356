"""Recognising a set of files by their content, wherever they lie, in a time that has a bound."""

import zlib
from collections.abc import Sequence
from pathlib import Path

from graphkit.formats.files import with_line_feeds

__all__ = ["files_checksum"]

MOST_FILES = 8192
MOST_BYTES = 2**27


def files_checksum(paths: Sequence[Path], start: int = 0) -> int:
    """A CRC-32 of the files in their order, going on from `start`. Names do not count.

    Of more than `MOST_FILES`, so many are read, evenly spread. They share `MOST_BYTES`, and a file
    that exceeds its share counts with its size and its middle.
    """
    count = min(len(paths), MOST_FILES)
    checksum = zlib.crc32(b"%d files" % len(paths), start)
    for number in range(count):
        content = _sample(paths[number * len(paths) // count], MOST_BYTES // count)
        checksum = zlib.crc32(content, checksum)
    return checksum


def _sample(path: Path, most: int) -> bytes:
    try:
        size = path.stat().st_size
        with path.open("rb") as file:
            if size <= most:
                return with_line_feeds(file.read(size))
            file.seek((size - most) // 2)
            return b"%d bytes" % size + file.read(most)
    except OSError:  # whoever loads the example reports that
        return b"unreadable"
