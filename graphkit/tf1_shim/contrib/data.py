"""`tf.contrib.data`, most of which moved to `tf.data.experimental`."""

from collections.abc import Callable
from typing import Any

import tensorflow.compat.v1 as tf
from tensorflow.python.util import nest

from graphkit.tf1_shim.contrib._packages import package
from graphkit.tf1_shim.overlay import Overlay

Transformation = Callable[[tf.data.Dataset], tf.data.Dataset]
_FILES = ("batching", "grouping", "interleave_ops", "prefetching_ops", "readers", "sliding")


def batch_and_drop_remainder(batch_size: Any) -> Transformation:
    return lambda dataset: dataset.batch(batch_size, True)


def padded_batch_and_drop_remainder(
    batch_size: Any, padded_shapes: Any, padding_values: Any = None
) -> Transformation:
    return lambda dataset: dataset.padded_batch(batch_size, padded_shapes, padding_values, True)


def sloppy_interleave(map_func: Any, cycle_length: int, block_length: int = 1) -> Transformation:
    return tf.data.experimental.parallel_interleave(map_func, cycle_length, block_length, True)


def sliding_window_batch(
    window_size: Any, stride: Any = None, window_shift: Any = None, window_stride: Any = 1
) -> Transformation:
    """Batch each full window. `stride` is the older name of `window_shift`."""
    if stride is not None and window_shift is not None:
        raise ValueError("stride and window_shift mean the same. Give only one of them.")
    shift = next(each for each in (stride, window_shift, 1) if each is not None)

    def batched(*parts: Any) -> tf.data.Dataset:
        window = tf.data.Dataset.zip(parts if len(parts) > 1 else parts[0])
        return window.batch(window_size, drop_remainder=True)

    return lambda dataset: dataset.window(window_size, shift, window_stride, True).flat_map(batched)


def assert_element_shape(expected_shapes: Any) -> Transformation:
    """Give elements the static shapes `expected_shapes`, and fail on one that has others."""

    def checked(*parts: Any) -> Any:
        element = parts if len(parts) > 1 else parts[0]
        return nest.map_structure_up_to(element, tf.ensure_shape, element, expected_shapes)

    return lambda dataset: dataset.map(checked)


def stand_in() -> Overlay:
    return package(
        "data",
        tf.data.experimental,
        # These four left `contrib` before 1.15, with the same meaning.
        Dataset=tf.data.Dataset,
        Iterator=tf.data.Iterator,
        TextLineDataset=tf.data.TextLineDataset,
        TFRecordDataset=tf.data.TFRecordDataset,
        assert_element_shape=assert_element_shape,
        batch_and_drop_remainder=batch_and_drop_remainder,
        padded_batch_and_drop_remainder=padded_batch_and_drop_remainder,
        sliding_window_batch=sliding_window_batch,
        sloppy_interleave=sloppy_interleave,
        inner=[f"python.ops.{file}" for file in _FILES],
    )
