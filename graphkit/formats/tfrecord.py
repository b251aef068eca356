"""Random access to uncompressed TFRecord files of `tf.train.Example`."""

import math
import struct
import zlib
from collections.abc import Sequence
from pathlib import Path

import google_crc32c
from google.protobuf.message import DecodeError
from tensorflow.core.example.example_pb2 import Example

from graphkit.errors import InputError
from graphkit.formats.files import unreadable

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
            size = path.stat().st_size
            with path.open("rb", buffering=0) as file:
                while header := file.read(_HEADER.size):
                    length = self._length(header)
                    self._spans.append((file.tell(), length))
                    if file.tell() + length + _FOOTER.size > size:
                        raise self._damaged(len(self) - 1, "is cut short")
                    file.seek(length + _FOOTER.size, 1)
        except OSError as error:
            raise unreadable(path, error) from None

    def __len__(self) -> int:
        return len(self._spans)

    def read(self, index: int) -> bytes:
        """Return the payload of record `index`, or raise InputError if it fails its checksum.

        Records are counted from 0.
        """
        start, length = self._spans[index]
        try:
            with self.path.open("rb") as file:
                file.seek(start)
                payload, footer = file.read(length), file.read(_FOOTER.size)
        except OSError as error:
            raise unreadable(self.path, error) from None
        if len(footer) < _FOOTER.size:
            raise self._damaged(index, "is cut short")
        if (_checksum(payload),) != _FOOTER.unpack(footer):
            raise self._damaged(index, "fails its checksum")
        return payload

    def stored_checksum(self, index: int) -> bytes:
        """Return the four checksum bytes after record `index` (from 0), skipping its payload."""
        try:
            with self.path.open("rb", buffering=0) as file:
                file.seek(sum(self._spans[index]))
                return file.read(_FOOTER.size)
        except OSError as error:
            raise unreadable(self.path, error) from None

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

    def _length(self, header: bytes) -> int:
        """Return the payload's length from the next record's header, or raise InputError.

        `header` is the 12 bytes before the payload, or fewer if the file ends there. The length is
        in bytes.
        """
        if len(header) < _HEADER.size:
            raise self._damaged(len(self), "is cut short")
        length, checksum = _HEADER.unpack(header)
        if checksum == _checksum(header[:8]):
            return length
        if self._spans:
            raise self._damaged(len(self), "has a damaged header")
        raise InputError(f"{self.path} is not a TFRecord file. If it is compressed, unpack it.")

    def _damaged(self, index: int, fault: str) -> InputError:
        """Return the error for record `index`. `fault` is a phrase such as "is cut short"."""
        return InputError(f"{self.path}: record {index} {fault}. Copy or write the file again.")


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
