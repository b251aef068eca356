"""Random access to uncompressed TFRecord files of `tf.train.Example`, without TensorFlow."""

import math
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from graphkit.errors import InputError
from graphkit.formats.files import unreadable

_HEADER = struct.Struct("<QI")  # the payload's length, and that length's checksum
_FOOTER = struct.Struct("<I")  # the payload's checksum
_ALL_BITS = 0xFFFFFFFF
_LENGTH_DELIMITED = 2  # protobuf's wire type for bytes and messages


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

    def read(self, index: int, verify: bool = False) -> memoryview:
        """A record's payload. `verify` also tests its checksum, at about 100 MB a second."""
        start, length = self._spans[index]
        try:
            with self.path.open("rb") as file:
                file.seek(start)
                content = memoryview(file.read(length + _FOOTER.size))
        except OSError as error:
            raise unreadable(self.path, error) from None
        if len(content) < length + _FOOTER.size:
            raise self._damaged(index, "is cut short")
        payload = content[:length]
        if verify and _masked(crc32c(payload)) != _FOOTER.unpack(content[length:])[0]:
            raise self._damaged(index, "fails its checksum")
        return payload

    def features(self, index: int, verify: bool = False) -> dict[str, memoryview]:
        """The first byte string of each of an Example's `bytes_list` features, by name."""
        found = {}
        try:
            for features in _children(self.read(index, verify), 1):
                for entry in _children(features, 1):
                    name = b"".join(_children(entry, 1)).decode()
                    for feature in _children(entry, 2):
                        values = [v for each in _children(feature, 1) for v in _children(each, 1)]
                        if values:
                            found[name] = values[0]
        except (IndexError, ValueError):
            raise self._damaged(index, "is not a tf.train.Example") from None
        return found

    def _length(self, header: bytes) -> int:
        if len(header) < _HEADER.size:
            raise self._damaged(len(self), "is cut short")
        length, checksum = _HEADER.unpack(header)
        if checksum == _masked(crc32c(header[:8])):
            return length
        if self._spans:
            raise self._damaged(len(self), "has a damaged header")
        raise InputError(f"{self.path} is not a TFRecord file. If it is compressed, unpack it.")

    def _damaged(self, index: int, fault: str) -> InputError:
        return InputError(f"{self.path}: record {index} {fault}. Copy or write the file again.")


def _crc_table() -> np.ndarray:
    table = np.arange(256, dtype=np.uint32)
    for _ in range(8):
        table = (table >> 1) ^ (table & 1) * np.uint32(0x82F63B78)
    return table


_TABLE = _crc_table()
_TABLE_LIST = _TABLE.tolist()


def crc32c(data: bytes | memoryview) -> int:
    """The Castagnoli checksum, which the standard library lacks."""
    state, done = _ALL_BITS, 0
    if len(data) > 4096:
        # The checksum is linear, so equal stretches can be run side by side from a state of zero.
        # 32 more stretches of zeros show what becomes of each bit of the state before a stretch.
        side = math.isqrt(len(data))
        done = side * side
        columns = np.zeros((side, side + 32), np.uint8)
        columns[:, :side] = np.frombuffer(data, np.uint8, done).reshape(side, side).T
        bits = np.uint32(1) << np.arange(32, dtype=np.uint32)
        states = np.concatenate([np.zeros(side, np.uint32), bits])
        for column in columns:
            states = _TABLE.take(states.astype(np.uint8) ^ column) ^ (states >> 8)
        for stretch in states[:side]:
            state = int(stretch ^ np.bitwise_xor.reduce(states[side:][(bits & state) > 0]))
    for byte in data[done:]:
        state = _TABLE_LIST[(state ^ byte) & 0xFF] ^ (state >> 8)
    return state ^ _ALL_BITS


def _masked(checksum: int) -> int:
    return ((checksum >> 15 | checksum << 17) + 0xA282EAD8) & _ALL_BITS


def _children(message: memoryview, number: int) -> Iterator[memoryview]:
    """The values of one field, in a protobuf message that holds only bytes and messages."""
    position = 0
    while position < len(message):
        tag, position = _varint(message, position)
        length, position = _varint(message, position)
        if tag & 7 != _LENGTH_DELIMITED or position + length > len(message):
            raise ValueError("malformed message")
        if tag >> 3 == number:
            yield message[position : position + length]
        position += length


def _varint(message: memoryview, position: int) -> tuple[int, int]:
    value = 0
    for count in range(10):
        byte = message[position + count]
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, position + count + 1
    raise ValueError("malformed number")
