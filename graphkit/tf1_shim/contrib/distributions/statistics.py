"""Statistics of samples."""

from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

#: These round a position that counts down from the largest value, so a tie goes as in 1.15.
_ROUNDING = {"nearest": tf.round, "lower": tf.ceil, "higher": tf.floor}


def percentile(
    x: Any,
    q: Any,
    axis: Any = None,
    interpolation: str | None = None,
    keep_dims: bool = False,
    validate_args: bool = False,
    name: str | None = None,
) -> tf.Tensor:
    """Return the element of `x` at the scalar percentile `q`, over one axis, several, or all."""
    rounding = _ROUNDING.get(interpolation or "nearest")
    if rounding is None:
        raise ValueError(f"interpolation is {interpolation!r}: use one of {list(_ROUNDING)}.")
    with tf.name_scope(name, "percentile"):
        x, share = tf.convert_to_tensor(x), tf.cast(q, tf.float64) / 100
        share.shape.assert_has_rank(0)
        if axis is None:
            axes, rows = None, tf.reshape(x, [-1])
        else:
            axes = [int(each) % len(x.shape) for each in np.ravel(tf.get_static_value(axis))]
            kept = [each for each in range(len(x.shape)) if each not in axes]
            sizes = [tf.shape(x)[each] for each in kept]
            rows = tf.reshape(tf.transpose(x, kept + axes), [*sizes, -1])
        checks = []
        if validate_args:
            checks = [tf.Assert((share >= 0) & (share <= 1), ["q must be from 0 to 100, not", q])]
        with tf.control_dependencies(checks):
            last = tf.shape(rows)[-1] - 1
            position = tf.cast(rounding(tf.cast(last, tf.float64) * (1 - share)), tf.int32)
        found = tf.nn.top_k(rows, tf.clip_by_value(position, 0, last) + 1).values[..., -1]
        reduced = tf.reduce_max(x, axes, keepdims=keep_dims)  # only for its shape
        found = tf.reshape(found, tf.shape(reduced))
        found.set_shape(reduced.shape)
        return found
