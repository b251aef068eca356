"""The depth metrics and summary images that a training tower logs."""

import tensorflow.compat.v1 as tf

from graphkit.formats.pictures import colour_table


def depth_metrics(depth: tf.Tensor, truth: tf.Tensor) -> dict[str, tf.Tensor]:
    """Return the scalars `abs_rel` and `delta1`, unscaled, over true depths of 0.1 to 10 units.

    `depth` is the prediction, with the shape and the unit of `truth`.
    """
    scored = tf.cast((truth > 0.1) & (truth < 10.0), tf.float32)
    ratio = depth / tf.maximum(truth, 0.1)
    close = tf.cast((ratio > 0.8) & (ratio < 1.25), tf.float32)
    count = tf.maximum(tf.reduce_sum(scored), 1.0)
    return {
        "abs_rel": tf.reduce_sum(scored * tf.abs(ratio - 1.0)) / count,
        "delta1": tf.reduce_sum(scored * close) / count,
    }


def coloured(depth: tf.Tensor, low: float, high: float) -> tf.Tensor:
    """Colour `depth` [n, H, W] from `low` to `high`, as uint8 RGB, black where depth is 0."""
    share = (depth - low) / (high - low)
    levels = tf.clip_by_value(tf.cast(255 * share, tf.int64), 0, 255)
    colours = tf.gather(colour_table().astype("float32"), levels)
    return tf.cast(colours * tf.cast(depth[..., None] > 0, tf.float32), tf.uint8)
