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

MOST_CHECKED = 2**15  # records, by `records_checksum`

_HEADER = struct.Struct("<QI")  # the payload's length, and that length's checksum
_FOOTER = struct.Struct("<I")  # the payload's checksum


class RecordFile:
    """Opening reads only the headers. `read` may be called from several threads at once."""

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
        """A record's payload, if its checksum holds."""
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
        """The four bytes that follow a record's payload."""
        try:
            with self.path.open("rb", buffering=0) as file:
                file.seek(sum(self._spans[index]))
                return file.read(_FOOTER.size)
        except OSError as error:
            raise unreadable(self.path, error) from None

    def example(self, index: int) -> Example:
        try:
            return Example.FromString(self.read(index))
        except DecodeError:
            raise self._damaged(index, "is not a tf.train.Example") from None

    def features(self, index: int) -> dict[str, bytes]:
        """The first byte string of each of an Example's `bytes_list` features, by name."""
        features = self.example(index).features.feature
        lists = {name: feature.bytes_list.value for name, feature in features.items()}
        return {name: values[0] for name, values in lists.items() if values}

    def _length(self, header: bytes) -> int:
        if len(header) < _HEADER.size:
            raise self._damaged(len(self), "is cut short")
        length, checksum = _HEADER.unpack(header)
        if checksum == _checksum(header[:8]):
            return length
        if self._spans:
            raise self._damaged(len(self), "has a damaged header")
        raise InputError(f"{self.path} is not a TFRecord file. If it is compressed, unpack it.")

    def _damaged(self, index: int, fault: str) -> InputError:
        return InputError(f"{self.path}: record {index} {fault}. Copy or write the file again.")


def records_checksum(records: Sequence[tuple[RecordFile, int]]) -> int:
    """Recognises records, each a file and an index, by the checksums that are stored with them."""
    chosen = records[:: math.ceil(len(records) / MOST_CHECKED) or 1]
    return zlib.crc32(b"".join(file.stored_checksum(index) for file, index in chosen))


def _checksum(data: bytes) -> int:
    """CRC32C, masked as the format has it."""
    value = google_crc32c.value(data)
    return ((value >> 15 | value << 17) + 0xA282EAD8) & 0xFFFFFFFF
