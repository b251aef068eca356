"""TFRecords of `tf.train.Example`."""

import io
import math
import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from graphkit.data.dataset import Example, Field, field_name, spread
from graphkit.errors import InputError
from graphkit.formats.images import IMAGE_FORMATS, to_rgb
from graphkit.formats.tfrecord import MOST_CHECKED, RecordFile, records_checksum
from graphkit.geometry.resizing import resize_nearest
from graphkit.imported.data.pictures import IMAGE, image_field, resize_image
from graphkit.imported.data.table import Fields, Table, field_like
from graphkit.imported.options import LABEL, ImportedDataOptions

#: The keys of slim's data sets, and of the many scripts that follow them.
_USUAL = {
    "image/encoded": IMAGE,
    "image/class/label": LABEL,
    "image/segmentation/class/encoded": LABEL,
}
_NAMED_LIKE_A_MAP = re.compile("label|mask|seg|annot|depth|disp", re.IGNORECASE)
_IMAGE_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n")


class Records(Table):
    """A table of the `tf.train.Example`s in TFRecord files, with a field for each feature.

    A list of one number is a scalar. JPEG and PNG are decoded, and other bytes are a raw array. An
    image that is named like a mask or a depth map keeps its stored values.
    """

    kind = "TFRecords"

    def __init__(self, paths: Sequence[Path], options: ImportedDataOptions) -> None:
        self._files = [RecordFile(path) for path in paths]
        self._starts = [0, *accumulate(map(len, self._files))]
        if not len(self):
            raise InputError(f"{paths[0]} holds no record. Write it again.")
        first = self._features(0)
        self._keys = {field_name(key): key for key in sorted(first)}
        self._keys = {name: key for key, name in _USUAL.items() if key in first} | self._keys
        values = {name: _values(first[key]) for name, key in self._keys.items()}
        self.image_fields = frozenset(
            n for n, v in values.items() if isinstance(v, bytes) and v.startswith(_IMAGE_SIGNATURES)
        )
        self.fields = {name: self._field(name, value, options) for name, value in values.items()}

    def __len__(self) -> int:
        return self._starts[-1]

    def name(self, index: int) -> str:
        file, place = self._locate(index)
        return f"{file.path}, record {place}"

    def example(self, index: int, rng: np.random.Generator, wanted: Fields) -> Example:
        features = self._features(index)
        return {
            name: self._fitted(_values(features[key]), name, wanted[name], index)
            for name, key in self._keys.items()
            if name in wanted and key in features
        }

    def checksum(self, rows: Sequence[int], wanted: Fields) -> int:
        return records_checksum([self._locate(rows[at]) for at in spread(len(rows), MOST_CHECKED)])

    def _locate(self, index: int) -> tuple[RecordFile, int]:
        """Return the file that holds example `index`, and the record's index in that file."""
        number = bisect_right(self._starts, index) - 1
        return self._files[number], index - self._starts[number]

    def _features(self, index: int) -> Any:
        """Return the map from key to `tf.train.Feature` of example `index`."""
        file, place = self._locate(index)
        return file.example(place).features.feature

    def _field(self, name: str, value: np.ndarray | bytes, options: ImportedDataOptions) -> Field:
        """Return the shape and dtype of the field `name`, from its `value` in the first record."""
        if not isinstance(value, bytes):
            return field_like(() if value.size == 1 else value.shape, value.dtype)
        if name in self.image_fields:
            decoded = self._decoded(value, name, 0)
            field = image_field(decoded, options)
            is_map = _NAMED_LIKE_A_MAP.search(name)
            return Field((*field.shape[:2], *decoded.shape[2:]), "int32") if is_map else field
        given = next(
            (f for n, f in options.fields.items() if options.rename.get(n, n) == name), None
        )
        dtype = np.dtype((given and given.dtype) or "uint8")
        return Field((len(value) // dtype.itemsize,), dtype.name)

    def _fitted(self, value: np.ndarray | bytes, name: str, field: Field, index: int) -> np.ndarray:
        """Return a feature's `value` as an array. An image is decoded and resized to `field`.

        `name` is the field's name, and `index` identifies the example in errors. An image comes
        back as [H, W, C]; anything else is 1-D, and not yet in the field's shape.
        """
        if not isinstance(value, bytes):
            return value
        if name not in self.image_fields:
            dtype = np.dtype(self.fields[name].dtype)
            if len(value) != math.prod(field.shape) * dtype.itemsize:
                raise InputError(
                    f"{self.name(index)}: '{name}' has {len(value)} bytes, which are not "
                    f"{list(field.shape)} of {dtype}. Give its shape and dtype in "
                    f"data.fields.{name}."
                )
            return np.frombuffer(value, dtype)
        decoded = self._decoded(value, name, index)
        if _NAMED_LIKE_A_MAP.search(name):
            planes = np.moveaxis(np.atleast_3d(decoded), 2, 0)
            return np.dstack([resize_nearest(plane, field.shape[:2]) for plane in planes])
        return resize_image(decoded, field.shape)

    def _decoded(self, content: bytes, name: str, index: int) -> np.ndarray:
        """Decode an image of field `name` to uint8 RGB [H, W, 3], or a mask or depth map to int32.

        A map is [H, W], or [H, W, C] if its file has several channels. `content` is the image
        file's bytes, and `index` identifies the example in errors.
        """
        try:
            with Image.open(io.BytesIO(content), formats=IMAGE_FORMATS) as image:
                is_map = _NAMED_LIKE_A_MAP.search(name)
                return np.asarray(image, np.int32) if is_map else np.asarray(to_rgb(image))
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            raise InputError(f"{self.name(index)} has a damaged image. Write it again.") from error


def _values(feature: Any) -> np.ndarray | bytes:
    """Return a `tf.train.Feature` as joined bytes, or as a 1-D array of float32 or int64."""
    if feature.HasField("bytes_list"):
        return b"".join(feature.bytes_list.value)
    if feature.HasField("float_list"):
        return np.array(feature.float_list.value, np.float32)
    return np.array(feature.int64_list.value, np.int64)
