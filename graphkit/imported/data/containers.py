"""Bytes that are a file or a message of some format, and so must not be taken for raw values."""

import io
import math
import re
from tokenize import TokenError

import numpy as np
import tensorflow.compat.v1 as tf
from google.protobuf.message import DecodeError
from numpy.lib import format as npy
from tensorflow.core.framework.tensor_pb2 import TensorProto

from graphkit.data.strings import as_strings, holds_strings
from graphkit.formats.sizes import is_plausible

_SIGNATURES = {
    "an .npy file": rb"\x93NUMPY",
    "a pickle": rb"\x80[\x02-\x05].*\.\Z",
    "a zip or .npz file": rb"PK\x03\x04",
    "an HDF5 file": rb"\x89HDF",
    "zlib's compressed data": rb"\x78[\x01\x5e\x9c\xda]",
    "a PPM or PGM file": rb"P[56]\s+[0-9#]",
    "a GZIP file": rb"\x1f\x8b\x08",
    "a WAV, WebP or AVI file": rb"RIFF....(WAVE|WEBP|AVI )",
    "a sound file": rb"fLaC|OggS|ID3[\x02-\x04]\0",
    "a video file": rb"....ftyp|\x1aE\xdf\xa3",
    "a GIF, BMP or TIFF file": rb"GIF8[79]a|BM....\0\0\0\0..\0\0|II\*\0|MM\0\*",
}
_PATTERNS = {name: re.compile(start, re.DOTALL) for name, start in _SIGNATURES.items()}
#: The highest byte, without its sign, of floats from about 1e-9 to 1e9.
_EXPONENT_BYTES = {"float32": (0x30, 0x4E), "float64": (0x3E, 0x41)}
#: How far from 0 the highest byte of an integer of ordinary size gets.
_HIGHEST_BYTES = {"int64": 1, "int32": 1, "int16": 16}
_FEWEST_NUMBERS = 4
_TENSOR_START = re.compile(rb"\x08[\x01-\x20]\x12")  # a TensorProto's dtype, and then its shape


def container_name(content: bytes) -> str | None:
    """Return what `content` is, such as "a pickle", or None if it has no known format."""
    if _tensor(content) is not None:
        return "a serialized tensor"
    if _is_example(content):
        return "a serialized tf.train.Example"
    return next((name for name, pattern in _PATTERNS.items() if pattern.match(content)), None)


def wider_type(content: bytes) -> str | None:
    """Return the type of the numbers in `content` if they are clearly wider than bytes; else None.

    The highest byte of a number keeps to a narrow range, which the lowest leaves: that of usual
    exponents in a float, and 0 or 255 in an integer. The bytes of a picture have no such pattern.
    """
    for name, (low, high) in _EXPONENT_BYTES.items():
        rows = _rows(content, name) & 127  # without the sign
        if name == "float32" and len(content) % 8 == 0:  # a float64 may end in a word of zeros
            rows = _rows(content, "float64")[:, :4] & 127
            rows = rows[rows.any(1)]
        is_usual = (rows >= low) & (rows <= high)
        if (
            len(rows) >= _FEWEST_NUMBERS
            and is_usual[:, -1].mean() > 0.8 > 2 * is_usual[:, 0].mean()
        ):
            return name
    for name, most in _HIGHEST_BYTES.items():
        rows = _rows(content, name).view(np.int8).astype(int)
        highest = rows[:, 4:] if name == "int64" else rows[:, -1]
        if len(rows) >= _FEWEST_NUMBERS and np.abs(highest).max() <= most:
            is_opaque = (rows[:, -1] == -1).all()  # the alpha of RGBA
            if not is_opaque and np.abs(rows[:, 0]).mean() > 4 * np.abs(rows[:, -1]).mean() + 1:
                return name
    return None


def _rows(content: bytes, dtype: str) -> np.ndarray:
    """Return the bytes [N, size] of the numbers of `dtype` in `content` that are not zero."""
    size = np.dtype(dtype).itemsize
    rows = np.frombuffer(b"" if len(content) % size else content, np.uint8).reshape(-1, size)
    return rows[rows.any(1)]


def unpacked_array(content: bytes) -> np.ndarray | None:
    """Return the numbers or strings in an `.npy` file's bytes or a serialized tensor.

    Return None for any other `content`, and for one that is damaged or holds a pickle.
    """
    try:
        if content.startswith(npy.MAGIC_PREFIX):
            array = _npy_array(content)
        elif (tensor := _tensor(content)) is not None:
            count = math.prod(axis.size for axis in tensor.tensor_shape.dim)
            if not is_plausible(count, len(content)):  # one stored value may fill the whole shape
                return None
            array = tf.make_ndarray(tensor)
        else:
            return None
    except (ValueError, TypeError, KeyError, TokenError):
        return None
    if holds_strings(array):
        return as_strings(array, "A stored array")
    return array if array.dtype.kind in "biuf" else None


def _npy_array(content: bytes) -> np.ndarray:
    """Return the array in an `.npy` file's bytes. Unlike `np.load`, it trusts no stated size."""
    file = io.BytesIO(content)
    is_first_version = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, by_column, dtype = read_header(file)
    return np.frombuffer(file.read(), dtype).reshape(shape, order="F" if by_column else "C")


def _tensor(content: bytes) -> TensorProto | None:
    """Return the TensorProto that `content` is, as `tf.io.serialize_tensor` writes, or None."""
    if not _TENSOR_START.match(content):
        return None
    try:
        tensor = TensorProto.FromString(content)
    except DecodeError:
        return None
    tensor.DiscardUnknownFields()
    return tensor if tensor.ByteSize() == len(content) else None


def _is_example(content: bytes) -> bool:
    """Return whether `content` is a `tf.train.Example` with at least one feature."""
    if not content.startswith(b"\n"):
        return False
    try:
        example = tf.train.Example.FromString(content)
    except DecodeError:
        return False
    example.DiscardUnknownFields()
    return bool(example.features.feature) and example.ByteSize() == len(content)
