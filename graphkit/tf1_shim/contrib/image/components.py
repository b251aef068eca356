"""Numbering the connected regions of images."""

from typing import Any

import tensorflow.compat.v1 as tf


def connected_components(images: Any) -> tf.Tensor:
    """Number the regions of equal, non-zero values in `images`, [H, W] or [B, H, W].

    Pixels connect through their sides. The numbers are int32, start at 1 and run in reading order
    through the whole batch. Zero stays 0.
    """
    with tf.name_scope("connected_components"):
        images = tf.convert_to_tensor(images)
        if images.shape.rank not in (2, 3):
            raise TypeError(f"Images must be [H, W] or [B, H, W], but have shape {images.shape}.")
        count = tf.size(images)
        pixels = tf.range(count)
        index, is_set = (
            tf.reshape(pixels, tf.shape(images)),
            tf.not_equal(images, tf.zeros_like(images)),
        )
        joins_right = is_set[..., 1:] & tf.equal(images[..., :-1], images[..., 1:])
        joins_down = is_set[..., 1:, :] & tf.equal(images[..., :-1, :], images[..., 1:, :])
        lefts = tf.boolean_mask(index[..., :-1], joins_right)
        tops = tf.boolean_mask(index[..., :-1, :], joins_down)
        edges = tf.concat([[lefts, lefts + 1], [tops, tops + tf.shape(images)[-1]]], 1)

        # Each pixel points to an earlier one of its region, until all point to the region's first.
        def merge(parents: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            ends = tf.gather(parents, edges)
            earliest = tf.unsorted_segment_min(
                tf.reduce_min(ends, 0), tf.reduce_max(ends, 0), count
            )
            merged = tf.minimum(parents, earliest)
            merged = tf.ensure_shape(tf.gather(merged, merged), parents.shape)
            return merged, tf.reduce_any(tf.not_equal(merged, parents))

        firsts, _ = tf.while_loop(
            lambda _, changed: changed, merge, (pixels, True), back_prop=False
        )
        numbers = tf.cumsum(tf.cast(tf.equal(firsts, pixels) & tf.reshape(is_set, [-1]), tf.int32))
        return tf.reshape(tf.gather(numbers, firsts), tf.shape(images)) * tf.cast(is_set, tf.int32)
