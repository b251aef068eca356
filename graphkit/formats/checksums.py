"""Checksums that identify a set of files by content, reading a bounded number of bytes."""

import zlib
from collections.abc import Sequence
from pathlib import Path

from graphkit.formats.files import with_line_feeds

__all__ = ["files_checksum"]

MOST_FILES = 8192
MOST_BYTES = 2**27


def files_checksum(paths: Sequence[Path], start: int = 0) -> int:
    """Return a CRC-32 of the files' contents in order, continuing from the checksum `start`.

    Names do not count. At most `MOST_FILES` evenly spaced files are read, and they share a budget
    of `MOST_BYTES`. A file that exceeds its share contributes only its size and its middle part.
    """
    count = min(len(paths), MOST_FILES)
    checksum = zlib.crc32(b"%d files" % len(paths), start)
    for number in range(count):
        content = _sample(paths[number * len(paths) // count], MOST_BYTES // count)
        checksum = zlib.crc32(content, checksum)
    return checksum


def _sample(path: Path, most: int) -> bytes:
    """Return the bytes that stand for a file in a checksum.

    These are its content with LF line endings or, if it is larger than `most` bytes, its size and
    its middle `most` bytes. An unreadable file gives a fixed marker.
    """
    try:
        size = path.stat().st_size
        with path.open("rb") as file:
            if size <= most:
                return with_line_feeds(file.read(size))
            file.seek((size - most) // 2)
            return b"%d bytes" % size + file.read(most)
    except OSError:  # the error is reported when the example is loaded
        return b"unreadable"
