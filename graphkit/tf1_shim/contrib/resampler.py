"""`tf.contrib.resampler`."""

from typing import Any

import tensorflow.compat.v1 as tf

from graphkit.tf1_shim.contrib._packages import package
from graphkit.tf1_shim.contrib.image.warps import bilinear
from graphkit.tf1_shim.overlay import Overlay


def resampler(data: Any, warp: Any, name: str = "resampler") -> tf.Tensor:
    """Sample `data` [B, H, W, C] bilinearly at the pixels `warp` [B, ..., 2], given as (x, y).

    The result is [B, ..., C]. Outside the image, `data` counts as zero.
    """
    with tf.name_scope(name):
        data, warp = tf.convert_to_tensor(data), tf.convert_to_tensor(warp)
        points = tf.reshape(warp, [tf.shape(warp)[0], -1, 2])[..., ::-1]
        size = tf.cast(tf.shape(data)[1:3], warp.dtype)
        is_near = tf.reduce_all((points > -1) & (points < size), 2, keepdims=True)
        # Other points, NaN included, go to the corner of a border of zeros, and get no gradient.
        points = tf.where_v2(is_near, points, -tf.ones_like(points))
        corners = tf.floor(points)
        padded = tf.pad(data, [[0, 0], [1, 1], [1, 1], [0, 0]])
        values = bilinear(padded, tf.cast(corners, tf.int32) + 1, points - corners)
        values = tf.reshape(values, tf.concat([tf.shape(warp)[:-1], tf.shape(data)[3:]], 0))
        values.set_shape(warp.shape[:-1].concatenate(data.shape.with_rank(4)[3:]))
        return values


def stand_in() -> Overlay:
    return package("resampler", resampler=resampler, inner=["python.ops.resampler_ops"])
