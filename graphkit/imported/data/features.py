"""What one feature of TFRecords holds, judged from its values in many records."""

import math
import re
from enum import Enum, auto
from typing import Any

import numpy as np

from graphkit.data.dataset import Field, field_name
from graphkit.data.strings import STRING
from graphkit.graphdef.tensors import Shape
from graphkit.imported.data.containers import container_name, unpacked_array
from graphkit.imported.data.shapes import common_shape, widened, without_zeros
from graphkit.imported.data.table import field_like
from graphkit.imported.options import FieldOptions

_IMAGE_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n")
_CONTROL = re.compile(rb"[\0-\x08\x0e-\x1f\x7f]")


class Content(Enum):
    """What a feature's values are, which decides how they are read."""

    NUMBERS = auto()
    STRINGS = auto()
    IMAGES = auto()  # JPEG or PNG files
    ARRAYS = auto()  # serialized tensors or .npy files
    RAW = auto()  # the bytes of an array's values


def features_of(record: Any) -> dict[str, Any]:
    """Return the features and feature lists of a `tf.train.SequenceExample` by their keys.

    A feature list whose key the context has too gets the suffix `_list`.
    """
    context, lists = record.context.feature, record.feature_lists.feature_list
    taken = set(map(field_name, context)) if lists else set()
    return {**context, **{k + "_list" * (field_name(k) in taken): v for k, v in lists.items()}}


def values_of(feature: Any) -> np.ndarray | None:
    """Return a feature's values as [n], or a feature list's as [steps, n].

    They are int64, float32 or bytes objects. A feature list without steps gives [0], and one whose
    steps differ in length gives None.
    """
    if hasattr(feature, "feature"):
        steps: list[Any] = [values_of(step) for step in feature.feature]
        if len({step.shape for step in steps}) > 1:
            return None
        return np.stack(steps) if steps else np.empty(0, np.int64)
    if feature.HasField("bytes_list"):
        return np.array(list(feature.bytes_list.value), object)
    if feature.HasField("float_list"):
        return np.array(feature.float_list.value, np.float32)
    return np.array(feature.int64_list.value, np.int64)


_MOST_JOINED = 2**16  # bytes


class Survey:
    """What is known about one feature after `add` has seen it in some records."""

    def __init__(self) -> None:
        #: The first byte string that is not empty.
        self.sample = b""
        #: The first byte strings end to end.
        self.joined = bytearray()
        #: The format that every byte string has, such as "a pickle", if they have one.
        self.container: str | None = None
        self._has_steps = False
        self._shape: Shape | None = None  # of `values_of`
        self._dtype, self._has_values = np.dtype(np.int64), False
        self._array: Field | None = None  # of the arrays in the byte strings
        self._raw_bytes, self._raw_varies = 0, False  # of a whole feature, or of one step
        self._is_utf8, self._strings, self._with_controls = True, 0, 0

    def add(self, feature: Any) -> None:
        """Take note of the `tf.train.Feature` or `FeatureList` of one more record."""
        self._has_steps |= hasattr(feature, "feature")
        if (values := values_of(feature)) is None:  # that is reported if the field is read
            return
        known = self._shape or values.shape
        self._shape = common_shape(known, values.shape) or known
        if not self._has_values and (values.size or values.dtype != np.int64):
            self._dtype, self._has_values = values.dtype, bool(values.size)
        if values.dtype == object and values.size:
            size = sum(map(len, np.atleast_2d(values)[0]))
            self._raw_varies |= bool(self._strings) and size != self._raw_bytes
            self._raw_bytes = self._raw_bytes if self._strings else size
            for content in values.flat:
                self._add_string(content)

    @property
    def counts(self) -> Shape:
        """The shape of the feature's list of values. It is () if that is always one value."""
        shape = without_zeros(self._shape or (0,))
        return shape[:-1] if shape[-1] == 1 and len(shape) == 1 + self._has_steps else shape

    def content(self, given: FieldOptions) -> Content:
        """Return what the values are. `given` is the user's declaration, which settles bytes."""
        if not self._dtype.hasobject:
            return Content.NUMBERS
        if self._array and (given.dtype != STRING or self._array.dtype == STRING):
            return Content.ARRAYS
        if given.dtype == STRING:
            return Content.STRINGS
        if self.sample.startswith(_IMAGE_SIGNATURES):
            return Content.IMAGES
        shape = given.shape or (None,)
        has_raw_size = None not in shape and math.prod(shape) == self._raw_bytes  # type: ignore[arg-type]
        if given.dtype or (has_raw_size and shape != self.counts):
            return Content.RAW
        return Content.STRINGS if self._is_text or self.container else Content.RAW

    def field(self, given: FieldOptions) -> Field:
        """Return the field for any `content` but images. `given` is the user's declaration."""
        match self.content(given):
            case Content.ARRAYS if self._array:
                return Field(without_zeros((*self.counts, *self._array.shape)), self._array.dtype)
            case Content.RAW:
                dtype = np.dtype(given.dtype or "uint8")
                steps = self.counts[:1] if self._has_steps else ()
                return Field((*steps, self._raw_bytes // dtype.itemsize), dtype.name)
        return field_like(self.counts, self._dtype)

    @property
    def _is_text(self) -> bool:
        """Whether the byte strings are text.

        Raw values below 128 are valid UTF-8 too, but include control characters. Real text has a
        stray one now and then, and is told apart by its varying length.
        """
        allowed = (self._strings - 1) // 2 if self._raw_varies else 0
        return self._is_utf8 and self._with_controls <= allowed

    def _add_string(self, content: bytes) -> None:
        """Take note of one byte string of the feature."""
        self._strings += 1
        if self._is_utf8:
            self._with_controls += bool(_CONTROL.search(content))
            try:
                content.decode()
            except UnicodeDecodeError:
                self._is_utf8 = False
        if not content:
            return
        if len(self.joined) < _MOST_JOINED:
            self.joined += content
        is_first, self.sample = not self.sample, self.sample or content
        if is_first or self.container:
            self.container = container_name(content)
        if (is_first or self._array) and (array := unpacked_array(content)) is not None:
            known = self._array or field_like(array.shape, array.dtype)
            self._array = Field(widened(known.shape, array.shape), known.dtype)
