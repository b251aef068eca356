"""Forms of common ops that keep a graph small."""

import tensorflow.compat.v1 as tf


def clip(values: tf.Tensor, low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
    """`tf.clip_by_value` as one op instead of four, for graphs that would hold thousands."""
    return tf.raw_ops.ClipByValue(t=values, clip_value_min=low, clip_value_max=high)
