"""Matrix products that keep full float32 precision on every device.

From Ampere on, a GPU rounds the inputs of a float32 product to 10 bits (TF32). Networks tolerate
that, and gain much speed from it, but poses, normal equations and covariances do not. TF32 can only
be switched off for the whole process, so those are multiplied in float64 instead.
"""

from weakref import WeakSet

import numpy as np
import tensorflow.compat.v1 as tf

__all__ = ["matmul"]

_portable: WeakSet[tf.Graph] = WeakSet()


def matmul(
    a: tf.Tensor | np.ndarray,
    b: tf.Tensor | np.ndarray,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> tf.Tensor:
    """Return `tf.matmul(a, b)` as float32, computed in float64 along with its gradient."""
    dtype = tf.float32 if tf.get_default_graph() in _portable else tf.float64
    a, b = (
        tf.constant(x, dtype) if isinstance(x, np.ndarray) else tf.cast(x, dtype) for x in (a, b)
    )
    return tf.cast(tf.matmul(a, b, transpose_a, transpose_b), tf.float32)


def keep_to_float32(graph: tf.Graph) -> None:
    """Make `matmul` compute in float32 in `graph`, for export to a runtime that has no float64."""
    _portable.add(graph)
