"""Random access to TFRecord files of `tf.train.Example`."""

import math
import os
import struct
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import google_crc32c
from google.protobuf.message import DecodeError
from tensorflow.core.example.example_pb2 import Example

from graphkit.errors import InputError
from graphkit.formats.files import unreadable
from graphkit.formats.scratch import Scratch, inflated

__all__ = ["RecordFile", "records_checksum"]

MOST_CHECKED = 2**15  # the most records that `records_checksum` reads

_HEADER = struct.Struct("<QI")  # the payload's length, and that length's checksum
_FOOTER = struct.Struct("<I")  # the payload's checksum


class RecordFile:
    """A TFRecord file whose records are read by index, from any number of threads.

    Opening it reads only the records' headers. A damaged record raises InputError.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._spans: list[tuple[int, int]] = []
        try:
            with path.open("rb", buffering=0) as file:
                self._index(partial(os.pread, file.fileno()), path.stat().st_size)
        except OSError as error:
            raise unreadable(path, error) from None

    def __len__(self) -> int:
        return len(self._spans)

    def read(self, index: int) -> bytes:
        """Return the payload of record `index`, or raise InputError if it fails its checksum.

        Records are counted from 0.
        """
        start, length = self._spans[index]
        content = self._bytes(length + _FOOTER.size, start)
        payload, footer = content[:length], content[length:]
        if len(footer) < _FOOTER.size:
            raise self._damaged(index, "is cut short")
        if (_checksum(payload),) != _FOOTER.unpack(footer):
            raise self._damaged(index, "fails its checksum")
        return payload

    def stored_checksum(self, index: int) -> bytes:
        """Return the four checksum bytes after record `index` (from 0), skipping its payload."""
        return self._bytes(_FOOTER.size, sum(self._spans[index]))

    def example(self, index: int) -> Example:
        """Read record `index` and parse it as a `tf.train.Example`."""
        try:
            return Example.FromString(self.read(index))
        except DecodeError:
            raise self._damaged(index, "is not a tf.train.Example") from None

    def features(self, index: int) -> dict[str, bytes]:
        """Return the first value of each `bytes_list` feature of record `index`, by name.

        Records are counted from 0. Features of other types, and empty ones, are left out.
        """
        features = self.example(index).features.feature
        lists = {name: feature.bytes_list.value for name, feature in features.items()}
        return {name: values[0] for name, values in lists.items() if values}

    def _index(self, read: Callable[[int, int], bytes], size: int) -> None:
        """Find each record's payload among `size` bytes, which `read(count, offset)` returns."""
        start = 0
        while start < size:
            length = self._length(read(min(_HEADER.size, size - start), start))
            self._spans.append((start + _HEADER.size, length))
            start += _HEADER.size + length + _FOOTER.size
            if start > size:
                raise self._damaged(len(self) - 1, "is cut short")

    def _bytes(self, count: int, start: int) -> bytes:
        """Return `count` bytes from the offset `start`, or fewer if the file ends before."""
        try:
            with self.path.open("rb") as file:
                file.seek(start)
                return file.read(count)
        except OSError as error:
            raise unreadable(self.path, error) from None

    def _length(self, header: bytes) -> int:
        """Return the payload's length from the next record's header, or raise InputError.

        `header` is the 12 bytes before the payload, or fewer if the file ends there. The length is
        in bytes.
        """
        if len(header) < _HEADER.size:
            raise self._damaged(len(self), "is cut short")
        if _is_header(header):
            return _HEADER.unpack(header)[0]
        if self._spans:
            raise self._damaged(len(self), "has a damaged header")
        raise InputError(f"{self.path} is not a TFRecord file. If it is compressed, unpack it.")

    def _damaged(self, index: int, fault: str) -> InputError:
        """Return the error for record `index`. `fault` is a phrase such as "is cut short"."""
        return InputError(f"{self.path}: record {index} {fault}. Copy or write the file again.")


class _CompressedRecordFile(RecordFile):
    """A GZIP or ZLIB file of records, which opening unpacks to the end of `scratch`."""

    def __init__(self, path: Path, scratch: Scratch) -> None:
        self.path, self._spans = path, []
        self._scratch, self._offset = scratch, scratch.size
        try:
            for block in inflated(path):
                if scratch.size == self._offset and not _is_header(block[: _HEADER.size]):
                    raise InputError(
                        f"{path} is compressed, but is not a TFRecord file. Unpack it, and give "
                        "what it holds."
                    )
                scratch.append(block, path)
        except zlib.error as error:
            raise InputError(
                f"{path} is damaged, or is not a TFRecord file ({error}). Copy or write it again."
            ) from None
        self._index(self._bytes, scratch.size - self._offset)

    def _bytes(self, count: int, start: int) -> bytes:
        return self._scratch.read(self._offset + start, count)


def open_records(paths: Sequence[Path]) -> list[RecordFile]:
    """Open TFRecord files, and unpack those that were written with GZIP or ZLIB.

    They share one temporary file, because a process may not have a thousand shards open at once.
    """
    scratch = Scratch()
    return [
        _CompressedRecordFile(p, scratch) if _is_compressed(p) else RecordFile(p) for p in paths
    ]


def record_bytes(file: RecordFile) -> int:
    """Return the size of all records in `file` when unpacked, with their headers."""
    return sum(file._spans[-1]) if len(file) else 0


def _is_compressed(path: Path) -> bool:
    """Return whether a file starts as GZIP or ZLIB does, and not by chance with such a length."""
    try:
        with path.open("rb") as file:
            start = file.read(_HEADER.size)
    except OSError as error:
        raise unreadable(path, error) from None
    is_zlib = len(start) > 1 and start[0] & 0x8F == 8 and int.from_bytes(start[:2]) % 31 == 0
    return (is_zlib or start.startswith(b"\x1f\x8b")) and not _is_header(start)


def _is_header(header: bytes) -> bool:
    """Return whether `header` is a record's length, followed by the checksum of that."""
    return len(header) == _HEADER.size and _HEADER.unpack(header)[1] == _checksum(header[:8])


def records_checksum(records: Sequence[tuple[RecordFile, int]]) -> int:
    """Return a CRC-32 that identifies `records`, each a (file, index), by their stored checksums.

    At most `MOST_CHECKED` evenly spaced records count.
    """
    chosen = records[:: math.ceil(len(records) / MOST_CHECKED) or 1]
    return zlib.crc32(b"".join(file.stored_checksum(index) for file, index in chosen))


def _checksum(data: bytes) -> int:
    """Return the CRC32C of `data`, masked as the TFRecord format requires."""
    value = google_crc32c.value(data)
    return ((value >> 15 | value << 17) + 0xA282EAD8) & 0xFFFFFFFF
