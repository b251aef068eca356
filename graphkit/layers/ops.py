"""Forms of common ops that keep a graph small."""

import tensorflow.compat.v1 as tf


def clip(values: tf.Tensor, low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
    """Clip as `tf.clip_by_value` does, in one op instead of four: a graph may hold thousands."""
    return tf.raw_ops.ClipByValue(t=values, clip_value_min=low, clip_value_max=high)
