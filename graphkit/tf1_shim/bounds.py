"""`tf.maximum(bound, x)` and `tf.minimum(bound, x)`, which gave the bound where `x` is NaN.

Programs rely on it to guard against 0 / 0, and today's kernels give NaN. The difference is mended
only where the bound is a plain number, since the mend costs two more ops.
"""

import functools
import numbers
from collections.abc import Callable
from typing import Any

import tensorflow.compat.v1 as tf


def bounding_functions() -> dict[str, Any]:
    """Return the functions to replace in `tf` and `tf.math`, by name."""
    return {"maximum": _without_nan(tf.maximum), "minimum": _without_nan(tf.minimum)}


def _without_nan(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def called(x: Any, y: Any, name: str | None = None) -> Any:
        if isinstance(x, numbers.Real) and isinstance(y, tf.Tensor) and y.dtype.is_floating:
            with tf.name_scope("nan_to_bound"):  # leaves the names of the program's ops alone
                y = tf.where_v2(tf.is_nan(y), tf.constant(x, y.dtype.base_dtype), y)
        return function(x, y, name)

    return called
