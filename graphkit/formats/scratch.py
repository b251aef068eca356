"""A temporary file that gives random access to data which can only be read from its start."""

import os
import tempfile
import weakref
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import IO

from graphkit.errors import InputError
from graphkit.formats.space import require_space, size_text, temporary_folder, writing_in
from graphkit.notices import Notice, notify

__all__ = ["Scratch"]

MAX_UNPACKED_BYTES = 100 * 10**9  # of one compressed file, or one array of a compressed .npz

_ANNOUNCED_BYTES = 10**8
_BLOCK_BYTES = 2**20
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class Scratch:
    """Bytes in the temporary folder, which one thread appends and any thread or fork may then read.

    The file has no name, so the system frees it however the process ends.
    """

    def __init__(self) -> None:
        self.size = 0

    def append(self, content: bytes, source: Path) -> None:
        """Add `content` at the offset `size`. `source` is the file that it comes from."""
        folder = temporary_folder()
        require_space(folder, len(content), f"Unpacking the next part of {source}")
        if self.size < _ANNOUNCED_BYTES <= self.size + len(content):
            text = (
                f"{source} is unpacked to {folder} for as long as this command runs. TMPDIR "
                "chooses that folder."
            )
            notify(Notice(text, warning=False))
        with writing_in(folder):
            self._file.write(content)
            self._file.flush()
        self.size += len(content)

    def read(self, start: int, count: int) -> bytes:
        """Return `count` bytes from the offset `start`, or fewer if the file ends before."""
        return os.pread(self._file.fileno(), count, start)

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile(prefix="graphkit-")  # noqa: SIM115
        weakref.finalize(self, _discard, file)
        return file


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # on a full disk, closing repeats the write that was reported
        file.close()


def inflated(path: Path) -> Iterator[bytes]:
    """Yield the contents of a GZIP or ZLIB file in blocks, none of them empty or over a megabyte.

    Raise `zlib.error` if it is no such file or is damaged, and InputError if it is too large.
    """
    stream, total = zlib.decompressobj(_GZIP_OR_ZLIB), 0
    with path.open("rb") as file:
        while packed := stream.unused_data or stream.unconsumed_tail or file.read(_BLOCK_BYTES):
            if stream.eof:  # files that were joined with `cat` hold several streams
                stream = zlib.decompressobj(_GZIP_OR_ZLIB)
            block = stream.decompress(packed, _BLOCK_BYTES)
            if (total := total + len(block)) > MAX_UNPACKED_BYTES:
                raise InputError(
                    f"{path} unpacks to more than the limit of {size_text(MAX_UNPACKED_BYTES)}. "
                    "Write it uncompressed."
                )
            if block:
                yield block
    if not stream.eof:
        raise zlib.error("the stream is cut short")
