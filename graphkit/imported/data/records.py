"""TFRecords of `tf.train.Example` or `tf.train.SequenceExample`."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from tensorflow.core.example.example_pb2 import SequenceExample

from graphkit.data.dataset import Example, Field, field_name, scattered, shape_text, spread
from graphkit.errors import InputError
from graphkit.formats.decoding import decode, deep_colour_white, open_image
from graphkit.formats.levels import StoredPicture
from graphkit.formats.tfrecord import (
    MOST_CHECKED,
    RecordFile,
    open_records,
    record_bytes,
    records_checksum,
)
from graphkit.geometry.resizing import resize_nearest
from graphkit.imported.data.channels import load_picture, picture_field
from graphkit.imported.data.containers import unpacked_array, wider_type
from graphkit.imported.data.features import Content, Survey, features_of, values_of
from graphkit.imported.data.pictures import IMAGE, describe_pictures
from graphkit.imported.data.table import Fields, Table
from graphkit.imported.options import LABEL, FieldOptions, ImportedDataOptions

#: The keys of slim's data sets, and of the many scripts that follow them.
_USUAL = {
    "image/encoded": IMAGE,
    "image/class/label": LABEL,
    "image/segmentation/class/encoded": LABEL,
}
_NAMED_LIKE_A_MAP = re.compile("label|mask|seg|annot|depth|disp", re.IGNORECASE)
#: Opening reads about this many bytes of records, and between these numbers of them.
_SURVEYED_BYTES, _SURVEYED_RECORDS = 2**25, (16, 4096)


class Records(Table):
    """A table of the examples in TFRecord files, with a field for each feature or feature list.

    A list of one value is a scalar. JPEG, PNG, `.npy` and serialized tensors are decoded, text is a
    string, and other bytes are a raw array. An image that is named like a mask or a depth map keeps
    its stored values. Shapes come from a sample of the records, spread over all files.
    """

    kind = "TFRecords"
    is_inferred = True

    def __init__(self, paths: Sequence[Path], options: ImportedDataOptions) -> None:
        self._files, self._options = open_records(paths), options
        self._starts = [0, *accumulate(map(len, self._files))]
        if not len(self):
            raise InputError(f"{paths[0]} holds no record. Write it again.")
        found = self._survey()
        self._keys = {field_name(key): key for key in sorted(found)}
        self._keys = {name: key for key, name in _USUAL.items() if key in found} | self._keys
        self._surveys = {name: found[key] for name, key in self._keys.items()}
        declared = {field_name(options.rename.get(n, n)): f for n, f in options.fields.items()}
        given = {name: declared.get(name, FieldOptions()) for name in self._keys}
        self._contents = {name: s.content(given[name]) for name, s in self._surveys.items()}
        self._untyped = {name for name, own in given.items() if own.dtype is None}
        self.image_fields = frozenset(n for n, c in self._contents.items() if c is Content.IMAGES)
        self._frames = {n: _frame_axis(self._surveys[n], given[n]) for n in self.image_fields}
        pictures = {
            name: decode(self._surveys[name].sample, self.name(0)) for name in self.image_fields
        }
        self.fields = {
            name: self._image_field(name, pictures[name])
            if name in self.image_fields
            else survey.field(given[name])
            for name, survey in self._surveys.items()
        }
        shown = [p for name, p in sorted(pictures.items()) if not _NAMED_LIKE_A_MAP.search(name)]
        self.remark = describe_pictures(shown, options)

    def __len__(self) -> int:
        return self._starts[-1]

    def name(self, index: int) -> str:
        file, place = self._locate(index)
        return f"{file.path}, record {place}"

    def require(self, wanted: Fields) -> None:
        """Raise InputError if a `wanted` field would take other bytes for its values."""
        for name in wanted:
            if self._contents.get(name) is Content.RAW and self._surveys[name].container:
                raise InputError(
                    f"{self._files[0].path}: '{name}' holds {self._surveys[name].container}, whose "
                    "bytes are not its values. Store the values themselves, or decode it in the "
                    f"model and add --set 'data.fields.{name}={{shape: [], dtype: string}}'."
                )
            is_raw = name in self._untyped and self._contents[name] is Content.RAW
            if is_raw and (dtype := wider_type(bytes(self._surveys[name].joined))):
                raise InputError(
                    f"{self._files[0].path}: '{name}' holds raw bytes that look like {dtype} "
                    f"values. Give their type, as in --set data.fields.{name}.dtype={dtype}."
                )

    def example(self, index: int, rng: np.random.Generator, wanted: Fields) -> Example:
        features, example = self._features(index), {}
        for name, field in wanted.items():
            if (key := self._keys.get(name)) in features:
                example[name] = self._value(features[key], name, field, index)
            elif key and field.shape[:1] == (None,):  # as for `tf.io.VarLenFeature`
                example[name] = np.empty(0)
        return example

    def checksum(self, rows: Sequence[int], wanted: Fields) -> int:
        return records_checksum([self._locate(rows[at]) for at in spread(len(rows), MOST_CHECKED)])

    def _locate(self, index: int) -> tuple[RecordFile, int]:
        """Return the file that holds example `index`, and the record's index in that file."""
        number = bisect_right(self._starts, index) - 1
        return self._files[number], index - self._starts[number]

    def _features(self, index: int) -> dict[str, Any]:
        """Return each `tf.train.Feature` and `FeatureList` of example `index` by its key."""
        file, place = self._locate(index)
        try:  # an Example is stored exactly like a SequenceExample that has only a context
            return features_of(SequenceExample.FromString(file.read(place)))
        except DecodeError:
            raise InputError(
                f"{file.path}: record {place} is not a tf.train.Example or SequenceExample. Copy "
                "or write the file again."
            ) from None

    def _survey(self) -> dict[str, Survey]:
        """Return what the first record and a sample of the others hold, by feature key."""
        surveys: dict[str, Survey] = defaultdict(Survey)
        for key, feature in self._features(0).items():
            surveys[key].add(feature)
        fewest, most = _SURVEYED_RECORDS
        size = sum(map(record_bytes, self._files)) // len(self)
        for index in scattered(len(self), min(max(_SURVEYED_BYTES // size, fewest), most)):
            with suppress(InputError):  # a damaged record is reported when it is loaded
                for key, feature in self._features(index).items() if index else ():
                    surveys[key].add(feature)
        return surveys

    def _image_field(self, name: str, first: StoredPicture) -> Field:
        """Return the field of the images `name`, sized as the options say or like the `first`."""
        field = picture_field([first], self._options)
        if _NAMED_LIKE_A_MAP.search(name):
            channels = self._map(self._surveys[name].sample, 0).shape[2:]
            field = Field((*field.shape[:2], *channels), "int32")
        return replace(field, shape=(*self._frames[name], *field.shape))

    def _value(self, feature: Any, name: str, field: Field, index: int) -> np.ndarray:
        """Return a `feature` of example `index` as an array for `field`, whose name is `name`.

        Images come back as [H, W, C] or [frames, H, W, C], resized to `field`. No other array is
        yet in the field's shape.
        """
        values, content = values_of(feature), self._contents[name]
        if values is None:
            raise self._error(index, name, "has steps of unequal lengths. Pad them to one.")
        if not values.size:
            return values
        if (values.dtype == object) == (content is Content.NUMBERS):
            raise self._error(index, name, "has numbers in some records and bytes in others.")
        match content:
            case Content.IMAGES:
                return self._images(values.ravel(), name, field, index)
            case Content.RAW:
                return self._raw(values, name, field, index)
            case Content.ARRAYS:
                arrays: list[Any] = [unpacked_array(packed) for packed in values.flat]
                if any(array is None or array.shape != arrays[0].shape for array in arrays):
                    problem = "has a damaged array, or arrays of unequal shapes. Write it again."
                    raise self._error(index, name, problem)
                is_one = len(arrays) == 1 and not self._surveys[name].counts
                return arrays[0] if is_one else np.stack(arrays)
        return values

    def _raw(self, values: np.ndarray, name: str, field: Field, index: int) -> np.ndarray:
        """Return the numbers in the byte strings `values`, as [n], or [steps, n] for a list.

        `field`, `name` and `index` are as for `_value`.
        """
        dtype = np.dtype(self.fields[name].dtype)
        steps = [b"".join(step) for step in np.atleast_2d(values)]
        size, unit = sum(map(len, steps)), field.least_size * dtype.itemsize
        if (size % unit if field.varies else size != unit) or len(set(map(len, steps))) > 1:
            raise self._error(
                index,
                name,
                f"has {size} bytes, which are not {shape_text(field.shape)} of {dtype}. Give its "
                f"shape and dtype in data.fields.{name}, with null for a size that varies, or the "
                "dtype string for text.",
            )
        return np.frombuffer(b"".join(steps), dtype).reshape(*values.shape[:-1], -1)

    def _images(self, files: np.ndarray, name: str, field: Field, index: int) -> np.ndarray:
        """Decode the image `files` to [H, W, C], or to [frames, H, W, C] if the field is a list.

        `field`, `name` and `index` are as for `_value`.
        """
        is_list = bool(self._frames[name])
        shape: Any = field.shape[is_list:]
        if len(files) > 1 and not is_list:
            raise self._error(
                index,
                name,
                f"is a list of {len(files)} images, where other records have one. Add "
                f"--set 'data.fields.{name}.shape={shape_text((None, *shape))}'.",
            )
        if _NAMED_LIKE_A_MAP.search(name):
            planes = [np.moveaxis(np.atleast_3d(self._map(file, index)), 2, 0) for file in files]
            images = [np.dstack([resize_nearest(p, shape[:2]) for p in each]) for each in planes]
        else:
            own = f"{self.name(index)}: '{name}'"
            images = [load_picture(file, own, field, self._options)[0] for file in files]
        return np.stack(images) if is_list else images[0]

    def _error(self, index: int, name: str, problem: str) -> InputError:
        """Return the error for field `name` of example `index`. `problem` starts with a verb."""
        return InputError(f"{self.name(index)}: '{name}' {problem}")

    def _map(self, content: bytes, index: int) -> np.ndarray:
        """Decode the bytes of a mask or a depth map of example `index` to its int32 values.

        The result is [H, W], or [H, W, C] if the file has several channels.
        """
        with open_image(content, self.name(index)) as image:
            if not deep_colour_white(image):
                return np.asarray(image, np.int32)
        return decode(content, self.name(index)).bands.astype(np.int32)


def _frame_axis(survey: Survey, given: FieldOptions) -> tuple[int | None, ...]:
    """Return (the number of images in each record,), or () if a feature is a single image.

    The number is None if it varies. `given` is the user's declaration, which can ask for a list.
    """
    shape = given.shape or ()
    if shape[:1] == (None,) or len(survey.counts) > 1:
        return (None,)
    return survey.counts or ((1,) if len(shape) == 4 else ())
